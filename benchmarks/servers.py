"""The stand-in Hub in a process of its own, with its CDN."""

import json
import os
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks import cdn
from benchmarks.cdn import Cdn, Link, Request

ROOT = Path(__file__).resolve().parent.parent


@dataclass
class Hub:
    """Uploads go straight to the stand-in, and readers reach it over a link."""

    endpoint: str
    cdn: Cdn
    direct_environ: dict[str, str]
    folder: Path
    repos: set[str] = field(default_factory=set)

    def environ(self, link: Link | None) -> dict[str, str]:
        if link is None:
            return self.direct_environ
        trust = dict.fromkeys(("SSL_CERT_FILE", "TENSORSTORE_CA_BUNDLE"), str(self.cdn.bundle))
        return self.direct_environ | trust | {"HF_ENDPOINT": self.cdn.endpoints[link]}

    def take_log(self) -> list[Request]:
        return self._control("GET", "requests?clear=1") + self.cdn.take_log()

    def delay(self, seconds: float) -> None:
        self._control("POST", f"latency?seconds={seconds}")

    def _control(self, method: str, path: str) -> Any:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        request = urllib.request.Request(f"{self.endpoint}/_control/{path}", method=method)
        with opener.open(request, timeout=60) as reply:
            return json.load(reply)


@contextmanager
def serve(work: Path, *, xet: bool = False) -> Iterator[Hub]:
    """Start an empty Hub, whose files last as long as the block, and serve `work` beside it."""
    with (
        tempfile.TemporaryDirectory(dir=work) as name,
        # It prints a line of JSON, and stops when its input closes.
        subprocess.Popen(
            [sys.executable, "-m", "hubzarr.testing", *(["--xet"] if xet else [])],
            cwd=ROOT,
            env=os.environ | {"TMPDIR": name},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        ) as process,
    ):
        if not (process.stdout and (line := process.stdout.readline())):
            raise RuntimeError("the stand-in did not start")
        hub, folder = json.loads(line), Path(name)
        blobs = next(folder.glob("hubzarr-hub-*")) / "blobs"
        with cdn.serve(folder, hub["endpoint"], blobs, work) as front:
            yield Hub(hub["endpoint"], front, hub["environ"], folder)
