"""Compare arrays of values, whatever their dtypes."""

import numpy as np

from hubzarr.arrays.dtypes import Array, DType

_FLOAT64_NOISE = 1e-12  # of a grid that was summed up step by step, relative to its largest value
_LONE_ROUNDING = 1e-4  # more than float32 does to any latitude or longitude


def may_lose(own: DType, wider: DType) -> bool:
    """Whether the dtype that NumPy promotes to cannot hold every value of ``own``."""
    if own.kind in "iu" and wider.kind in "fc":
        return 8 * own.itemsize > np.finfo(wider).nmant + 1
    return own.kind == wider.kind in "Mm" and own != wider


def lost(values: Array, wider: DType) -> Array:
    """Which values a promotion would round or overflow."""
    if not may_lose(values.dtype, wider):
        return np.zeros(values.shape, bool)
    if values.dtype.kind in "Mm":
        ticks, present = values.view(np.int64), ~np.isnat(values)
        own, finer = (f"m{dtype.str[2:]}" for dtype in (values.dtype, wider))
        step = int(np.ones((), own).astype(finer).view(np.int64))
        return np.asarray(present & (np.abs(ticks) > np.iinfo(np.int64).max // max(step, 1)))
    with np.errstate(invalid="ignore"):
        rounded = values.astype(wider).real
        too_large = rounded >= float(np.iinfo(values.dtype).max + 1)
        return np.asarray(too_large | (rounded.astype(values.dtype) != values))


def differing(first: Array, second: Array) -> Array:
    """Where two arrays of one shape differ. With one dtype, every bit counts, NaN payloads too."""
    if first.dtype == second.dtype and not first.dtype.hasobject:
        if not first.size:
            return np.zeros(first.shape, bool)
        a, b = (np.ascontiguousarray(x).reshape(-1).view("u1") for x in (first, second))
        if np.array_equal(a, b):
            return np.zeros(first.shape, bool)
        return np.asarray((a != b).reshape(first.size, -1).any(axis=1).reshape(first.shape))
    if "V" in (first.dtype.kind, second.dtype.kind):  # records compare only with their like
        return np.ones(first.shape, bool)
    wrong = np.zeros(first.shape, bool)
    kinds = {first.dtype.kind, second.dtype.kind}
    if kinds in ({"m"}, {"M"}) or (kinds & {*"iu"} and kinds & {*"fc"}):
        # NumPy compares in the promoted dtype, where unequal values may have become equal.
        common = np.result_type(first, second)
        wrong = lost(first, common) | lost(second, common)
        first, second = (np.where(wrong, np.zeros((), x.dtype), x) for x in (first, second))
    return np.asarray(wrong | (first != second) & ((first == first) | (second == second)), bool)


def same_values(first: Array, second: Array) -> bool:
    if first.shape != second.shape:
        return False
    if first.dtype.kind in "fc" and second.dtype.kind in "fc":
        return bool(np.array_equal(first, second, equal_nan=True))
    return not differing(first, second).any()


def misplaced(first: Array, second: Array) -> Array:
    """Where two coordinates or lists of labels differ by more than the rounding of floats."""
    kinds = {first.dtype.kind, second.dtype.kind}
    if kinds <= {*"OSU"}:
        return np.asarray(_label_keys(first) != _label_keys(second))
    if len(kinds) > 1 and not kinds <= {*"biufc"}:
        return np.ones(first.shape, bool)
    if kinds == {"m"} and len({np.datetime_data(x.dtype)[0] in "YM" for x in (first, second)}) > 1:
        return np.ones(first.shape, bool)  # months have no length in days
    wrong = differing(first, second)
    if "f" not in kinds or "c" in kinds or not wrong.any():
        return wrong
    a, b = first.astype(np.float64), second.astype(np.float64)
    with np.errstate(all="ignore"):
        close = np.abs(a - b) <= _tolerance(first, second)
    # Whole numbers are counts, ids or seconds, of which the next is another.
    counts = (a == np.rint(a)) & (b == np.rint(b))
    unsigned_zeros = (a == 0) & (b == 0)
    return np.asarray(wrong & ~(close & ~counts | unsigned_zeros | np.isnan(a) & np.isnan(b)))


def _label_keys(labels: Array) -> Array:
    """Text as UTF-8, so that it compares with bytes, which are never decoded."""
    keys = (
        label.encode(errors="surrogatepass") if isinstance(label, str) else label
        for label in labels.reshape(-1).tolist()
    )
    plain = (getattr(key, "isoformat", lambda key=key: key)() for key in keys)  # of cftime dates
    return np.fromiter(plain, object, labels.size).reshape(labels.shape)


def _tolerance(first: Array, second: Array) -> Array:
    """What the narrower dtype cannot tell apart, but only a small part of a cell."""
    values = max(first, second, key=lambda x: x.dtype.itemsize).astype(np.float64)
    sizes, cell = np.nan_to_num(np.abs(values), posinf=0), _cell(values)
    largest = float(sizes.max(initial=0))
    # An even grid is worked out from its ends, so all of it has their rounding.
    even = values.ndim != 1 or np.allclose(np.abs(np.diff(values)), cell, rtol=0.2, atol=0)
    scale = largest if even else sizes
    epsilon = max(float(np.finfo(x.dtype).eps) for x in (first, second) if x.dtype.kind == "f")
    noise = np.maximum(2 * epsilon * scale, _FLOAT64_NOISE * largest)
    pairs = ((first, second), (second, first))
    if any(np.array_equal(a.astype(np.float32), b, equal_nan=True) for a, b in pairs):
        # One has been float32, whatever it is now. A lone value has no cell to go by.
        room = cell / 200 if np.isfinite(cell) else _LONE_ROUNDING
        noise = np.maximum(noise, np.minimum(float(np.finfo(np.float32).eps) * scale, room))
    return np.asarray(np.minimum(noise, cell / 20))


def _cell(values: Array) -> float:
    """The distance between neighbours: the least on an ordered axis, else the usual one."""
    sizes = []
    for axis in range(values.ndim):
        steps = np.diff(values, axis=axis)
        steps = steps[np.isfinite(steps) & (steps != 0)]
        if steps.size:
            ordered = values.ndim == 1 and abs(np.sign(steps).sum()) == steps.size
            sizes.append(float((np.min if ordered else np.median)(np.abs(steps))))
    return max(sizes, default=np.inf)
