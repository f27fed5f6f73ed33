"""Serve a folder on loopback with no redirects, for tensorstore, which follows none.

It sends bodies as the stand-in's CDN does, so that neither side has the faster server.
"""

import argparse
import json
import re
import ssl
import sys
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

_BLOCK = 1 << 20


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024
    root: Path
    latency: float


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def handle(self) -> None:
        with suppress(OSError):
            super().handle()

    def log_message(self, format: str, *args: object) -> None:
        pass

    def do_GET(self) -> None:
        time.sleep(self.server.latency)
        path = (self.server.root / self.path.lstrip("/")).resolve()
        if not (path.is_relative_to(self.server.root) and path.is_file()):
            self._head(404, {"Content-Length": "0"})
            return
        size = path.stat().st_size
        status, start, stop, headers = 200, 0, size, {"ETag": f'"{size}"'}
        if match := re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", "")):
            if match[1]:
                start, stop = int(match[1]), min(int(match[2] or size) + 1, size)
            else:
                start = max(size - int(match[2]), 0)
            status, headers["Content-Range"] = 206, f"bytes {start}-{stop - 1}/{size}"
        self._head(status, headers | {"Content-Length": str(stop - start)})
        with path.open("rb") as file:
            if isinstance(self.connection, ssl.SSLSocket):
                file.seek(start)
                for at in range(start, stop, _BLOCK):
                    self.connection.sendall(file.read(min(_BLOCK, stop - at)))
            else:
                self.connection.sendfile(file, start, stop - start)

    def _head(self, status: int, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("--latency", type=float, default=0.0)
    parser.add_argument("--cert")
    options = parser.parse_args()
    server = _Server(("127.0.0.1", 0), _Handler)
    server.root, server.latency = options.root.resolve(), options.latency
    if options.cert:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(options.cert)
        server.socket = context.wrap_socket(
            server.socket, server_side=True, do_handshake_on_connect=False
        )
    threading.Thread(target=server.serve_forever, daemon=True).start()
    endpoint = f"{'https' if options.cert else 'http'}://127.0.0.1:{server.server_port}"
    print(json.dumps({"endpoint": endpoint}), flush=True)
    with suppress(KeyboardInterrupt):
        sys.stdin.buffer.read()


if __name__ == "__main__":
    main()
