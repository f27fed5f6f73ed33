"""Fetch ahead for a reader that does not tell its order: Dask, or zarr-python.

These ask for one chunk at a time, and on a distant link each would cost most of a second. So once
half of an aligned stretch along the array's longest axis has been asked for, the rest is fetched
too, for those places on the other axes that were. Dask jumps about, so from then on a few
steps in a row stand for a stretch as long. All that at most doubles what is downloaded.
"""

import contextlib
import itertools
import math
import threading
from collections import Counter, deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from hubzarr._common.forking import Forkable
from hubzarr.arrays.dtypes import Array, Ints
from hubzarr.arrays.grid import Grid, Selection
from hubzarr.errors import HubzarrError
from hubzarr.storage.spool import Spool
from hubzarr.stores.reading import Readable, ZarrArray
from hubzarr.stores.stored import StoredArray
from hubzarr.stores.visit import ONCE, Visit

_HELD_BYTES = 128 * 2**20
_LEAST_LEVEL = 5  # a stretch has at least 2**5 steps, so a short selection gets no surplus
_LEAST_READS = 4
_STEPS_IN_A_ROW = 4
_LANE_READS = 4  # a place is given up once all others could have been read this often
_MOST_CHUNKS = 4096  # fetched ahead at once; a read of more fills the link by itself
_MOST_REMEMBERED = 2**18


class Trail:
    """The chunks of one array that have been asked for. Pure: nothing here reads data."""

    def __init__(self, grid: Grid) -> None:
        axis = int(np.argmax(grid.counts))
        self._length, self._stride = grid.counts[axis], grid.strides[axis]
        self._levels = range(_LEAST_LEVEL, max(self._length.bit_length(), _LEAST_LEVEL) + 1)
        self._forget()

    def _forget(self) -> None:
        self._reads = 0
        self._top_level = 0  # of which some stretch has been half read
        self._read: set[int] = set()
        self._coming: set[int] = set()
        self._steps: set[int] = set()
        # Places on the other axes, as the ids of their first chunks, and the last read of each.
        self._lanes: dict[int, int] = {}
        self._stretches: Counter[tuple[int, int]] = Counter()  # steps asked for, by level and place

    def follow(self, ids: Ints, most: int) -> list[int]:
        """Note a read, and give up to ``most`` other chunks that are likely to be next."""
        wanted, steps = set(ids.tolist()), ids // self._stride % self._length
        if wanted <= self._read or len(self._read) > _MOST_REMEMBERED:  # another pass has begun
            self._forget()
        self._reads += 1
        self._read |= wanted
        self._lanes |= dict.fromkeys((ids - steps * self._stride).tolist(), self._reads)
        for step in set(steps.tolist()) - self._steps:
            self._steps.add(step)
            self._stretches.update((level, step >> level) for level in self._levels)
        foreseen = wanted <= self._coming
        self._coming -= wanted
        if foreseen or self._reads < _LEAST_READS:
            return []
        most = max(min(most, len(self._read) - len(self._coming)), 0)
        ahead = list(itertools.islice(self._around(int(steps[-1]), most), most))
        self._coming.update(ahead)
        return ahead

    def _around(self, step: int, most: int) -> Iterator[int]:
        dense = [k for k in self._levels if 2 * self._stretches[k, step >> k] >= 2**k]
        self._top_level = max([self._top_level, *dense])
        runs = (range(step, step + way * _STEPS_IN_A_ROW, way) for way in (1, -1))
        level = self._top_level if any(map(self._steps.issuperset, runs)) else max(dense, default=0)
        if not level:
            return
        low = step >> level << level
        lately = self._reads - _LANE_READS * len(self._lanes)
        lanes = [lane for lane, read in self._lanes.items() if read > lately]
        high, reach = min(low + 2**level, self._length), most // len(lanes) + 1
        later = range(step, min(step + reach, high))
        for near in itertools.chain(later, range(step - 1, max(step - reach, low) - 1, -1)):
            chunks = {lane + near * self._stride for lane in lanes}
            yield from chunks - self._read - self._coming


class LookAhead(Forkable):
    """What one opened store or split has fetched ahead. It pickles empty."""

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._stamps = itertools.count()
        self._reading: set[int] = set()
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._spool = Spool()
        self._trails: dict[object, Trail] = {}
        self._fetched: deque[int] = deque(maxlen=64)  # the stamps of what was fetched ahead
        self._latest: deque[object] = deque(maxlen=32)  # the arrays of the latest reads

    def __reduce__(self) -> tuple[Any, ...]:
        return LookAhead, ()

    def read(self, array: Readable, selection: Selection) -> Array:
        if not isinstance(array, ZarrArray) or math.prod(map(len, selection)) > _HELD_BYTES:
            return array.read(selection)
        with self.visit(array, array.touched(selection)) as visit:
            return array.read(selection, visit)

    @contextlib.contextmanager
    def visit(self, array: StoredArray, ids: Ints) -> Iterator[Visit]:
        """The circumstances in which to read these chunks."""
        if not (array.tree.remote and array.spec.shape and 0 < len(ids) <= _MOST_CHUNKS):
            yield ONCE
            return
        with self._lock:
            self._reading.add(stamp := next(self._stamps))
            visit, ahead = Visit(stamp=stamp, spool=self._spool), self._foresee(array, ids, stamp)
        try:
            if ahead:
                _ask(array, np.union1d(ids, ahead), visit)
            yield visit
        except BaseException:
            with self._lock:  # or the spool would hand the failure to later reads too
                self._start_afresh()
            raise
        finally:
            self._reading.discard(stamp)

    def _foresee(self, array: StoredArray, ids: Ints, stamp: int) -> list[int]:
        if array.identity not in self._trails:
            self._trails[array.identity] = Trail(array.spec.grid)
        self._latest.append(array.identity)
        sharers = len(set(self._latest))
        most = min(_HELD_BYTES // 2 // sharers // max(array.spec.chunk_bytes, 1), _MOST_CHUNKS)
        if ahead := self._trails[array.identity].follow(ids, most):
            self._fetched.append(stamp)
        if self._spool.bytes > _HELD_BYTES and self._fetched:
            self._fetched.popleft()
        oldest = self._fetched[0] if self._fetched else stamp
        self._spool.trim(min(oldest, *self._reading.copy()))
        return ahead


def _ask(array: StoredArray, ids: Ints, visit: Visit) -> None:
    assert visit.spool is not None
    with contextlib.suppress(HubzarrError):  # it is for the read that needs such a chunk to say
        for parts in array.locate(ids, visit):
            visit.spool.ask(parts, visit.stamp, ahead=True)
