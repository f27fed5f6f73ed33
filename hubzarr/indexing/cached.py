"""A repo that is read through the Hub cache, and so works offline once it has been loaded."""

import contextlib
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from huggingface_hub import constants
from huggingface_hub.utils import disable_progress_bars

from hubzarr._common import jsonio
from hubzarr._common.progress import byte_bar
from hubzarr._common.threads import gather
from hubzarr.errors import UnreachableError, warn
from hubzarr.indexing.model import INDEX_FILE, Index, Split
from hubzarr.indexing.opening import IndexedStore
from hubzarr.indexing.parsing import parse_index
from hubzarr.indexing.snapshot import HubRepo, Repo
from hubzarr.indexing.writing import single_file
from hubzarr.storage.blobs import Files
from hubzarr.storage.hub import cache


class CachedRepo(HubRepo):
    def read(self, path: str) -> bytes | None:
        with disable_progress_bars():
            found = cache.download(self.address, self.commit or self.revision, path)
        if found is None:
            return None
        self.commit = self.commit or cache.commit_of(found, path)
        jsonio.check_size(found.stat().st_size, f"{self.label}/{path}")
        return found.read_bytes()

    def _open(self, commit: str) -> Files:
        return cache.CachedFiles(self.address, commit)

    def index_or(self, build: Callable[[], Index], key: object) -> Index:
        """An index that had to be built is kept, since it cannot be built again offline."""
        cached = cache.look_up(self.address, self.revision, INDEX_FILE)
        name = jsonio.fingerprint([self.address.repo_id, self.revision, key])
        spare = Path(constants.HF_ASSETS_CACHE, "hubzarr", f"{name}.json")
        patient = not cached and not spare.exists()
        try:
            # The Hub's client would take a rate limit for being offline, and serve an old version.
            commit = self._resolver.commit_with(self.revision, INDEX_FILE, patient)
            if commit is not None:
                self.read(INDEX_FILE)  # by name, so that the cache learns where the branch is
        except UnreachableError:
            if patient:
                raise
            if not constants.HF_HUB_OFFLINE:
                warn(f"The Hub cannot be reached, so {self.label} is read from the cache.")
            if not cached:
                return parse_index(spare.read_bytes(), str(spare), self.read)
            commit = cache.commit_of(cached, INDEX_FILE)
        self.commit = commit
        if commit and (index := self.index()):
            return index
        index = build()
        with contextlib.suppress(OSError):
            spare.parent.mkdir(parents=True, exist_ok=True)
            (partial := spare.with_suffix(f".{os.getpid()}")).write_bytes(single_file(index))
            partial.replace(spare)
        return index


def download(repo: Repo, split: Split, columns: Sequence[str] | None) -> None:
    """Fetch the files of these columns and of what orders the rows; with None, of everything."""
    wanted: dict[tuple[Files, str], int] = {}
    for entry in split.stores():
        store, sizes = IndexedStore(repo, entry), entry.all_files()
        rows = store.detail.schema
        recipes = [*rows.columns.values(), *rows.static.values()]
        if columns is not None:
            names = (*columns, rows.coordinate, "episode")
            recipes = [rows.columns[name] for name in names if name in rows.columns]
        arrays = {path for recipe in recipes for path in recipe.arrays}
        wanted |= {(store.files, path): sizes[path].size for path in store.file_paths(arrays)}

    with byte_bar("Downloading", sum(wanted.values())) as advance, disable_progress_bars():

        def fetch(item: tuple[Files, str]) -> None:
            files, path = item
            files.read(path, 0, 0)
            advance(wanted[item])

        gather(fetch, list(wanted), 8)
