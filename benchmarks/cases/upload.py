"""A whole upload, beside sending the loose store as it is."""

import os
from dataclasses import replace
from functools import partial

from benchmarks import jobs
from benchmarks.cdn import NEAR
from benchmarks.jobs import Job, Run
from benchmarks.report import Table
from benchmarks.servers import serve
from benchmarks.session import Session
from benchmarks.workloads import TILES, WEATHER, Workload

# The Hub takes 10,000 entries in a folder, so it would refuse the whole of loose tiles.
_LOOSE_ROWS = 9_000


def run(session: Session) -> list[Table]:
    table = Table(
        "Uploading",
        "Through Xet, whose stand-in is a local folder with no delay. Tiles are cut to what the "
        "Hub would take loose in one folder.",
    )
    for kind in (WEATHER, TILES):
        workload = session.workload(kind)
        workload = replace(workload, base_rows=min(workload.rows, _LOOSE_ROWS))
        results = session.repeat(
            {
                "hubzarr": partial(_once, session, "ours.upload", workload),
                "`upload_folder`": partial(_once, session, "hub_client.upload", workload),
            }
        )
        for name, runs in results.items():
            table.add(name, kind.name, runs.seconds, "s")
        ours, theirs = results.values()
        table.add("Speed against `upload_folder`", kind.name, theirs.seconds / ours.seconds, "x")
        for name, runs in results.items():
            commits = runs.median(lambda run: sum(r["kind"] == "commit" for r in run.requests))
            table.add(f"Commits, {name}", kind.name, commits)
        table.add("Rows", kind.name, workload.rows)
    return [table]


def _once(session: Session, contender: str, workload: Workload) -> Run:
    arguments = {"source": workload.store, "repo": "bench/upload"}
    warm_up = {"source": workload.tiny.store, "repo": "bench/warm"}
    # A new Hub each time, since one that has the bytes is sent nothing.
    with serve(session.work, xet=True) as hub:
        os.sync()
        result = jobs.run(Job(contender, arguments, warm_up, hub_seconds=NEAR.hub_seconds), hub)
        if contender == "ours.upload":
            read = {"repo": "bench/upload", "columns": workload.kind.columns, "batch": 32}
            session.read(Job("ours.batches", read), workload.digests, hub)
        else:
            jobs.run(Job("hub_client.verify", arguments), hub)
    return result
