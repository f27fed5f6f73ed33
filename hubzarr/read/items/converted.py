"""Items whose values are converted one by one: cast, encoded or normalised."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from hubzarr._common.memory import Allocate, cast
from hubzarr._common.threads import gather
from hubzarr.arrays.dtypes import Array, DType, Ints
from hubzarr.arrays.statistics import Scale
from hubzarr.errors import DataError
from hubzarr.indexing.schema import Column
from hubzarr.read.columns import Cost, Region
from hubzarr.read.images import LazyImage, scaled
from hubzarr.read.items.base import Items, Layer
from hubzarr.read.picks import Cuts
from hubzarr.read.table import Part
from hubzarr.read.values import Csr, Deferred, Held, Values, converted, dense, each_object
from hubzarr.stores.visit import Visit


class Cast(Layer):
    """Floating-point columns in another dtype."""

    def __init__(self, below: Items, dtype: DType) -> None:
        super().__init__(below)
        self._dtype = dtype
        self._names = {name for name, column in below.columns.items() if column.dtype.kind == "f"}

    @cached_property
    def columns(self) -> Mapping[str, Column]:
        columns = self.below.columns
        return {**columns, **{n: columns[n]._replace(dtype=self._dtype) for n in self._names}}

    def cuts(self, name: str) -> Cuts | None:
        is_exact = np.can_cast(self.below.columns[name].dtype, self.columns[name].dtype)
        return self.below.cuts(name) if is_exact else None

    def cost(self, part: Part, name: str) -> Cost:
        cost = self.below.cost(part, name)
        growth = self.columns[name].dtype.itemsize / max(self.below.columns[name].dtype.itemsize, 1)
        return replace(cost, row_bytes=cost.row_bytes * growth) if growth > 1 else cost

    def read(
        self, ids: Ints, names: Sequence[str], visit: Visit, region: Region
    ) -> Mapping[str, Held]:
        def read_column(name: str) -> Held:  # singly, so that few are held in both dtypes
            values = self.below.read(ids, [name], visit, region)[name]
            return (
                converted(values, partial(self._cast, visit.empty))
                if name in self._names
                else values
            )

        return dict(zip(names, gather(read_column, names), strict=True))

    def _cast(self, empty: Allocate, values: Values) -> Values:
        if isinstance(values, Csr):
            return replace(values, data=values.data.astype(self._dtype, copy=False))
        if values.dtype.hasobject:
            return each_object(values, partial(replace, dtype=self._dtype))
        return cast(values, self._dtype, empty)


class Encoded(Layer):
    """A column of labels as their positions in a list. A missing label is -1."""

    def __init__(self, below: Items, name: str, categories: list[Any]) -> None:
        super().__init__(below)
        self._name, self._categories = name, categories
        self._codes = {None: -1} | {label: code for code, label in enumerate(categories)}

    @cached_property
    def columns(self) -> Mapping[str, Column]:
        column = self.below.columns[self._name]._replace(dtype=np.dtype("i8"), encoding="dense")
        return {**self.below.columns, self._name: column}

    def categories(self, name: str) -> list[Any] | None:
        return self._categories if name == self._name else self.below.categories(name)

    def cuts(self, name: str) -> Cuts | None:
        return None if name == self._name else self.below.cuts(name)

    def blank(self, part: Part, name: str) -> Any:
        return -1 if name == self._name else self.below.blank(part, name)

    def read(
        self, ids: Ints, names: Sequence[str], visit: Visit, region: Region
    ) -> Mapping[str, Held]:
        found = dict(self.below.read(ids, names, visit, region))
        if self._name in found:
            found[self._name] = converted(found[self._name], self._encode)
        return found

    def _encode(self, values: Values) -> Array:
        labels, codes = dense(values), self._codes
        try:
            found = [codes[label] if label == label else -1 for label in labels.ravel().tolist()]
        except KeyError as error:
            raise DataError(
                f"{self._name!r} now holds the label {error}, which it did not when it was encoded."
            ) from None
        return np.array(found, np.int64).reshape(labels.shape)


class Normalized(Layer):
    """Columns as float32 standard scores. They are held as stored until they are handed out."""

    def __init__(self, below: Items, scales: Mapping[str, Scale]) -> None:
        super().__init__(below)
        self._scales = scales

    @cached_property
    def columns(self) -> Mapping[str, Column]:
        columns = dict(self.below.columns)
        for name in self._scales:
            encoding = columns[name].encoding
            encoding = encoding if encoding in ("image", "nullable") else "dense"
            columns[name] = columns[name]._replace(dtype=np.dtype("f4"), encoding=encoding)
        return columns

    def cuts(self, name: str) -> Cuts | None:
        return None if name in self._scales else self.below.cuts(name)

    def is_stored(self, name: str) -> bool:
        return name not in self._scales and self.below.is_stored(name)

    def read(
        self, ids: Ints, names: Sequence[str], visit: Visit, region: Region
    ) -> Mapping[str, Held]:
        found = dict(self.below.read(ids, names, visit, region))
        for name in found.keys() & self._scales.keys():
            found[name] = Deferred.of(found[name]).then(partial(self._score, name, region))
        return found

    def _score(self, name: str, region: Region, values: Any) -> Any:
        scale = self._scales[name]
        if isinstance(values, LazyImage):
            return scaled(values, scale)
        if (array := dense(values)).dtype.hasobject:
            return each_object(array, partial(self._score, name, region))
        return scale.at(region.get(scale.dim or "")).score(array, self.below.columns[name].dims)
