"""Running a contender in a new process."""

import json
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.cdn import Link, Request
from benchmarks.digests import Digests
from benchmarks.servers import ROOT, Hub


@dataclass(frozen=True)
class Job:
    """A call of `benchmarks.contenders.<contender>`.

    `warm_up` replaces some arguments in an earlier call, off the clock, that gets every lazy
    import done. A reader is stopped at its first batch after `limit` seconds. With no `link`, the
    stand-in is reached directly. `hub_seconds` replaces the link's delay of the Hub.
    """

    contender: str
    arguments: Mapping[str, Any]
    warm_up: Mapping[str, Any] | None = None
    limit: float = math.inf
    link: Link | None = None
    hub_seconds: float | None = None
    imports: tuple[str, ...] = ()  # off the clock, for a job with no warm-up

    @property
    def shuffles(self) -> bool:
        return self.arguments.get("shuffle") or self.contender.endswith((".cells", ".windows"))


@dataclass(frozen=True)
class Run:
    seconds: float
    ended: float
    megabytes: float
    whole: bool
    digests: Digests
    requests: list[Request]

    @property
    def rate(self) -> float:
        return len(self.digests) / self.seconds

    @property
    def fetched(self) -> int:
        return sum(request["bytes_out"] for request in self.requests if request["kind"] == "cdn")


def run(job: Job, hub: Hub) -> Run:
    """Every child is pointed at a stand-in, even one that should need no Hub."""
    hub.delay(job.hub_seconds or (job.link.hub_seconds if job.link else 0))
    with tempfile.TemporaryDirectory(dir=hub.folder) as name:
        folder = Path(name)
        (folder / "job.json").write_text(json.dumps(asdict(job), default=str))
        # Caches and scratch of its own, so that no run gains from an earlier one.
        private = {key: str(folder / key) for key in ("HF_HUB_CACHE", "HF_DATASETS_CACHE")}
        child = subprocess.run(
            [sys.executable, "-m", "benchmarks.child", name],
            cwd=ROOT,
            env=os.environ | hub.environ(job.link) | private | {"TMPDIR": name},
            capture_output=True,
            text=True,
            timeout=1800,
        )
        if child.returncode:
            raise RuntimeError(f"{job.contender} failed:\n{child.stderr[-4000:]}")
        result = json.loads((folder / "result.json").read_text())
        digests = np.load(folder / "digests.npy")
    # The monotonic clock is the machine's, so the stand-in's times compare with the child's.
    started, ended = result["started"], result["ended"]
    requests = [request for request in hub.take_log() if request["started"] >= started]
    return Run(ended - started, ended, result["memory"] / 1e6, result["whole"], digests, requests)
