"""Tell which rows of several stores have the same coordinate, whatever their units and dtypes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hubzarr.arrays import times
from hubzarr.arrays.dtypes import Array, Ints
from hubzarr.arrays.times import Ordinals
from hubzarr.errors import DataError, UsageError
from hubzarr.indexing.agreement.metadata import layout_of
from hubzarr.indexing.schema import Schema
from hubzarr.stores.reading import Readable
from hubzarr.stores.store import Store
from hubzarr.write.drafts import Draft

_PART_OF_A_STEP = 20  # as for grids: rounding explains no more than that


@dataclass(frozen=True, eq=False)
class Keys:
    """The coordinate of each row of a store."""

    values: Array  # decoded
    noise: float  # how far storing them as floats may have moved them; for times, in nanoseconds

    @classmethod
    def of(cls, store: Store[Readable], schema: Schema) -> "Keys":
        recipe = schema.columns[schema.coordinate or ""]
        stored, coding, noise = store.arrays[recipe.paths["array"]].read(), recipe.coding, 0.0
        if stored.dtype.kind == "f":
            fractions = stored[np.isfinite(stored) & (stored != np.rint(stored))]
            # Arithmetic in float64 adds its own errors. Neighbours in a narrower type stay apart.
            units = 4 if stored.dtype == np.float64 else 0.49
            noise = units * float(np.spacing(np.abs(fractions).max())) if len(fractions) else 0
        if noise and coding and coding.units:
            noise *= coding.dates.step if coding.dates else times.NANOSECONDS[coding.units]
            noise += 1000 if recipe.dtype.hasobject else 1  # decoding rounds to its tick
        return cls((coding.decode(stored) if coding else stored).reshape(-1), noise)

    def shown(self, row: int) -> str:
        value = self.values[row]
        if self.values.dtype.kind == "M":
            return str(np.datetime_as_string(value, "auto"))
        return str(value.decode(errors="replace") if isinstance(value, bytes) else value)


def require_coordinate(draft: Draft, split: Schema) -> None:
    """A source must tell its rows apart in the way that the split does."""
    schema, refusal = draft.schema, f"Cannot update from {draft.label}"
    if schema.coordinate is None or schema.convention not in ("xarray", "plain"):
        raise UsageError(
            f"{refusal}: --update matches rows by a coordinate, such as 'time', and its dimension "
            f"{schema.dim!r} has none. To add rows, pass --append or upload it under a new name."
        )
    found = [
        (each.coordinate, layout_of(each).get(f"the column {each.coordinate!r}"))
        for each in (schema, split)
    ]
    if found[0] != found[1]:
        ours, theirs = (f"{name!r} ({kind.shown})" if kind else "none" for name, kind in found)
        raise DataError(
            f"{refusal}: its rows have the coordinate {ours}, and those of the split {theirs}. "
            "Pass --row-dim, or keep them apart with --config NAME."
        )


def require_distinct(draft: Draft, keys: Keys, ranks: Ints) -> None:
    name, refusal = draft.schema.coordinate, f"Cannot update from {draft.label}"
    if (ranks < 0).any():
        raise DataError(
            f"{refusal}: its row {ranks.argmin():,} has no value of {name!r}, and so no place. "
            "Give it one, or leave the row out."
        )
    _, firsts, counts = np.unique(ranks, return_index=True, return_counts=True)
    if (counts > 1).any():
        raise DataError(
            f"{refusal}: it has several rows with {name}={keys.shown(firsts[counts.argmax()])}. "
            "Keep one of them, or pass --append to add them all."
        )


def ranked(every: Sequence[Keys]) -> tuple[list[Ints], bool]:
    """A number for each row that is equal where the coordinates are, or -1 where it is missing.

    Also whether the numbers ascend as the coordinates do; labels have no order.
    """
    filled = [keys for keys in every if len(keys.values)]
    cuts = np.cumsum([len(keys.values) for keys in every])[:-1]
    ordinals = [each for keys in filled if (each := Ordinals.of(keys.values))]
    if len(ordinals) < len(filled) or not filled:
        return np.split(_label_ranks(filled), cuts), False
    numbers, tick = _comparable(ordinals)
    points = np.concatenate(numbers)
    present = ~np.concatenate([each.missing for each in ordinals])
    distinct, ranks = np.unique(points[present], return_inverse=True)
    if noise := max(keys.noise for keys in filled) / tick:
        steps = (np.diff(np.unique(n[~o.missing])) for n, o in zip(numbers, ordinals, strict=True))
        step = min((float(each.min()) for each in steps if len(each)), default=np.inf)
        gaps = np.diff(distinct).astype(float)  # negative where it overflows
        apart = (gaps < 0) | (gaps > min(2 * noise, step / _PART_OF_A_STEP))
        ranks = np.append(0, np.cumsum(apart))[ranks]
    found = np.full(len(points), -1, np.int64)
    found[present] = ranks
    return np.split(found, cuts), True


def _comparable(ordinals: Sequence[Ordinals]) -> tuple[list[Array], int]:
    """Numbers of one kind, and their tick. Python's compare exactly, whatever their size."""
    if len({(each.numbers.dtype, each.tick) for each in ordinals}) == 1:
        return [each.numbers for each in ordinals], ordinals[0].tick or 1
    return [each.numbers.astype(object) * (each.tick or 1) for each in ordinals], 1


def _label_ranks(every: Sequence[Keys]) -> Ints:
    known: dict[object, int] = {None: -1}
    labels = (label for keys in every for label in keys.values.tolist())
    return np.fromiter((known.setdefault(label, len(known) - 1) for label in labels), np.int64)
