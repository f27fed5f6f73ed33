"""Run tasks, on threads or on a Dask cluster."""

import contextlib
import os
import threading
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from dataclasses import dataclass, replace
from typing import Any

from hubzarr import limits
from hubzarr._common.batching import batches
from hubzarr._common.memo import Memo
from hubzarr._common.progress import byte_bar
from hubzarr._common.text import format_size, without_secrets
from hubzarr._common.threads import spawn
from hubzarr.errors import DataError, HubError, HubzarrError, needs
from hubzarr.storage import scratch
from hubzarr.storage.changes import Put
from hubzarr.storage.repo import Repo
from hubzarr.write.measuring.meters import Readings
from hubzarr.write.tasks import Task, Tick, Written

_JOB_BYTES = 32 * 10**6
_JOB_FILES = 256

Outcome = tuple[Written, Put | None]
"""A file, and how a commit can come by it; None if it was only hashed."""


def in_jobs(tasks: Sequence[Task]) -> list[list[Task]]:
    """Small files travel together, since each delivery costs requests."""
    return batches(((task, task.size) for task in tasks), _JOB_BYTES, _JOB_FILES)


@dataclass(frozen=True, repr=False)
class _Job:
    """Tasks that one worker packs and then delivers together."""

    tasks: Sequence[Task]
    known: Mapping[str, Sequence[Put]] | None  # files not to send if the same; None to send none
    repo: Repo
    run: str

    def __call__(
        self, tick: Tick = lambda: None, prepare: Callable[[], None] = lambda: None
    ) -> list[Outcome]:
        with scratch.workbench(self.repo.scratch, self.run) as folder:
            written, puts, new = [], dict[str, Put](), []
            for number, task in enumerate(self.tasks):
                with scratch.writing(folder.parent):
                    made = task.write(location := folder / str(number), tick)
                file = self.repo.identify(made.file, location)
                written.append(made._replace(file=file))
                if file.size > limits.FILE_BYTES:
                    raise DataError(
                        f"{file.path} came to {format_size(file.size)}, past the Hub's limit. "
                        "Pass a smaller --shard-size, and raise --max-files if need be."
                    )
                if self.known is None:
                    continue
                if same := next((p for p in self.known[task.path] if p.file.matches(file)), None):
                    puts[file.path] = replace(same, file=file)
                else:
                    new.append((file, location))
            if new:
                tick()
                prepare()
                puts |= {put.path: put for put in self.repo.deliver(new, self.run)}
        return [(each, puts.get(each.file.path)) for each in written]


class Workers:
    """Runs jobs for one repo, on threads or on a cluster, and clears their scratch away."""

    def __init__(self, repo: Repo, paths: set[str], scheduler: str | None, client: Any) -> None:
        """``paths`` are all that the repo will hold."""
        self.repo, self._cluster = repo, _connect(scheduler) if scheduler else client
        self._owns_cluster, self._run = bool(scheduler), scratch.new_run()
        self._paths, self._prepared = [*paths], Memo[None]()
        self.readings: dict[str, Readings] = {}  # of each file that was made

    def __enter__(self) -> "Workers":
        scratch.sweep(self.repo.scratch, self._run)
        return self

    def __exit__(self, *_: object) -> None:
        if self._cluster is not None:  # a worker that was killed leaves its folder behind
            with contextlib.suppress(Exception):  # the cluster itself may be what failed
                self._cluster.run(scratch.sweep, self.repo.scratch, self._run, on_error="ignore")
        if self._owns_cluster:
            self._cluster.close()
        scratch.sweep(self.repo.scratch, self._run)
        if not self.repo.remote:  # its scratch lies inside it
            with contextlib.suppress(OSError):
                os.rmdir(self.repo.scratch)

    def prepare(self) -> None:
        """Ready the repo, but only once there is something to send."""
        self._prepared.get(None, lambda: self.repo.prepare(self._paths))

    def run(
        self, doing: str, tasks: Sequence[Task], known: Callable[[str], Sequence[Put]] | None = None
    ) -> Generator[list[Outcome]]:
        """Yield what jobs return as they finish, and nothing now and then while none does.

        Files are delivered unless they are ``known``. Without that, they are only hashed.
        """
        if not tasks:
            return
        stopped = threading.Event()

        def tick() -> None:
            if stopped.is_set():
                raise CancelledError

        width = self.repo.workers
        if self._cluster is not None:
            if known:
                self.prepare()
            width = 2 * max(sum(self._cluster.nthreads().values()), 1)
            executor = self._cluster.get_executor(pure=False)

        def submit(batch: list[Task]) -> Future[list[Outcome]]:
            held = {task.path: known(task.path) for task in batch} if known else None
            job = _Job(batch, held, self.repo, self._run)
            if self._cluster is None:
                return spawn(lambda: job(tick, self.prepare))
            future: Future[list[Outcome]] = executor.submit(
                _Job.__call__,
                replace(job, repo=self.repo.portable(), tasks=[t.portable() for t in batch]),
            )
            return future

        waiting = in_jobs(tasks)[::-1]
        running: dict[Future[list[Outcome]], tuple[list[Task], str | None]] = {}
        try:
            with byte_bar(doing, sum(task.size for task in tasks)) as advance:
                while waiting or running:
                    while waiting and len(running) < width:
                        batch, secret = waiting.pop(), self.repo.secret()
                        running[submit(batch)] = batch, secret
                    done = wait(running, timeout=5, return_when=FIRST_COMPLETED).done
                    if not done:
                        yield []
                    for future in sorted(done, key=lambda future: future.exception() is not None):
                        batch, secret = running.pop(future)
                        if (
                            isinstance(future.exception(), HubError)
                            and secret != self.repo.secret()
                        ):
                            waiting.append(batch)  # it was handed a token that is renewed by now
                            continue
                        advance(sum(task.size for task in batch))
                        outcomes = self._result(future)
                        self.readings |= {each.file.path: each.readings for each, _ in outcomes}
                        yield outcomes
        finally:
            stopped.set()
            for future in running:
                future.cancel()
            wait(running, timeout=1)  # so that they stop writing before the scratch is swept

    def _result(self, future: Future[list[Outcome]]) -> list[Outcome]:
        error = future.exception()
        unexpected = isinstance(error, Exception) and not isinstance(error, HubzarrError)
        if unexpected and self._cluster is not None:
            raise HubzarrError(
                f"A task failed on the cluster ({type(error).__name__}: {without_secrets(error)}). "
                "Workers need hubzarr and access to the source; the same command then goes on."
            ) from None
        return future.result()


def _connect(scheduler: str) -> Any:
    with needs("--scheduler", "dask[distributed]"):
        from distributed import Client
    try:
        return Client(scheduler, set_as_default=False, timeout=15)
    except (OSError, ValueError) as error:
        cause = f"Cannot reach the Dask scheduler {scheduler} ({error}). Check its address."
        raise HubError(without_secrets(cause)) from None
