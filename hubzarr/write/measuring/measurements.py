"""The statistics of one store, from what is known of its shards and from reading the rest."""

import itertools
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from hubzarr._common.batching import batches
from hubzarr._common.progress import byte_bar
from hubzarr._common.threads import CORES, gather
from hubzarr.arrays.spec import parse_spec
from hubzarr.arrays.summaries import Summary
from hubzarr.errors import DataError
from hubzarr.indexing.model import Entry
from hubzarr.indexing.statistics.accounts import Patch, StoreStatistics, is_storable
from hubzarr.indexing.statistics_keys import key_of
from hubzarr.read.columns import READERS, Setting
from hubzarr.stores.reading import Readable, ZarrArray
from hubzarr.stores.store import Store
from hubzarr.stores.visit import ONCE
from hubzarr.write.draft_arrays import copied_chunks
from hubzarr.write.measuring import gauges as gauging
from hubzarr.write.measuring.gauges import Gauge, UnmeasurableError
from hubzarr.write.measuring.keeping import Measured
from hubzarr.write.measuring.meters import Spans, channels_in, meter

Advance = Callable[[int], object]

_JOB_BYTES, _JOB_FILES = 32 * 10**6, 4096
_BATCH_BYTES = 20 * 10**9
_SMALL_VALUES = 2**18


