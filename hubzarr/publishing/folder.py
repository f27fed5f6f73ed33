"""Publish into a folder. Files are made beside it and then renamed into place."""

import contextlib
import hashlib
import os
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hubzarr.errors import UsageError
from hubzarr.hashes import File, changed
from hubzarr.indexing.model import INDEX_FILE
from hubzarr.publishing import scratch
from hubzarr.publishing.changes import Change, Delete, Put
from hubzarr.publishing.destination import ATTRIBUTES_FILE, Destination, MovedError, Sink, State
from hubzarr.repos.repo import FolderRepo, Target
from hubzarr.threads import CORES

_SCRATCH = ".hubzarr"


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

    def prepare(self, paths: Sequence[str]) -> None:
        if rules := self.look().attributes_for(paths):
            self.commit([Put.of(ATTRIBUTES_FILE, rules)], self._version(), "")

    def sink(self, scratch_dir: str | None) -> Sink:
        return _FolderSink(str(self.root / _SCRATCH))  # a rename cannot cross file systems

    def commit(self, changes: Sequence[Change], parent: str | None, message: str) -> str | None:
        if self._version() != parent:
            raise MovedError(f"Another process is writing to {self.label}. Try again later.")
        with scratch.writing(self.root):
            for change in changes:
                self._apply(change)
        self.commits += 1
        return self._version()

    def _apply(self, change: Change) -> None:
        target = self.root / change.path
        if isinstance(change, Delete):
            target.unlink(missing_ok=True)
            with contextlib.suppress(OSError):  # it stops at the first folder that is not empty
                for folder in Path(change.path).parents[:-1]:
                    (self.root / folder).rmdir()
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        if change.delivered is not None:
            os.replace(change.delivered, target)
        elif change.data is not None:
            partial = target.with_name(f"{target.name}.{uuid.uuid4().hex[:8]}.partial")
            try:
                partial.write_bytes(change.data)
                partial.replace(target)
            finally:
                partial.unlink(missing_ok=True)
        else:
            raise changed(str(target), "has changed")
