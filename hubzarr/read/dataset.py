"""The dataset that ``hubzarr.load`` returns."""

import itertools
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from hubzarr._common.text import counted, listed
from hubzarr.arrays.dtypes import Array, dtype_name
from hubzarr.arrays.statistics import Statistics
from hubzarr.errors import UsageError, needs
from hubzarr.indexing.schema import Column, describe_column
from hubzarr.read import arguments
from hubzarr.read.adapters import in_memory
from hubzarr.read.arguments import whole
from hubzarr.read.cursor import Cursor
from hubzarr.read.mapping import Map, Row
from hubzarr.read.query import Query
from hubzarr.read.transforms import choosing, cutting, describing, ordering, tiling, windowing
from hubzarr.stores.slicing import is_integer, positions
from hubzarr.stores.visit import ChunkCache, Visit

if TYPE_CHECKING:
    import anndata
    import datasets
    import pyarrow
    import xarray

    from hubzarr.read.adapters.torch import TorchDataset

Names = str | Sequence[str]


class Dataset:
    """Rows of one split. Get one from :func:`hubzarr.load`; transforms return a new one."""

    def __init__(self, query: Query, epoch: int = 0) -> None:
        self._query, self._cursor = query, Cursor(epoch)
        self._cache = ChunkCache(query.budget.cache)
        self._reads = 0

    def _with(self, query: Query) -> "Dataset":
        return Dataset(query, self.epoch)

    def __len__(self) -> int:
        return len(self._query.order(self.epoch))

    @property
    def schema(self) -> dict[str, Column]:
        """Each column's dtype, the shape and dimension names of one row, and its encoding."""
        return describing.schema(self._query)

    @property
    def column_names(self) -> list[str]:
        return list(self._query.schema)

    @property
    def static(self) -> Mapping[str, Array]:
        """The arrays with no row axis, such as latitudes or gene names, read on first use."""
        return self._query.static

    @property
    def num_shards(self) -> int:
        """The most parts that :meth:`shard` can make without splitting a chunk."""
        return self._query.count_shards(self.epoch)

    @property
    def epoch(self) -> int:
        return self._cursor.epoch

    def __iter__(self) -> Iterator[Row]:
        return self._query.rows(self.epoch, self._query.order(self.epoch), self._cursor.begin())

    def iter(self, batch_size: int, drop_last_batch: bool = False) -> Iterator[Row]:
        """Iterate over batches, each a dict of arrays."""
        size, order = whole(batch_size, "batch_size", 1), self._query.order(self.epoch)
        progress = self._cursor.begin()
        if drop_last_batch:
            order = order.slice(0, len(order) - (len(order) - progress.position) % size)
        return self._query.batches(self.epoch, order, progress, size)

    def __getitem__(self, key: int | slice | Sequence[int] | Array | str) -> Any:
        """A row by number, a batch by slice or list, or a whole column by name."""
        query = self._query
        if isinstance(key, str):
            batch = query.with_columns([key]).everything(self.epoch)
            return batch.get(key, batch)
        order = query.order(self.epoch)
        self._reads += 1
        ids, visit = order.at(positions(key, len(order))), Visit(self._cache, self._reads)
        blocks = query.read(self.epoch, ids, visit)
        self._cache.trim(self._reads)
        return next(query.output.rows(blocks[0])) if is_integer(key) else query.batch(blocks)

    def select_columns(self, column_names: Names) -> "Dataset":
        """Keep these columns, and fetch no others.

        A name may be a glob, such as "obs/*", or a field of a record, such as "headers.inline".
        """
        return self._with(self._query.with_columns(column_names))

    def take(self, n: int) -> "Dataset":
        """The first ``n`` rows. After a shuffle, later epochs reorder these same rows.

        Which rows a shuffle puts first also depends on the columns and on ``max_memory``.
        """
        return self._with(ordering.part(self._query, self.epoch, 0, whole(n, "n", 0)))

    def skip(self, n: int) -> "Dataset":
        """All but the first ``n`` rows, which are not fetched."""
        return self._with(ordering.part(self._query, self.epoch, whole(n, "n", 0), len(self)))

    def shard(self, num_shards: int, index: int) -> "Dataset":
        """One of ``num_shards`` disjoint parts, cut between chunks where there are enough."""
        count = whole(num_shards, "num_shards", 1)
        if whole(index, "index", 0) >= count:
            raise UsageError(f"index must be less than num_shards ({count}), not {index}.")
        return self._with(ordering.shard(self._query, count, int(index)))

    def shuffle(self, seed: int | None = None, buffer_size: int | None = None) -> "Dataset":
        """A seeded permutation that changes with :meth:`set_epoch`.

        Blocks of neighbouring rows are fetched in random order, and ``buffer_size`` rows from
        many blocks are mixed at a time: by default 131,072 or more, as ``max_memory`` allows.
        """
        chosen = secrets.randbits(63) if seed is None else whole(seed, "seed", 0)
        size = None if buffer_size is None else whole(buffer_size, "buffer_size", 1)
        query = ordering.shuffle(self._query, self.epoch, chosen, size)
        return self._with(replace(query, unseeded=seed is None))

    def sel(self, indexers: Mapping[str, Any] | None = None, /, **keywords: Any) -> "Dataset":
        """Select by label: a value, a list, a slice (ends included) or a boolean mask.

        Along the rows, or by any column of scalars, rows keep their order. Along another
        dimension, as in xarray, a list gives the order and a single value drops the dimension.
        """
        return self._with(cutting.sel(self._query, self.epoch, {**(indexers or {}), **keywords}))

    def isel(self, indexers: Mapping[str, Any] | None = None, /, **keywords: Any) -> "Dataset":
        """Select by position along any dimension. An integer drops one within the rows."""
        return self._with(cutting.isel(self._query, self.epoch, {**(indexers or {}), **keywords}))

    def select(self, indices: Iterable[int]) -> "Dataset":
        """The rows at these positions, in this order. They may repeat."""
        return self._with(cutting.select(self._query, self.epoch, indices))

    def filter(
        self,
        function: Callable[..., Any],
        input_columns: Names | None = None,
        batched: bool = False,
    ) -> "Dataset":
        """Keep the rows for which a function is true. It runs now, once.

        It is given a row, or else the values of ``input_columns`` as its arguments, and only
        those are read. With ``batched``, it is given batches and returns a mask.
        """
        test = arguments.function(function, "filter")
        return self._with(choosing.filtered(self._query, self.epoch, test, input_columns, batched))

    def train_test_split(
        self, test_size: float, *, seed: int, by: Any = None
    ) -> dict[str, "Dataset"]:
        """Split at random into "train" and "test". Only the seed and the rows decide how.

        ``by`` names a column, or "store", whose groups stay whole. ``test_size`` is a share or
        a count, of the groups if there are any.
        """
        size, seed = arguments.share_or_count(test_size, "test_size"), whole(seed, "seed", 0)
        parts = choosing.train_test_split(self._query, self.epoch, size, seed, by)
        return {name: self._with(part) for name, part in parts.items()}

    def sample(
        self, count: int, *, seed: int, weights: Any = None, balance: Any = None
    ) -> "Dataset":
        """Draw ``count`` rows with replacement, anew in each epoch, and shuffled.

        ``weights`` is a column, or has a number for each row. ``balance`` is a column of labels,
        which are then drawn equally often.
        """
        count, seed = whole(count, "count", 0), whole(seed, "seed", 0)
        return self._with(choosing.sample(self._query, self.epoch, count, seed, weights, balance))

    def window(
        self,
        size: int | None = None,
        *,
        stride: int = 1,
        pad: tuple[int, int] = (0, 0),
        max_gap: Any = None,
        offsets: Iterable[Any] | Mapping[str, Iterable[Any]] | None = None,
        edge: str = "drop",
    ) -> "Dataset":
        """Windows of ``size`` consecutive rows, or of the rows at ``offsets`` from each anchor.

        None crosses an episode's end or, counted in rows, a gap in time.

        Args:
            size: The number of rows. ``pad`` repeats the first and the last row of each stretch
                that many times.
            stride: Take only every so many windows.
            max_gap: A longer step is a gap. By default 1.5 times the median; ``math.inf`` for none.
            offsets: Rows, or times such as "-6h". In a dict they are for each column, and a column
                that it does not name comes once, at the anchor.
            edge: For offsets that have no row, "drop" leaves the anchor out. "pad" repeats the
                nearest row, and says so in ``<column>_is_pad``.
        """
        query, stride, pads = self._query, whole(stride, "stride", 1), arguments.pads(edge)
        if (size is None) == (offsets is None) or (size is None and tuple(pad) != (0, 0)):
            raise UsageError("Give window() either a size, with pad=, or offsets=, with edge=.")
        if size is not None:
            size = whole(size, "size", 1)
            pad = arguments.padding(pad, size)
            if not pads:
                return self._with(windowing.of_size(query, self.epoch, size, stride, pad, max_gap))
            if any(pad):
                raise UsageError("Give window() either pad= or edge='pad'.")
            offsets = range(size)
        return self._with(windowing.at_offsets(query, self.epoch, offsets, stride, pads, max_gap))

    def patches(
        self,
        size: Mapping[str, int],
        *,
        stride: Mapping[str, int] | int | None = None,
        level: int = 0,
        edge: str = "drop",
        coords: bool = False,
    ) -> "Dataset":
        """Tile the named dimensions, by default without overlap; ``level`` is an OME level.

        ``edge="pad"`` covers the whole frame, filling up with the array's fill value. ``coords``
        adds ``origin/<dim>``, and the static arrays along those dimensions, cut to match.
        """
        size, pads = arguments.sizes(size), arguments.pads(edge)
        steps = arguments.strides(stride, size)
        return self._with(tiling.patches(self._query, self.epoch, size, steps, level, pads, coords))

    def crops(
        self,
        size: Mapping[str, int],
        count: int,
        *,
        seed: int,
        level: int = 0,
        foreground: str | None = None,
    ) -> "Dataset":
        """``count`` patches of each row at random places, anew in each epoch, with coords.

        Each holds a value other than zero of the column ``foreground``, which is read now, once.
        """
        size, count, seed = arguments.sizes(size), whole(count, "count", 1), whole(seed, "seed", 0)
        return self._with(
            tiling.crops(self._query, self.epoch, size, count, seed, level, foreground)
        )

    def map(
        self,
        function: Callable[[Row], Any],
        batched: bool = False,
        remove_columns: Names | None = None,
    ) -> "Dataset":
        """Add or replace the columns that a function returns for each row, as it is read.

        With ``batched``, it is given batches, and must keep their length.
        """
        query = self._query
        removed = frozenset(query.with_columns(remove_columns).schema if remove_columns else ())
        step = Map(arguments.function(function, "map"), batched, removed)
        return self._with(replace(query, maps=(*query.maps, step)))

    def class_encode_column(self, column: str) -> "Dataset":
        """Turn labels into their positions in ``schema[column].categories``, or -1 if missing."""
        return self._with(describing.class_encode(self._query, self.epoch, column))

    def statistics(
        self, columns: Names | None = None, *, per: str | int | None = None
    ) -> dict[str, Statistics]:
        """The figures of these rows. ``per`` is a dimension or an axis of the row to keep.

        Rows are read only as far as the repo keeps no statistics of them.
        """
        return describing.statistics(self._query, self.epoch, columns, per)

    def normalize(self, stats: Mapping[str, Statistics]) -> "Dataset":
        """Give ``(x - mean) / std`` as float32, for each column of numbers in ``stats``."""
        return self._with(describing.normalize(self._query, stats))

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch, which gives a shuffled dataset another order."""
        self._cursor.set_epoch(whole(epoch, "epoch", 0))

    def state_dict(self) -> dict[str, Any]:
        """Where the latest iteration stands, as a little JSON."""
        return self._cursor.state(self._query.fingerprint)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Make the next iteration go on from a saved state, fetching nothing from before it."""
        self._cursor.restore(state_dict, self._query.fingerprint)

    def to_torch(self, batch_size: int | None = None, even: str | bool = "drop") -> "TorchDataset":
        """An ``IterableDataset`` of tensors that splits itself among ranks and workers.

        Every rank gets as many batches: ``even="drop"`` leaves a few rows out, and ``"pad"``
        repeats a few. ``False`` gives each row exactly once instead.
        """
        if even is not False and even not in ("drop", "pad"):
            raise UsageError(f"even must be 'drop', 'pad' or False, not {even!r}.")
        size = None if batch_size is None else whole(batch_size, "batch_size", 1)
        with needs("to_torch()", "torch"):
            from hubzarr.read.adapters.torch import TorchDataset
        return TorchDataset(self._query, self._cursor, size, even)

    def to_datasets(self) -> "datasets.IterableDataset":
        """A ``datasets.IterableDataset`` with features and several shards."""
        with needs("to_datasets()", "datasets"):
            from hubzarr.read.adapters.datasets import to_datasets
        return to_datasets(self._query, self.epoch)

    def to_arrow(self) -> "pyarrow.RecordBatchReader":
        """The rows as Arrow batches, for DuckDB or Polars."""
        from hubzarr.read.adapters.arrow import to_reader

        return to_reader(self._query, self.epoch)

    def to_xarray(self) -> "xarray.Dataset":
        """Read all the rows into memory, with the static arrays. ``open_xarray`` is lazy."""
        return in_memory.to_xarray(self._query, self.epoch)

    def to_anndata(self) -> "anndata.AnnData":
        """Read all the cells into memory, with their genes. Sparse matrices stay sparse."""
        return in_memory.to_anndata(self._query, self.epoch)

    def _title(self) -> str:
        split = self._query.table.split
        return f"{self._query.table.label} ({split.config}/{split.name})"

    def __repr__(self) -> str:
        schema, query = self.schema, self._query
        count = counted(len(self), query.items.noun)
        lines = [f"<hubzarr.Dataset {self._title()}: {count} along {query.table.split.row_dim!r}>"]
        shown = dict(itertools.islice(schema.items(), 20))
        width = max(map(len, shown), default=0)
        for name, column in shown.items():
            lines.append(f"  {name:<{width}}  {describe_column(column)}")
        if len(schema) > len(shown):
            lines.append(f"  and {len(schema) - len(shown):,} more columns")
        if self.static:
            lines.append(f"  static: {listed(self.static, 8)}")
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        from hubzarr._common.templating import render  # slow to import

        columns = [(name, dtype_name(c.dtype), c) for name, c in self.schema.items()]
        return render("schema.html", title=self._title(), rows=len(self), columns=columns)
