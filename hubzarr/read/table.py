"""The stores of a split, read as one table of rows."""

import bisect
import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from hubzarr._common.memo import Memo
from hubzarr._common.paths import join
from hubzarr._common.threads import gather
from hubzarr.arrays.dtypes import Array, DType, Ints
from hubzarr.arrays.grid import Indices
from hubzarr.arrays.runs import Runs
from hubzarr.arrays.spec import explained, parse_spec
from hubzarr.errors import DataError
from hubzarr.indexing.model import Entry, Extent, Split
from hubzarr.indexing.recipes import Recipe
from hubzarr.indexing.schema import Column
from hubzarr.indexing.snapshot import Snapshot
from hubzarr.read import values as value_ops
from hubzarr.read.columns import READERS, Absent, Reader, Region, Setting
from hubzarr.read.joins.readers import Alignment
from hubzarr.read.joins.watch import JoinWatch
from hubzarr.read.values import Csr, Values
from hubzarr.stores.needs import Need
from hubzarr.stores.reading import Readable
from hubzarr.stores.store import Store
from hubzarr.stores.visit import Visit


@dataclass(frozen=True, eq=False)
class Part:
    """One store, and where its rows lie in the table."""

    entry: Entry
    start: int
    first_episode: int

    @property
    def stop(self) -> int:
        return self.start + self.entry.rows

    @property
    def rows(self) -> Runs:
        return Runs.of([self.start], [self.stop])


