"""The ways to order rows whose outcome is pinned. Add to them, but never change one."""

import hashlib
import itertools
import os
import warnings
from functools import partial
from unittest import mock

import numpy as np

import hubzarr

# The config of shuffling.zip, max_memory, and the transforms. The first element of a row, window
# or patch tells it from all others.
DATASETS = {
    "rows": ("rows", "256MB", lambda d: d.shuffle(0)),
    "rows, large seed": ("rows", "256MB", lambda d: d.shuffle(2**62 + 1)),
    "rows, buffer": ("rows", "256MB", lambda d: d.shuffle(1, buffer_size=100)),
    "rows, large buffer": ("rows", "256MB", lambda d: d.shuffle(1, buffer_size=700)),
    "rows, pools": ("rows", "64kB", lambda d: d.shuffle(2)),
    "rows, pools, buffer": ("rows", "64kB", lambda d: d.shuffle(2, buffer_size=50)),
    "rows, one column": ("rows", "16kB", lambda d: d.select_columns("id").shuffle(2)),
    "rows, twice": ("rows", "64kB", lambda d: d.shuffle(2).shuffle(3)),
    "rows, unshuffled": ("rows", "64kB", lambda d: d),
    "rows, unshuffled shard": ("rows", "64kB", lambda d: d.shard(3, 1)),
    "take, shuffle": ("rows", "64kB", lambda d: d.take(777).shuffle(3)),
    "skip, shuffle": ("rows", "64kB", lambda d: d.skip(777).shuffle(3)),
    "shard, shuffle": ("rows", "64kB", lambda d: d.shard(3, 1).shuffle(3)),
    "sel, shuffle": ("rows", "64kB", lambda d: d.sel(id=slice(105, 1500)).shuffle(3)),
    "shuffle, take": ("rows", "64kB", lambda d: d.shuffle(3).take(777)),
    "shuffle, skip": ("rows", "64kB", lambda d: d.shuffle(3).skip(777)),
    "shuffle, shard": ("rows", "64kB", lambda d: d.shuffle(3).shard(3, 1)),
    "shuffle, fine shard": ("rows", "256MB", lambda d: d.shuffle(3).shard(100, 7)),
    "shuffle, sel": ("rows", "64kB", lambda d: d.shuffle(3).sel(id=slice(105, 1500))),
    "shuffle, skip, shard": ("rows", "64kB", lambda d: d.shuffle(3).skip(333).shard(2, 1)),
    "shuffle, shard, take": ("rows", "64kB", lambda d: d.shuffle(3).shard(2, 1).take(333)),
    "windows": ("rows", "256MB", lambda d: d.window(4).shuffle(4)),
    "windows, pools": ("rows", "1MB", lambda d: d.window(12).shuffle(4, buffer_size=100)),
    "windows, stride": ("rows", "128kB", lambda d: d.window(4, stride=3).shuffle(4)),
    "windows, shard": ("rows", "256kB", lambda d: d.window(4).shuffle(4).shard(2, 1)),
    "shuffle, windows": ("rows", "256kB", lambda d: d.shuffle(4).window(4)),
    "episodes": ("episodes", "16kB", lambda d: d.window(3, pad=(0, 2)).shuffle(5)),
    "patches": ("frames", "256MB", lambda d: d.patches({"y": 4, "x": 4}).shuffle(6)),
    "patches, pools": ("frames", "32kB", lambda d: d.patches({"y": 4, "x": 4}).shuffle(6)),
    "patches, stride": ("frames", "64kB", lambda d: d.patches({"x": 8}, stride=4).shuffle(6)),
    "patches, windows": ("frames", "64kB", lambda d: d.window(2).patches({"y": 8}).shuffle(6)),
    "shuffle, patches": ("frames", "32kB", lambda d: d.shuffle(6).patches({"y": 4, "x": 4})),
    "ome": ("images", "256MB", lambda d: d.patches({"y": 8, "x": 8}).shuffle(7)),
    "ome, pools": ("images", "32kB", lambda d: d.patches({"y": 8, "x": 8}).shuffle(7)),
    "ome, level": ("images", "16kB", lambda d: d.patches({"y": 4, "x": 4}, level=1).shuffle(7)),
    "ome, shard": ("images", "32kB", lambda d: d.patches({"y": 8, "x": 8}).shuffle(7).shard(2, 0)),
}
# These reach the bounds on the bytes and the rows of blocks and pools.
LARGE = {
    "wide": ("wide", "256MB", lambda d: d.shuffle(8)),
    "wide, 192MB": ("wide", "192MB", lambda d: d.shuffle(8)),
    "wide, light chunks": ("wide", "4MB", lambda d: d.take(2000).shuffle(8)),
    "long": ("long", "256MB", lambda d: d.select_columns("id").take(400_000).shuffle(9)),
    "long, buffer": ("long", "256MB", lambda d: d.select_columns("id").shuffle(9, 2**22)),
    "long, shard": ("long", "256MB", lambda d: d.shard(7, 3)),
}


