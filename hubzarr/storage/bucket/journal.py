"""Change many files of a bucket, whose batches land in part and in any order.

As in a folder, all new contents are first put aside, which may fail freely. Then one file, the
journal, makes the change certain: what is left is copies and deletions, which any run can finish.
"""

import contextlib
import itertools
import json
import time
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from hubzarr import limits
from hubzarr._common import jsonio
from hubzarr._common.batching import batches
from hubzarr._common.paths import is_safe
from hubzarr._common.progress import log
from hubzarr._common.threads import waiting
from hubzarr.errors import DataError, HubError
from hubzarr.storage import scratch
from hubzarr.storage.bucket.remote import JOURNAL, STAGE, BucketAddress, BucketResolver, staged
from hubzarr.storage.changes import is_metadata, top_down
from hubzarr.storage.hashes import Contents, File
from hubzarr.storage.hub.address import RejectedError
from hubzarr.storage.hub.tree import client_of
from hubzarr.storage.repo import INDEX_FILE, BlobsLostError, MovedError
from hubzarr.storage.retries import Retries
from hubzarr.storage.survey import PATHS_PER_REQUEST

QUIET_SECONDS = 30.0  # a change that gets no further for so long is taken to be abandoned
_LOOKS = 15  # in that time
_ATTEMPTS = 5
_BATCH = PATHS_PER_REQUEST - 1  # one request checks a batch and the journal

_at_work: set[str] = set()  # the runs of this process that hold a journal


class Step(NamedTuple):
    """What a path is to hold: the file of this hash, or none."""

    path: str
    xet: str | None = None
    size: int = 0

    @property
    def file(self) -> File:
        return File(self.path, self.size, xet=self.xet)

    def is_done(self, files: Mapping[str, File]) -> bool:
        found = files.get(self.path)
        return bool(found and found.matches(self.file)) if self.xet else found is None

    def phase(self) -> object:
        """Neighbouring steps of one phase may land in any order."""
        way_in = is_metadata(self.path) or self.path.endswith(".zarr.zip")
        return self.xet is None, self.path == INDEX_FILE, way_in and top_down(self.path)[:2]


class Journal(NamedTuple):
    """A change, and the run that is making it."""

    message: str
    parent: str | None
    steps: list[Step]
    run: str = ""


def version(files: Mapping[str, File]) -> str:
    return _xet(files, INDEX_FILE) or "unindexed"


def _xet(files: Mapping[str, File], path: str) -> str | None:
    return files[path].xet if path in files else None


def moved(bucket: BucketAddress) -> MovedError:
    return MovedError(f"Another process is writing to {bucket.label}. Try again later.")


def stage(bucket: BucketAddress, files: Sequence[tuple[File, Contents | None]]) -> set[str | None]:
    """Put files aside, and return the hashes of those that were not there yet."""
    steps = {Step(staged(file.xet), file.xet, file.size): data for file, data in files}
    there = bucket.look_up(step.path for step in steps)
    due = [step for step in steps if step.size and not step.is_done(there)]
    _apply(bucket, due, None, {s.path: data for s, data in steps.items() if data is not None})
    return {step.xet for step in due}


def sweep(bucket: BucketAddress, holder: str | None) -> None:
    _apply(bucket, [*map(Step, bucket.listing(f"{STAGE}/"))], [holder])


def find(bucket: BucketAddress) -> tuple[Journal, str | None] | None:
    """The journal that lies there, and its hash."""
    xet = _xet(bucket.look_up([JOURNAL]), JOURNAL)
    if not xet or not (found := BucketResolver(bucket).download("", JOURNAL)):
        return None
    with contextlib.suppress(TypeError, ValueError, AttributeError):
        journal = Journal(**json.loads(found[0]))
        steps = [Step(*step) for step in journal.steps]
        if all(is_safe(step.path) for step in steps):
            return journal._replace(run=str(journal.run), steps=steps), xet
    raise DataError(f"{bucket.label}/{JOURNAL} is damaged. Delete it, then run `hubzarr verify`.")


