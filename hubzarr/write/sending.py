"""Pack the files of uploads, deliver those that the repo lacks, and keep what is done safe."""

import contextlib
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from hubzarr._common import jsonio
from hubzarr._common.paths import stem
from hubzarr._common.text import counted, listed
from hubzarr.card.about import About
from hubzarr.card.presenting import Presenter
from hubzarr.errors import HubzarrError
from hubzarr.indexing.model import Entry, Key
from hubzarr.indexing.opening import open_entry
from hubzarr.indexing.snapshot import Snapshot
from hubzarr.storage.changes import INLINE_BYTES, Put
from hubzarr.storage.hashes import File
from hubzarr.storage.repo import BlobsLostError, Repo
from hubzarr.storage.retries import Retries
from hubzarr.stores.reading import Readable
from hubzarr.stores.store import Store
from hubzarr.write.committing import Choose, StoreChange, commit_stores, require_valid_card
from hubzarr.write.jobs import Workers
from hubzarr.write.measuring.keeping import Measured
from hubzarr.write.measuring.meters import Readings
from hubzarr.write.replacing import taken
from hubzarr.write.tasks import Task, Written
from hubzarr.write.uploads import StoreUpload
from hubzarr.write.written import entry_after

CHECKPOINT_SECONDS = 300.0
_SENDINGS = 3

Measure = Callable[[Mapping[Key, Entry], Mapping[str, Readings]], Measured]
"""Makes statistics of the stores that were sent, and of what their tasks have seen."""


def recognise_repeats(
    uploads: Sequence[StoreUpload], snapshot: Snapshot, workers: Workers
) -> list[StoreUpload]:
    """Without --overwrite, a name that exists must hold this very content."""
    repeats = {u: u.old.all_files() for u in uploads if u.action == "replace" and u.old}
    owners = {path: upload for upload, old in repeats.items() for path in old}

    def require_same(new: File) -> None:
        if not new.matches(repeats[owners[new.path]][new.path]):
            raise taken(snapshot, owners[new.path], uploads)

    for upload, old in repeats.items():
        if old.keys() != upload.paths:
            raise taken(snapshot, upload, uploads)
        for put in _documents(upload, snapshot.repo):
            require_same(put.file)
    tasks = [task for upload in repeats for task in upload.tasks]
    with contextlib.closing(workers.run("Comparing", tasks)) as batches:
        for written, _ in (outcome for batch in batches for outcome in batch):
            require_same(written.file)
    pending = set(map(stem, snapshot.pending))

    def is_intact(upload: StoreUpload) -> bool:  # if not, this upload repairs it
        old, there = repeats[upload], snapshot.zarr_files(f"{upload.base}.zarr")
        whole = old.keys() >= set(there) and all(map(snapshot.holds, old.values()))
        return whole and upload.base not in pending

    return [replace(u, action="unchanged") if u in repeats and is_intact(u) else u for u in uploads]


