"""Publish into a folder. Files are made beside it and then renamed into place."""

import contextlib
import hashlib
import os
import sys
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from hubzarr._common.threads import CORES
from hubzarr.errors import UsageError
from hubzarr.indexing.model import INDEX_FILE
from hubzarr.indexing.snapshot import FolderRepo, Target
from hubzarr.storage import scratch
from hubzarr.storage.changes import Change, Put
from hubzarr.storage.folder import journal
from hubzarr.storage.hashes import File
from hubzarr.storage.repo import (
    ATTRIBUTES_FILE,
    Destination,
    MovedError,
    Sink,
    State,
    with_rules,
)

_SCRATCH = "._hubzarr-scratch"  # listings pass over such names


@dataclass(frozen=True)
class _FolderSink:
    scratch: str

    def deliver(self, files: Sequence[tuple[File, Path]], run: str) -> list[Put]:
        waiting = scratch.waiting_room(self.scratch, run)
        return [
            Put(file, delivered=str(path.replace(waiting / uuid.uuid4().hex)))
            for file, path in files
        ]


class FolderDestination(Destination):
    atomic = False
    workers = min(CORES, 4)

    def __init__(self, root: Target, protected: Sequence[Path] = ()) -> None:
        """``protected`` are sources, which may lie in the folder but must not be written over."""
        self._protected = set(protected)
        self.label, self.root = os.fspath(root), Path(root).expanduser().absolute()
        if self.root.exists() and not self.root.is_dir():
            raise UsageError(f"{self.label} is a file. Give a folder to write into.")

    def _version(self) -> str | None:
        index = FolderRepo(self.root).read(INDEX_FILE)
        return None if index is None else hashlib.sha256(index).hexdigest()

    def require_writable(self, path: str) -> None:
        location = (self.root / path).resolve()
        if self._protected & {location, *location.parents}:
            raise UsageError(
                f"Packing into {self.label} would write over the source {location}, which is "
                "never changed. Choose another folder, or another --name."
            )

    def look(self) -> State:
        repo = FolderRepo(self.root)
        return State(repo, repo.survey(), self._version())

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
            if rules := with_rules(FolderRepo(self.root).read(ATTRIBUTES_FILE) or b"", paths):
                self.commit([Put.of(ATTRIBUTES_FILE, rules)], self._version(), "")

    def sink(self, scratch_dir: str | None) -> Sink:
        return _FolderSink(str(self.root / _SCRATCH))  # a rename cannot cross file systems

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
