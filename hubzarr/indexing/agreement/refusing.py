"""Refuse a join of stores that differ, unless format 1 has made it already."""

from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from hubzarr.errors import DataError, warn
from hubzarr.indexing.agreement.differences import Comparison, Difference
from hubzarr.indexing.agreement.members import Member, OpenStore
from hubzarr.indexing.model import Entry
from hubzarr.indexing.recipes import Recipe
from hubzarr.indexing.schema import Schema


def refusal(difference: Difference, way_out: str) -> DataError:
    first, second = difference.stores
    return DataError(
        f"The store {second!r} cannot be joined with {first!r}: {difference}. {way_out}"
    )


def warn_of_join(label: str, difference: Difference) -> None:
    warn(
        f"{label} joins stores whose numbers do not mean the same: {difference}. They are read "
        "as they were indexed. Load one at a time with data_files=, or upload them to separate "
        "configs."
    )


def require_splits_agree(label: str, entries: Iterable[Entry], open_store: OpenStore) -> None:
    """For stores that were found with their splits, which anyone may have copied together."""
    splits: dict[tuple[str, str], list[Entry]] = {}
    for entry in entries:
        splits.setdefault(entry.key[:2], []).append(entry)
    for stores in splits.values():
        if not any(entry.managed or entry.schema.format_version == 1 for entry in stores):
            continue  # these are together because they agree
        if found := Comparison().among([Member.of_entry(entry, open_store) for entry in stores]):
            if not _joined_in_format_1(stores):
                raise refusal(
                    found[0], f"Move it out of {label}, and upload it with --config NAME."
                )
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
