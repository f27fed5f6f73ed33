"""Serve a site over HTTP: on loopback, read-only, and only to those who know its secret.

Readers take a 404 for a chunk of fill values, and neuroglancer a 403 or a reply without CORS
headers too. So a failure is a 5xx that has those headers, or else a body that is cut short.
"""

import contextlib
import os
import re
import secrets
import socket
import socketserver
import threading
from collections.abc import Callable, Mapping
from http.server import BaseHTTPRequestHandler
from typing import Any, Self, TypeVar
from urllib.parse import unquote_to_bytes

from hubzarr._common.paths import basename, join
from hubzarr._common.progress import log
from hubzarr._common.threads import spawn
from hubzarr.arrays.spec import METADATA_FILES
from hubzarr.errors import HubError, HubzarrError, UsageError
from hubzarr.read.adapters.site import Site, below
from hubzarr.stores.plain import Content

T = TypeVar("T")

_HOST = "127.0.0.1"
_METHODS = "GET, HEAD, OPTIONS"
_RANGE = re.compile(r"bytes=\s*(?:(\d{1,30})-(\d{0,30})|-(\d{1,30}))\s*", re.ASCII | re.IGNORECASE)
_HEADERS = {
    "Access-Control-Allow-Origin": "*",
    "Access-Control-Expose-Headers": "Accept-Ranges, Content-Length, Content-Range",
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
}
_PREFLIGHT = {
    "Access-Control-Allow-Methods": _METHODS,
    "Access-Control-Allow-Headers": "Range, *",
    "Access-Control-Allow-Private-Network": "true",
    "Access-Control-Max-Age": "86400",
}


class Server:
    """A running server. ``url`` holds its secret, and ``stores`` has the URL of each by path."""

    def __init__(self, site: Site, port: int) -> None:
        if not isinstance(port, int) or not 0 <= port < 2**16:
            raise UsageError(f"The port must be a number from 0 to 65535, not {port!r}.")
        try:
            self._listener = listener = _Listener(site, port)
        except OSError as error:
            raise UsageError(
                f"Cannot listen on port {port}: {error.strerror}. Give another, or 0 for any."
            ) from None
        self._origin = f"http://{_HOST}:{listener.server_address[1]}"
        self.url = f"{self._origin}/{listener.secret}"
        self.stores = {path: below(self.url, root) for path, root in site.paths.items()}
        threading.Thread(target=listener.serve_forever, args=(0.05,), daemon=True).start()

    def __repr__(self) -> str:
        return f"<hubzarr server at {self._origin}>"

    def directions(self) -> str:
        """What ``hubzarr serve`` prints: the URL of each store, and how to open it."""
        return self._listener.site.directions(self.url)

    def close(self) -> None:
        """Stop listening, and end the connections that are open."""
        self._listener.shutdown()
        for each in (self._listener.socket, *self._listener.connections.copy()):
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)  # also for children that were forked meanwhile
        self._listener.server_close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Listener(socketserver.ThreadingTCPServer):
    """A port with a thread for each connection."""

    allow_reuse_address = os.name == "posix"  # on Windows, it would share a port that is in use
    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, site: Site, port: int) -> None:
        self.site, self.secret = site, secrets.token_hex(16)
        self.connections: set[socket.socket] = set()
        super().__init__((_HOST, port), _Handler)

    def process_request(self, request: Any, client_address: Any) -> None:
        self.connections.add(request)
        super().process_request(request, client_address)

    def close_request(self, request: Any) -> None:
        self.connections.discard(request)
        super().close_request(request)


