"""Users' functions, applied to rows and batches as they are handed out."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hubzarr.errors import UsageError
from hubzarr.indexing.schema import Column
from hubzarr.read.images import LazyImage
from hubzarr.read.values import objects

Row = dict[str, Any]


@dataclass(frozen=True)
class Map:
    """What a function returns is added to the columns, as in ``datasets``."""

    function: Callable[[Row], Any] | None
    batched: bool = False
    removed: frozenset[str] = frozenset()  # unless the function returns them
    kept: tuple[str, ...] | None = None  # only these remain, in this order
    # The first call tells which columns it returns, and whether it hands each back as it was.
    first: dict[None, Mapping[str, bool]] = field(default_factory=dict)

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle  # for lambdas, and for functions of a notebook in spawned workers

        rest = (self.batched, self.removed, self.kept, self.first)
        return Map, (_Pickled(cloudpickle.loads, cloudpickle.dumps(self.function)), *rest)

    def _call(self, given: Row) -> Mapping[str, Any]:
        result = self.function(dict(given)) if self.function else {}
        if not isinstance(result, Mapping):
            raise UsageError(
                f"The function of map() returned {type(result).__name__}. Return a dict of the "
                "columns to add or replace."
            )
        return result

    def _merged(self, given: Row, result: Mapping[str, Any]) -> Row:
        merged = {k: v for k, v in given.items() if k not in self.removed} | {**result}
        return merged if self.kept is None else {name: merged[name] for name in self.kept}

    def row(self, row: Row) -> Row:
        return self._merged(row, self._returned(row))

    def _returned(self, row: Row) -> Row:
        """A function that hands its row back does not thereby keep what is to be removed."""
        result = self._call(row)
        same = {name: name in row and value is row[name] for name, value in result.items()}
        if odd := self.first.setdefault(None, same).keys() ^ same.keys():
            raise UsageError(
                f"The function of map() returns {min(odd)!r} only for some rows. Return the same "
                "columns for all."
            )
        return {k: v for k, v in result.items() if k not in self.removed or not same[k]}

    @property
    def returns(self) -> Mapping[str, bool]:
        return self.first.get(None, {})

    def batch(self, batch: Row, count: int) -> Row:
        if self.batched or self.function is None:
            result = self._returned(batch)
            for name, values in result.items():
                if (found := _length(values)) != count:
                    raise UsageError(
                        f"The function of map() returned {found} values of {name!r} for a batch "
                        f"of {count}. Return one for each row; filter() leaves rows out."
                    )
                result[name] = collated(values) if isinstance(values, list | tuple) else values
            return self._merged(batch, result)
        rows = unbatched(batch, count)
        results = [self._returned(row) for row in rows]

        def column(name: str) -> Any:
            pairs = zip(results, rows, strict=True)
            untouched = name in batch and all(new[name] is old[name] for new, old in pairs)
            return batch[name] if untouched else collated([result[name] for result in results])

        return self._merged(batch, {name: column(name) for name in results[0]})


@dataclass(frozen=True)
class _Pickled:
    """Unpickles as what ``load`` makes of the bytes."""

    load: Callable[[bytes], Any]
    data: bytes

    def __reduce__(self) -> tuple[Any, ...]:
        return self.load, (self.data,)


def _length(values: Any) -> int | None:
    if hasattr(values, "shape"):
        return values.shape[0] if len(values.shape) else None
    return len(values) if isinstance(values, list | tuple) else None


def unbatched(batch: Row, count: int) -> list[Row]:
    return [{name: values[at] for name, values in batch.items()} for at in range(count)]


def collated(values: Sequence[Any]) -> Any:
    """The values of some rows as those of a batch: one array, or a list if their shapes differ."""
    if all(hasattr(value, "tocsr") for value in values):
        from scipy.sparse import vstack

        return vstack(values, format="csr")
    if any(isinstance(value, LazyImage | Mapping) for value in values):
        return list(values)
    arrays = [np.asanyarray(value) for value in values]
    if len({array.shape for array in arrays}) > 1:
        return list(values)
    if any(array.dtype.kind in "OU" for array in arrays):
        return np.stack(arrays, dtype=object) if arrays[0].ndim else objects(values)
    return np.ma.stack(arrays) if any(map(np.ma.isMaskedArray, arrays)) else np.stack(arrays)


def column_of(name: str, values: Any, given: Mapping[str, Column]) -> Column:
    """The type of a batch's values. Dimensions keep the names of a given column like it."""
    before = given.get(name)
    if isinstance(values, list):
        return before or Column(np.dtype(object), (), (), "dense")
    array = values if hasattr(values, "tocsr") else np.asanyarray(values)
    shape = array.shape[1:]
    alike = [column for column in (before, *given.values()) if column and column.shape == shape]
    dims = alike[0].dims if alike else _dims_like(before, shape)
    if (
        before
        and before.encoding != "image"
        and (before.dtype, before.shape) == (array.dtype, shape)
    ):
        return before
    encoding = "nullable" if np.ma.isMaskedArray(array) else "dense"
    return Column(array.dtype, shape, dims, "csr" if hasattr(array, "tocsr") else encoding)


def _dims_like(before: Column | None, shape: tuple[int, ...]) -> tuple[str, ...]:
    """The names of a column that a function has resized, or whose axes it has moved."""
    if before and len(before.shape) == len(shape):
        if Counter(before.shape) != Counter(shape):
            return before.dims
        if len({*shape}) == len(shape):
            return tuple(before.dims[before.shape.index(length)] for length in shape)
    return tuple(f"dim_{axis + 1}" for axis in range(len(shape)))
