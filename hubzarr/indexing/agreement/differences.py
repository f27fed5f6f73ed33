"""Find what differs between stores. Nothing is refused here."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from hubzarr._common.memo import Memo
from hubzarr._common.text import clip
from hubzarr._common.threads import gather
from hubzarr.arrays.comparing import lost, may_lose, misplaced
from hubzarr.arrays.dtypes import Array, DType
from hubzarr.indexing.agreement.claims import Claim, Claims, Kind
from hubzarr.indexing.agreement.labels import Labels, labels_of
from hubzarr.indexing.agreement.members import Member
from hubzarr.indexing.agreement.metadata import layout_of, meaning_of
from hubzarr.indexing.conventions.common import LARGEST_READ, decoded_values, stored_values
from hubzarr.indexing.joining import join_columns
from hubzarr.indexing.recipes import ColumnType, Recipe

_ABSENT = "absent"
_SHOWN = 160
_READERS = 8


class Difference(NamedTuple):
    """One thing on which two stores disagree."""

    kind: Kind
    subject: str
    path: str | None  # of the column or static array
    stores: tuple[str, str]
    values: tuple[str, str]
    attribute: str | None = None  # that holds names which differ

    def __str__(self) -> str:
        unequal = (at for at, (a, b) in enumerate(zip(*self.values, strict=False)) if a != b)
        skip = next(unequal, min(map(len, self.values))) - _SHOWN // 2  # to show where they part
        long = skip > 0 and max(map(len, self.values)) > _SHOWN
        first, second = (clip("…" + v[skip:] if long else v, _SHOWN) for v in self.values)
        return f"{self.subject} is {first} in {self.stores[0]!r} and {second} in {self.stores[1]!r}"


class Profile(NamedTuple):
    """All that must agree, as one store has it."""

    claims: Claims
    labels: dict[str, Labels]


class Comparison:
    """Compares stores, and reads their values only where the metadata cannot tell."""

    def __init__(self) -> None:
        self._profiles: Memo[Profile] = Memo()
        self._read: Memo[Array | None] = Memo(capacity=2 * LARGEST_READ)

    def profile(self, member: Member) -> Profile:
        def build() -> Profile:
            labels = labels_of(member)
            return Profile(layout_of(member.schema) | meaning_of(member, labels), labels)

        return self._profiles.get(member, build)

    def between(self, first: Member, second: Member) -> Iterator[Difference]:
        """Everything that differs, the coarsest first."""
        names, ours, theirs = (first.name, second.name), self.profile(first), self.profile(second)
        for subject, claim in (ours.claims | theirs.claims).items():
            a, b = ours.claims.get(subject), theirs.claims.get(subject)
            if a and b:
                differs = not a.agree(a.value, b.value)
            else:  # nothing is said of an array that is not there, and that is one difference
                shared = all(member.has(claim.path) for member in (first, second))
                differs = claim.required and (shared or claim.kind == "column")
            if differs:
                shown = _shown(a, first, claim), _shown(b, second, claim)
                yield Difference(claim.kind, subject, claim.path, names, shown, claim.attribute)
        for subject, labels in (ours.labels | theirs.labels).items():
            one, other = ours.labels.get(subject), theirs.labels.get(subject)
            if one and other:
                if found := self.of_labels(subject, first, one, second, other):
                    yield found
            elif labels.required:
                shown = ("a coordinate", _ABSENT) if one else (_ABSENT, "a coordinate")
                yield Difference("labels", subject, labels.static, names, shown)

    def of_labels(
        self, subject: str, first: Member, one: Labels, second: Member, other: Labels
    ) -> Difference | None:
        names = first.name, second.name
        shapes = first.schema.static[one.static].shape, second.schema.static[other.static].shape
        if shapes[0] != shapes[1]:
            shown = str(shapes[0]), str(shapes[1])
            return Difference("labels", f"the shape of {subject}", one.static, names, shown)
        if one.digest and one.digest == other.digest:
            return None
        if (stamp := first.stamp(one.static)) and stamp == second.stamp(other.static):
            return None
        a, b = self.values(first, one.static), self.values(second, other.static)
        if a is not None and b is not None and a.shape != b.shape:  # only one was too large
            a, b = (_corners(x) if x.shape == shapes[0] else x for x in (a, b))
        if a is None or b is None or not (wrong := misplaced(a, b)).any():
            return None
        at = int(wrong.argmax())
        if a.shape != shapes[0]:
            subject = f"a corner of {subject}"
        elif at:
            subject += f" from {[int(k) for k in np.unravel_index(at, a.shape)]} on"
        return Difference("labels", subject, one.static, names, (_some(a, at), _some(b, at)))

    def values(self, member: Member, static: str) -> Array | None:
        """A static array; only its corners if it is large; None if it cannot be had."""

        def read() -> Array | None:
            if member.open is None:
                return None
            store, recipe = member.open(), member.schema.static[static]
            array = store.arrays[recipe.paths["array"]]
            if array.spec.nbytes <= LARGEST_READ:
                return decoded_values(store, recipe)
            corners = array.read([_ends(size) for size in array.spec.shape])
            return recipe.coding.decode(corners) if recipe.coding else corners

        return self._read.get((member, static), read, lambda v: 1 if v is None else v.nbytes)

    def position(self, member: Member) -> float:
        """A number that is all but equal for stores with the same labels, and else hardly ever."""
        total = 0.0
        for labels in self.profile(member).labels.values():
            if (values := self.values(member, labels.static)) is None:
                continue
            if values.dtype.kind in "biuf":
                numbers = np.nan_to_num(values.astype(np.float64).ravel(), posinf=0, neginf=0)
                weights = 2 + np.cos(np.arange(numbers.size) + zlib.crc32(labels.static.encode()))
                total += float(numbers @ weights) / max(numbers.size, 1)
            else:
                total += zlib.crc32(ascii(values.tolist()).encode()) / 2**20
        return total

    def among(self, members: Sequence[Member], settled: int = 0) -> list[Difference]:
        """What differs for the first store that does not fit; nothing if they all do.

        The first ``settled`` stores are joined already. Each of the others is compared with the
        first store, and with the first to say anything that this leaves unsaid.
        """
        if len(members) <= 1:
            return []
        witnesses: dict[str, Member] = {}
        for member in members:
            for subjects in self.profile(member):
                witnesses |= dict.fromkeys(subjects.keys() - witnesses.keys(), member)
        found: list[Difference] = []

        def compare(member: Member) -> list[Difference]:
            if found:
                return []
            stated = (witnesses[s] for subjects in self.profile(member) for s in subjects)
            for witness in dict.fromkeys([members[0], *stated]):
                if witness is not member and (own := list(self.between(witness, member))):
                    found.extend(own)
                    return own
            return []

        results = gather(compare, members[max(settled, 1) :], _READERS)
        return next(filter(None, results), None) or self.roundings(members, settled)

    def roundings(self, members: Sequence[Member], settled: int = 0) -> list[Difference]:
        return roundings(members, settled)


def roundings(
    members: Sequence[Member], settled: int = 0, joined: Mapping[str, ColumnType] | None = None
) -> list[Difference]:
    """Values that would change in the dtype which their column has across the stores."""
    joined = joined or join_columns([member.schema for member in members])
    before = join_columns([member.schema for member in members[:settled]])
    suspects = [
        (member, name, joined[name].dtype)
        for number, member in enumerate(members)
        for name, recipe in member.schema.columns.items()
        if name in joined
        if number >= settled or before[name].dtype != joined[name].dtype
        if member.open and _may_change(recipe, joined[name].dtype)
    ]
    for (member, name, dtype), value in zip(
        suspects, gather(lambda suspect: _changed(*suspect), suspects, _READERS), strict=True
    ):
        if value is not None:
            own = member.schema.columns[name].dtype
            others = [m for m in members if name in m.schema.columns]
            others = [m for m in others if m.schema.columns[name].dtype != own]
            if others:
                other = max(others, key=lambda m: m.schema.columns[name].dtype == dtype)
                theirs = str(other.schema.columns[name].dtype)
            else:  # it is widened to hold NaN
                other = min((m for m in members if m is not member), key=lambda m: m.has(name))
                theirs = "missing"
            shown = theirs, f"{own}, with the value {value} that {dtype} cannot hold,"
            names = other.name, member.name
            return [Difference("dtype", f"the column {name!r}", name, names, shown)]
    return []


def _may_change(recipe: Recipe, dtype: DType) -> bool:
    if recipe.dates and recipe.dtype != dtype and dtype.hasobject:
        return recipe.dates.step < 1000  # cftime has no nanoseconds
    return may_lose(recipe.dtype, dtype)


def _changed(member: Member, name: str, dtype: DType) -> str | None:
    """The first such value. A column that is too large to read here is checked as it is read."""
    assert member.open
    store, recipe = member.open(), member.schema.columns[name]
    paths = [image.levels[0] for image in recipe.images if image]
    paths += [recipe.paths["data"]] if "data" in recipe.paths else []
    arrays = (stored_values(store, path) for path in paths)
    for values in arrays if recipe.array is None else [decoded_values(store, recipe)]:
        if values is None:
            continue
        wrong = lost(values, dtype)
        if dtype.hasobject:
            wrong = ~np.isnat(values) & (values.astype("M8[us]") != values)
        if wrong.any():
            return str(values[wrong][0])
    return None


def _shown(own: Claim | None, member: Member, claim: Claim) -> str:
    if own or claim.kind != "column":
        return own.shown if own else _ABSENT
    if member.is_csc(claim.path):
        return "CSC, which has no rows until .tocsr() converts it,"
    return "an array without rows" if member.has(claim.path) else _ABSENT


def _some(values: Array, start: int) -> str:
    some = values.reshape(-1)[start : start + 3]
    shown = map(repr, some.tolist()) if values.dtype.kind in "OSU" else map(str, some)
    more = ", …" if start + 3 < values.size else ""
    return f"[{', '.join(shown)}{more}]" if values.ndim else next(shown)


def _ends(size: int) -> Array:
    return np.unique(np.clip([0, 1, size - 2, size - 1], 0, size - 1))


def _corners(values: Array) -> Array:
    return values[np.ix_(*map(_ends, values.shape))]
