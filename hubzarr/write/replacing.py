"""What replacing a store would lose. Only here is --overwrite ever advised."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from hubzarr._common.text import counted, listed
from hubzarr.errors import DataError, UsageError
from hubzarr.indexing.building import build_entries
from hubzarr.indexing.model import Entry
from hubzarr.indexing.snapshot import Snapshot
from hubzarr.stores.discovery import find_stores
from hubzarr.stores.scanning import Scanner
from hubzarr.write.drafts import Draft
from hubzarr.write.uploads import StoreUpload

UPDATE_ADVICE = "To add new rows, correct changed ones and keep the rest, pass --update."


def over_unindexed(upload: StoreUpload, snapshot: Snapshot) -> StoreUpload:
    """An upload to a path where Zarr files lie that the index does not list."""
    scanner, entries = Scanner(), list[Entry]()
    with suppress(DataError):  # what cannot be opened must stay replaceable
        sources = find_stores(scanner, snapshot.tree, f"{upload.base}.zarr")
        entries = build_entries(scanner, sources, hashed=False)[0]
    return replace(upload, action="replace", unindexed=entries[0] if len(entries) == 1 else None)


def loss(upload: StoreUpload) -> str | None:
    """What the repo has and the replacement lacks, in words."""
    if upload.action != "replace":
        return None
    if upload.before is None:
        return f"whatever {upload.base}.zarr holds, which could not be read as one store"
    if rows := _lost_rows(upload.before, upload.draft):
        return rows
    arrays = sorted(upload.before.arrays.keys() - upload.draft.arrays.keys())
    return f"{counted(len(arrays), 'array')} ({listed(arrays, 3)})" if arrays else None


def _lost_rows(before: Entry, draft: Draft) -> str | None:
    old, new = before.schema, draft.schema
    counts = f"({old.count:,} before, {new.count:,} after)"
    if old.dim != new.dim:
        return None if _keeps_shapes(before, draft) else f"its rows along {old.dim!r} {counts}"
    if new.count < old.count:
        return f"rows {counts}"
    if old.coordinate != new.coordinate or not old.extent or not new.extent:
        return None
    covered = new.extent[0] <= old.extent[0] and old.extent[1] <= new.extent[1]
    return None if covered else f"the rows outside the new range of {old.coordinate!r} {counts}"


def _keeps_shapes(before: Entry, draft: Draft) -> bool:
    """Rows along another dimension are counted otherwise, so then the arrays must tell."""
    shapes = {path: [*array.spec.shape] for path, array in draft.arrays.items()}
    return all(shapes.get(path) == [*old.metadata["shape"]] for path, old in before.arrays.items())


def taken(label: str, upload: StoreUpload, uploads: Iterable[StoreUpload]) -> UsageError:
    """The flag would apply to all ``uploads`` of the command, so one that loses is named first."""
    upload = next(filter(loss, uploads), upload)
    cause = f"{label} already has other content under the name {upload.record.name!r}."
    ways = "--name to add this beside it"
    if upload.old and upload.old.managed:
        ways = f"--append to extend it, or {ways}"
        if (
            upload.old.schema.coordinate
            and upload.old.schema.coordinate == upload.draft.schema.coordinate
        ):
            ways = f"--update to add its new rows and correct changed ones, {ways}"
    if lost := loss(upload):
        return UsageError(f"{cause} Replacing it would lose {lost}. Pass {ways}.")
    return UsageError(
        f"{cause} Pass {ways}. Only if this is a newer version of the whole store, pass "
        f"--overwrite (rows: {upload.rows_before:,} before, {upload.draft.schema.count:,} after)."
    )
