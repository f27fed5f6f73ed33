"""Write into a folder. Files are made inside it and then renamed into place."""

import contextlib
import hashlib
import os
import sys
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from hubzarr._common.threads import CORES
from hubzarr.errors import UsageError
from hubzarr.storage import scratch
from hubzarr.storage.attributes import ATTRIBUTES_FILE, with_rules
from hubzarr.storage.changes import Change, Put
from hubzarr.storage.folder import journal
from hubzarr.storage.folder.tree import FolderTree
from hubzarr.storage.hashes import File
from hubzarr.storage.repo import INDEX_FILE, MovedError, Repo
from hubzarr.storage.tree import Tree

_SCRATCH = "._hubzarr-scratch"  # listings pass over such names


class _DeliveredTree(FolderTree):
    """A folder, with files that still wait in its scratch read as if they were in place."""

    def __init__(self, root: Path, waiting: Mapping[str, str]) -> None:
        super().__init__(root)
        self._waiting = {path: os.path.relpath(place, root) for path, place in waiting.items()}

    def read(self, path: str, start: int, stop: int) -> bytes:
        return super().read(self._waiting.get(path, path), start, stop)


class FolderRepo(Repo):
    """A dataset in a folder, which need not exist yet."""

    remote = hashed = atomic = False
    workers = min(CORES, 4)

    def __init__(self, root: str) -> None:
        self.label, self.root = root, Path(root).absolute()
        self.uri = root
        self.scratch = str(self.root / _SCRATCH)  # a rename cannot cross file systems
        if self.root.exists() and not self.root.is_dir():
            raise UsageError(f"{self.label} is a file. Give a folder to write into.")

    def tree(self) -> Tree:
        return FolderTree(self.root)

    def _version(self) -> str | None:
        index = self.tree().get(INDEX_FILE)
        return None if index is None else hashlib.sha256(index).hexdigest()

    def look(self) -> tuple[Tree, str | None]:
        return self.tree(), self._version()

    def deliver(self, files: Sequence[tuple[File, Path]], run: str) -> list[Put]:
        waiting = Path(self.scratch, f"{run}-waiting")  # it lasts until the run is swept
        with scratch.writing(self.scratch):
            waiting.mkdir(parents=True, exist_ok=True)
        return [
            Put(file, delivered=str(path.replace(waiting / uuid.uuid4().hex)))
            for file, path in files
        ]

    def with_delivered(self, files: Iterable[Put]) -> Tree:
        return _DeliveredTree(self.root, {p.path: p.delivered for p in files if p.delivered})

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        with _locked(self.root):
            with scratch.writing(self.root):
                journal.replay(self.root)
            yield

    def prepare(self, paths: Sequence[str]) -> None:
        with scratch.writing(self.root):
            self.root.mkdir(parents=True, exist_ok=True)
        with self.turn():
            if rules := with_rules(self.tree().get(ATTRIBUTES_FILE) or b"", paths):
                self.commit([Put.of(ATTRIBUTES_FILE, rules)], self._version(), "")

    def commit(self, changes: Sequence[Change], parent: str | None, message: str) -> str | None:
        if self._version() != parent:
            raise MovedError(f"Another process is writing to {self.label}. Try again later.")
        with scratch.writing(self.root):
            try:
                journal.write(self.root, changes)
            finally:
                journal.replay(self.root)
        self.commits += 1
        return self._version()


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Keep other writers out, if the folder exists and its file system has locks."""
    with contextlib.ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            with contextlib.suppress(OSError):
                handle = os.open(folder, os.O_RDONLY)
                stack.callback(os.close, handle)
                fcntl.flock(handle, fcntl.LOCK_EX)
                stack.callback(fcntl.flock, handle, fcntl.LOCK_UN)  # a fork may share the handle
        yield
