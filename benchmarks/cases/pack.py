"""Packing a loose v2 store into shards."""

import os
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import jobs
from benchmarks.jobs import Job, Run
from benchmarks.report import Table
from benchmarks.session import Session
from benchmarks.workloads import TILES, WEATHER, Workload


def run(session: Session) -> list[Table]:
    table = Table(
        "Packing",
        "Loose v2 to the same v3 shards. hubzarr's time includes hashes, index, card and preview. "
        "Nothing is packed beforehand but 16 rows, which gets the imports done.",
    )
    for kind, target in ((WEATHER, 3), (TILES, 1.5)):
        workload = session.workload(kind)
        results = session.repeat(
            {
                "hubzarr": partial(_once, session, "ours.pack", workload),
                "tensorstore": partial(_once, session, "tensorstore.pack", workload),
            }
        )
        for name, runs in results.items():
            table.add(name, kind.name, runs.seconds, "s")
        ratio = results["tensorstore"].seconds / results["hubzarr"].seconds
        table.add("Speed against tensorstore", kind.name, ratio, "x", at_least=target)
        for name, runs in results.items():
            table.add(f"Peak memory, {name}", kind.name, runs.megabytes, "MB")
        table.add("Rows", kind.name, workload.rows)
        table.add("Stored", kind.name, workload.chunk_bytes(range(workload.rows)) / 1e6, "MB")
    return [table]


def _once(session: Session, contender: str, workload: Workload) -> Run:
    columns = workload.kind.columns

    def arguments(each: Workload, target: Path) -> dict[str, Any]:
        layout = {"like": session.packed(each), "columns": columns}
        return {"source": each.store, "target": target} | (
            {} if contender == "ours.pack" else layout
        )

    with tempfile.TemporaryDirectory(dir=session.work) as name:
        target, warm = Path(name, "packed"), Path(name, "warm")
        job = Job(contender, arguments(workload, target), arguments(workload.tiny, warm))
        # Or this run would pay for writing back the files of an earlier one.
        os.sync()
        result = jobs.run(job, session.hub)
        url = f"file://{target}/data.zarr"
        session.read(Job("tensorstore.blocks", {"url": url, "columns": columns}), workload.digests)
    return result
