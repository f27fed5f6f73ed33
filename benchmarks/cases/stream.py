"""Streaming an epoch in order."""

from dataclasses import replace

from benchmarks import readers
from benchmarks.jobs import Run
from benchmarks.report import Table
from benchmarks.servers import serve
from benchmarks.session import Session, add_rates
from benchmarks.workloads import TILES, WEATHER, Workload

_ZARR, _DATASETS = "zarr on `hf://`", "`datasets` on Parquet"
HEADLINE = ("hubzarr", "tensorstore", _DATASETS, _ZARR)
_MEGABYTES = 600
# Seconds for the untuned peers. Tuned ones run to the end: a stop would waste their prefetch.
_LIMIT = 6.0


def run(session: Session) -> list[Table]:
    speed = Table(
        "Streaming",
        "From opening to the last row, in batches unless it says otherwise. tensorstore reads "
        "from a server with the same delay and no redirects. The targets are against tuned "
        "peers. An untuned one is stopped after a few seconds and rated on its first rows.",
    )
    cost = Table("What streaming costs", "hubzarr, over one epoch.")
    for kind, near, far in ((WEATHER, 1.2, 8), (TILES, 1.0, 30)):
        workload = session.workload(kind)
        contenders = {
            "hubzarr": readers.hubzarr(session, workload),
            "tensorstore": readers.tensorstore(session, workload, session.hub),
            _DATASETS: readers.datasets(session, "datasets.batches", workload),
            _ZARR: readers.on_hub(session, "zarr.blocks", workload),
            "hubzarr, row by row": readers.on_hub(session, "ours.rows", workload),
            "`datasets`, row by row": readers.datasets(session, "datasets.rows", workload, _LIMIT),
            "zarr, untuned": readers.on_hub(session, "zarr.plain_blocks", workload, limit=_LIMIT),
        }
        results = session.race(contenders, workload.digests)
        add_rates(speed, kind.name, results)
        ours = results["hubzarr"]
        for peer, target in (("tensorstore", near), (_DATASETS, far), (_ZARR, far)):
            ratio = ours.rate / results[peer].rate
            speed.add(f"Against {peer}", kind.name, ratio, "x", at_least=target)
        ratio = results["hubzarr, row by row"].rate / results["`datasets`, row by row"].rate
        speed.add("Against `datasets`, both row by row", kind.name, ratio, "x")
        speed.add("Against untuned zarr", kind.name, ours.rate / results["zarr, untuned"].rate, "x")

        trips = _round_trips(session, workload)
        cost.add("Sequential round trips to the first row", kind.name, trips, at_most=4)
        files = ours.median(
            lambda run: len({r["path"] for r in run.requests if r["kind"] == "cdn"})
        )
        cost.add("Data files read", kind.name, files)
        cost.add("`/resolve/` calls", kind.name, ours.median(_resolves), at_most=files + 1)
        cost.add(
            "`/resolve/` calls of tuned zarr",
            kind.name,
            results[_ZARR].median(_resolves),
        )
        cost.add("Peak memory", kind.name, ours.megabytes, "MB", at_most=_MEGABYTES)
    return [speed, cost]


def ten_times(session: Session) -> list[Table]:
    table = Table("Streaming ten times the rows", "hubzarr, one run.")
    for kind in (WEATHER, TILES):
        workload = session.workload(kind).repeated(10)
        with serve(session.work) as hub:
            result = session.read(
                readers.hubzarr(session, workload, hub), workload.digests, hub=hub
            )
        table.add("Rows", kind.name, workload.rows)
        table.add("Speed", kind.name, result.rate, "rows/s")
        table.add("Peak memory", kind.name, result.megabytes, "MB", at_most=_MEGABYTES)
    return [table]


def over_tls(session: Session) -> list[Table]:
    table = Table("Streaming over TLS", "The servers encrypt on the same cores as the readers.")
    with serve(session.work, tls=True) as hub:
        for kind in (WEATHER, TILES):
            workload = session.workload(kind)
            contenders = {
                "hubzarr": readers.hubzarr(session, workload, hub),
                "tensorstore": readers.tensorstore(session, workload, hub),
            }
            results = session.race(contenders, workload.digests, hub=hub)
            add_rates(table, kind.name, results)
            ratio = results["hubzarr"].rate / results["tensorstore"].rate
            table.add("Against tensorstore", kind.name, ratio, "x")
    return [table]


def _resolves(result: Run) -> int:
    return sum(request["kind"] == "resolve" for request in result.requests)


def _round_trips(session: Session, workload: Workload) -> int:
    """The longest chain of requests, one after another, that ended before the first row."""
    job = replace(readers.on_hub(session, "ours.rows", workload), limit=0)
    # A long delay keeps prefetches that the first row does not wait for out of the chain.
    with session.hub.latency(0.4):
        result = session.read(job, workload.digests)
    length, free_at = 0, 0.0
    for request in sorted(result.requests, key=lambda request: request["finished"]):
        if request["started"] >= free_at and request["finished"] <= result.ended:
            length, free_at = length + 1, request["finished"]
    return length