@dataclass(frozen=True, eq=False)
class Measurement:
    """The work on one store."""

    entry: Entry
    edges: tuple[int, ...]
    store: Store[Readable]  # for its small arrays
    gauges: Mapping[str, Sequence[Gauge]]
    stored: Callable[[], Store[ZarrArray]]  # that has the shards which did not pass
    readings: Mapping[tuple[str, int], Spans | None] = field(default_factory=dict)  # of the rest
    patches: Mapping[str, Mapping[Patch, Summary]] = field(default_factory=dict)  # from before

    @cached_property
    def _arrays(self) -> dict[str, list["_Array"]]:
        return {name: [_Array(self, name, g) for g in own] for name, own in self.gauges.items()}

    @property
    def unread_bytes(self) -> int:
        return sum(sum(a.unread.values()) for own in self._arrays.values() for a in own)

    def statistics(self, advance: Advance) -> StoreStatistics:
        entry, columns, patches, images = self.entry, {}, {}, dict[str, Summary]()
        grows = entry.managed and not entry.zips and entry.schema.can_grow
        gather(lambda a: a.read(advance), [a for own in self._arrays.values() for a in own], CORES)
        for name, recipe in entry.schema.columns.items():
            with suppress(UnmeasurableError):
                if gauging.is_small(recipe):
                    spans = self._by_rows(name)
                elif arrays := self._arrays.get(name):
                    parts = [[s.astype(recipe.dtype) for s in array.spans()] for array in arrays]
                    spans = [*map(Summary.total, zip(*parts, strict=True))]
                    if len(recipe.images) > 1:
                        paths = (gauge.path for gauge in self.gauges[name])
                        images.update(zip(paths, map(Summary.total, parts), strict=True))
                else:
                    continue
                if all(map(is_storable, spans)):
                    columns[name] = spans
                    if grows and name in self._arrays:
                        counted = any(span.tally.counts is not None for span in spans)
                        patches[name] = self._arrays[name][0].patches(counted)
        return StoreStatistics.of(self.edges, columns, patches, images)

    def _by_rows(self, name: str) -> list[Summary]:
        schema = self.entry.schema
        recipe, labels = schema.columns[name], gauging.counts_labels(schema, name)
        setting = Setting(self.store, self.entry.name, 0, recipe.dtype, True)
        reader, size = (
            READERS[recipe.encoding](recipe, setting),
            math.prod(n or 0 for n in recipe.shape),
        )
        step = max(_SMALL_VALUES // max(size, 1), reader.cost.chunk_rows)
        axes = {dim: at + 1 for dim, at in gauging.channels_of(recipe).items()}

        def summaries(start: int, stop: int) -> Iterator[Summary]:
            for first in range(start, stop, step):
                values = reader.read(range(first, min(first + step, stop)), ONCE)
                yield Summary.of(np.asanyarray(values, recipe.dtype), axes, labels)

        if not size or recipe.dtype.kind in "cV":
            raise UnmeasurableError
        try:
            return [Summary.total(summaries(*span)) for span in itertools.pairwise(self.edges)]
        except DataError:
            raise UnmeasurableError from None


class _Array:
    """The work on one array of a store."""

    def __init__(self, store: Measurement, column: str, gauge: Gauge) -> None:
        self._store, self._gauge, listed = store, gauge, store.entry.arrays[gauge.path]
        self._spec = parse_spec(listed.metadata, gauge.path)
        self._found: dict[int, Spans | None] = {}
        self.unread: dict[int, int] = {}  # the size of each file
        known = store.patches.get(column, {})
        for cell, piece in listed.pieces().items():
            if (gauge.path, cell) in store.readings:
                self._found[cell] = store.readings[gauge.path, cell]
            elif known and known.keys() >= {*(wanted := self._patches_of(cell)).values()}:
                self._found[cell] = {span: known[patch] for span, patch in wanted.items()}
            else:
                self.unread[cell] = piece.blob.size

    def _patches_of(self, cell: int) -> dict[int, Patch]:
        """By span. A patch keeps its name when the array grows."""
        grid, axis, edges = self._spec.keys.grid, self._gauge.axis, self._gauge.edges
        if axis is None:
            return {0: (0, edges[-1], cell)}
        start, stop = (int(corner[0, axis]) for corner in grid.boxes(np.array([cell])))
        stride = grid.strides[axis]
        across = cell // (stride * grid.counts[axis]) * stride + cell % stride
        spans = enumerate(itertools.pairwise(edges))
        return {
            k: (max(a, start), min(b, stop), across)
            for k, (a, b) in spans
            if a < stop and start < b
        }

    def read(self, advance: Advance) -> None:
        if not self.unread:
            return
        array, most = (
            self._store.stored().arrays[self._gauge.path],
            1 if self._store.entry.managed else _JOB_FILES,
        )

        def measure(cells: list[int]) -> None:
            there = array.spec.keys.grid.ids(self._spec.keys.grid.coords(np.array(cells)))
            part = ZarrArray(array.label, array.spec, array.tree, array.blobs.subset(there))
            ids, found = part.census()[0], Spans()
            if len(ids):
                ids = array.spec.grid.along(self._gauge.axis or 0, ids)
                taker = meter(self._gauge, array.label, array.spec, ids)
                for chunks in copied_chunks(part, ids):
                    taker.add(chunks)
            self._found[cells[0]] = taker.result() if len(ids) else found
            advance(sum(self.unread[cell] for cell in cells))

        jobs = batches(self.unread.items(), _JOB_BYTES, most)
        gather(measure, jobs, max(4, CORES) if array.tree.remote else CORES)

    @cached_property
    def _nothing(self) -> Summary:
        gauge, channels = self._gauge, channels_in(self._gauge, self._spec)
        values = gauge.decoded(np.empty((0, *channels.values()), self._spec.dtype))
        return replace(gauge, axes=dict(zip(channels, itertools.count()))).summary(values)

    def _complete(self) -> Iterator[tuple[int, Spans]]:
        for cell in sorted(self._found):
            if (spans := self._found[cell]) is None:
                raise UnmeasurableError
            yield cell, spans

    def patches(self, counted: bool) -> dict[Patch, Summary]:
        found = {
            patch: spans.get(span) or self._nothing
            for cell, spans in self._complete()
            for span, patch in self._patches_of(cell).items()
        }
        return found if counted else {patch: s.uncounted() for patch, s in found.items()}

    def spans(self) -> list[Summary]:
        totals = [self._nothing] * (len(self._gauge.edges) - 1)
        for _, spans in self._complete():
            for span, summary in spans.items():
                totals[span] = totals[span].merged(summary)
        lengths = np.diff(self._gauge.edges).tolist()
        return [self._filled(total, rows) for total, rows in zip(totals, lengths, strict=True)]

    def _filled(self, summary: Summary, rows: int) -> Summary:
        """With the chunks that were never written, and the zeros of a sparse matrix."""
        gauge, spec, tally = self._gauge, self._spec, summary.tally
        if gauge.entries:
            stored, bounds = (tally.count + tally.missing).sum(), gauge.entries.bounds
            if len(bounds) != rows + 1 or (spec.fill != 0 and stored < bounds[-1] - bounds[0]):
                raise UnmeasurableError
            return summary.with_zeros(rows * gauge.entries.width).uncounted()
        shape = [rows if at == gauge.axis else size for at, size in enumerate(spec.shape)]
        size = math.prod(shape) // len(tally.count)
        if (tally.count + tally.missing == size).all():
            return summary
        return summary.filled(size, gauge.decoded(np.full(1, spec.fill, spec.dtype)))


def measure(measurements: Collection[Measurement]) -> Iterator[tuple[Measured, bool]]:
    """A few stores at a time, so that some end early, and whether those are the last."""
    sized = [(each, each.unread_bytes) for each in measurements]
    unread = sum(size for _, size in sized)
    with byte_bar("Computing statistics", unread) if unread else nullcontext(int) as advance:
        for batch in (every := batches(sized, _BATCH_BYTES)):
            found = gather(lambda each: each.statistics(advance), batch, CORES)
            keys = (key_of(each.entry) for each in batch)
            yield dict(zip(keys, found, strict=True)), batch is every[-1]
