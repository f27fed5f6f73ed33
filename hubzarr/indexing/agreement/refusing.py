"""Refuse a join of stores that differ, unless format 1 has made it already."""

from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np

from hubzarr.errors import DataError, warn
from hubzarr.indexing.agreement.differences import Comparison, Difference
from hubzarr.indexing.agreement.members import Member, OpenStore
from hubzarr.indexing.agreement.modes import Join, UnalignedError
from hubzarr.indexing.choices import OUTCOMES, Choices, Mode, SplitKey
from hubzarr.indexing.model import Entry
from hubzarr.indexing.recipes import Recipe
from hubzarr.indexing.schema import Schema


def objection(members: Sequence[Member], mode: Mode, settled: int = 0) -> str | None:
    """Why these cannot be joined, of which the first ``settled`` are joined already."""
    try:
        found = Join(mode).among(members, settled)
    except UnalignedError as error:
        return f"The stores cannot be joined ({mode}). {error}"
    if not found:
        return None
    first, second = found[0].stores
    return f"The store {second!r} cannot be joined with {first!r}: {found[0]}."


def other_modes(members: Sequence[Member], tried: Mode) -> str:
    """The modes that would take these stores, as in ``--join outer (…) or --join inner (…)``."""
    modes = (mode for mode in OUTCOMES if mode != tried and not objection(members, mode))
    return " or ".join(f"--join {mode} ({OUTCOMES[mode]})" for mode in modes)


def require_join(members: Sequence[Member], mode: Mode, way_out: str, settled: int = 0) -> None:
    if problem := objection(members, mode, settled):
        modes = other_modes(members, mode)
        if not modes and mode == "exact" and (rest := objection(members, "outer")) != problem:
            problem += f" {rest}"  # the first difference is not the one that stands in the way
        advice = f"Pass {modes}. Or {way_out}" if modes else f"No --join takes this: {way_out}"
        raise DataError(f"{problem} {advice}.")


def warn_of_join(label: str, difference: Difference) -> None:
    warn(
        f"{label} joins stores whose numbers do not mean the same: {difference}. They are read "
        "as they were indexed. Load one at a time with data_files=, or upload them to separate "
        "configs."
    )


def require_splits_agree(
    label: str, entries: Iterable[Entry], chosen: Mapping[SplitKey, Choices], open_store: OpenStore
) -> None:
    """For stores that were found with their splits, which anyone may have copied together."""
    splits: dict[SplitKey, list[Entry]] = {}
    for entry in entries:
        splits.setdefault(entry.key[:2], []).append(entry)
    for key, stores in splits.items():
        mode = chosen.get(key, Choices()).join
        sorted_here = not any(e.managed or e.schema.format_version == 1 for e in stores)
        if mode == "exact" and sorted_here:
            continue  # these are together because they agree
        members = [Member.of_entry(entry, open_store) for entry in stores]
        if mode != "exact" or not _joined_in_format_1(stores):
            require_join(members, mode, f"move it out of {label}, and upload it with --config NAME")
        elif found := Comparison().among(members):
            warn_of_join(label, found[0])


def _joined_in_format_1(entries: Sequence[Entry]) -> bool:
    versions = {entry.schema.format_version for entry in entries}
    return versions == {1} and len({kind_in_format_1(entry.schema) for entry in entries}) == 1


def kind_in_format_1(schema: Schema) -> Hashable:
    """Equal for stores that format 1 joins. Its repos are grouped by this, so it never changes."""
    if schema.convention == "ome":
        return schema.convention

    def family(recipe: Recipe) -> str:
        dtype = recipe.dtype
        if dates := recipe.dates:
            return "dates" if dates.gregorian else dates.calendar
        if dtype.kind in "iuf" and dtype != np.uint64:
            whole = dtype.kind != "f" and schema.convention not in ("xarray", "anndata")
            return "integers" if whole else "numbers"
        return {"m": "durations", "O": "text", "U": "text", "S": "bytes"}.get(
            dtype.kind, str(dtype)
        )

    columns = ((n, family(r), r.dims, r.shape, r.units) for n, r in schema.columns.items())
    return schema.convention, schema.dim, frozenset(columns), frozenset(schema.anchors.items())
