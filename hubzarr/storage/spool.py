"""Stored bytes between being asked for and being decoded."""

import bisect
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from dataclasses import dataclass
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from hubzarr._common.batching import batches
from hubzarr._common.threads import CORES, Later, gather
from hubzarr.arrays.dtypes import Ints
from hubzarr.arrays.frames import Buffer
from hubzarr.arrays.runs import Runs
from hubzarr.storage.recycling import Recycler
from hubzarr.storage.tree import Demand, Tree

Deliver = Callable[[list[int], list[Buffer]], None]
"""Receives parts of a file, with the labels that they were asked for by, on any thread."""

_HANDFUL_BYTES = 2**17
_START, _STOP = attrgetter("start"), attrgetter("stop")


class Parts(NamedTuple):
    """Ranges of one file, by ascending start. None is empty, but they may overlap."""

    tree: Tree
    path: str
    starts: Ints
    stops: Ints
    labels: Ints

    @classmethod
    def of(cls, tree: Tree, path: str, starts: Ints, sizes: Ints, labels: Ints) -> "Parts":
        return cls(tree, path, starts, starts + sizes, labels).at(np.argsort(starts, kind="stable"))

    def at(self, chosen: Ints) -> "Parts":
        starts, stops, labels = self.starts[chosen], self.stops[chosen], self.labels[chosen]
        return Parts(self.tree, self.path, starts, stops, labels)

    def runs(self) -> Runs:
        stops = np.maximum.accumulate(self.stops)
        return Runs.of(np.maximum(self.starts, np.append(0, stops[:-1])), stops)


@dataclass(eq=False, slots=True)
class _Held:
    """A segment in the spool."""

    start: int
    stop: int
    data: Later[Buffer]
    unread: int
    stamp: int  # of the last read that wants it


class Spool:
    """Asks for each byte once, however many reads want it, and holds it until they have had it.

    Reads carry ascending stamps. Closing it stops what is under way.
    """

    def __init__(self, recycled_bytes: int = 0) -> None:
        self.bytes = 0
        self._files: dict[tuple[Tree, str], list[_Held]] = {}
        self._lock = threading.Lock()
        self._closed = False
        self._recycler = Recycler(recycled_bytes)

    def ask(self, parts: Parts, stamp: int = 0, ahead: bool = False) -> list[_Held]:
        """Start fetching what is not held yet, and return the segments that the parts lie in."""
        tree, key, wanted = parts.tree, (parts.tree, parts.path), parts.runs()
        if not len(wanted.starts):
            return []
        tree.prepare(parts.path)
        with self._lock:
            every = self._files.setdefault(key, [])
            first = bisect.bisect_right(every, wanted.starts.item(0), key=_STOP)
            last = bisect.bisect_left(every, wanted.stops.item(-1), key=_START)
            near = every[first:last]
            held = Runs.of([*map(_START, near)], [*map(_STOP, near)])
            shares = wanted.rank(held.stops) - wanted.rank(held.starts)
            found = [near[at] for at in np.flatnonzero(shares).tolist()]
            for segment in found:
                segment.stamp = max(segment.stamp, stamp)
            if shares.sum() < len(wanted):
                segments = tree.fetch(parts.path, wanted, held, Demand(ahead, self._recycler.bytes))
                new = [_Held(a, b, data, b - a, stamp) for a, b, data in segments]
                self.bytes += sum(segment.unread for segment in new)
                every[first:last] = sorted(near + new, key=_START)
                found = sorted(found + new, key=_START)
        if self._closed:
            for segment in found:
                segment.data.cancel()
            raise CancelledError
        return found

    def read(self, parts: Parts, deliver: Deliver, stamp: int = 0) -> None:
        """Hand the parts over, about a segment's worth at a time."""
        segments = self.ask(parts, stamp)
        edges = np.array([*map(_START, segments)], np.int64)
        bounds = [*np.searchsorted(parts.starts, edges).tolist(), len(parts.starts)]
        reaches = np.searchsorted(edges, parts.stops).tolist()
        starts, stops, labels = parts.starts.tolist(), parts.stops.tolist(), parts.labels.tolist()
        cuts = [
            (segments[number : max(reaches[low:high])], low, high)
            for number, (low, high) in enumerate(pairwise(bounds))
            if low < high
        ]
        # Small segments go together, since handing one over costs more than decoding it.
        jobs = batches(((cut, cut[0][0].stop - cut[0][0].start) for cut in cuts), _HANDFUL_BYTES)
        del segments, cuts  # from here on, a segment lives only as long as a job needs it

        def hand_over(job: list[tuple[list[_Held], int, int]]) -> None:
            contents = [c for among, a, b in job for c in _cut(among, starts[a:b], stops[a:b])]
            deliver(labels[job[0][1] : job[-1][2]], contents)
            while job:
                self._release((parts.tree, parts.path), job.pop()[0], stamp)

        gather(hand_over, jobs, CORES)

    def read_range(self, tree: Tree, path: str, start: int, stop: int, stamp: int = 0) -> Buffer:
        found: list[Buffer] = []
        one = Parts(tree, path, np.array([start]), np.array([stop]), np.array([0]))
        self.read(one, lambda _, contents: found.extend(contents), stamp)
        return found[0] if found else b""

    def _release(self, key: tuple[Tree, str], segments: list[_Held], stamp: int) -> None:
        with self._lock:
            every = self._files.get(key, [])
            for segment in segments:
                at = bisect.bisect_left(every, segment.start, key=_START)
                spent = segment.unread <= 0 and segment.stamp <= stamp
                if spent and every[at : at + 1] == [segment]:
                    self.bytes -= segment.stop - segment.start
                    del every[at]

    def trim(self, finished: int) -> None:
        """Drop what is left of earlier reads. Surplus bytes so outlive their read by one."""
        with self._lock:
            for key, every in list(self._files.items()):
                for segment in (segment for segment in every if segment.stamp < finished):
                    self.bytes -= segment.stop - segment.start
                    segment.data.cancel()
                every[:] = [segment for segment in every if segment.stamp >= finished]
                if not every:
                    self._files.pop(key, None)

    def __enter__(self) -> "Spool":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """This takes no lock, since the garbage collector may call it on any thread."""
        self._closed = True
        self._recycler.close()
        files, self._files = self._files, {}
        for every in list(files.values()):
            for segment in every[:]:
                segment.data.cancel()


def _cut(segments: list[_Held], starts: list[int], stops: list[int]) -> list[Buffer]:
    """Parts that begin in the first of some segments. Only one that goes on is copied."""
    first = segments[0]
    body, base = memoryview(first.data.result()), first.start
    contents: list[Buffer] = [body[a - base : b - base] for a, b in zip(starts, stops, strict=True)]
    first.unread -= sum(map(len, contents))
    if len(segments) > 1:
        for at in (at for at, stop in enumerate(stops) if stop > first.stop):
            rest = [_head_of(s, stops[at]) for s in segments[1:] if s.start < stops[at]]
            contents[at] = b"".join([contents[at], *rest])
    return contents


def _head_of(segment: _Held, stop: int) -> Buffer:
    head = memoryview(segment.data.result())[: stop - segment.start]
    segment.unread -= len(head)
    return head
