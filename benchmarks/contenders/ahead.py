"""Prefetching for the peers that have none of their own."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def in_flight(started: Iterable[T], depth: int) -> Iterator[T]:
    """Stay `depth` items ahead in an iterable that starts some work for each item drawn."""
    queue: deque[T] = deque()
    for item in started:
        queue.append(item)
        if len(queue) >= depth:
            yield queue.popleft()
    yield from queue


def threaded(function: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    with ThreadPoolExecutor(threads) as pool:
        futures = (pool.submit(function, item) for item in items)
        yield from map(Future.result, in_flight(futures, threads))
