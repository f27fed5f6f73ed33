"""Reading rows picked at random."""

import numpy as np

from benchmarks import readers
from benchmarks.cdn import FAR, NEAR
from benchmarks.report import Table
from benchmarks.session import Session
from benchmarks.workloads import TILES, WEATHER


def run(session: Session) -> list[Table]:
    count = max(8, round(1000 * min(session.scale, 1)))
    table = Table(
        f"{count:,} random rows",
        "From opening to the last row. Both get all the row numbers at once, sorted.",
    )
    # tensorstore has the best of 64, 128 and 256 requests at once.
    for link, requests, target in ((FAR, 256, 1.5), (NEAR, 128, 0.8)):
        for kind in (WEATHER, TILES):
            workload, column = session.workload(kind), f"{kind.name}, {link.name}"
            picked = np.random.default_rng(0).choice(workload.rows, count, replace=False)
            rows = sorted(picked.tolist())
            contenders = {
                "hubzarr": readers.on_hub(session, "ours.pick", workload, link, rows=rows),
                "tensorstore": readers.tensorstore(
                    session, "pick", workload, link, rows=rows, requests=requests
                ),
            }
            results = session.race(contenders, workload.digests[rows])
            for name, runs in results.items():
                table.add(name, column, runs.seconds, "s")
            ours, theirs = results.values()
            ratio = theirs.seconds / ours.seconds
            table.add("Speed against tensorstore", column, ratio, "x", at_least=target)
            fetched = ours.median(lambda run: run.fetched) / workload.chunk_bytes(rows)
            table.add("Fetched, over the rows' chunks", column, fetched, "x")
            table.add("Requests", column, ours.median(lambda run: len(run.requests)))
    return [table]