class Sender:
    """Sends the stores of one command, which finds again what an earlier run of it put aside."""

    def __init__(self, uploads: Sequence[StoreUpload], workers: Workers, measure: Measure) -> None:
        self._repo, self._workers, self._measure = workers.repo, workers, measure
        self._moving = [upload for upload in uploads if upload.moves]
        self._name = jsonio.fingerprint([self._repo.revision, sorted(u.base for u in uploads)])[:12]
        self._sent: list[File] = []
        self.entries: dict[tuple[str, str, str], Entry] = {}  # of the stores that it has sent

    def publish(
        self,
        snapshot: Snapshot,
        preview: bool | None,
        about: About,
        require_unchanged: Callable[[], None],
        choose: Choose,
    ) -> list[File]:
        """Send and commit, again if the Hub drops files in between. Returns all that was sent."""
        changed = {upload.key: upload.tally.changed for upload in self._moving if upload.tally}
        retries, self._repo.title = Retries(_SENDINGS), _message(self._moving)
        if self._moving:
            require_valid_card(snapshot)
        while True:
            try:
                changes = self._send(snapshot)
                measured = self._measure(self.entries, self._workers.readings)
                if changes or measured:
                    require_unchanged()
                    self._workers.prepare()
                presenter = Presenter(preview, about, self._opened(changes), changed)
                commit_stores(self._repo, changes, presenter, self._repo.title, choose, measured)
                self._repo.unstage(self._name)
                return self._sent
            except BlobsLostError:
                before, snapshot = snapshot.version, Snapshot.of(self._repo)
                overtaken = not self._repo.atomic and snapshot.version != before
                if not (overtaken or retries.again()):
                    raise

    def _opened(self, changes: Sequence[StoreChange]) -> dict[Key, Store[Readable]]:
        """The new shards if they can be read, since a source's chunks may be far dearer."""
        tree = self._repo.with_delivered(put for each in changes for put in each.files.values())
        return {
            u.key: open_entry(self.entries[u.key], tree, u.draft.label, None) if tree else u.draft
            for u in self._moving
        }

    def _send(self, snapshot: Snapshot) -> list[StoreChange]:
        def found(file: File, commit: str | None) -> Put:
            there = snapshot.sizes.get(file.path) == file.size and snapshot.tree.identify(file.path)
            return Put(file, found_at=commit, in_git=bool(there and not there.sha256))

        def known(path: str) -> list[Put]:
            held = [staged[path]] if path in staged else []
            if path in snapshot.sizes:
                held.insert(0, found(snapshot.tree.identify(path), snapshot.tree.commit))
            return held

        staged = self._repo.staged(self._name)
        written, delivered = self._deliver([t for u in self._moving for t in u.tasks], known)

        def change(upload: StoreUpload) -> StoreChange:
            old_commit = (upload.old and upload.old.commit) or snapshot.tree.commit
            files = [found(file, old_commit) for file in upload.kept.values()]
            documents = _documents(upload, self._repo)
            files += [*(delivered[task.path] for task in upload.tasks), *documents]
            written.update({put.path: Written(put.file, put.data or b"") for put in documents})
            after = self.entries[upload.key] = entry_after(upload, written)
            by_path = {put.path: put for put in files}
            return StoreChange(
                upload.key,
                after.path,
                upload.old,
                after,
                by_path,
                sorts=upload.by_coordinate and not upload.old,
            )

        return list(map(change, self._moving))

    def _deliver(
        self, tasks: Sequence[Task], known: Callable[[str], Sequence[Put]]
    ) -> tuple[dict[str, Written], dict[str, Put]]:
        written: dict[str, Written] = {}
        delivered: dict[str, Put] = {}
        loose: list[Put] = []  # delivered, but in no commit yet
        due = time.monotonic() + CHECKPOINT_SECONDS

        def checkpoint() -> None:
            delivered.update({put.path: put for put in self._repo.stage(self._name, loose)})
            loose.clear()

        doing = "Sending" if self._repo.remote else "Packing"
        try:
            with contextlib.closing(self._workers.run(doing, tasks, known)) as batches:
                for batch in batches:
                    for each, put in batch:
                        assert put is not None
                        written[put.path], delivered[put.path] = each, put
                        if put.data is not None or put.delivered is not None:
                            loose.append(put)
                            self._sent.append(put.file)
                    overdue = loose and time.monotonic() >= due and len(delivered) < len(tasks)
                    if overdue or sum(put.inline_bytes for put in loose) > INLINE_BYTES:
                        checkpoint()
                        due = time.monotonic() + CHECKPOINT_SECONDS
        except (KeyboardInterrupt, HubzarrError):
            with contextlib.suppress(HubzarrError):
                checkpoint()
            raise
        return written, delivered


def _documents(upload: StoreUpload, repo: Repo) -> list[Put]:
    documents = upload.documents.items()
    return [Put(repo.identify(File.of_bytes(path, data), data), data) for path, data in documents]


def _message(uploads: Sequence[StoreUpload]) -> str:
    if len(uploads) != 1:
        return f"Upload {counted(len(uploads), 'store')}" if uploads else "Update the card"
    verb = {"add": "Add", "replace": "Replace", "append": "Append to", "update": "Update"}[
        uploads[0].action
    ]
    return f"{verb} {listed([uploads[0].record.name])}"