class Table:
    """The rows of a split, numbered across its stores, which are opened as needed."""

    def __init__(
        self,
        label: str,
        split: Split,
        open_store: Callable[[Entry], Store[Readable]],
        *,
        decode: bool = True,
        snapshot: Snapshot | None = None,
    ) -> None:
        """The ``snapshot`` that the stores are opened from tells whether they have changed."""
        self.label, self.split, self.decode = label, split, decode
        # With no commit to pin, only opening a store shows whether the index still describes it.
        self.trust_extents = snapshot is None or snapshot.repo.hashed
        self.remote = snapshot is not None and snapshot.tree.remote
        self.cached = snapshot is not None and snapshot.tree.cached
        self._open_store, self._snapshot = open_store, snapshot
        self.joins, self.alignment = JoinWatch(label, split), Alignment(split, open_store)
        self._page_starts = [0, *itertools.accumulate(page.rows for page in split.pages)]
        self._pages: Memo[list[Part]] = Memo()
        self._stores: Memo[Store[Readable]] = Memo()
        self._readers: Memo[Reader] = Memo()

    @classmethod
    def of(cls, snapshot: Snapshot, split: Split, decode: bool = True) -> "Table":
        table = cls(snapshot.repo.label, split, snapshot.open, decode=decode, snapshot=snapshot)
        table.joins.look_ahead(None if snapshot.repo.remote else snapshot.open)
        return table

    def __len__(self) -> int:
        return self._page_starts[-1]

    @property
    def rows(self) -> Runs:
        """Those that belong to the split: a range has only some of its stores' rows."""
        selection = self.split.selection
        return Runs.of([0], [len(self)]) if selection is None else selection

    @cached_property
    def schema(self) -> dict[str, Column]:
        return {
            name: Column.of(kind, self.decode) for name, kind in self.split.columns.get().items()
        }

    def _page(self, number: int) -> list[Part]:
        def load() -> list[Part]:
            row, parts = self._page_starts[number], []
            episode = sum(page.episodes for page in self.split.pages[:number])
            for entry in self.split.pages[number].stores.get():
                parts.append(Part(entry, row, episode))
                row, episode = row + entry.rows, episode + entry.episodes
            if self._snapshot:
                self._snapshot.check_together([part.entry for part in parts])
            return parts

        return self._pages.get(number, load)

    @property
    def first(self) -> Part:
        return self._page(0)[0]

    def part_at(self, row: int) -> Part:
        parts = self._page(bisect.bisect_right(self._page_starts, row) - 1)
        return parts[bisect.bisect_right(parts, row, key=lambda part: part.start) - 1]

    def parts(
        self, rows: Runs | None = None, wanted: Callable[[Extent | None], bool] = lambda _: True
    ) -> list[Part]:
        """The stores that hold any of ``rows``, and whose range of the coordinate is wanted."""

        def touched(start: int, stop: int) -> bool:
            return rows is None or bool(np.ptp(rows.rank(np.array([start, stop]))))

        spans = zip(self.split.pages, itertools.pairwise(self._page_starts), strict=True)
        numbers = [
            k for k, (page, span) in enumerate(spans) if touched(*span) and wanted(page.extent)
        ]
        found = itertools.chain(*gather(self._page, numbers, 16))
        return [
            part for part in found if touched(part.start, part.stop) and wanted(part.entry.extent)
        ]

    def require_codecs(self, name: str) -> None:
        """Raise if this machine cannot decode a column, going by the first store's metadata."""
        entry = self.first.entry
        recipe = entry.schema.columns.get(name)
        for path in recipe.arrays[:4] if recipe else ():  # a plate has thousands
            label = join(self.label, entry.path, path)
            with explained(label):
                parse_spec(entry.arrays[path].metadata, label).codec.require()

    def store(self, part: Part) -> Store[Readable]:
        def open_store() -> Store[Readable]:
            self.joins.look_at(part.entry)
            return self._open_store(part.entry)

        return self._stores.get(part.entry.key, open_store)

    def require_current(self, part: Part) -> None:
        """For an answer that rests on the index alone. A read checks its store by itself."""
        self.store(part)
        if self._snapshot:
            self._snapshot.require_current(part.entry)

    def is_as_indexed(self, rows: Runs, names: Collection[str]) -> bool:
        """Whether nobody has changed these columns in the stores of these rows, for certain."""
        entries = [part.entry for part in self.parts(rows)]
        return self._snapshot is None or self._snapshot.is_as_indexed(entries, names)

    def reader(self, part: Part, name: str, decoded: bool = False) -> Reader:
        """With ``decoded``, it decodes even if the table does not."""
        decode, entry = decoded or self.decode, part.entry

        def open_reader() -> Reader:
            column = Column.of(self.split.columns.get()[name], decode)
            own = self.reader_for(part, self.alignment.recipe(entry, name), column, decode)
            widen = partial(self.joins.widened, entry=entry, name=name)
            return self.alignment.reader(entry, name, own, column, widen)

        return self._readers.get((entry.key, name, decode), open_reader)

    def reader_for(self, part: Part, recipe: Recipe | None, column: Column, decode: bool) -> Reader:
        setting = Setting(
            self.store(part), part.entry.name, part.first_episode, column.dtype, decode
        )
        if recipe is None:
            return Absent(Recipe("constant", column.dtype), setting)
        if recipe.encoding not in READERS:
            raise DataError(f"{self.label} uses the encoding {recipe.encoding!r}. Upgrade hubzarr.")
        return READERS[recipe.encoding](recipe, setting)

    def divide(self, rows: Ints) -> Iterator[tuple[Part, Indices]]:
        """Ascending rows of the table as rows of its stores."""
        at = 0
        while at < len(rows):
            part = self.part_at(int(rows[at]))
            end = int(np.searchsorted(rows, part.stop))
            first, last = int(rows[at]) - part.start, int(rows[end - 1]) - part.start
            together = last - first == end - at - 1
            yield part, range(first, last + 1) if together else rows[at:end] - part.start
            at = end

    def read(
        self, rows: Ints, names: Sequence[str], visit: Visit, region: Region | None = None
    ) -> dict[str, Values]:
        pieces = list(self.divide(rows)) or [(self.first, range(0))]

        def read_piece(task: tuple[str, tuple[Part, Indices]]) -> Values:
            name, (part, local) = task
            widened = partial(self.joins.widened, entry=part.entry, name=name)
            values = self.reader(part, name).read(local, visit, region)
            return _conformed(values, self.schema[name], widened)

        tasks = list(itertools.product(names, pieces))
        preloaded = region and visit.overlaps and len(names) == 1  # as patches are
        results = gather(read_piece, tasks, 1 if preloaded else 64)
        return {
            name: value_ops.concatenate(results[k * len(pieces) : (k + 1) * len(pieces)])
            for k, name in enumerate(names)
        }

    def needs(
        self, rows: Ints, names: Sequence[str], visit: Visit, region: Region | None = None
    ) -> list[Need]:
        """What ``read`` will take from stored arrays."""

        def needs_of(piece: tuple[Part, Indices]) -> list[Need]:
            readers = (self.reader(piece[0], name) for name in names)
            return [need for reader in readers for need in reader.needs(piece[1], visit, region)]

        return [need for needs in gather(needs_of, list(self.divide(rows))) for need in needs]


def _conformed(values: Values, column: Column, widened: Callable[[Array, DType], Array]) -> Values:
    """One store's values as the type that the column has in all of them."""
    if column.encoding == "image":
        return values
    if isinstance(values, Csr):
        return replace(values, data=widened(values.data, column.dtype))
    values = widened(values, column.dtype)
    if column.encoding == "csr":
        return Csr.from_dense(values)
    if column.encoding == "nullable" and not column.dtype.hasobject:
        return np.ma.MaskedArray(values, np.ma.getmaskarray(values))
    return values
