"""Bring the card and the viewer's tables up to date, as part of a commit."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from hubzarr.card.about import About
from hubzarr.card.overview import Overview
from hubzarr.card.repo_files import viewer_files
from hubzarr.card.tables import ARRAYS_FILE
from hubzarr.errors import DataError, warn
from hubzarr.indexing.choices import SplitKey
from hubzarr.indexing.model import Entry, Index, Key, Split
from hubzarr.indexing.ranges import offered, rows_by_store
from hubzarr.indexing.snapshot import Snapshot
from hubzarr.stores.reading import Readable
from hubzarr.stores.store import Store


class Presenter:
    """Makes the card and the tables. ``unpublished`` has the stores that the repo lacks yet."""

    def __init__(
        self,
        preview: bool | None,
        about: About,
        unpublished: Mapping[Key, Store[Readable]] | None = None,
        changed: Mapping[Key, range] | None = None,
    ) -> None:
        """``changed`` has, for stores that grow, the rows outside which they stay as they are."""
        self._preview, self._unpublished = preview, unpublished or {}
        self._about, self._changed = about, changed or {}
        self._told: set[str] = set()

    def open_store(self, snapshot: Snapshot, entry: Entry) -> Store[Readable]:
        return self._unpublished.get(entry.key) or snapshot.open(entry)

    def __call__(
        self, snapshot: Snapshot, index: Index, changed: bool
    ) -> tuple[Mapping[str, bytes], Sequence[str]]:
        """The card and the tables to write, and the files to drop."""
        overview = Overview(snapshot.repo, index, partial(self.open_store, snapshot))
        made = viewer_files(
            overview,
            readme=snapshot.readme,
            repo_paths=snapshot.sizes,
            preview=self._preview if snapshot.repo.git_like else bool(self._preview),
            about=self._about,
            changed=self._changed_rows(snapshot, index),
            read=snapshot.read,
        )
        for note in made.notes:
            if note not in self._told:
                self._told.add(note)
                warn(note)
        # Another version of pyarrow writes other bytes for the same table.
        files = {
            path: data
            for path, data in made.files.items()
            if changed or path != ARRAYS_FILE or path not in snapshot.sizes
        }
        return files, made.obsolete

    def _changed_rows(self, snapshot: Snapshot, after: Index) -> dict[SplitKey, range]:
        """For each split that is not all new, the rows that have to be read again."""
        try:
            before = snapshot.index
            if before is None or before.chosen != after.chosen:
                return {}
            old, new = ({split.key: split for split in offered(each)} for each in (before, after))
            if old.keys() != new.keys():
                return {}
            found = {key: _changed(old[key], split, self._changed) for key, split in new.items()}
            return {key: rows for key, rows in found.items() if len(rows) < new[key].rows}
        except DataError:  # `index` is mending it
            return {}


def _changed(old: Split, new: Split, in_stores: Mapping[Key, range]) -> range:
    if old.digest == new.digest:
        return range(new.rows, new.rows)
    if new.rows < old.rows:
        return range(new.rows)  # what is left of the preview would be too thin
    labels = [{dim: each.tolist() for dim, each in s.labels.get().items()} for s in (old, new)]
    if old.columns.get() != new.columns.get() or labels[0] != labels[1]:
        return range(new.rows)  # one store has changed what the rows of the others read as
    rows, ends = 0, list[int]()
    for before, after, taken in zip(old.stores(), new.stores(), rows_by_store(new), strict=False):
        if before.key != after.key:
            break
        if before.digest != after.digest:
            own = in_stores.get(after.key, range(after.rows))
            ends += (rows + taken.rank(np.array([own.start, own.stop]))).tolist()
            if after.key not in in_stores or before.rows != after.rows:
                break
        rows += len(taken)
    else:
        if ends and old.rows == new.rows:
            return range(ends[0], ends[-1])
    return range(ends[0] if ends else rows, new.rows)