def dataset(repo, name, epoch=0):
    config, max_memory, transform = (DATASETS | LARGE)[name]
    with warnings.catch_warnings(action="ignore", category=hubzarr.HubzarrWarning):
        made = transform(hubzarr.load(repo, config, max_memory=max_memory))
    made.set_epoch(epoch)
    return made


def ids(rows):
    return [int(np.ravel(row["image" if "image" in row else "id"])[0]) for row in rows]


def brief(numbers):
    digest = hashlib.sha256(np.asarray(numbers, "<i8").tobytes()).hexdigest()[:16]
    return f"{len(numbers)} ids, {digest}: {' '.join(map(str, numbers[:6]))}"


def iterated(repo, name):
    return [brief(ids(dataset(repo, name, epoch))) for epoch in (0, 3)]


def by_column(repo, name):
    return brief(dataset(repo, name)["id"])


def through_datasets(repo, name):
    return [brief(ids(dataset(repo, name, epoch).to_datasets())) for epoch in (0, 1)]


def as_rank(rank, ranks):
    return mock.patch.dict(os.environ, RANK=str(rank), WORLD_SIZE=str(ranks))


def in_workers(workers, work):
    """What ``work(worker)`` returns in each of a DataLoader's workers."""
    from torch.utils import data

    class Work(data.IterableDataset):
        def __iter__(self):
            yield work(data.get_worker_info().id)

    if not workers:
        return [work(0)]
    options = {"num_workers": workers, "multiprocessing_context": "fork"}
    return list(data.DataLoader(Work(), batch_size=None, collate_fn=lambda x: x, **options))


def torch_ids(items, batch_size):
    if batch_size is None:
        return ids(items)
    # A -1 ends each batch, so that their sizes are pinned too.
    return [n for batch in items for n in [*ids({"id": row} for row in batch["id"]), -1]]


def through_torch(repo, name, ranks, workers, batch_size, even):
    def work(worker):
        found = []
        for epoch, rank in itertools.product((0, 1), range(ranks)):
            adapter = dataset(repo, name).to_torch(batch_size, even)
            adapter.set_epoch(epoch)
            with as_rank(rank, ranks):
                found.append(brief(torch_ids(adapter, batch_size)))
        return found

    with warnings.catch_warnings(action="ignore", category=hubzarr.HubzarrWarning):
        return in_workers(workers, work)


# The dataset, ranks, workers, batch_size and even.
TORCH = [
    ("rows, pools", 1, 0, None, "drop"),
    ("rows, pools", 1, 2, None, "drop"),
    ("rows, pools", 1, 2, 16, "drop"),
    *(("rows, pools", 3, 0, None, even) for even in ("drop", "pad", False)),
    *(("rows, pools", 3, 2, 16, even) for even in ("drop", "pad", False)),
    ("rows, unshuffled", 3, 2, 16, "drop"),
    ("shuffle, take", 2, 2, None, "drop"),
    ("windows, stride", 4, 0, 8, "drop"),
    ("patches, pools", 7, 0, 8, "pad"),
]
TO_DATASETS = ["rows", "rows, pools", "shuffle, take", "windows, stride", "ome, pools"]


def label(case):
    return "{}; ranks={} workers={} batch_size={} even={}".format(*case)


# Each gives the orders of a repo. A name starts with the package that it needs.
ORDERS = {
    **{f"hubzarr: {name}": partial(iterated, name=name) for name in DATASETS},
    **{f"hubzarr: {name}": partial(by_column, name=name) for name in LARGE},
    **{f"datasets: {name}": partial(through_datasets, name=name) for name in TO_DATASETS},
    **{f"torch: {label(c)}": lambda repo, c=c: through_torch(repo, *c) for c in TORCH},
}
