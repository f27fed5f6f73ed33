"""Streaming an epoch, in order and shuffled."""

from dataclasses import replace

from benchmarks import readers
from benchmarks.cdn import FAR, LINKS, NEAR, Link
from benchmarks.jobs import Run
from benchmarks.report import Table
from benchmarks.servers import serve
from benchmarks.session import Session, add_rates
from benchmarks.workloads import TILES, WEATHER, Workload

HEADLINE = _IN_ORDER, _SHUFFLED, _PEER = "hubzarr", "hubzarr, shuffled", "tensorstore"
_MEGABYTES = 450
_TARGETS = {  # in order, and shuffled
    (NEAR, WEATHER): (1.1, 0.9),
    (NEAR, TILES): (1.1, 0.9),
    (FAR, WEATHER): (2, 1.5),
    (FAR, TILES): (1.3, 1.2),
}
# The best of five to seven sizes of block, with up to 256 MiB of rows and 256 requests in flight.
_TUNED = {
    (NEAR, WEATHER): {"megabytes": 8, "depth": 8, "requests": 32},
    (NEAR, TILES): {"megabytes": 2, "depth": 16, "requests": 32},
    (FAR, WEATHER): {"megabytes": 32, "depth": 4, "requests": 256},
    (FAR, TILES): {"megabytes": 8, "depth": 32, "requests": 256},
}


def run(session: Session) -> list[Table]:
    return [_over(session, link) for link in LINKS]


def _over(session: Session, link: Link) -> Table:
    table = Table(
        f"Streaming, {link.name}",
        f"{link.description}. From opening to the last row, in batches. tensorstore reads in "
        "order, straight from the CDN, since it follows no redirects.",
    )
    for kind in (WEATHER, TILES):
        workload = session.workload(kind)
        contenders = {
            _IN_ORDER: readers.hubzarr(session, workload, link),
            _SHUFFLED: readers.hubzarr(session, workload, link, shuffle=True),
            _PEER: readers.tensorstore(session, "blocks", workload, link, **_TUNED[link, kind]),
        }
        results = session.race(contenders, workload.digests)
        needed = workload.chunk_bytes(range(workload.rows))
        for name, runs in results.items():
            table.add(name, kind.name, runs.seconds, "s")
        for name, target in zip((_IN_ORDER, _SHUFFLED), _TARGETS[link, kind], strict=True):
            ours = results[name]
            ratio = results[_PEER].seconds / ours.seconds
            fetched = ours.median(lambda run: run.fetched) / needed
            table.add(f"Speed against tensorstore, {name}", kind.name, ratio, "x", at_least=target)
            table.add(f"Fetched over stored, {name}", kind.name, fetched, "x", at_most=1.1)
            table.add(f"Peak memory, {name}", kind.name, ours.megabytes, "MB", at_most=_MEGABYTES)
        table.add("Peak memory, tensorstore", kind.name, results[_PEER].megabytes, "MB")
        table.add("Stored", kind.name, needed / 1e6, "MB")
    return table


def peers(session: Session) -> list[Table]:
    table = Table(
        "Streaming beside other readers of the Hub",
        f"{FAR.description}. Each is stopped at its first batch after 20 s, and rated on its rows "
        "so far.",
    )
    for kind in (WEATHER, TILES):
        workload = session.workload(kind)
        contenders = {
            "hubzarr, row by row": readers.on_hub(session, "ours.rows", workload, FAR),
            "`datasets` on Parquet": readers.datasets(session, "datasets.batches", workload, FAR),
            "zarr on `hf://`": readers.on_hub(session, "zarr.blocks", workload, FAR),
        }
        limited = {name: replace(job, limit=20) for name, job in contenders.items()}
        results = session.race(limited, workload.digests)
        add_rates(table, kind.name, results)
        for name, runs in results.items():
            table.add(f"`/resolve/` calls, {name}", kind.name, runs.median(_resolves))
    return [table]


def costs(session: Session) -> list[Table]:
    table = Table("What streaming costs", f"hubzarr, in order. {NEAR.description}.")
    for kind in (WEATHER, TILES):
        workload = session.workload(kind)
        plain = readers.hubzarr(session, workload, NEAR)
        cache = {"cache": session.work / f"cache-{kind.name}", "shuffle": True}
        cached = replace(plain, arguments={**plain.arguments, **cache})
        filling = session.read(cached, workload.digests)
        contenders = {
            "With `SSL_CERT_FILE`": plain,
            "With the system's certificates": replace(plain, contender="ours.by_system_trust"),
            "A later epoch from the cache, shuffled": cached,
        }
        results = session.race(contenders, workload.digests)
        for name, runs in results.items():
            table.add(name, kind.name, runs.seconds, "s")
        first, _, later = results.values()
        table.add("The epoch that fills the cache", kind.name, filling.seconds, "s")
        fetched = later.median(lambda run: run.fetched)
        table.add("Fetched in a later epoch", kind.name, fetched, "B", at_most=0)
        trips = _round_trips(session, workload)
        table.add("Sequential round trips to the first row", kind.name, trips, at_most=4)
        files = len({r["path"] for r in first[0].requests if r["kind"] == "cdn"})
        table.add("Data files read", kind.name, files)
        table.add("`/resolve/` calls", kind.name, first.median(_resolves), at_most=files + 1)
    return [table]


def ten_times(session: Session) -> list[Table]:
    table = Table("Streaming ten times the rows", "hubzarr, shuffled, one run.")
    for kind in (WEATHER, TILES):
        workload = session.workload(kind).repeated(10)
        stored = workload.chunk_bytes(range(workload.rows))
        with serve(session.work) as hub:
            for link in LINKS:
                job = readers.hubzarr(session, workload, link, hub=hub, shuffle=True)
                result = session.read(job, workload.digests, hub=hub)
                column = f"{kind.name}, {link.name}"
                table.add("Stored bytes a second", column, stored / result.seconds / 1e6, "MB")
                table.add("Fetched over stored", column, result.fetched / stored, "x", at_most=1.1)
                table.add("Peak memory", column, result.megabytes, "MB", at_most=_MEGABYTES)
    return [table]


def _resolves(result: Run) -> int:
    return sum(request["kind"] == "resolve" for request in result.requests)


def _round_trips(session: Session, workload: Workload) -> int:
    """The longest chain of requests, one after another, that ended before the first row."""
    job = readers.on_hub(session, "ours.rows", workload, None)
    # A long delay keeps prefetches that the first row does not wait for out of the chain.
    result = session.read(replace(job, limit=0, hub_seconds=0.4), workload.digests)
    length, free_at = 0, 0.0
    for request in sorted(result.requests, key=lambda request: request["finished"]):
        if request["started"] >= free_at and request["finished"] <= result.ended:
            length, free_at = length + 1, request["finished"]
    return length
