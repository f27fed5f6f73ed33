"""The stand-in Hub and the plain range server, each in a process of its own."""

import json
import os
import ssl
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
LATENCY = 0.03

Request = dict[str, Any]


@dataclass
class Hub:
    """A stand-in, and at `direct` a server of plain files with the same delay."""

    endpoint: str
    direct: str
    environ: dict[str, str]
    folder: Path
    repos: set[str] = field(default_factory=set)

    def take_log(self) -> list[Request]:
        return self._control("GET", "requests?clear=1")

    @contextmanager
    def latency(self, seconds: float) -> Iterator[None]:
        self._control("POST", f"latency?seconds={seconds}")
        try:
            yield
        finally:
            self._control("POST", f"latency?seconds={LATENCY}")

    def _control(self, method: str, path: str) -> Any:
        context = ssl.create_default_context(cafile=self.environ.get("SSL_CERT_FILE"))
        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
        )
        request = urllib.request.Request(f"{self.endpoint}/_control/{path}", method=method)
        with opener.open(request, timeout=60) as reply:
            return json.load(reply)


@contextmanager
def serve(work: Path, *, tls: bool = False, xet: bool = False) -> Iterator[Hub]:
    """Start an empty Hub, whose files last as long as the block, and serve `work` beside it."""
    with tempfile.TemporaryDirectory(dir=work) as name:
        folder = Path(name)
        options, trust = ["--latency", str(LATENCY)], {}
        if tls:
            certificate, authority = _certificates(folder)
            options += ["--cert", certificate]
            trust = dict.fromkeys(("SSL_CERT_FILE", "TENSORSTORE_CA_BUNDLE"), authority)
        with (
            _process(folder, "hubzarr.testing", *options, *(["--xet"] if xet else [])) as hub,
            _process(folder, "benchmarks.range_server", str(work), *options) as files,
        ):
            yield Hub(hub["endpoint"], files["endpoint"], hub["environ"] | trust, folder)


@contextmanager
def _process(folder: Path, module: str, *arguments: str) -> Iterator[dict[str, Any]]:
    """Both servers print a line of JSON, and stop when their input closes."""
    with subprocess.Popen(
        [sys.executable, "-m", module, *arguments],
        cwd=ROOT,
        env=os.environ | {"TMPDIR": str(folder)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as process:
        if not (process.stdout and (line := process.stdout.readline())):
            raise RuntimeError(f"{module} did not start")
        yield json.loads(line)


def _certificates(folder: Path) -> tuple[str, str]:
    import trustme

    certificate, authority = str(folder / "server.pem"), str(folder / "authority.pem")
    issuer = trustme.CA()
    issuer.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(certificate)
    issuer.cert_pem.write_to_path(authority)
    return certificate, authority
