"""libcurl's multi interface: many transfers on the one thread that drives them."""

import contextlib
import re
import selectors
import socket
import time
from typing import Any, Protocol
from urllib.parse import quote

import pycurl

from hubzarr.storage.transport.routes import Route

UNTRUSTED = (pycurl.E_PEER_FAILED_VERIFICATION, pycurl.E_SSL_CACERT_BADFILE)
MALFORMED = (pycurl.E_URL_MALFORMAT, pycurl.E_UNSUPPORTED_PROTOCOL)
BAD_PROXY = "Unsupported proxy"  # it has no error code of its own

_EVENTS = {
    pycurl.POLL_IN: selectors.EVENT_READ,
    pycurl.POLL_OUT: selectors.EVENT_WRITE,
    pycurl.POLL_INOUT: selectors.EVENT_READ | selectors.EVENT_WRITE,
}
_UNSAFE = re.compile(r"[^!-~]")  # a signed link must otherwise stay as it is, byte for byte

Events = list[tuple[selectors.SelectorKey, int]]


class Receiver(Protocol):
    """What takes the reply to one transfer."""

    head: list[bytes]

    def write(self, data: bytes) -> int | None:
        """Take the next bytes of the body, or return 0 to end the transfer."""


def _handle(route: Route) -> Any:
    handle = pycurl.Curl()
    options = {
        pycurl.PROTOCOLS: pycurl.PROTO_HTTP | pycurl.PROTO_HTTPS,
        # The CDN limits the rate of a connection, and HTTP/2 would put every request on one.
        pycurl.HTTP_VERSION: pycurl.CURL_HTTP_VERSION_1_1,
        pycurl.ACCEPT_ENCODING: "identity",
        pycurl.PATH_AS_IS: 1,
        pycurl.NOSIGNAL: 1,
        pycurl.BUFFERSIZE: 2**18,
        pycurl.PROXY: route.proxy,
        pycurl.NOPROXY: "",
        pycurl.CAINFO: route.bundle,
        pycurl.CAPATH: None,
        pycurl.PROXY_CAINFO: route.bundle,
        pycurl.SSL_OPTIONS: pycurl.SSLOPT_NATIVE_CA * route.system_trust,
    }
    for option, value in options.items():
        handle.setopt(option, value)
    return handle


class Transfers:
    """Transfers under way. Only ``wake`` may be called from another thread."""

    def __init__(self, most_connections: int) -> None:
        self._selector = selectors.DefaultSelector()
        self._bell, self._ringer = socket.socketpair()
        self._ringer.setblocking(False)
        self._selector.register(self._bell, selectors.EVENT_READ)
        self._due = float("inf")
        self._multi = pycurl.CurlMulti()
        self._multi.setopt(pycurl.M_SOCKETFUNCTION, self._watch)
        self._multi.setopt(pycurl.M_TIMERFUNCTION, self._set_timer)
        self._multi.setopt(pycurl.M_MAXCONNECTS, most_connections)
        self._multi.setopt(pycurl.M_MAX_TOTAL_CONNECTIONS, most_connections)
        self._idle: dict[Route, list[Any]] = {}
        self._busy: dict[Receiver, tuple[Any, Route]] = {}

    def _watch(self, what: int, descriptor: int, *_: object) -> None:
        with contextlib.suppress(KeyError):
            self._selector.unregister(descriptor)
        if what in _EVENTS:
            self._selector.register(descriptor, _EVENTS[what])

    def _set_timer(self, milliseconds: int) -> None:
        self._due = time.monotonic() + milliseconds / 1000 if milliseconds >= 0 else float("inf")

    def begin(
        self,
        receiver: Receiver,
        route: Route,
        method: str,
        url: str,
        headers: list[str],
        form: str | None,
    ) -> None:
        handle = idle.pop() if (idle := self._idle.get(route)) else _handle(route)
        target = _UNSAFE.sub(lambda odd: quote(odd[0]), url[len(route.origin) :])
        handle.setopt(pycurl.URL, (route.origin + target).encode())
        handle.setopt(pycurl.HTTPGET, 1)
        if method == "HEAD":
            handle.setopt(pycurl.NOBODY, 1)
        elif form is not None:
            handle.setopt(pycurl.POSTFIELDS, form)
        handle.setopt(pycurl.HTTPHEADER, headers or None)  # [] would keep the last ones
        handle.setopt(pycurl.HEADERFUNCTION, receiver.head.append)
        handle.setopt(pycurl.WRITEFUNCTION, receiver.write)
        handle.receiver = receiver
        self._multi.add_handle(handle)
        self._busy[receiver] = handle, route

    def end(self, receiver: Receiver) -> None:
        """Free a transfer's handle. If it is unfinished, that closes its connection."""
        handle, route = self._busy.pop(receiver)
        self._multi.remove_handle(handle)
        handle.setopt(pycurl.WRITEFUNCTION, len)  # an idle handle must not pin a body
        handle.receiver = None
        self._idle.setdefault(route, []).append(handle)

    def wake(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self._ringer.send(b"!")

    def wait(self, until: float) -> Events:
        """Wait for the network, for ``wake`` or for that time. This runs no code of libcurl."""
        seconds = min(until, self._due) - time.monotonic()
        return self._selector.select(None if seconds == float("inf") else seconds)

    def advance(self, events: Events) -> list[tuple[Any, int, str]]:
        """Move bytes, and give the receiver, error code and message of each finished transfer."""
        for key, event in events:
            if key.fileobj is self._bell:
                self._bell.recv(4096)
                continue
            readable = pycurl.CSELECT_IN * bool(event & selectors.EVENT_READ)
            writable = pycurl.CSELECT_OUT * bool(event & selectors.EVENT_WRITE)
            self._multi.socket_action(key.fd, readable | writable)
        if self._due <= time.monotonic():
            self._due = float("inf")
            self._multi.socket_action(pycurl.SOCKET_TIMEOUT, 0)
        _, done, failed = self._multi.info_read()
        finished = [(handle.receiver, 0, "") for handle in done]
        return finished + [(handle.receiver, code, message) for handle, code, message in failed]
