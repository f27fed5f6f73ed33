"""Just enough HTTP/1.1. `http.server` spends more on parsing headers than a reply costs here."""

import json
import socket
import ssl
import struct
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from http.client import responses
from io import BufferedIOBase, BufferedReader
from typing import Any
from urllib.parse import parse_qs, unquote

_MAX_LINE = 1 << 16
_BLOCK = 1 << 20
# Up to this size, one write of head and body together is cheaper than sendfile.
_SMALL_BODY = 1 << 16


@dataclass(slots=True)
class FilePart:
    """Part of an open file, which is closed once sent."""

    file: BufferedReader
    start: int
    length: int

    def __len__(self) -> int:
        return self.length


@dataclass(slots=True)
class Reply:
    """What to send in answer to a request."""

    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes | FilePart = b""

    def close(self) -> None:
        if isinstance(self.body, FilePart):
            self.body.file.close()


def json_reply(value: object, status: int = 200, headers: dict[str, str] | None = None) -> Reply:
    headers = {"Content-Type": "application/json", **(headers or {})}
    return Reply(status, headers, json.dumps(value).encode())


class Refusal(LookupError):
    """An error reply in the Hub's format. `code` picks the exception that the client raises."""

    def __init__(
        self,
        status: int,
        message: str,
        code: str | None = None,
        headers: dict[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.headers = {"X-Error-Message": message.encode("unicode_escape").decode().strip()}
        self.headers.update(headers or {})
        if code:
            self.headers["X-Error-Code"] = code

    def reply(self) -> Reply:
        if self.status in (502, 503, 504):  # these come from a gateway, which knows no JSON
            page = f"<html><body><h1>{self.status} {responses[self.status]}</h1></body></html>"
            return Reply(self.status, {"Content-Type": "text/html"}, page.encode())
        return json_reply({"error": str(self)}, self.status, self.headers)


class Exchange:
    """A request whose head has been read, and the means to answer it."""

    def __init__(self, connection: socket.socket, reader: BufferedIOBase) -> None:
        self._connection = connection
        self._reader = reader
        try:
            self.method, self.target, version = self._line().split(" ")
        except ValueError:
            raise ConnectionError("not an HTTP request") from None
        self.headers: dict[str, str] = {}
        while line := self._line():
            name, _, value = line.partition(":")
            self.headers[name.lower()] = value.strip()
        path, _, self._query = self.target.partition("?")
        # Split first: a revision or a tree path is one segment with its slashes escaped.
        self.segments = [unquote(segment) for segment in path.split("/")[1:]]
        self.keep_alive = version == "HTTP/1.1" and self.headers.get("connection") != "close"
        self.bytes_in = 0
        self.bytes_out = 0
        self.blocks = self._read_body()

    def param(self, name: str, default: str = "") -> str:
        return parse_qs(self._query).get(name, [default])[0]

    def flag(self, name: str) -> bool:
        return self.param(name).lower() in ("1", "true")

    def body(self) -> bytes:
        return b"".join(self.blocks)

    def json(self) -> Any:
        return json.loads(self.body() or b"{}")

    def drain(self) -> None:
        """Read what is left of the body, which would otherwise pass for the next request."""
        for _ in self.blocks:
            pass

    def send(self, reply: Reply, before_end: Callable[[], None], *, cut: bool = False) -> None:
        """Send a reply, calling `before_end` while the client still lacks its last byte.

        With `cut`, hang up halfway through the body, or before the head if there is no body.
        """
        lines = [f"HTTP/1.1 {reply.status} {responses.get(reply.status, 'Unknown')}"]
        lines += [f"{name}: {value}" for name, value in reply.headers.items()]
        lines.append(f"Content-Length: {len(reply.body)}\r\n\r\n")
        head = "\r\n".join(lines).encode("latin-1")
        body = b"" if self.method == "HEAD" else reply.body
        length = len(body)
        if cut:
            self.keep_alive = False
            head, length = (head if length else b""), length // 2

        if isinstance(body, bytes):
            tail = head + body[:length]
        elif length <= _SMALL_BODY:
            body.file.seek(body.start)
            tail = head + body.file.read(length)
        else:
            self._connection.sendall(head)
            self._send_file(body.file, body.start, length - 1)
            tail = body.file.read(1)
        self.bytes_out = length
        before_end()
        self._connection.sendall(tail)

    def reset(self) -> None:
        """Make the connection end with a TCP reset."""
        linger = struct.pack("hh" if sys.platform == "win32" else "ii", 1, 0)
        self._connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
        self.keep_alive = False

    def _send_file(self, file: BufferedReader, start: int, length: int) -> None:
        file.seek(start)
        try:
            if isinstance(self._connection, ssl.SSLSocket):
                # Under TLS, sendfile falls back to copying 8 KiB at a time.
                for sent in range(0, length, _BLOCK):
                    self._connection.sendall(file.read(min(_BLOCK, length - sent)))
            else:
                self._connection.sendfile(file, start, length)
        finally:
            self.bytes_out = file.tell() - start

    def _line(self) -> str:
        line = self._reader.readline(_MAX_LINE)
        if not line.endswith(b"\n"):
            raise ConnectionError("the request ended early")
        return line.decode("latin-1").rstrip("\r\n")

    def _read_body(self) -> Iterator[bytes]:
        if self.headers.get("expect") == "100-continue":
            self._connection.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
        try:
            if self.headers.get("transfer-encoding") == "chunked":
                while size := int(self._line().partition(";")[0], 16):
                    yield from self._read(size)
                    self._line()
                while self._line():
                    pass
            else:
                yield from self._read(int(self.headers.get("content-length", 0)))
        except ValueError:
            raise ConnectionError("the body's length is not a number") from None

    def _read(self, size: int) -> Iterator[bytes]:
        while size > 0:
            block = self._reader.read(min(size, _BLOCK))
            if not block:
                raise ConnectionError("the request ended early")
            size -= len(block)
            self.bytes_in += len(block)
            yield block
