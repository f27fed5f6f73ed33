"""Run the tasks of a plan, on threads or on a Dask cluster, and keep what is done safe."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from dataclasses import dataclass, replace
from typing import Any

from hubzarr import limits
from hubzarr._common.progress import byte_bar
from hubzarr._common.text import format_size, without_secrets
from hubzarr._common.threads import Memo, spawn
from hubzarr.errors import DataError, HubzarrError
from hubzarr.storage import scratch
from hubzarr.storage.changes import INLINE_BYTES, Put
from hubzarr.storage.repo import Destination, Sink
from hubzarr.write.tasks import Task, Tick, Written

CHECKPOINT_SECONDS = 300.0
_JOB_BYTES = 32 * 10**6
_JOB_FILES = 256

Outcome = tuple[Written, Put | None]
"""A file, and how a commit can come by it; None if it was only hashed."""


def in_jobs(tasks: Sequence[Task]) -> list[list[Task]]:
    """Small files travel together, since each delivery costs requests."""
    jobs: list[list[Task]] = []
    size = 0
    for task in tasks:
        if not jobs or size + task.size > _JOB_BYTES or len(jobs[-1]) == _JOB_FILES:
            jobs.append([])
            size = 0
        jobs[-1].append(task)
        size += task.size
    return jobs


@dataclass(frozen=True, repr=False)
class _Job:
    tasks: Sequence[Task]
    known: Mapping[str, Sequence[Put]]  # files that need not be sent, if they are the same
    sink: Sink
    run: str
    deliver: bool

    def __call__(
        self, tick: Tick = lambda: None, ready: Callable[[], Sink] | None = None
    ) -> list[Outcome]:
        with scratch.workbench(self.sink.scratch, self.run) as folder:
            written, puts, new = [], dict[str, Put](), []
            for number, task in enumerate(self.tasks):
                with scratch.writing(folder.parent):
                    written.append(task.write(location := folder / str(number), tick))
                file = written[-1].file
                if file.size > limits.FILE_BYTES:
                    raise DataError(
                        f"{file.path} came to {format_size(file.size)}, past the Hub's limit. "
                        "Pass a smaller --shard-size, and raise --max-files if need be."
                    )
                same = next((put for put in self.known[task.path] if put.file.matches(file)), None)
                if same is not None:
                    puts[file.path] = replace(same, file=file)
                else:
                    new.append((file, location))
            if new and self.deliver:
                tick()
                sink = ready() if ready else self.sink
                puts |= {put.path: put for put in sink.deliver(new, self.run)}
        return [(each, puts.get(each.file.path)) for each in written]


def _run(job: _Job) -> list[Outcome]:
    return job()


class Sender:
    def __init__(
        self, destination: Destination, scratch_dir: str | None, cluster: Any = None
    ) -> None:
        self.destination, self._scratch_dir, self._cluster = destination, scratch_dir, cluster
        self._run = scratch.new_run()
        self._scratch = destination.sink(scratch_dir).scratch
        self._prepared: Memo[Sink] = Memo()
        self.sent_files = self.sent_bytes = 0

    def __enter__(self) -> "Sender":
        scratch.sweep(self._scratch, self._run)
        return self

    def __exit__(self, *_: object) -> None:
        if self._cluster is not None:  # a worker that was killed leaves its folder behind
            with contextlib.suppress(Exception):  # the cluster itself may be what failed
                self._cluster.run(scratch.sweep, self._scratch, self._run, on_error="ignore")
        scratch.sweep(self._scratch, self._run)
        if self.destination.url is None:  # a folder's scratch lies inside it
            with contextlib.suppress(OSError):
                os.rmdir(self._scratch)

    def prepare(self, paths: Sequence[str]) -> Sink:
        """Ready the destination, but only once there is something to send."""

        def prepare() -> Sink:
            self.destination.prepare(paths)
            return self.destination.sink(self._scratch_dir)

        return self._prepared.get(None, prepare)

    def hashes(self, tasks: Sequence[Task]) -> Generator[Written]:
        """Pack files only to learn their hashes."""
        with contextlib.closing(self._outcomes(tasks, lambda _: (), None, "Comparing")) as outcomes:
            yield from (written for batch in outcomes for written, _ in batch)

    def send(
        self,
        tasks: Sequence[Task],
        known: Callable[[str], Sequence[Put]],
        paths: Sequence[str],
        name: str,
    ) -> tuple[dict[str, Written], dict[str, Put]]:
        """Pack the files of the upload ``name``, and deliver those that are not ``known``."""
        written: dict[str, Written] = {}
        puts: dict[str, Put] = {}
        loose: list[Put] = []  # delivered, but in no commit yet
        due = time.monotonic() + CHECKPOINT_SECONDS

        def checkpoint() -> None:
            puts.update({put.path: put for put in self.destination.stage(name, loose)})
            loose.clear()

        doing = "Sending" if self.destination.url else "Packing"
        try:
            with contextlib.closing(self._outcomes(tasks, known, paths, doing)) as outcomes:
                for batch in outcomes:
                    for each, put in batch:
                        assert put is not None
                        written[put.path], puts[put.path] = each, put
                        if put.data is not None or put.delivered is not None:
                            loose.append(put)
                            self.sent_files += 1
                            self.sent_bytes += put.file.size
                    overdue = loose and time.monotonic() >= due and len(puts) < len(tasks)
                    if overdue or sum(put.inline_bytes for put in loose) > INLINE_BYTES:
                        checkpoint()
                        due = time.monotonic() + CHECKPOINT_SECONDS
        except (KeyboardInterrupt, HubzarrError):
            with contextlib.suppress(HubzarrError):
                checkpoint()
            raise
        return written, puts

    def _outcomes(
        self,
        tasks: Sequence[Task],
        known: Callable[[str], Sequence[Put]],
        paths: Sequence[str] | None,
        doing: str,
    ) -> Generator[list[Outcome]]:
        """Yield what jobs return as they finish, and nothing now and then while none does."""
        if not tasks:
            return
        stopped = threading.Event()

        def tick() -> None:
            if stopped.is_set():
                raise CancelledError

        sink = self.destination.sink(self._scratch_dir)
        width = self.destination.workers
        if self._cluster is not None:
            sink = sink if paths is None else self.prepare(paths)
            width = 2 * max(sum(self._cluster.nthreads().values()), 1)
            executor = self._cluster.get_executor(pure=False)

        def submit(batch: list[Task]) -> Future[list[Outcome]]:
            held = {task.path: known(task.path) for task in batch}
            job = _Job(batch, held, sink, self._run, deliver=paths is not None)
            if self._cluster is None:
                return spawn(lambda: job(tick, lambda: self.prepare(paths or ())))
            future: Future[list[Outcome]] = executor.submit(
                _run, replace(job, tasks=[t.portable() for t in batch])
            )
            return future

        waiting = in_jobs(tasks)[::-1]
        running: dict[Future[list[Outcome]], int] = {}
        try:
            with byte_bar(doing, sum(task.size for task in tasks)) as advance:
                while waiting or running:
                    while waiting and len(running) < width:
                        batch = waiting.pop()
                        running[submit(batch)] = sum(task.size for task in batch)
                    done = wait(running, timeout=5, return_when=FIRST_COMPLETED).done
                    if not done:
                        yield []
                    for future in sorted(done, key=lambda future: future.exception() is not None):
                        advance(running.pop(future))
                        yield self._result(future)
        finally:
            stopped.set()
            for future in running:
                future.cancel()
            wait(running, timeout=1)  # so that they stop writing before the scratch is swept

    def _result(self, future: Future[list[Outcome]]) -> list[Outcome]:
        error = future.exception()
        if (
            self._cluster is not None
            and isinstance(error, Exception)
            and not isinstance(error, HubzarrError)
        ):
            raise HubzarrError(
                f"A task failed on the cluster ({type(error).__name__}: {without_secrets(error)}). "
                "Workers need hubzarr and access to the source; the same command then goes on."
            ) from None
        return future.result()
