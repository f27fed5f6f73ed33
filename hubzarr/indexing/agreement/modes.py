"""Which differences each ``--join`` takes, and what the stores then have together."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from hubzarr._common.memo import Memo
from hubzarr._common.threads import gather
from hubzarr.arrays import label_sets
from hubzarr.arrays.comparing import misplaced
from hubzarr.arrays.dtypes import Array
from hubzarr.errors import DataError
from hubzarr.indexing.agreement import crs
from hubzarr.indexing.agreement.axes import Axis, axes_of
from hubzarr.indexing.agreement.differences import Comparison, Difference, roundings
from hubzarr.indexing.agreement.labels import Labels, lies_along
from hubzarr.indexing.agreement.members import Member
from hubzarr.indexing.choices import Mode
from hubzarr.indexing.joining import join_columns, with_missing
from hubzarr.indexing.recipes import ColumnType, Recipe

_READERS = 8


class UnalignedError(DataError):
    """Stores agree two by two, but have nothing together, or labels that cannot be matched."""


class Join(Comparison):
    """A comparison that passes over the differences which reading makes up for."""

    def __init__(self, mode: Mode) -> None:
        super().__init__()
        self.mode, self.aligns = mode, mode in ("inner", "outer")
        self._axes: Memo[dict[str, Axis]] = Memo()

    def axes(self, member: Member) -> dict[str, Axis]:
        return self._axes.get(member, lambda: axes_of(member.schema, self.profile(member)))

    def labels(self, member: Member, name: str) -> Array:
        axis = self.axes(member)[name]
        if axis.static is None:
            return np.array(axis.listed, object if str in map(type, axis.listed) else int)
        values = self.values(member, axis.static)
        if values is None or values.shape != member.schema.static[axis.static].shape:
            raise UnalignedError(f"The labels {name!r} of {member.name!r} cannot be read whole.")
        return label_sets.as_labels(values)

    def between(self, first: Member, second: Member) -> Iterator[Difference]:
        for difference in super().between(first, second):
            if self.aligns and self._is_aligned(difference, first, second):
                continue
            if self.mode != "position" or not self._is_a_place(difference, first, second):
                yield difference

    def roundings(self, members: Sequence[Member], settled: int = 0) -> list[Difference]:
        if self.mode == "exact":
            return roundings(members, settled)
        return roundings(members, 0, self.joined(members)[0])

    def _is_aligned(self, difference: Difference, first: Member, second: Member) -> bool:
        kind, path = difference.kind, difference.path or ""
        ours, theirs = self.axes(first), self.axes(second)
        axes = {
            name: at
            for name in ours.keys() & theirs.keys()
            if (at := ours[name].along.get(path)) is not None and at == theirs[name].along.get(path)
        }
        if kind == "column":
            if self.mode == "outer" and (first.is_csc(path) or second.is_csc(path)):
                return False  # its cells would read as zeros
            coordinates = first.schema.coordinate, second.schema.coordinate
            return first.has_column(path) != second.has_column(path) and path not in coordinates
        if kind == "shape":
            a, b = first.schema.columns[path], second.schema.columns[path]
            unequal = (at for at, size in enumerate(a.shape) if size != b.shape[at])
            return a.dims == b.dims and {*unequal} <= {*axes.values()}
        if kind == "names":
            return difference.attribute in axes
        if kind in ("transform", "bbox"):  # they follow from the coordinates
            return any(not self._same_labels(name, first, second) for name in axes)
        if kind != "labels":
            return False
        if any(ours[name].static == path for name in ours.keys() & theirs.keys()):
            return True
        labelled = (n for m in (first, second) if m.has(path) for n in self._labelled_by(m, path))
        if not any(first.has_column(name) and second.has_column(name) for name in labelled):
            return True
        return bool(axes) and self._agree_where_both_are(path, axes, first, second)

    def _labelled_by(self, member: Member, static: str) -> list[str]:
        for axis in self.axes(member).values():
            if axis.static == static:
                return [*axis.along]
        recipe, columns = member.schema.static.get(static), member.schema.columns
        return [name for name in columns if recipe and lies_along(recipe, columns[name])] or [
            *columns
        ]

    def _same_labels(self, name: str, first: Member, second: Member) -> bool:
        a, b = self.labels(first, name), self.labels(second, name)
        return a.shape == b.shape and not misplaced(a, b).any()

    def _agree_where_both_are(
        self, static: str, axes: dict[str, int], first: Member, second: Member
    ) -> bool:
        a, b = self.values(first, static), self.values(second, static)
        shapes = [member.schema.static[static].shape for member in (first, second)]
        if a is None or b is None or [a.shape, b.shape] != shapes:
            return True  # looking it up compares it
        for name, at in axes.items():
            ours, theirs = self.labels(first, name), self.labels(second, name)
            if not label_sets.comparable(ours, theirs):
                return False
            places = label_sets.places(ours, theirs)
            a, b = a.compress(places >= 0, at), b.take(places[places >= 0], at)
        return a.shape == b.shape and not misplaced(a, b).any()

    def _is_a_place(self, difference: Difference, first: Member, second: Member) -> bool:
        if difference.kind in crs.PLACES:
            return all(self._has_one(difference.kind, member) for member in (first, second))
        a, b = (member.schema.static.get(difference.path or "") for member in (first, second))
        if difference.kind != "labels" or first.schema.convention == "anndata" or not (a and b):
            return False
        if a.shape != b.shape or (a.dtype.kind in "iuf") != (b.dtype.kind in "iuf"):
            return False
        if a.dtype.kind in "OSU" and len(a.shape) == 1:
            return not self._is_reordered(difference.path or "", first, second)
        return a.dtype.kind in "iuf" or a.dtype.kind == b.dtype.kind

    def _has_one(self, kind: str, member: Member) -> bool:
        """Whether one column of this name could say where all the store's columns lie."""
        claims = [claim for claim in self.profile(member).claims.values() if claim.kind == kind]
        alike = all(claim.agree(claim.value, claims[0].value) for claim in claims)
        return alike and not member.has_column(kind)

    def _is_reordered(self, static: str, first: Member, second: Member) -> bool:
        """Names that only change places are those of channels, and of no other place."""
        a, b = self.values(first, static), self.values(second, static)
        return a is not None and b is not None and {*a.tolist()} == {*b.tolist()}

    def _joined_labels(self, members: Sequence[Member]) -> dict[str, Array]:
        """Those of each axis along which the stores differ."""
        joined = {}
        kept = self._kept(members)
        for name in dict.fromkeys(n for m in members for n in self.axes(m)) if self.aligns else ():
            labelled = [member for member in members if name in self.axes(member)]
            columns = {column for m in labelled for column in self.axes(m)[name].along} & kept
            unlike = [*{self.signature(member, name): member for member in labelled}.values()]
            if not columns or len(unlike) == 1:
                continue
            sets = gather(partial(self.labels, name=name), unlike, _READERS)
            if all(s.shape == sets[0].shape and not misplaced(sets[0], s).any() for s in sets):
                continue
            self._require_labels(name, columns, members, dict(zip(unlike, sets, strict=True)))
            joined[name] = (label_sets.shared if self.mode == "inner" else label_sets.united)(sets)
            if not len(joined[name]):
                raise UnalignedError(f"No label of {name!r} is in all of the stores.")
        return joined

    def signature(self, member: Member, name: str) -> object:
        """Equal only for equal labels, and known without reading them."""
        axis = self.axes(member)[name]
        if axis.static is None:
            return axis.listed
        labels = self.profile(member).labels.values()
        digest = next(each.digest for each in labels if each.static == axis.static)
        return digest or member.stamp(axis.static) or member

    def _require_labels(
        self, name: str, columns: set[str], members: Sequence[Member], sets: dict[Member, Array]
    ) -> None:
        for member in members:
            along = self.axes(member)[name].along if name in self.axes(member) else {}
            if bare := sorted(columns & member.schema.columns.keys() - along.keys()):
                raise UnalignedError(f"In {member.name!r}, {bare[0]!r} has no labels {name!r}.")
        first = next(iter(sets.values()))
        for member, labels in sets.items():
            alike = label_sets.comparable(first, labels)
            if flaw := label_sets.flaw(labels) or (None if alike else "are of another type"):
                genes = member.schema.convention == "anndata" and flaw.startswith("repeat")
                remedy = " Call its .var_names_make_unique()." * genes
                raise UnalignedError(f"In {member.name!r}, the labels {name!r} {flaw}.{remedy}")

    def _kept(self, members: Sequence[Member]) -> set[str]:
        names = [{*member.schema.columns} for member in members]
        return set.intersection(*names) if self.mode == "inner" else set().union(*names)

    def _columns(self, members: Sequence[Member]) -> dict[str, ColumnType]:
        """The types of the columns, but for the lengths of aligned axes."""
        schemas = [member.schema for member in members]
        if self.mode == "position":
            places = zip(schemas, self._places(members), strict=True)
            schemas = [replace(s, columns=s.columns | more) for s, more in places]
        columns, kept = join_columns(schemas), self._kept(members)
        if self.mode in ("exact", "inner"):
            return {name: kind for name, kind in columns.items() if name in kept}
        return {
            name: kind
            if all(name in schema.columns for schema in schemas)
            else with_missing(kind, schemas[0].convention)
            for name, kind in columns.items()
        }

    def joined(self, members: Sequence[Member]) -> tuple[dict[str, ColumnType], dict[str, Array]]:
        """The columns and the labels of stores that agree. Raises if they cannot be aligned."""
        columns, labels = self._columns(members), self._joined_labels(members)
        if self.mode == "inner" and not columns.keys() - {members[0].schema.coordinate}:
            raise UnalignedError("No column is in all of the stores.")
        lengths: dict[str, dict[int, int]] = {}
        short = set()
        for member in members:
            for name in labels.keys() & self.axes(member).keys():
                for column, at in self.axes(member)[name].along.items():
                    lengths.setdefault(column, {})[at] = len(labels[name])
                    recipe = member.schema.columns.get(column)
                    if recipe and (recipe.shape[at] or 0) < len(labels[name]):
                        short.add(column)
        for name in columns.keys() & lengths.keys():
            kind = columns[name]
            shape = (lengths[name].get(at, size) for at, size in enumerate(kind.shape))
            columns[name] = replace(kind, shape=(*shape,))
            if name in short:
                columns[name] = with_missing(columns[name], members[0].schema.convention)
        for name, kind in columns.items():
            if None in kind.shape and kind.encoding != "image":
                raise UnalignedError(f"The shapes of {name!r} differ, and have no labels.")
        return columns, labels

    def _places(self, members: Sequence[Member]) -> list[dict[str, Recipe]]:
        """For each store, those of its coordinates that are not the same in all."""
        found: list[dict[str, Recipe]] = [{} for _ in members]
        if members[0].schema.convention in ("anndata", "ome"):
            return found
        for name in dict.fromkeys(n for member in members for n in self._coordinates(member)):
            having = [member for member in members if name in member.schema.static]
            recipes = [member.schema.static[name] for member in having]
            if len({(r.shape, r.dtype.kind in "iuf", r.dtype.kind in "OSU") for r in recipes}) > 1:
                continue
            labels = Labels(name, False)
            if any(self.of_labels(name, having[0], labels, m, labels) for m in having[1:]):
                for own, member in zip(found, members, strict=True):
                    own |= {name: member.schema.static[name]} if member.has(name) else {}
        for kind in crs.PLACES:
            claims = [crs.first_of(kind, self.profile(member).claims) for member in members]
            first = next(filter(None, claims), None)
            if first and any(
                not first.agree(first.value, claim.value) if claim else first.required
                for claim in claims
            ):
                for own, claim in zip(found, claims, strict=True):
                    own[kind] = crs.recipe_of(claim or first)
        return found

    def _coordinates(self, member: Member) -> list[str]:
        scalars = (name for name, recipe in member.schema.static.items() if not recipe.shape)
        labels = (each.static for each in self.profile(member).labels.values())
        return [*labels, *(name for name in scalars if not crs.is_mapping(member, name))]
