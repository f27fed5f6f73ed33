"""The results of ``map`` as items, so that windows, patches and cuts can be made of them."""

import math
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from hubzarr.arrays.dtypes import Ints, item_bytes
from hubzarr.arrays.grid import as_ints
from hubzarr.indexing.schema import Column
from hubzarr.read import values as value_ops
from hubzarr.read.columns import Cost, Extents, Region
from hubzarr.read.items.base import Items, Layer, last_axes
from hubzarr.read.outputs import Output
from hubzarr.read.picks import along
from hubzarr.read.table import Part
from hubzarr.read.values import Block, Csr, Held, Values
from hubzarr.stores.needs import Need
from hubzarr.stores.visit import Visit


@dataclass
class _Results:
    """The items that one read has computed so far. A function may be random, so it runs once."""

    ids: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    columns: dict[str, Values] = field(default_factory=dict)
    lock: threading.Lock = field(default_factory=threading.Lock)


class Computed(Layer):
    """Nothing says which stored values a result comes from, so all of an item is read."""

    def __init__(
        self,
        below: Items,
        output: Output,
        columns: Mapping[str, Column],
        computed: frozenset[str],
        categories: Mapping[str, list[Any] | None],
    ) -> None:
        super().__init__(below)
        self._computed, self._categories = computed, categories
        self.moving = below.moving and below.moving | computed
        self._output, self._columns, self._sources = output, columns, output.sources

    @cached_property
    def columns(self) -> Mapping[str, Column]:
        return self._columns

    def categories(self, name: str) -> list[Any] | None:
        return self._categories.get(name)

    def is_stored(self, name: str) -> bool:
        return name not in self._computed and self.below.is_stored(name)

    def cost(self, part: Part, name: str) -> Cost:
        costs, column = [self.below.cost(part, n) for n in self._sources], self._columns[name]
        heaviest, share = max(costs, key=lambda cost: cost.row_bytes), 1 / len(self._columns)
        own = math.prod(size or 1 for size in column.shape) * item_bytes(column.dtype)
        return Cost(
            own * (column.encoding != "csr") + share * sum(cost.row_bytes for cost in costs),
            heaviest.chunk_rows,
            int(share * sum(cost.slab_bytes for cost in costs)),
            share * sum(cost.decoded_bytes for cost in costs),
        )

    def overhead(self, lengths: Ints, name: str) -> float:
        return max(self.below.overhead(lengths, source) for source in self._sources)

    def touched_bytes(self, part: Part, name: str, extents: Extents) -> int:
        return self.cost(part, name).slab_bytes

    def blank(self, part: Part, name: str) -> Any:
        if name in self._sources and self.below.columns[name] == self._columns[name]:
            return self.below.blank(part, name)
        return None if self._columns[name].dtype.hasobject else 0

    def needs(self, ids: Ints, names: Sequence[str], visit: Visit, region: Region) -> list[Need]:
        return self.below.needs(ids, self._sources, visit, {}) if names else []

    def read(
        self, ids: Ints, names: Sequence[str], visit: Visit, region: Region
    ) -> Mapping[str, Held]:
        if not len(ids):
            empty = {name: value_ops.empty(self._columns[name]) for name in names}
            return {name: self._cut(name, values, region) for name, values in empty.items()}
        results = _Results() if visit.kept is None else visit.kept.setdefault(self, _Results())
        with results.lock:
            if len(new := np.setdiff1d(ids, results.ids, assume_unique=True)):
                self._compute(new, visit, results)
            known, columns = results.ids, results.columns
        order = np.argsort(known, kind="stable")
        at = order[np.searchsorted(known, ids, sorter=order)]
        return {n: value_ops.take(self._cut(n, columns[n], region), at) for n in names}

    def _compute(self, ids: Ints, visit: Visit, results: _Results) -> None:
        batch = self._output.batch(
            [Block(self.below.read(ids, self._sources, visit, {}), len(ids))]
        )
        columns = {name: value_ops.from_batch(batch[name]) for name in self._columns}
        for name, earlier in results.columns.items():
            columns[name] = value_ops.concatenate([earlier, columns[name]])
        results.ids, results.columns = np.append(results.ids, ids), columns

    def _cut(self, name: str, values: Values, region: Region) -> Values:
        column = self._columns[name]
        for dim, steps in region.items() if column.encoding != "image" else ():
            for axis in last_axes(column, dim):
                if isinstance(values, Csr):
                    values = values.columns(as_ints(steps))
                else:
                    values = along(values, axis, steps)
        return values
