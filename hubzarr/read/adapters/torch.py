"""A PyTorch ``IterableDataset`` that splits itself among ranks and workers."""

import math
import os
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import distributed
from torch.utils.data import IterableDataset, get_worker_info

from hubzarr._common import jsonio
from hubzarr._common.text import counted
from hubzarr.arrays.grid import ceil_div
from hubzarr.errors import UsageError, warn
from hubzarr.read.cursor import Cursor
from hubzarr.read.images import loaded
from hubzarr.read.mapping import Row
from hubzarr.read.order import Order
from hubzarr.read.query import Query


class _Place(NamedTuple):
    """Which worker of which rank this is, and of how many."""

    rank: int
    ranks: int
    worker: int
    workers: int


def _rank() -> tuple[int, int] | None:
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return None


def _launched_rank() -> tuple[int, int]:
    """torchrun and its kin say it before the process group exists."""
    if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
        return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    return 0, 1


class TorchDataset(IterableDataset):  # type: ignore[misc]
    """Rows or batches of tensors. Get one from :meth:`hubzarr.Dataset.to_torch`."""

    def __init__(
        self, query: Query, parent: Cursor, batch_size: int | None, even: str | bool
    ) -> None:
        self._query, self._batch_size, self._even = query, batch_size, even
        self._cursor = parent.copy()
        self._state_is_parents = parent.resuming
        # In shared memory, so that persistent workers see a new epoch too.
        self._epoch = torch.tensor(parent.epoch).share_memory_()
        self._known_rank: tuple[int, int] | None = None
        self._warned = False
        parent.listeners.append(self.set_epoch)
        self._check_ranks()

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker has no process group to ask.
        return {**vars(self), "_known_rank": _rank() or self._known_rank}

    def _place(self) -> _Place:
        rank, ranks = _rank() or self._known_rank or _launched_rank()
        info = get_worker_info()
        return _Place(rank, ranks, info.id if info else 0, info.num_workers if info else 1)

    def _check_ranks(self) -> None:
        rank, ranks, worker, _ = self._place()
        if ranks > 1 and self._query.unseeded:
            raise UsageError("Ranks must agree on the order. Pass a seed to shuffle().")
        if ranks == 1 or self._warned:
            return
        extra = len(self._query.order(int(self._epoch))) % ranks
        self._warned = True
        if extra and self._even == "drop" and rank == worker == 0:
            warn(
                f"To give {ranks} ranks as many batches each, every epoch drops "
                f"{counted(extra, self._query.items.noun)}. even='pad' repeats some instead, and "
                "even=False gives each exactly once."
            )

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch, also in persistent workers."""
        self._epoch.fill_(epoch)
        self._cursor.set_epoch(int(epoch))

    def _rank_share(self, epoch: int) -> Order:
        rank, ranks, _, _ = self._place()
        order = self._query.order(epoch)
        if self._even == "drop":
            order = order.without(len(order) % ranks)
        start = len(order) * rank // ranks
        if self._even == "pad":
            return order.part(start, start + ceil_div(len(order), ranks))
        return order.part(start, len(order) * (rank + 1) // ranks)

    def _worker_share(self, epoch: int) -> Order:
        _, ranks, worker, workers = self._place()
        order = self._rank_share(epoch)
        if ranks == 1 and workers > 1 and self._batch_size is None:
            starts = self._query.scheduler.chunk_starts(self._query.arrangement.runs)
            return order.shard(workers, worker, starts)
        # Whole batches, dealt alike on every rank, so that only one of them is short.
        size = self._batch_size or 1
        batches = ceil_div(len(order), size)
        start, stop = (min(batches * k // workers * size, len(order)) for k in (worker, worker + 1))
        return order.part(start, stop)

    def __len__(self) -> int:
        return ceil_div(len(self._rank_share(int(self._epoch))), self._batch_size or 1)

    def __iter__(self) -> Iterator[Row]:
        self._check_ranks()
        if not self._cursor.resuming:  # a loaded state finishes its own epoch first
            self._cursor.set_epoch(int(self._epoch))
        elif self._state_is_parents and (get_worker_info() or self._place().ranks > 1):
            raise UsageError(
                "A state from the dataset itself cannot be shared out among ranks or workers. "
                "Save and load that of to_torch(), or that of torchdata's StatefulDataLoader."
            )
        epoch = self._cursor.epoch
        order, progress = self._worker_share(epoch), self._cursor.begin()
        if self._batch_size is None:
            return self._tensors(self._query.rows(epoch, order, progress))
        return self._tensors(self._query.batches(epoch, order, progress, self._batch_size))

    def _tensors(self, rows: Iterator[Row]) -> Iterator[Row]:
        query, budget = self._query, self._query.budget.total
        masked, blanks = [], {}
        for name, column in query.schema.items():
            if not column.dtype.hasobject:
                if column.encoding == "nullable":
                    masked.append(name)
            elif self._batch_size is None:
                blanks[name] = math.nan if query.element(name).kind in "iufb" else ""
        for row in rows:
            for name in masked:  # tensors have no mask
                row[name] = np.ma.filled(np.ma.asarray(row[name]).astype(np.float64), np.nan)
            for name, blank in blanks.items():  # and the default collate function refuses None
                row[name] = _without_none(row[name], blank)
            yield {name: _tensor(value, budget) for name, value in row.items()}

    def _fingerprint(self) -> str:
        return jsonio.fingerprint(
            [self._query.fingerprint, list(self._place()), self._batch_size, self._even]
        )

    def state_dict(self) -> dict[str, Any]:
        """Where this worker stands. ``StatefulDataLoader`` collects one from each."""
        return self._cursor.state(self._fingerprint())

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Make the next iteration go on from a state that this same worker saved."""
        self._cursor.restore(state_dict, self._fingerprint())
        self._state_is_parents = False


def _without_none(value: Any, blank: object) -> Any:
    if isinstance(value, np.ndarray):
        return np.where(np.equal(value, np.array(None)), np.array(blank, object), value)
    return blank if value is None else value


def _tensor(value: Any, budget: int) -> Any:
    value = loaded(value, budget)
    if isinstance(value, list):
        return [_tensor(item, budget) for item in value]
    if hasattr(value, "calendar"):
        return value.isoformat()
    if hasattr(value, "indptr"):
        parts = (value.indptr.astype(np.int64), value.indices.astype(np.int64), value.data)
        return torch.sparse_csr_tensor(*map(torch.from_numpy, parts), size=value.shape)
    if not isinstance(value, np.ndarray | np.generic):
        return value
    array: Any = np.asarray(value)
    if array.dtype.names:
        return {name: _tensor(array[name].copy(), budget) for name in array.dtype.names}
    if array.dtype.kind in "OSUV":
        return _tensor(array.tolist(), budget)
    return torch.from_numpy(array.view(np.int64) if array.dtype.kind in "Mm" else array)
