"""Memory and scratch disk as the store grows."""

import os
import tempfile
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

from benchmarks import jobs
from benchmarks.jobs import Job
from benchmarks.report import Table
from benchmarks.servers import serve
from benchmarks.session import Session
from benchmarks.workloads import TILES, WEATHER

_RECHUNK = "time=500,lat=16,lon=16"


def run(session: Session) -> list[Table]:
    return [_uploads(session), _packs(session)]


def _uploads(session: Session) -> Table:
    table = Table(
        "Memory and scratch of an upload",
        "Weather through LFS, one run each. Scratch is sampled every 20 ms.",
    )
    base = session.workload(WEATHER)
    for times, column in ((1, "weather"), (10, "ten times the rows")):
        workload = base.repeated(times)
        with serve(session.work) as hub, ThreadPoolExecutor(1) as pool:
            scratch = hub.folder / "scratch"
            arguments = {"source": workload.store, "repo": "bench/upload", "scratch_dir": scratch}
            running, peak = pool.submit(jobs.run, Job("ours.upload", arguments), hub), 0
            while wait([running], timeout=0.02).not_done:
                peak = max(peak, _size(scratch))
            result, left = running.result(), _size(scratch)
        sent = sum(request["bytes_in"] for request in result.requests)
        if sent < workload.chunk_bytes(range(workload.rows)):
            raise AssertionError("the upload sent less than the store's chunks")
        table.add("Sent", column, sent / 1e9, "GB")
        table.add("Time, with imports", column, result.seconds, "s")
        table.add("Peak memory", column, result.megabytes, "MB", at_most=1000)
        table.add("Peak scratch", column, peak / 1e6, "MB")
        table.add("Scratch left behind", column, left / 1e6, "MB", at_most=0)
    return table


def _packs(session: Session) -> Table:
    table = Table("Memory of planning and packing", "One run each, with imports.")
    many, large = session.workload(TILES).repeated(20), session.workload(WEATHER).repeated(3)
    for row, workload, options, target in (
        (f"Plan {many.rows:,} chunks", many, {"dry_run": True}, 500),
        (f"Pack {large.rows:,} weather rows", large, {}, 1000),
        (f"The same with `--chunks {_RECHUNK}`", large, {"chunks": _RECHUNK}, 1000),
    ):
        with tempfile.TemporaryDirectory(dir=session.work) as name:
            arguments = {"source": workload.store, "target": Path(name, "packed"), **options}
            result = jobs.run(Job("ours.pack", arguments), session.hub)
        table.add(row, "peak memory", result.megabytes, "MB", at_most=target)
        table.add(row, "time", result.seconds, "s")
    return table


def _size(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            # A shard may be sent and deleted between the listing and this.
            with suppress(FileNotFoundError):
                total += os.stat(os.path.join(parent, name)).st_size
    return total
