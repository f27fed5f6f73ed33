"""Reading rows picked at random."""

import json
import math
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import readers
from benchmarks.jobs import Run
from benchmarks.report import Table
from benchmarks.session import Session, add_rates
from benchmarks.workloads import TILES, WEATHER


def run(session: Session) -> list[Table]:
    count = max(8, round(1000 * min(session.scale, 1)))
    table = Table(
        f"{count:,} random rows",
        "From opening to the last row. Both get all the row numbers at once, sorted.",
    )
    for kind in (WEATHER, TILES):
        workload = session.workload(kind)
        rows = sorted(np.random.default_rng(0).choice(workload.rows, count, replace=False).tolist())
        reader = partial(readers.on_hub, session, workload=workload, rows=rows)
        contenders = {
            "hubzarr": reader("ours.pick"),
            "zarr on `hf://`": reader("zarr.pick"),
        }
        results = session.race(contenders, workload.digests[rows])
        add_rates(table, kind.name, results)
        ours, theirs = results.values()
        table.add("Against zarr", kind.name, ours.rate / theirs.rate, "x", at_least=20)

        needed = workload.chunk_bytes(rows)
        fetched = ours.median(lambda run: run.fetched)
        tables = ours.median(partial(_table_bytes, session.packed(workload)))
        table.add("The rows' chunks", kind.name, needed / 1e6, "MB")
        table.add("Shard tables fetched", kind.name, tables / 1e6, "MB")
        table.add("Fetched, with tables", kind.name, fetched / needed, "x", at_most=1.2)
        table.add("Fetched, without tables", kind.name, (fetched - tables) / needed, "x")
        table.add("Requests", kind.name, ours.median(lambda run: len(run.requests)))
    return [table]


def _table_bytes(store: Path, result: Run) -> int:
    """How much of what was fetched lies in the tables at the start of the shards."""
    total = 0
    for request in result.requests:
        if request["kind"] != "cdn" or "/c/" not in request["path"]:
            continue
        array = request["path"].partition("data.zarr/")[2].partition("/c/")[0]
        metadata = json.loads((store / array / "zarr.json").read_text())
        shard = metadata["chunk_grid"]["configuration"]["chunk_shape"]
        sharding = metadata["codecs"][0]["configuration"]
        assert sharding["index_location"] == "start"
        size = 16 * math.prod(shard) // math.prod(sharding["chunk_shape"]) + 4
        start = int((request["range"] or "0").removeprefix("bytes=").partition("-")[0])
        total += max(0, min(size - start, request["bytes_out"]))
    return total
