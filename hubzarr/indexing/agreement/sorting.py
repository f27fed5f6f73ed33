"""Sort stores into groups that agree, without comparing each with every group."""

import bisect
from collections.abc import Hashable, Sequence

from hubzarr.indexing.agreement.differences import roundings
from hubzarr.indexing.agreement.members import Member
from hubzarr.indexing.agreement.metadata import layout_of
from hubzarr.indexing.agreement.modes import Join
from hubzarr.indexing.choices import Mode

_FEW = 4  # groups of one layout that a store is simply compared with
_NEAR = 1e-5


def agreeing(members: Sequence[Member], mode: Mode) -> list[list[Member]]:
    layouts: dict[Hashable, _Groups] = {}
    comparison = Join(mode)
    for member in members:
        claims = layout_of(member.schema).items()
        layout = frozenset(
            (s, c.value) for s, c in claims if c.kind == "rows" or not comparison.aligns
        )
        if layout not in layouts:
            layouts[layout] = _Groups(comparison)
        layouts[layout].add(member)
    groups: list[list[Member]] = []
    for each in layouts.values():
        for group in each.groups:
            found = roundings(group.members)
            groups += _by_dtypes(group.members) if found else [group.members]
    return groups


def _by_dtypes(members: list[Member]) -> list[list[Member]]:
    groups: dict[Hashable, list[Member]] = {}
    for member in members:
        dtypes = frozenset((name, r.dtype) for name, r in member.schema.columns.items())
        groups.setdefault(dtypes, []).append(member)
    return list(groups.values())


class _Group:
    """Stores that agree, and those of them that were the first to say anything."""

    def __init__(self) -> None:
        self.members: list[Member] = []
        self.witnesses: list[Member] = []
        self.subjects: set[str] = set()


class _Groups:
    """The groups of one layout. Past a few, they are looked up by their labels."""

    def __init__(self, comparison: Join) -> None:
        self.groups: list[_Group] = []
        self._comparison = comparison
        self._by_claims: dict[str, list[tuple[float, int]]] = {}

    def add(self, member: Member) -> None:
        profile = self._comparison.profile(member)
        exact = self._comparison.mode == "exact"
        group = self._first_fit(self.groups[:_FEW] if exact else self.groups, member)
        if group is None and exact and len(self.groups) >= _FEW:
            said = repr(sorted((subject, claim.shown) for subject, claim in profile.claims.items()))
            places, position = (
                self._by_claims.setdefault(said, []),
                self._comparison.position(member),
            )
            at = bisect.bisect(places, (position, 0))
            near = [
                self.groups[number]
                for other, number in places[max(at - _FEW, 0) : at + _FEW]
                if abs(other - position) <= _NEAR * max(abs(position), 1)
            ]
            if (group := self._first_fit(near, member)) is None:
                places.insert(at, (position, len(self.groups)))
        if group is None:
            self.groups.append(group := _Group())
        group.members.append(member)
        if unsaid := {*profile.claims, *profile.labels} - group.subjects:
            group.witnesses.append(member)
            group.subjects |= unsaid

    def _first_fit(self, groups: list[_Group], member: Member) -> _Group | None:
        for group in groups:
            found = (d for w in group.witnesses for d in self._comparison.between(w, member))
            if next(found, None) is None:
                return group
        return None
