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

PURE, MEASURED, PEER = "hubzarr, no statistics", "hubzarr", "tensorstore"
_LIBRARIES = {"ours.pack": "hubzarr.api.writing", "tensorstore.pack": "tensorstore"}


def run(session: Session) -> list[Table]:
    table = Table(
        "Packing",
        "Loose v2 to the same v3 shards. hubzarr's time includes hashes, index, card and preview. "
        "Each run is the first of a new process that has done its imports.",
    )
    for kind, pure_target, target in ((WEATHER, 3, 1), (TILES, 1.5, None)):
        workload = session.workload(kind)
        layout = {"like": session.packed(workload), "columns": kind.columns}
        results = session.repeat(
            {
                PURE: partial(_once, session, "ours.pack", workload, stats=False),
                MEASURED: partial(_once, session, "ours.pack", workload, stats=True),
                PEER: partial(_once, session, "tensorstore.pack", workload, **layout),
            }
        )
        for name, runs in results.items():
            table.add(name, kind.name, runs.seconds, "s")
        for name, least in ((PURE, pure_target), (MEASURED, target)):
            ratio = results[PEER].seconds / results[name].seconds
            table.add(f"Speed against {PEER}: {name}", kind.name, ratio, "x", at_least=least)
        for name, runs in results.items():
            table.add(f"Peak memory, {name}", kind.name, runs.megabytes, "MB")
        table.add("Rows", kind.name, workload.rows)
        table.add("Stored", kind.name, workload.chunk_bytes(range(workload.rows)) / 1e6, "MB")
    return [table]


def _once(session: Session, contender: str, workload: Workload, **options: Any) -> Run:
    with tempfile.TemporaryDirectory(dir=session.work) as name:
        target = Path(name, "packed")
        arguments = {"source": workload.store, "target": target, **options}
        job = Job(contender, arguments, imports=(_LIBRARIES[contender],))
        # Or this run would pay for writing back the files of an earlier one.
        os.sync()
        result = jobs.run(job, session.hub)
        read = {"url": f"file://{target}/data.zarr", "columns": workload.kind.columns}
        session.read(Job("tensorstore.blocks", read), workload.digests)
    return result