def is_abandoned(bucket: BucketAddress, journal: Journal) -> bool:
    """Wait for the run that holds a journal, if it may be alive."""
    if journal.run not in _at_work and scratch.has_no_other_process(journal.run):
        return True
    log.info("Waiting for another process to finish its change to %s.", bucket.label)
    paths = [JOURNAL, *(step.path for step in journal.steps[:: len(journal.steps) // _BATCH + 1])]
    before = bucket.look_up(paths)
    for _ in range(_LOOKS):
        with waiting():
            time.sleep(QUIET_SECONDS / _LOOKS)
        if JOURNAL not in before or bucket.look_up(paths) != before:
            return False
    return True


def carry_out(bucket: BucketAddress, journal: Journal, replaces: str | None = None) -> None:
    """Write the journal under our name, so that a run which held it before stops, and obey it."""
    data = jsonio.dumps(journal._replace(run=(run := scratch.new_run()))._asdict())
    jsonio.check_size(len(data), f"The list of changes to {bucket.label}")
    ours = File(JOURNAL, len(data)).with_xet(data).xet
    _at_work.add(run)
    try:
        _apply(bucket, [Step(JOURNAL, ours, len(data))], [replaces, ours], {JOURNAL: data})
        if begun := _replay(bucket, journal, ours):
            sweep(bucket, ours)
        _apply(bucket, [Step(JOURNAL)], [ours, None])
    finally:
        _at_work.discard(run)
    if not begun:
        raise BlobsLostError(f"Another upload has cleared away files sent to {bucket.label}.")


def _replay(bucket: BucketAddress, journal: Journal, holder: str | None) -> bool:
    """Take the steps that are left. False if the change has not begun and lacks a file."""
    steps, last = journal.steps, {step.path: step for step in journal.steps}
    files = bucket.look_up([INDEX_FILE, *last, *(staged(step.xet) for step in steps if step.xet)])
    if INDEX_FILE not in last or last[INDEX_FILE].is_done(files):  # there is no going back
        steps = [step for step in steps if last[step.path] is step and not step.is_done(files)]
    if lost := [step.path for step in steps if step.size and staged(step.xet) not in files]:
        if version(files) == journal.parent:
            return False
        raise DataError(
            f"The change to {bucket.label} cannot be finished: the new {lost[0]} is gone from "
            f"{STAGE}. Delete {JOURNAL}, and upload the whole store again with --overwrite."
        )
    for _, phase in itertools.groupby(steps, Step.phase):
        due = [step for step in {s.path: s for s in phase}.values() if not step.is_done(files)]
        _apply(bucket, due, [holder])
        for step in due:
            files.pop(step.path, None)
            files |= {step.path: step.file} if step.xet else {}
    return True


def _apply(
    bucket: BucketAddress,
    steps: Sequence[Step],
    journals: Collection[str | None] | None,
    contents: Mapping[str, Contents] | None = None,
) -> None:
    """Send until each step shows as done, as long as the journal is one of these.

    The bucket is asked, since older clients keep quiet about the failures of a batch.
    """
    for due in batches(((step, 1) for step in steps), _BATCH):
        retries = Retries(_ATTEMPTS, pace=2)
        while due:
            cause = _send(bucket, due, contents or {})
            files = bucket.look_up([JOURNAL, *(step.path for step in due)])
            if journals is not None and _xet(files, JOURNAL) not in journals:
                raise moved(bucket)
            left = [step for step in due if not step.is_done(files)]
            if len(left) == len(due) and not retries.again():
                raise HubError(cause or f"The Hub does not change {bucket.label}/{left[0].path}.")
            due = left


def _send(
    bucket: BucketAddress, steps: Sequence[Step], contents: Mapping[str, Contents]
) -> str | None:
    """One batch, and why it failed if it did so in part. Without contents, a file is copied."""
    from huggingface_hub.utils import disable_progress_bars  # slow to import

    add: list[tuple[str | Path | bytes, str]] = []
    copy, delete, size = [], [], 0
    for step in steps:
        key = bucket.key(step.path)
        if not step.xet:
            delete.append(key)
        elif step.path in contents or not step.size:
            add.append((contents.get(step.path, b""), key))
            size += step.size
        else:
            copy.append(("bucket", bucket.repo_id, step.xet, key))
    client = client_of(bucket)

    def send() -> None:
        client.api.batch_bucket_files(bucket.repo_id, add=add, copy=copy, delete=delete)

    try:
        with disable_progress_bars():
            client.call(f"write to {bucket.label}", send, extra_seconds=size / limits.SLOWEST_LINK)
    except RejectedError as error:
        if error.status not in (200, 422):
            raise
        return str(error)
    return None
