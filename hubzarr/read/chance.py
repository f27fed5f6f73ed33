"""Random numbers that a seed gives in every release.

NumPy promises a stable stream for bit generators only, and a saved state must outlive it.
"""

import numpy as np

from hubzarr.arrays.dtypes import Array, Ints

Seed = tuple[int, ...]


def _raw(seed: Seed, count: int) -> Array:
    return np.random.PCG64([len(seed), *seed]).random_raw(count)


def _fractions(bits: Array) -> Array:
    fractions: Array = (bits >> 11) * 2.0**-53
    return fractions


def permutation(count: int, seed: Seed) -> Ints:
    # With each place in the low bits of its key, a sort does for an argsort, several times faster.
    keys, bits = _raw(seed, count), int(count).bit_length()
    keys >>= bits
    keys <<= bits
    keys |= np.arange(count, dtype=np.uint64)
    keys.sort()
    keys &= 2**bits - 1
    return keys.view(np.int64)


def uniform(seed: Seed, count: int) -> Array:
    """Numbers from 0 up to 1."""
    return _fractions(_raw(seed, count))


def keyed(seed: Seed, keys: Ints) -> Array:
    """A number from 0 up to 1 for each key, whatever the other keys are. This is SplitMix64."""
    bits = keys.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + _raw(seed, 1)
    bits = (bits ^ bits >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> 27) * np.uint64(0x94D049BB133111EB)
    return _fractions(bits ^ bits >> 31)


def below(fractions: Array, stops: Ints | int) -> Ints:
    """Turn numbers from 0 up to 1 into integers from 0 up to ``stops``."""
    found: Ints = np.minimum((fractions * stops).astype(np.int64), np.subtract(stops, 1))
    return found
