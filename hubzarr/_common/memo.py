"""Compute a value once for all threads."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import CancelledError, Future
from typing import Any, Generic, TypeVar

from hubzarr._common.forking import Forkable
from hubzarr._common.threads import result_of

R = TypeVar("R")


class Memo(Forkable, Generic[R]):
    """A cache that computes each value once, however many threads ask. It pickles empty."""

    def __init__(self, capacity: float = float("inf")) -> None:
        self._capacity = capacity
        self._values: OrderedDict[Hashable, tuple[R, int]] = OrderedDict()
        super().__init__()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._pending: dict[Hashable, Future[R]] = {}
        self._weight = sum(weight for _, weight in self._values.values())

    def __reduce__(self) -> tuple[Any, ...]:
        return Memo, (self._capacity,)

    def __contains__(self, key: Hashable) -> bool:
        return key in self._values

    def get(
        self, key: Hashable, compute: Callable[[], R], weigh: Callable[[R], int] = lambda _: 1
    ) -> R:
        with self._lock:
            if key in self._values:
                self._values.move_to_end(key)
                return self._values[key][0]
            other = self._pending.get(key)
            if other is None:
                mine = self._pending[key] = Future()
        if other is not None:
            try:
                return result_of(other)
            except CancelledError:  # the other thread was told to stop, but this one was not
                return self.get(key, compute, weigh)
        try:
            value = compute()
        except BaseException as error:
            with self._lock:
                del self._pending[key]
            mine.set_exception(error)
            raise
        with self._lock:
            del self._pending[key]
            self._values[key] = value, (weight := weigh(value))
            self._weight += weight
            while self._weight > self._capacity and len(self._values) > 1:
                self._weight -= self._values.popitem(last=False)[1][1]
        mine.set_result(value)
        return value

    def discard(self, key: Hashable, value: R) -> None:
        """Forget ``value``, unless another thread has replaced it already."""
        with self._lock:
            if key in self._values and self._values[key][0] is value:
                self._weight -= self._values.pop(key)[1]
