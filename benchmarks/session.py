"""What the cases of one run share: workloads, a stand-in, and the way to repeat a measurement."""

import os
import sys
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median
from typing import Self
from unittest.mock import patch

from benchmarks import jobs, parquet
from benchmarks.digests import Digests, check
from benchmarks.jobs import Job, Run
from benchmarks.report import Table
from benchmarks.servers import Hub, serve
from benchmarks.workloads import Kind, Workload


class Runs(list[Run]):
    """The repeats of one job."""

    def median(self, measure: Callable[[Run], float]) -> float:
        return median(map(measure, self))

    @property
    def rate(self) -> float:
        return self.median(lambda run: run.rate)

    @property
    def seconds(self) -> float:
        return self.median(lambda run: run.seconds)

    @property
    def megabytes(self) -> float:
        return self.median(lambda run: run.megabytes)


def add_rates(table: Table, column: str, results: Mapping[str, Runs], noun: str = "rows") -> None:
    for name, runs in results.items():
        read = runs.median(lambda run: len(run.digests))
        remark = "" if all(run.whole for run in runs) else f"first {read:,.0f} {noun}"
        table.add(name, column, runs.rate, f"{noun}/s", remark=remark)


class Session:
    def __init__(self, data: Path, scale: float, repeats: int) -> None:
        self.data, self.scale, self.repeats = data, scale, repeats

    def __enter__(self) -> Self:
        self.data.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            # Beside the cache, so that --data chooses the disk for everything.
            self.work = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=self.data)))
            # Users import cached bytecode, so the children do, even where that is turned off.
            cached = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": f"{self.work}/bytecode"}
            stack.enter_context(patch.dict(os.environ, cached))
            self.hub = stack.enter_context(serve(self.work))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._stack.close()

    def workload(self, kind: Kind) -> Workload:
        return Workload(self.data, kind, max(32, round(kind.rows * self.scale)))

    def packed(self, workload: Workload) -> Path:
        """The sharded store in a local folder, which the CDN also serves."""
        folder = self.work / workload.name
        if not folder.exists():
            jobs.run(Job("ours.pack", {"source": workload.store, "target": folder}), self.hub)
        return folder / "data.zarr"

    def published(self, workload: Workload, hub: Hub | None = None) -> str:
        return self.publish("ours.upload", workload.store, workload.name, hub or self.hub)

    def published_parquet(self, workload: Workload) -> str:
        folder = parquet.folder_of(workload)
        return self.publish("hub_client.upload", folder, f"{workload.name}-parquet", self.hub)

    def publish(self, contender: str, source: Path, name: str, hub: Hub) -> str:
        repo = f"bench/{name}"
        if repo not in hub.repos:
            jobs.run(Job(contender, {"source": source, "repo": repo}), hub)
            hub.repos.add(repo)
        return repo

    def repeat(self, contenders: Mapping[str, Callable[[], Run]]) -> dict[str, Runs]:
        """Take turns, so that a busy spell on the machine does not fall on one contender."""
        results = {name: Runs() for name in contenders}
        for _ in range(self.repeats):
            for name, once in contenders.items():
                results[name].append(run := once())
                print(f"  {name}: {run.seconds:.2f} s", file=sys.stderr)
        return results

    def read(self, job: Job, expected: Digests, hub: Hub | None = None) -> Run:
        """Run a reader once, and compare what it read with the source."""
        run = jobs.run(job, hub or self.hub)
        try:
            check(run.digests, expected, whole=run.whole, ordered=not job.shuffles)
        except AssertionError as error:
            raise AssertionError(f"{job.contender}: {error}") from None
        return run

    def race(self, readers: Mapping[str, Job], expected: Digests) -> dict[str, Runs]:
        return self.repeat({n: partial(self.read, job, expected) for n, job in readers.items()})
