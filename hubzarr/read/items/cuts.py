"""Items with only some steps of their dimensions, such as levels, a box or genes."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property, partial

import numpy as np

from hubzarr.arrays.dtypes import Ints
from hubzarr.indexing.schema import Column
from hubzarr.read import images
from hubzarr.read.columns import Cost, Extents, Region
from hubzarr.read.items.base import Items, Layer, grouped, last_axes, read_groups
from hubzarr.read.picks import Cuts, Pick, Sequenced, along, among, ascending
from hubzarr.read.table import Part
from hubzarr.read.values import Csr, Held, Values, converted, each_object
from hubzarr.stores.needs import Need
from hubzarr.stores.visit import Visit


class Cut(Layer):
    """Some steps along one dimension of each of some columns."""

    def __init__(self, below: Items, picks: Mapping[str, tuple[str, Pick]]) -> None:
        super().__init__(below)
        self._picks = picks
        self._steps: dict[str, Sequenced] = {}  # of all but images, which are cut one by one
        resolved: dict[tuple[Pick, int], Sequenced] = {}
        for name, (dim, pick) in picks.items():
            column = below.columns[name]
            if column.encoding != "image":
                key = pick, column.shape[last_axes(column, dim)[0]] or 0
                self._steps[name] = resolved.setdefault(key, pick.of(key[1]))

    @cached_property
    def columns(self) -> Mapping[str, Column]:
        return {**self.below.columns, **{name: self._column(name) for name in self._picks}}

    def _column(self, name: str) -> Column:
        column, (dim, pick) = self.below.columns[name], self._picks[name]
        sides = [
            (own, size if own != dim or size is None else len(pick.of(size)))
            for own, size in zip(column.dims, column.shape, strict=True)
            if own != dim or not pick.drops
        ]
        encoding = "dense" if column.encoding == "csr" and pick.drops else column.encoding
        shape, dims = tuple(size for _, size in sides), tuple(own for own, _ in sides)
        return Column(column.dtype, shape, dims, encoding)

    def cuts(self, name: str) -> Cuts | None:
        below = self.below.cuts(name)
        return below if below is None or name not in self._picks else (*below, self._picks[name])

    def cost(self, part: Part, name: str) -> Cost:
        cost, column = self.below.cost(part, name), self.below.columns[name]
        if name not in self._steps or column.encoding == "csr":
            return cost
        before, after = (math.prod(n or 1 for n in c.shape) for c in (column, self.columns[name]))
        slab_bytes = self.touched_bytes(part, name, {})
        share = slab_bytes / max(self.below.touched_bytes(part, name, {}), 1)
        row_bytes = max(cost.row_bytes * after / before, 1)
        return Cost(row_bytes, cost.chunk_rows, slab_bytes, cost.decoded_bytes * share)

    def touched_bytes(self, part: Part, name: str, extents: Extents) -> int:
        if name in self._steps:
            dim, steps = self._picks[name][0], self._steps[name]
            if not isinstance(wanted := extents.get(dim), int):
                extents = {**extents, dim: ascending(among(steps, wanted))[0]}
            elif isinstance(steps, range):
                extents = {**extents, dim: (wanted - 1) * steps.step + 1}
            else:
                extents = {**extents, dim: ascending(steps)[0]}
        return self.below.touched_bytes(part, name, extents)

    def _groups(self, names: Sequence[str]) -> list[list[str]]:
        return grouped(names, lambda name: (self._picks.get(name), id(self._steps.get(name))))

    def _stored(self, name: str, region: Region) -> tuple[Region, Ints | None]:
        """The region to read from below, and the order that its steps must then be put in."""
        if name not in self._steps:
            return region, None
        dim = self._picks[name][0]
        steps, order = ascending(among(self._steps[name], region.get(dim)))
        return {**region, dim: steps}, order

    def needs(self, ids: Ints, names: Sequence[str], visit: Visit, region: Region) -> list[Need]:
        return [
            need
            for group in self._groups(names)
            for need in self.below.needs(ids, group, visit, self._stored(group[0], region)[0])
        ]

    def read(
        self, ids: Ints, names: Sequence[str], visit: Visit, region: Region
    ) -> Mapping[str, Held]:
        def read_group(group: list[str]) -> Mapping[str, Held]:
            stored, order = self._stored(group[0], region)
            found = self.below.read(ids, group, visit, stored)
            if group[0] not in self._picks:
                return found
            return {n: converted(found[n], partial(self._finish, n, order)) for n in group}

        return read_groups(read_group, self._groups(names))

    def _finish(self, name: str, order: Ints | None, values: Values) -> Values:
        dim, pick = self._picks[name]
        if isinstance(values, Csr):
            values = values if order is None else values.columns(order)
            return values.dense()[:, 0] if pick.drops else values
        if name not in self._steps:
            return each_object(values, partial(images.cut, dim=dim, pick=pick))
        for axis in last_axes(self.below.columns[name], dim):
            if pick.drops or order is not None:
                values = along(values, axis, 0 if order is None else order)
        return values if values.flags.c_contiguous else np.asanyarray(values, order="C")
