"""What replacing a store would lose. Only here is --overwrite ever advised."""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from hubzarr._common.text import counted, listed
from hubzarr._common.threads import gather
from hubzarr.errors import DataError, UsageError
from hubzarr.indexing.building import build_entries
from hubzarr.indexing.model import Entry
from hubzarr.indexing.snapshot import Snapshot
from hubzarr.stores.discovery import find_stores
from hubzarr.stores.scanning import Scanner
from hubzarr.write.drafts import Draft
from hubzarr.write.keys import Keys, ranked
from hubzarr.write.uploads import StoreUpload

UPDATE_ADVICE = "To add new rows, correct changed ones and keep the rest, pass --update."

_READERS = 16


def over_unindexed(upload: StoreUpload, snapshot: Snapshot) -> StoreUpload:
    """An upload to a path where Zarr files lie that the index does not list."""
    scanner, entries = Scanner(), list[Entry]()
    with suppress(DataError):  # what cannot be opened must stay replaceable
        sources = find_stores(scanner, snapshot.tree, f"{upload.base}.zarr")
        entries = build_entries(scanner, sources, hashed=False)[0]
    return replace(upload, action="replace", unindexed=entries[0] if len(entries) == 1 else None)


def losses(uploads: Iterable[StoreUpload], snapshot: Snapshot) -> dict[StoreUpload, str]:
    """What the repo has and each replacement lacks, in words."""
    replacing = [upload for upload in uploads if upload.action == "replace"]
    found = gather(lambda upload: _loss(upload, snapshot), replacing, _READERS)
    return {upload: lost for upload, lost in zip(replacing, found, strict=True) if lost}


def _loss(upload: StoreUpload, snapshot: Snapshot) -> str | None:
    if upload.before is None:
        return f"whatever {upload.base}.zarr holds, which could not be read as one store"
    if rows := _lost_rows(upload.before, upload.draft, snapshot):
        return rows
    if arrays := sorted(upload.before.arrays.keys() - upload.draft.arrays.keys()):
        return f"{counted(len(arrays), 'array')} ({listed(arrays, 3)})"
    old, new = upload.before.schema, upload.draft.schema
    for name in sorted(old.columns.keys() & new.columns.keys()) if old.dim == new.dim else ():
        before, after = old.columns[name].shape, new.columns[name].shape
        if None not in after and math.prod(filter(None, after)) < math.prod(filter(None, before)):
            return f"a part of each row of {name!r} ({before} before, {after} after)"
    return None


def _lost_rows(before: Entry, draft: Draft, snapshot: Snapshot) -> str | None:
    old, new = before.schema, draft.schema
    counts = f"({old.count:,} before, {new.count:,} after)"
    if old.dim != new.dim:
        return None if _keeps_shapes(before, draft) else f"its rows along {old.dim!r} {counts}"
    if new.count < old.count:
        return f"rows {counts}"
    if old.coordinate is None or old.coordinate != new.coordinate:
        return None
    had, has = old.extent, new.extent
    if had and has and (had[0] < has[0] or had[1] > has[1]):
        return f"the rows outside the new range of {old.coordinate!r} {counts}"
    with suppress(DataError):  # what is damaged must stay replaceable
        keys = Keys.of(snapshot.open(before), old)
        (own, brought), _ = ranked([keys, Keys.of(draft, new)])
        if len(rows := np.flatnonzero(~np.isin(own, brought) & (own >= 0))):
            return f"{counted(len(rows), 'row')}, such as {old.coordinate}={keys.shown(rows[0])}"
    return None


def _keeps_shapes(before: Entry, draft: Draft) -> bool:
    """Rows along another dimension are counted otherwise, so then the arrays must tell."""
    shapes = {path: [*array.spec.shape] for path, array in draft.arrays.items()}
    return all(shapes.get(path) == [*old.metadata["shape"]] for path, old in before.arrays.items())


def taken(snapshot: Snapshot, upload: StoreUpload, uploads: Iterable[StoreUpload]) -> UsageError:
    """The flag would apply to all ``uploads`` of the command, so one that loses is named first."""
    upload, lost = next(iter(losses(uploads, snapshot).items()), (upload, None))
    label = snapshot.repo.label
    cause = f"{label} already has other content under the name {upload.record.name!r}."
    ways = "--name to add this beside it"
    if upload.old and upload.old.managed:
        ways = f"--append to extend it, or {ways}"
        if (
            upload.old.schema.coordinate
            and upload.old.schema.coordinate == upload.draft.schema.coordinate
        ):
            ways = f"--update to add its new rows and correct changed ones, {ways}"
    if lost:
        return UsageError(f"{cause} Replacing it would lose {lost}. Pass {ways}.")
    return UsageError(
        f"{cause} Pass {ways}. Only if this is a newer version of the whole store, pass "
        f"--overwrite (rows: {upload.rows_before:,} before, {upload.draft.schema.count:,} after)."
    )
