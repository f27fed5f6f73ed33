"""The dataset that ``hubzarr.load`` returns."""

import itertools
import math
import operator
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from hubzarr._common.memory import require_memory
from hubzarr._common.text import listed
from hubzarr.arrays.dtypes import Array, Ints, dtype_name
from hubzarr.errors import UsageError, needs
from hubzarr.indexing.schema import Column, describe_column
from hubzarr.read import prefetch
from hubzarr.read.cursor import Cursor
from hubzarr.read.outputs import Row
from hubzarr.read.query import Query
from hubzarr.read.values import Block
from hubzarr.stores.slicing import is_integer, positions
from hubzarr.stores.visit import ChunkCache, Visit

if TYPE_CHECKING:
    import datasets
    import pyarrow

    from hubzarr.read.adapters.torch import TorchDataset


def _whole(value: Any, name: str, least: int) -> int:
    try:
        if (number := operator.index(value)) >= least:
            return number
    except TypeError:
        pass
    raise UsageError(f"{name} must be an integer of at least {least}, not {value!r}.")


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
        return self._query.schema()

    @property
    def column_names(self) -> list[str]:
        return list(self._query.fields)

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
        return self._query.rows(self._query.order(self.epoch), self._cursor.begin())

    def iter(self, batch_size: int, drop_last_batch: bool = False) -> Iterator[Row]:
        """Iterate over batches, each a dict of arrays."""
        size, order = _whole(batch_size, "batch_size", 1), self._query.order(self.epoch)
        progress = self._cursor.begin()
        if drop_last_batch:
            order = order.slice(0, len(order) - (len(order) - progress.position) % size)
        return self._query.batches(order, progress, size)

    def __getitem__(self, key: int | slice | Sequence[int] | Array | str) -> Any:
        """A row by number, a batch by slice or list, or a whole column by name."""
        if isinstance(key, str):
            return self._column(key)
        order = self._query.order(self.epoch)
        block = self._read(self._query, order.at(positions(key, len(order))))
        output = self._query.output
        return next(output.rows(block)) if is_integer(key) else output.batch([block])

    def _column(self, name: str) -> Any:
        query = self._query.select([name])
        column = query.schema()[name]
        values = 1 if column.encoding in ("csr", "image") else math.prod(filter(None, column.shape))
        require_memory(len(self) * values * column.dtype.itemsize, f"The column {name!r}")
        with closing(prefetch.blocks(query.scheduler, query.order(self.epoch))) as blocks:
            found = list(blocks) or [self._read(query, np.empty(0, np.int64))]
        return query.output.batch(found)[name]

    def _read(self, query: Query, ids: Ints) -> Block:
        self._reads += 1
        block = prefetch.read_items(
            query.scheduler, query.scheduler.read_of(ids).ids, Visit(self._cache, self._reads)
        )
        self._cache.trim(self._reads)
        return block

    def select_columns(self, column_names: str | Sequence[str]) -> "Dataset":
        """Keep these columns, and fetch no others. "headers.inline" is a field of a record."""
        return self._with(self._query.select(column_names))

    def take(self, n: int) -> "Dataset":
        """The first ``n`` rows. After a shuffle, later epochs reorder these same rows.

        Which rows a shuffle puts first also depends on the columns and on ``max_memory``.
        """
        return self._with(self._query.slice(self.epoch, 0, _whole(n, "n", 0)))

    def skip(self, n: int) -> "Dataset":
        """All but the first ``n`` rows, which are not fetched."""
        return self._with(self._query.slice(self.epoch, _whole(n, "n", 0), len(self)))

    def shard(self, num_shards: int, index: int) -> "Dataset":
        """One of ``num_shards`` disjoint parts, cut between chunks where there are enough."""
        count = _whole(num_shards, "num_shards", 1)
        if _whole(index, "index", 0) >= count:
            raise UsageError(f"index must be less than num_shards ({count}), not {index}.")
        return self._with(self._query.shard(count, int(index)))

    def shuffle(self, seed: int | None = None, buffer_size: int | None = None) -> "Dataset":
        """A seeded permutation that changes with :meth:`set_epoch`.

        Blocks of neighbouring rows are fetched in random order, and ``buffer_size`` rows from
        many blocks are mixed at a time: by default 131,072 or more, as ``max_memory`` allows.
        """
        chosen = secrets.randbits(63) if seed is None else _whole(seed, "seed", 0)
        size = None if buffer_size is None else _whole(buffer_size, "buffer_size", 1)
        query = self._query.shuffle(self.epoch, chosen, size)
        return self._with(replace(query, unseeded=seed is None))

    def sel(self, indexers: Mapping[str, Any] | None = None, /, **keywords: Any) -> "Dataset":
        """Keep the rows whose coordinate is in a slice (ends included), in a list, or equal.

        A boolean mask, with one entry for each row, keeps the rows where it is true.
        """
        return self._with(self._query.where(self.epoch, {**(indexers or {}), **keywords}))

    def window(
        self, size: int, *, stride: int = 1, pad: tuple[int, int] = (0, 0), max_gap: Any = None
    ) -> "Dataset":
        """Windows of ``size`` consecutive rows, none across an episode's end or a gap in time.

        ``pad`` repeats the first and the last row of each stretch that many times. A gap is a
        step over ``max_gap``, by default 1.5 times the median step; ``math.inf`` allows any.
        """
        size, stride = _whole(size, "size", 1), _whole(stride, "stride", 1)
        if np.shape(pad) != (2,) or max(_whole(rows, "pad", 0) for rows in pad) >= size:
            raise UsageError(
                f"pad must be (before, after), each less than the size {size}, not {pad!r}."
            )
        return self._with(
            self._query.window(self.epoch, size, stride, (int(pad[0]), int(pad[1])), max_gap)
        )

    def patches(
        self,
        size: Mapping[str, int],
        *,
        stride: Mapping[str, int] | int | None = None,
        level: int = 0,
    ) -> "Dataset":
        """Tile the named dimensions, by default without overlap; ``level`` is an OME level."""
        if not isinstance(size, Mapping) or not size:
            raise UsageError(
                f"Give the size by dimension, such as {{'y': 256, 'x': 256}}, not {size!r}."
            )
        sizes = {dim: _whole(length, f"The size of {dim!r}", 1) for dim, length in size.items()}
        if isinstance(stride, Mapping):
            strides = dict(stride)
        else:
            strides = sizes if stride is None else dict.fromkeys(sizes, stride)
        if not strides.keys() <= sizes.keys():
            raise UsageError(f"stride names dimensions that size does not: {strides}.")
        steps = {dim: _whole(strides.get(dim, sizes[dim]), "stride", 1) for dim in sizes}
        return self._with(self._query.patches(self.epoch, sizes, steps, level))

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch, which gives a shuffled dataset another order."""
        self._cursor.set_epoch(_whole(epoch, "epoch", 0))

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
        size = None if batch_size is None else _whole(batch_size, "batch_size", 1)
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

    def _title(self) -> str:
        split = self._query.table.split
        return f"{self._query.table.label} ({split.config}/{split.name})"

    def __repr__(self) -> str:
        schema, query = self.schema, self._query
        noun = query.items.noun
        count = f"{len(self):,} {noun}{'' if len(self) == 1 else 'es' if noun == 'patch' else 's'}"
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
