"""The dimensions within a row: what has them, what labels them, and how they have been cut."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from hubzarr._common.paths import basename
from hubzarr.arrays.dtypes import Array
from hubzarr.errors import UsageError
from hubzarr.indexing.agreement.axes import Axis
from hubzarr.indexing.agreement.labels import UNNAMED
from hubzarr.indexing.conventions import anemoi, ome
from hubzarr.indexing.schema import Column
from hubzarr.read.picks import Pick, Sequenced, along, among
from hubzarr.read.static import Static
from hubzarr.read.table import Table
from hubzarr.read.values import objects

_ANEMOI = {"ensemble": 1, "cell": -1}  # older stores name no dimensions


@dataclass(frozen=True, eq=False)
class Dimension:
    """One dimension. Two may share a name, as the genes of X and those of raw/X do."""

    dim: str  # as the schema has it
    names: frozenset[str]  # what else users call it
    length: int | None  # as stored
    columns: frozenset[str]
    static: Mapping[str, int] = field(default_factory=dict)  # the axis of each array that has it
    labels: str | Array | None = None  # a static array, or what the attributes list


def _axes(table: Table) -> dict[str, Axis]:
    """In an outer join, later stores may bring columns and dimensions that the first lacks."""
    alignment, axes, seen = table.alignment, dict[str, Axis](), set[str]()
    for part in table.parts() if alignment.join.mode == "outer" else [table.first]:
        if not (names := {*part.entry.schema.columns, *part.entry.schema.static}) <= seen:
            seen |= names
            for key, axis in alignment.join.axes(alignment.member(part.entry)).items():
                known = axes.get(key, axis)
                axes[key] = known._replace(along={**axis.along, **known.along})
    return axes


def _dimensions(table: Table, static: Static) -> Iterator[Dimension]:
    """The labelled ones, and then the rest."""
    entry, schema, taken = table.first.entry, table.schema, set[tuple[str, str]]()
    for key, axis in _axes(table).items():
        owners = [name for name in axis.along if name in schema]
        if not owners or key.startswith("obsm/"):
            continue
        column, at = schema[owners[0]], axis.along[owners[0]]
        taken.update((name, schema[name].dims[axis.along[name]]) for name in owners)
        names = frozenset({key, basename(key), key.removesuffix("s"), key.removesuffix("_names")})
        labels: str | Array | None
        labels = axis.static or table.split.labels.get().get(key, objects(axis.listed))
        if axis.static and axis.static not in static:  # each store has labels of its own
            labels = None
        arrays = {name: at for name, at in axis.along.items() if name in static}
        arrays |= {key: 0} if key in static and key not in arrays else {}
        yield Dimension(column.dims[at], names, column.shape[at], frozenset(owners), arrays, labels)
    rest: dict[tuple[str, int | None], set[str]] = {}
    for name, column in schema.items():
        for dim, length in zip(column.dims, column.shape, strict=True):
            if (name, dim) not in taken:
                rest.setdefault((dim, None if column.encoding == "image" else length), set()).add(
                    name
                )
    is_anemoi = anemoi.recognises(entry.schema)
    for (dim, length), some in rest.items():
        names, arrays = frozenset(), {}
        if is_anemoi and "data" in some and UNNAMED.fullmatch(dim):
            names = frozenset(n for n, at in _ANEMOI.items() if schema["data"].dims[at] == dim)
            grid = (name for name in anemoi.GRID if name in static and "cell" in names)
            arrays = {name: 0 for name in grid if entry.schema.static[name].shape == (length,)}
        elif not UNNAMED.fullmatch(dim) and table.split.convention != "ome":
            arrays = {n: static.dims(n).index(dim) for n in static if dim in static.dims(n)}
            arrays = {n: at for n, at in arrays.items() if static.shape(n)[at] == length}
        yield Dimension(dim, names, length, frozenset(some), arrays)


@dataclass(frozen=True, eq=False)
class Dimensions(Mapping[str, Array]):
    """As a mapping, the static arrays, cut as the columns are."""

    _table: Table
    _static: Static
    _cuts: tuple[tuple[int, Pick], ...] = ()  # each with the number of its dimension

    @cached_property
    def _all(self) -> list[Dimension]:
        return list(_dimensions(self._table, self._static))

    def __iter__(self) -> Iterator[str]:
        return iter(self._static)

    def __len__(self) -> int:
        return len(self._static)

    def __contains__(self, name: object) -> bool:
        return name in self._static

    def __repr__(self) -> str:
        return repr(self._static)

    def __getitem__(self, name: str) -> Array:
        values = self._static[name]
        axes = {d.static[name]: d for d in self._all if name in d.static} if self._cuts else {}
        for axis, dimension in sorted(axes.items(), reverse=True):
            if (steps := self.steps(dimension)) is not None:
                values = along(values, axis, int(steps[0]) if self.is_dropped(dimension) else steps)
        return values.copy() if axes else values

    def dims(self, name: str) -> tuple[str, ...]:
        """Those of a static array, under the names that they have in the columns."""
        axes = {d.static[name]: d for d in self._all if name in d.static}
        return tuple(
            axes[at].dim if at in axes else f"{name}_{dim}" if UNNAMED.fullmatch(dim) else dim
            for at, dim in enumerate(
                self._static.dims(name) or ("dim_0",) * len(self._static.shape(name))
            )
            if at not in axes or not self.is_dropped(axes[at])
        )

    def cut(self, dimension: Dimension, pick: Pick) -> "Dimensions":
        return replace(self, _cuts=(*self._cuts, (self._number(dimension), pick)))

    def _number(self, dimension: Dimension) -> int:
        key = dimension.dim, dimension.columns
        return [(each.dim, each.columns) for each in self._all].index(key)

    def _picks(self, dimension: Dimension) -> list[Pick]:
        return [pick for number, pick in self._cuts if number == self._number(dimension)]

    def is_dropped(self, dimension: Dimension) -> bool:
        return any(pick.drops for pick in self._picks(dimension))

    def steps(self, dimension: Dimension, length: int | None = None) -> Sequenced | None:
        """The stored steps that are left of a dimension; None if it has not been cut."""
        length = dimension.length if length is None else length
        if length is None or not (picks := self._picks(dimension)):
            return None
        steps: Sequenced = range(length)
        for pick in picks:
            steps = among(steps, pick.of(len(steps)))
        return steps

    def labels(self, dimension: Dimension) -> Array | None:
        """What the steps that are left of a dimension are called."""
        if isinstance(dimension.labels, str):
            return np.atleast_1d(self[dimension.labels])
        labels = dimension.labels
        if labels is None and dimension.dim in ("c", "channel") and dimension.length is None:
            labels = _channels(self._table)
        if labels is None or (steps := self.steps(dimension, len(labels))) is None:
            return labels
        return along(labels, 0, steps)

    def labelling(self) -> set[str]:
        """The arrays that xarray takes for coordinates."""
        arrays = self._table.alignment.member(self._table.first.entry).arrays.values()
        declared = (str(attrs.get("coordinates", "")).split() for attrs in arrays)
        return {d.labels for d in self._all if isinstance(d.labels, str)}.union(*declared)

    def called(self, name: str) -> set[str]:
        """The dimensions that go by a name, or that a static vector of that name lies along."""
        is_vector = name in self._static and len(self._static.shape(name)) == 1
        return {d.dim for d in self._all if name in d.names or (is_vector and name in d.static)}

    def of(self, name: str, column: Column, dim: str) -> Dimension | None:
        """A column's dimension. One that a function has made goes by its name and its length."""
        length = column.shape[column.dims.index(dim)] if dim in column.dims else None

        def fits(dimension: Dimension) -> bool:
            steps = self.steps(dimension)
            left = dimension.length if steps is None else len(steps)
            return None in (length, left) or length == left

        alike = [each for each in self._all if each.dim == dim and fits(each)]
        made = alike if name not in self._table.schema and not UNNAMED.fullmatch(dim) else []
        return next(iter([each for each in alike if name in each.columns] or made), None)


def _channels(table: Table) -> Array | None:
    """What OME's "omero" calls the channels of the images."""
    found = set()
    for part in table.parts():
        for path in part.entry.groups:
            match ome.metadata(part.entry.groups[path].get("attributes") or {}):
                case {"omero": {"channels": [*channels]}}:
                    found.add(tuple(isinstance(c, dict) and c.get("label") for c in channels))
    if len(found) > 1:
        raise UsageError(
            f"The images of {table.label} differ in their channels. Go by position with isel(), "
            "or load those that are alike with data_files=."
        )
    names = found.pop() if found else ()
    return objects(names) if names and all(names) else None
