"""A new process's time to its first row."""

from dataclasses import replace

from benchmarks import readers
from benchmarks.cdn import NEAR
from benchmarks.report import Table
from benchmarks.session import Session
from benchmarks.workloads import TILES, WEATHER


def run(session: Session) -> list[Table]:
    table = Table("Cold start", "From the first import to the first row, in a new process.")
    for kind in (WEATHER, TILES):
        workload = session.workload(kind)
        contenders = {
            "hubzarr": readers.on_hub(session, "ours.rows", workload, NEAR),
            "`datasets`": readers.datasets(session, "datasets.rows", workload, NEAR),
        }
        cold = {name: replace(job, warm_up=None, limit=0) for name, job in contenders.items()}
        for job in cold.values():
            # Fills the bytecode cache.
            session.read(job, workload.digests)
        results = session.race(cold, workload.digests)
        for name, runs in results.items():
            table.add(name, kind.name, runs.seconds, "s")
        ours, theirs = results.values()
        table.add("Speed against `datasets`", kind.name, theirs.seconds / ours.seconds, "x")
    return [table]
