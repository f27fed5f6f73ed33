"""Background work that survives a fork, nests without deadlock and ends cleanly at exit.

``concurrent.futures`` joins its threads at exit, so one stalled request would hang the
process, and its pools deadlock when tasks wait for tasks. Daemon threads are not joined, but
Python kills one where it next wants the GIL, and inside NumPy's C++ that aborts the process. So
at exit ours are first brought to rest: whatever may block for long goes inside ``waiting()``.
"""

import atexit
import contextlib
import heapq
import itertools
import os
import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, wait
from functools import partial
from typing import Any, Generic, TypeVar

from hubzarr._common.forking import Forkable

T = TypeVar("T")
R = TypeVar("R")
_Task = Callable[[], None]

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
MAX_THREADS = 96
_LONGEST_HALT_SECONDS = 10  # for a wait that is not marked, such as on a dead disk
_POLL_SECONDS, _SIGNAL_SECONDS = 0.05, 0.5


class _Watch(Forkable):
    """Knows which of our threads are busy, so as to bring them to rest."""

    def reset(self) -> None:
        self._busy: set[int] = set()
        self.halted = False

    def run_apart(self, loop: Callable[[], None]) -> None:
        """Give a loop a thread of its own, which comes to rest at exit as the others do."""

        def run() -> None:
            self._get_busy()
            try:
                loop()
            finally:
                self._busy.discard(threading.get_ident())

        threading.Thread(target=run, name="hubzarr", daemon=True).start()

    def _get_busy(self) -> None:
        # In this order, either `halt` sees the thread or the thread sees the halt.
        self._busy.add(threading.get_ident())
        if self.halted:
            self._busy.remove(threading.get_ident())
            threading.Event().wait()

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        """Mark code that may block and uses no NumPy. Exit does not wait for it to end."""
        ours = threading.get_ident() in self._busy
        self._busy.discard(threading.get_ident())
        try:
            yield
        finally:
            if ours:
                self._get_busy()

    def halt(self) -> None:
        """Return once every thread is in a wait, which it will then never leave."""
        self.halted = True
        deadline = time.monotonic() + _LONGEST_HALT_SECONDS
        while self._busy and time.monotonic() < deadline:
            time.sleep(0.001)


class _LastExitHook:
    """Halts the threads when ``atexit`` lets go of its hooks, as any may still read data."""

    exiting = False  # multiprocessing also drops the hooks, uncalled, in a child that it starts

    def __call__(self) -> None:
        self.exiting = True

    def __del__(self) -> None:
        if self.exiting:
            _watch.halt()


_watch = _Watch()
waiting, run_apart = _watch.waiting, _watch.run_apart
atexit.register(_LastExitHook())


class Pool(Forkable):
    """Up to so many daemon threads, started as tasks need them.

    A task goes to the oldest idle thread, so that few threads do all the work: the allocator
    keeps, for each thread, as much memory as it has ever used.
    """

    def __init__(self, threads: int) -> None:
        self._most = threads
        super().__init__()

    def reset(self) -> None:
        self._lock, self._arrivals = threading.Lock(), itertools.count()
        self._inboxes: list[queue.SimpleQueue[_Task]] = []
        self._idle: list[int] = []  # a heap
        self._backlog: list[tuple[int, int, _Task]] = []  # a heap

    def submit(self, task: _Task, priority: int = 0) -> None:
        """Of the tasks that have to wait, the one with the lowest ``priority`` goes first."""
        with self._lock:
            if self._idle:
                self._inboxes[heapq.heappop(self._idle)].put(task)
                return
            heapq.heappush(self._backlog, (priority, next(self._arrivals), task))
            if (number := len(self._inboxes)) == self._most:
                return
            self._inboxes.append(queue.SimpleQueue())
        run_apart(partial(self._work, number))

    def run(self, function: Callable[[], R], priority: int = 0) -> R:
        future: Future[R] = Future()
        self.submit(partial(_settle, future, function), priority)
        return result_of(future)

    def _work(self, number: int) -> None:
        inbox = self._inboxes[number]
        while True:
            with self._lock:
                if self._backlog:
                    inbox.put(heapq.heappop(self._backlog)[-1])
                else:
                    heapq.heappush(self._idle, number)
            with waiting():
                task = inbox.get()
            task()
            del task  # an idle thread must not pin a result


_pool = Pool(MAX_THREADS)


def result_of(future: Future[R]) -> R:
    with waiting():
        while not future.done():  # a Ctrl-C that comes just as a wait begins is seen only after it
            with contextlib.suppress(TimeoutError):
                future.exception(_SIGNAL_SECONDS)
        return future.result()


def _settle(future: Future[R], function: Callable[[], R]) -> None:
    try:
        future.set_result(function())
    except BaseException as error:
        future.set_exception(error)


def under_lock(function: Callable[[], R]) -> R:
    """Make a call that may block, while holding a lock that the exit needs, such as h5py's.

    Coming to rest inside it would hang the process, so at exit this gives up instead.
    """
    future: Future[R] = Future()
    run_apart(lambda: _settle(future, function))
    while not wait([future], _POLL_SECONDS).done:
        if _watch.halted:
            raise CancelledError
    return future.result()


def spawn(function: Callable[[], R]) -> Future[R]:
    """Run ``function`` in the background."""
    future: Future[R] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            _settle(future, function)

    _pool.submit(run)
    return future


class Later(Generic[R]):
    """Work that is done once: in the background if started, else by whoever asks first."""

    def __init__(self, function: Callable[[], R], abort: Callable[[], object] = bool) -> None:
        """``abort`` ends whatever ``function`` would wait for."""
        self._todo, self._aborts = [function], [abort]
        self._future: Future[R] = Future()

    def _run(self) -> None:
        try:
            function = self._todo.pop()
        except IndexError:
            return
        _settle(self._future, function)
        self._aborts = []

    def start(self) -> None:
        _pool.submit(self._run)

    def result(self) -> R:
        self._run()
        return result_of(self._future)

    def cancel(self) -> None:
        with contextlib.suppress(IndexError):
            self._todo.pop()
            self._future.cancel()
        aborts, self._aborts = self._aborts, []
        for abort in aborts:
            abort()


def gather(function: Callable[[T], R], items: Sequence[T], width: int = 64) -> list[R]:
    """Map over ``items``, up to ``width`` at a time, stopping at the first error.

    The caller works too, so progress never depends on a free thread.
    """
    if len(items) <= 1 or width <= 1:
        return [function(item) for item in items]
    results: list[Any] = [None] * len(items)
    left = list(reversed(range(len(items))))

    def work() -> None:
        try:
            while True:
                try:
                    position = left.pop()
                except IndexError:
                    return
                results[position] = function(items[position])
        finally:
            left.clear()

    helpers = [spawn(work) for _ in range(min(width, len(items)) - 1)]
    try:
        work()
        for helper in helpers:
            if not helper.cancel():
                result_of(helper)
        return results
    finally:
        results = []  # cancelled helpers linger in the queue and must not pin the results
