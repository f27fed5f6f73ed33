"""Bring the card and the viewer's tables up to date, as part of a commit."""

from collections.abc import Mapping, Sequence
from functools import partial

from hubzarr.card.overview import Overview
from hubzarr.card.repo_files import viewer_files
from hubzarr.errors import warn
from hubzarr.indexing.model import Entry, Index
from hubzarr.indexing.snapshot import Snapshot
from hubzarr.stores.reading import Readable
from hubzarr.stores.store import Store


class Presenter:
    """Makes the card and the tables. Stores not yet published are read from their sources."""

    def __init__(
        self,
        preview: bool | None,
        unpublished: Mapping[tuple[str, str, str], Store[Readable]] | None = None,
    ) -> None:
        self._preview, self._unpublished = preview, unpublished or {}
        self._told: set[str] = set()

    def open_store(self, snapshot: Snapshot, entry: Entry) -> Store[Readable]:
        return self._unpublished.get(entry.key) or snapshot.open(entry)

    def __call__(
        self, snapshot: Snapshot, index: Index, changed: bool
    ) -> tuple[Mapping[str, bytes], Sequence[str]]:
        """The card and the tables to write, and the files to drop."""
        overview = Overview(snapshot.repo, index, partial(self.open_store, snapshot))
        made = viewer_files(
            overview, readme=snapshot.readme, repo_paths=snapshot.sizes, preview=self._preview
        )
        for note in made.notes:
            if note not in self._told:
                self._told.add(note)
                warn(note)
        # Another version of pyarrow writes other bytes for the same table.
        files = {
            path: data
            for path, data in made.files.items()
            if changed or path == "README.md" or path not in snapshot.sizes
        }
        return files, made.obsolete