class _Handler(BaseHTTPRequestHandler):
    """The requests of one connection."""

    server: _Listener
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_: Any) -> None:
        """Log nothing, since each request holds the secret."""

    def handle(self) -> None:
        with contextlib.suppress(OSError):  # viewers hang up whenever the view moves
            super().handle()

    def _answer(self) -> None:
        if self.headers.get("Content-Length", "0") != "0" or "Transfer-Encoding" in self.headers:
            self.close_connection = True  # or its body would be taken for the next request
        target = unquote_to_bytes(self.path.partition("?")[0].encode("latin-1"))
        secret, _, rest = target.removeprefix(b"/").partition(b"/")
        names = rest.decode(errors="surrogateescape").split("/")
        if not secrets.compare_digest(secret, self.server.secret.encode()):
            self.close_connection = True
            self._send_head(403, {"Content-Length": "0"})
        elif self.command == "OPTIONS":
            self._send_head(204, _HEADERS | _PREFLIGHT)
        elif self.command not in ("GET", "HEAD"):
            self._send_text(405, "This server is read-only.", {"Allow": _METHODS})
        elif {".", ".."} & set(names):
            self._send_text(400, "A key has no '.' or '..' in its path.")
        else:
            self._get(join(*names))

    do_GET = do_HEAD = do_OPTIONS = do_PUT = do_POST = do_PATCH = do_DELETE = _answer

    def _get(self, path: str) -> None:
        try:
            found = _in_pool(lambda: self.server.site.find(path))
            if isinstance(found, Content):
                is_json = basename(path) in METADATA_FILES
                self._send_file(
                    found, "application/json" if is_json else "application/octet-stream"
                )
            elif found is None:
                self._send_text(404, "There is no such key.")
            else:
                self._send_text(200, self._links(found), {"Content-Type": "text/html"})
        except _FailureError as failure:
            self._send_text(failure.status, str(failure))

    def _links(self, paths: list[str]) -> str:
        """Percent-encoded throughout, so that no name is markup."""
        links = ((below(f"/{self.server.secret}", path), below("", path)) for path in paths)
        return "".join(f'<a href="{href}">{text}</a><br>\n' for href, text in links)

    def _send_file(self, content: Content, kind: str) -> None:
        wanted = self.headers.get("Range", "") if self.command == "GET" else ""
        part = _parse_range(wanted, content.size)
        start, stop = part or (0, content.size)
        if part and start >= stop:
            sized = {"Content-Range": f"bytes */{content.size}"}
            self._send_text(416, "The range lies outside the file.", sized)
            return
        headers = {
            "Accept-Ranges": "bytes",
            "Content-Length": str(stop - start),
            "Content-Type": kind,
        }
        if part:
            headers["Content-Range"] = f"bytes {start}-{stop - 1}/{content.size}"
        if self.command == "HEAD":
            self._send_head(200, _HEADERS | headers)
            return
        with contextlib.closing(content.stream(start, stop)) as blocks:
            block = _in_pool(lambda: next(blocks, b""))  # while a failure can still be told
            self._send_head(206 if part else 200, _HEADERS | headers)
            left = stop - start - self.wfile.write(block)
            with contextlib.suppress(_FailureError):
                while left:
                    left -= self.wfile.write(_in_pool(lambda: next(blocks)))
            self.close_connection |= left != 0

    def _send_text(self, status: int, text: str, headers: Mapping[str, str] = {}) -> None:
        body = text.encode(errors="replace")
        usual = {"Content-Type": "text/plain; charset=utf-8", "Content-Length": str(len(body))}
        self._send_head(status, {**_HEADERS, **usual, **headers})
        if self.command != "HEAD":
            self.wfile.write(body)

    def _send_head(self, status: int, headers: Mapping[str, str]) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        if self.close_connection:
            self.send_header("Connection", "close")
        self.end_headers()


class _FailureError(Exception):
    """A read failed. Unlike an ``OSError`` of its own, this cannot pass for a lost client."""

    def __init__(self, error: Exception) -> None:
        super().__init__(str(error) if isinstance(error, HubzarrError) else repr(error))
        self.status = 502 if isinstance(error, HubError) else 500


def _in_pool(read: Callable[[], T]) -> T:
    """Read on one of our own threads, which are limited in number and come to rest at exit."""
    try:
        return spawn(read).result()
    except Exception as error:
        log.warning("%s", failure := _FailureError(error))
        raise failure from error


def _parse_range(header: str, size: int) -> tuple[int, int] | None:
    """None for the whole file, which HTTP lets a server send for several ranges too."""
    if (match := _RANGE.fullmatch(header)) is None:
        return None
    first, last, suffix = match.groups()
    if suffix:
        return max(size - int(suffix), 0), size
    return int(first), min(int(last) + 1, size) if last else size
