"""nginx as the Hub's CDN: TLS, and the delays and rates of a near and a far link."""

import json
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import certifi
import trustme

Request = dict[str, Any]

_ECHO = Path("/usr/lib/nginx/modules/ngx_http_echo_module.so")


@dataclass(frozen=True)
class Link:
    """What lies between a reader and the Hub."""

    name: str
    hub_seconds: float  # added to each request to the Hub itself
    first_byte: str  # shares of the CDN's requests, and their seconds
    rate: str  # of one connection; 0 for no limit
    description: str


NEAR = Link("near", 0.03, "* 0.03;", "0", "30 ms to each request")
FAR = Link(
    "far",
    0.1,
    "1% 4; 4% 1.2; * 0.65;",
    "28m",
    "0.65 s to the CDN's first byte (4% 1.2 s, 1% 4 s), then 28 MiB/s a connection; "
    "0.1 s to each request to the Hub",
)
LINKS = (FAR, NEAR)

_MAIN = """
load_module {echo};
daemon off;
master_process off;
pid {folder}/nginx.pid;
error_log {folder}/errors.log;
worker_rlimit_nofile 8192;
events {{ worker_connections 4096; multi_accept on; }}
http {{
    client_body_temp_path {folder}; proxy_temp_path {folder}; fastcgi_temp_path {folder};
    uwsgi_temp_path {folder}; scgi_temp_path {folder};
    ssl_certificate {folder}/server.pem; ssl_certificate_key {folder}/server.pem;
    ssl_protocols TLSv1.3;
    keepalive_requests 1000000;
    log_format requests escape=json
        '{{"path": "$request_uri", "range": "$http_range", "bytes_out": $body_bytes_sent, '
        '"finished": $msec, "seconds": $request_time}}';
    {servers}
}}
"""
_SERVERS = """
    split_clients $request_id $delay_{link.name} {{ {link.first_byte} }}
    server {{
        listen 127.0.0.1:{cdn_port} ssl backlog=4096;
        access_log {folder}/requests.log requests;
        limit_rate {link.rate};
        location / {{ echo_sleep $delay_{link.name}; echo_exec /now$uri; }}
        location ~ ^/now/blobs/([0-9a-f]+)/ {{ internal; alias {blobs}/$1; }}
        location /now/files/ {{ internal; alias {files}/; }}
    }}
    server {{
        listen 127.0.0.1:{hub_port} ssl backlog=4096;
        access_log off;
        location / {{
            proxy_pass {endpoint};
            proxy_redirect ~^http://localhost:[0-9]+(/blobs/.*) https://localhost:{cdn_port}$1;
        }}
    }}
"""


@dataclass
class Cdn:
    """For each link, the stand-in behind TLS, and a folder served with no redirect."""

    endpoints: dict[Link, str]
    files: dict[Link, str]
    bundle: Path  # the usual certificates and ours, since loading them is part of the work
    log: Path

    def take_log(self) -> list[Request]:
        """In the stand-in's terms, and by its clock."""
        requests = [json.loads(line) for line in self.log.read_text().splitlines()]
        self.log.write_text("")
        for request in requests:
            request["finished"] += time.monotonic() - time.time()
            request["started"] = request["finished"] - request.pop("seconds")
            request["path"], request["kind"] = request["path"].partition("?")[0], "cdn"
        return requests


@contextmanager
def serve(folder: Path, endpoint: str, blobs: Path, files: Path) -> Iterator[Cdn]:
    """Serve the large files of the stand-in at `endpoint`, and `files` beside them."""
    program = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
    if not (program and _ECHO.exists()):
        raise SystemExit("nginx is needed: apt-get install nginx-light libnginx-mod-http-echo")
    cdn = Cdn({}, {}, _certificates(folder), folder / "requests.log")
    ports, servers = iter(_free_ports(2 * len(LINKS))), []
    for link, hub_port, cdn_port in zip(LINKS, ports, ports, strict=False):
        cdn.endpoints[link] = f"https://127.0.0.1:{hub_port}"
        cdn.files[link] = f"https://localhost:{cdn_port}/files"
        places = {"folder": folder, "endpoint": endpoint, "blobs": blobs, "files": files}
        servers.append(_SERVERS.format(link=link, hub_port=hub_port, cdn_port=cdn_port, **places))
    settings = folder / "nginx.conf"
    settings.write_text(_MAIN.format(echo=_ECHO, folder=folder, servers="".join(servers)))
    with subprocess.Popen([program, "-c", settings, "-e", folder / "errors.log"]) as process:
        try:
            while not (folder / "nginx.pid").exists():
                if process.poll() is not None:
                    raise RuntimeError("nginx did not start")
                time.sleep(0.02)
            yield cdn
        finally:
            process.terminate()


def _free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        taken = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in taken]


def _certificates(folder: Path) -> Path:
    issuer, bundle = trustme.CA(), folder / "bundle.pem"
    issued = issuer.issue_cert("127.0.0.1", "localhost")
    issued.private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    shutil.copyfile(certifi.where(), bundle)
    issuer.cert_pem.write_to_path(bundle, append=True)
    return bundle
