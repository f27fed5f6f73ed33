"""The arrays that have no row axis, in a split whose join is not exact."""

from functools import cached_property

import numpy as np

from hubzarr._common.threads import gather
from hubzarr.arrays.comparing import misplaced
from hubzarr.arrays.dtypes import Array
from hubzarr.indexing.agreement import crs
from hubzarr.indexing.joining import join_columns, with_missing
from hubzarr.indexing.recipes import ColumnType, Recipe
from hubzarr.indexing.schema import Column, Schema
from hubzarr.read.joins.readers import missing
from hubzarr.read.static import Static
from hubzarr.read.table import Part, Table


def static_of(table: Table) -> Static:
    return Static(table) if table.split.choices.join == "exact" else AlignedStatic(table)


class AlignedStatic(Static):
    """Each array is put together from the stores that have it, which must agree where they meet."""

    @cached_property
    def owners(self) -> dict[str, list[Part]]:
        table, alignment = self._table, self._table.alignment
        parts, owners = table.parts(), dict[str, list[Part]]()
        for part in parts:
            for name in part.entry.schema.static:
                owners.setdefault(name, []).append(part)
        has_places = any(kind in table.schema for kind in crs.PLACES)
        return {
            name: some
            for name, some in owners.items()
            if name not in table.schema
            and not (has_places and crs.is_mapping(alignment.member(some[0].entry), name))
            and (
                alignment.join.mode != "inner"
                or len(some) == len(parts)
                or self._axis(some[0], name)
            )
        }

    def _axis(self, part: Part, name: str) -> str | None:
        """The aligned axis that this array holds the labels of."""
        alignment = self._table.alignment
        axes = alignment.join.axes(alignment.member(part.entry))
        aligned = (key for key in self._table.split.labels.get() if key in axes)
        return next((key for key in aligned if axes[key].static == name), None)

    @cached_property
    def listed(self) -> dict[str, Array]:
        """The labels that the stores keep in attributes."""
        labels = self._table.split.labels.get()
        named = (key for key in labels if key not in self._table.schema and key not in self.owners)
        return {key: labels[key] for key in named if self._table.split.convention != "anndata"}

    @cached_property
    def _recipes(self) -> dict[str, Recipe]:
        recipes = {name: some[0].entry.schema.static[name] for name, some in self.owners.items()}
        return recipes | {n: Recipe("dense", v.dtype, v.shape) for n, v in self.listed.items()}

    def shape(self, name: str) -> tuple[int | None, ...]:
        if name in self.listed:
            return super().shape(name)
        axes = self._table.alignment.axes(self.owners[name][0].entry, name)
        labels, stored = self._table.split.labels.get(), enumerate(super().shape(name))
        return tuple(len(labels[axes[at]]) if at in axes else n for at, n in stored)

    def kind(self, name: str, gaps: bool = True) -> ColumnType:
        """Its type across the stores; with ``gaps``, one that can hold what may be missing."""
        parts = self.owners[name]
        recipes = [part.entry.schema.static[name] for part in parts]
        if not self._table.alignment.axes(parts[0].entry, name):
            return recipes[0]
        alike = [r for r in recipes if (r.dtype.kind in "iuf") == (recipes[0].dtype.kind in "iuf")]
        dtype = join_columns([Schema("", "", 0, {name: r}) for r in alike])[name].dtype
        nullable = any(recipe.encoding == "nullable" for recipe in recipes)
        kind = ColumnType(
            "nullable" if nullable else "dense", dtype, self.shape(name), recipes[0].dims
        )
        may_lack = gaps and self._table.split.choices.join == "outer"
        return with_missing(kind, "") if may_lack and not self._axis(parts[0], name) else kind

    def require_agreement(self, name: str) -> None:
        self._first_values(name)

    def _first_values(self, name: str) -> Array:
        if name in self.listed:
            return self.listed[name]
        return self._read.get(name, lambda: self._merged(name))

    def _merged(self, name: str) -> Array:
        parts, alignment = self.owners[name], self._table.alignment
        if axis := self._axis(parts[0], name):
            labels, dtype = self._table.split.labels.get()[axis], self._recipes[name].dtype
            if dtype.kind == "S":
                return np.array([label.encode(errors="surrogateescape") for label in labels])
            return labels

        def signature(part: Part) -> object:
            member, axes = alignment.member(part.entry), alignment.axes(part.entry, name).values()
            return part.entry.contents(name), *(alignment.join.signature(member, a) for a in axes)

        parts = [*{signature(part): part for part in parts}.values()]
        kind = self.kind(name, gaps=False)
        shape = tuple(size or 0 for size in kind.shape)
        merged, known = np.zeros(shape, kind.dtype), np.zeros(shape, bool)
        read = gather(lambda part: self._values(part, name, decode=True), parts, 16)
        if not alignment.axes(parts[0].entry, name) and len(parts) == 1:
            return self._values(parts[0], name)
        for part, values in zip(parts, read, strict=True):
            there = np.ones(shape, bool)
            for at, axis in alignment.axes(part.entry, name).items():
                places = alignment.places(part.entry, axis)
                values = values.take(places, at)
                there &= (places >= 0).reshape(-1, *[1] * (len(shape) - at - 1))
            if values.shape != shape or not np.can_cast(values.dtype, kind.dtype, "same_kind"):
                raise self._differs(name, parts[0].entry.name, part.entry.name)
            if values.dtype.names is None:  # a mask of records has fields itself
                there &= ~np.ma.getmaskarray(values)
            values = np.ma.getdata(values)
            if misplaced(merged[known & there], values[known & there]).any():
                raise self._differs(name, parts[0].entry.name, part.entry.name)
            merged[there & ~known] = values[there & ~known]
            known |= there
        if known.all():
            return merged
        filled = missing(shape, Column.of(with_missing(kind, "")))
        filled[known] = merged[known]
        return filled
