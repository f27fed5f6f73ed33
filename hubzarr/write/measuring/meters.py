"""Sum up stored chunks as they pass. The outcome does not depend on how many come at a time."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from hubzarr.arrays.dtypes import Array, Ints, Unsupported
from hubzarr.arrays.frames import Buffer
from hubzarr.arrays.grid import Shape, ceil_div
from hubzarr.arrays.spec import ArraySpec
from hubzarr.arrays.summaries import Summary
from hubzarr.errors import DataError, HubzarrError
from hubzarr.write.measuring.gauges import Entries, Gauge, UnmeasurableError

Spans = dict[int, Summary]
"""Of the chunks that are written, by the number of the span of rows."""

_BLOCK_BYTES = 2**23  # with fewer, too much of the time goes to Python
_BLOCK_ENTRIES = 2**18  # of a sparse matrix, each of which takes several temporary numbers
_VALUES_IN_CHANNEL = 64  # of a block, or merging it would cost more than summing it up
_WAITING_VALUES = 2**22


class Reading(NamedTuple):
    """What a meter has found in one shard."""

    array: str
    cell: int
    spans: Spans | None


Readings = Sequence[Reading]


class Meter(ABC):
    """Takes the chunks ``ids`` of an array, in that order."""

    def __init__(self, gauge: Gauge, label: str, spec: ArraySpec, ids: Ints) -> None:
        self.gauge, self.label, self.spec, self.ids = gauge, label, spec, ids
        self.low, high = spec.grid.boxes(ids)
        self.extents = high - self.low
        self.channels = channels_in(gauge, spec)
        values = _BLOCK_BYTES // gauge.value_bytes(spec.dtype)
        self._block = max(values, _VALUES_IN_CHANNEL * math.prod(self.channels.values()))
        self._kinds = self._kind_of_each().tolist()
        self._waiting: dict[int, dict[int, Buffer | Array]] = {}
        # Whoever passes the chunks on has made or checked their checksums.
        self._fill = spec.codec.filler(verify=False) if spec.grid.regular else None
        self._seen, self._held, self._failed = 0, 0, False

    def _kind_of_each(self) -> Ints:
        """A number for each chunk, which is the same for those that may be stacked."""
        table = np.column_stack([self.extents, *self._traits()])
        changes = np.append(True, (table[1:] != table[:-1]).any(1))
        found: Ints = np.unique(table[changes], axis=0, return_inverse=True)[1].ravel()
        return np.array(found[np.cumsum(changes) - 1])

    @abstractmethod
    def _traits(self) -> list[Ints]: ...

    @abstractmethod
    def _measure(self, stored: Array, first: int) -> None:
        """Take a stack of chunks, of which the first has this position."""

    @abstractmethod
    def _spans(self) -> Spans: ...

    def add(self, chunks: Sequence[Buffer | Array]) -> None:
        """Each is given as it is stored, or as its values."""
        size = math.prod(self.spec.chunks)
        stacked, most = max(self._block // size, 1), max(_WAITING_VALUES, self._block) // size
        for position, data in enumerate(chunks, self._seen):
            alike = self._waiting.setdefault(kind := self._kinds[position], {})
            alike[position] = data
            self._held += 1
            if len(alike) == stacked:
                self._flush([kind])
            elif self._held > most:
                self._flush([*self._waiting])
        for position, data in enumerate(chunks, self._seen):
            alike = self._waiting.get(self._kinds[position], {})
            if isinstance(data, np.ndarray) and position in alike:
                alike[position] = data.copy()  # it may be a view of far more
        self._seen += len(chunks)

    def result(self) -> Spans | None:
        """None if the column can have no statistics."""
        self._flush([*self._waiting])
        return None if self._failed else self._spans()

    def _flush(self, kinds: Sequence[int]) -> None:
        for chunks in map(self._waiting.pop, kinds):
            self._held -= len(chunks)
            try:
                if not self._failed:
                    self._measure(self._stack(chunks), next(iter(chunks)))
            except (UnmeasurableError, Unsupported):
                self._failed = True

    def _stack(self, chunks: dict[int, Buffer | Array]) -> Array:
        spec, extents = self.spec, self.extents[next(iter(chunks))].tolist()
        inside: Any = (..., *map(slice, extents))
        stack = np.empty((len(chunks), *(spec.chunks if self._fill else extents)), spec.dtype)
        todo = dict(enumerate(chunks.items()))
        if self._fill:
            stored = {at: data for at, (_, data) in todo.items() if isinstance(data, Buffer)}
            places = stack.reshape(len(stack), -1).view("u1")
            with suppress(Exception):  # the long way finds which chunk is at fault
                self._fill([*stored.values()], [places[at].data for at in stored])
                todo = {at: each for at, each in todo.items() if at not in stored}
        stack = stack[inside]
        for at, (position, chunk) in todo.items():
            stack[at, ...] = self._values(position, chunk)[inside]
        return np.asarray(stack)

    def _values(self, position: int, chunk: Buffer | Array) -> Array:
        if isinstance(chunk, np.ndarray):
            return np.asarray(chunk)
        try:
            return self.spec.codec.decode(chunk, self.spec.grid.cell_shape(int(self.ids[position])))
        except (HubzarrError, MemoryError, Unsupported):
            raise
        except Exception as error:  # codecs raise whatever they like
            raise DataError(
                f"The chunk at {self.low[position].tolist()} of {self.label} is damaged: "
                f"{error}. Restore it or write it again."
            ) from None


class _DenseMeter(Meter):
    """Keeps a summary for each span and each part of the channels, and joins those at the end."""

    def __init__(self, gauge: Gauge, label: str, spec: ArraySpec, ids: Ints) -> None:
        super().__init__(gauge, label, spec, ids)
        self._found: dict[tuple[int, Shape], Summary] = {}

    def _traits(self) -> list[Ints]:
        corners = [self.low[:, at] for at in self.gauge.axes.values()]
        if (axis := self.gauge.axis) is None:
            return [*corners, np.zeros_like(self.ids)]
        start, edges = self.low[:, axis], np.array(self.gauge.edges)
        span = np.searchsorted(edges, start, side="right") - 1
        is_cut = start + self.extents[:, axis] > edges[span + 1]
        return [*corners, span, np.where(is_cut, start, -1)]

    def _measure(self, stored: Array, first: int) -> None:
        corner = tuple(int(self.low[first, at]) for at in self.gauge.axes.values())
        for span, rows in self._by_span(stored, first):
            for block in self._blocks(rows):
                found, old = (
                    self.gauge.summary(self.gauge.decoded(block)),
                    self._found.get((span, corner)),
                )
                self._found[span, corner] = old.merged(found) if old else found

    def _by_span(self, stored: Array, first: int) -> Iterator[tuple[int, Array]]:
        if (axis := self.gauge.axis) is None:
            yield 0, stored
            return
        start, length = int(self.low[first, axis]), stored.shape[axis + 1]
        for span, (low, high) in enumerate(itertools.pairwise(self.gauge.edges)):
            if low < start + length and start < high:
                rows = slice(max(low - start, 0), high - start)
                yield span, stored[(slice(None),) * (axis + 1) + (rows,)]

    def _blocks(self, values: Array) -> Iterator[Array]:
        """A large chunk in parts, each with all of its channels."""
        kept = self.gauge.axes.values()
        axis = next((at for at, n in enumerate(values.shape) if n > 1 and at - 1 not in kept), None)
        if axis is None or values.size <= 2 * self._block:
            yield values
            return
        parts = min(ceil_div(values.size, self._block), values.shape[axis])
        for part in np.array_split(values, parts, axis):
            yield from self._blocks(part)

    def _spans(self) -> Spans:
        spans: Spans = {}
        for (span, corner), found in sorted(self._found.items(), key=lambda item: item[0]):
            for (dim, size), start in zip(self.channels.items(), corner, strict=True):
                places = np.full(size, -1)
                places[start : start + found.channels[dim]] = range(found.channels[dim])
                found = found.placed(dim, places)
            spans[span] = spans[span].merged(found) if span in spans else found
        return spans


class _SparseMeter(Meter):
    """Takes the values of a CSR matrix, and reads the numbers of their columns alongside."""

    def __init__(
        self, gauge: Gauge, label: str, spec: ArraySpec, ids: Ints, entries: Entries
    ) -> None:
        super().__init__(gauge, label, spec, ids)
        self._entries, self._found = entries, Spans()
        self._block = max(_BLOCK_ENTRIES, 16 * math.prod(self.channels.values()))
        self._read, self._read_from = np.empty(0, entries.indices.spec.dtype), 0

    def _traits(self) -> list[Ints]:
        return [self.ids - np.arange(len(self.ids))]  # only neighbours are stacked

    def _measure(self, stored: Array, first: int) -> None:
        values, offset, bounds = stored.ravel(), int(self.low[first, 0]), self._entries.bounds
        low, high = max(offset, int(bounds[0])), min(offset + len(values), int(bounds[-1]))
        for start in range(low, high, self._block):
            data = values[start - offset : min(start + self._block, high) - offset]
            found = Summary.of_entries(data, self._columns(start, start + len(data)), self.channels)
            self._found[0] = self._found[0].merged(found) if self._found else found

    def _columns(self, start: int, stop: int) -> Ints:
        """Entries that share a place add up, which cannot be done here: they may lie far apart."""
        bounds, width = self._entries.bounds, self._entries.width
        rows = bounds[np.searchsorted(bounds, start, "right") - 1 : np.searchsorted(bounds, stop)]
        columns = self._indices(first := int(rows[0]), stop).astype(np.int64)
        places = columns + np.repeat(np.arange(len(rows)) * width, np.diff(rows, append=stop))
        if (places[1:] <= places[:-1]).any() and not np.diff(np.sort(places)).all():
            raise UnmeasurableError
        if not 0 <= columns.min() <= columns.max() < width:
            raise UnmeasurableError
        return columns[start - first :]

    def _indices(self, start: int, stop: int) -> Array:
        """Each of their chunks is decoded once."""
        array, skipped = self._entries.indices, start - self._read_from
        held = self._read[skipped:] if skipped >= 0 else self._read[:0]
        if start + len(held) < stop:
            (step,), (size,) = array.spec.chunks, array.spec.shape
            more = range(start + len(held), min(ceil_div(stop, step) * step, size))
            held = np.concatenate([held, array.read([more])])
        self._read, self._read_from = held, start
        return held[: stop - start]

    def _spans(self) -> Spans:
        return self._found


def meter(gauge: Gauge, label: str, spec: ArraySpec, ids: Ints) -> Meter:
    if gauge.entries:
        return _SparseMeter(gauge, label, spec, ids, gauge.entries)
    return _DenseMeter(gauge, label, spec, ids)


def channels_in(gauge: Gauge, spec: ArraySpec) -> dict[str, int]:
    if gauge.entries:
        return dict.fromkeys(gauge.axes, gauge.entries.width)
    return {dim: spec.shape[at] for dim, at in gauge.axes.items()}
