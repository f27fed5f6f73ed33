"""A loopback port with a thread per connection, which stops without polling."""

import os
import selectors
import socket
import ssl
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress

from hubzarr.testing._http import Exchange

_HOST = "127.0.0.1"
_servers: "weakref.WeakSet[Server]" = weakref.WeakSet()


class Server:
    """Listens on a free port, and passes each request to ``handle``."""

    def __init__(self, handle: Callable[[Exchange], None], context: ssl.SSLContext | None) -> None:
        self._handle = handle
        self._context = context
        self._listener = socket.create_server((_HOST, 0), backlog=1024)
        self._listener.setblocking(False)
        self._alarm, self._alarm_button = socket.socketpair()
        self._lock = threading.Lock()
        self._connections: dict[socket.socket, threading.Thread] = {}
        self.url = f"{'https' if context else 'http'}://{_HOST}:{self._listener.getsockname()[1]}"
        self._acceptor = threading.Thread(target=self._accept, name="LocalHub", daemon=True)
        self._acceptor.start()
        _servers.add(self)

    def close(self) -> None:
        if self not in _servers:
            return
        _servers.discard(self)
        self._alarm_button.send(b"\0")
        self._acceptor.join()
        for own in (self._listener, self._alarm, self._alarm_button):
            own.close()
        with self._lock:
            threads = set(self._connections.values()) - {threading.current_thread()}
            for connection in self._connections:
                with suppress(OSError):
                    # SSLSocket.shutdown would drop the TLS state under the thread using it.
                    socket.socket.shutdown(connection, socket.SHUT_RDWR)
        for thread in threads:
            # Only a user's callback can still be blocked, and it may never return.
            thread.join(timeout=1)

    def _accept(self) -> None:
        with selectors.DefaultSelector() as selector:
            selector.register(self._listener, selectors.EVENT_READ)
            selector.register(self._alarm, selectors.EVENT_READ)
            while all(key.fileobj is self._listener for key, _ in selector.select()):
                with suppress(OSError):
                    self._admit(self._listener.accept()[0])

    def _admit(self, connection: socket.socket) -> None:
        connection.setblocking(True)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self._context:
            # The first read shakes hands, on the connection's own thread.
            connection = self._context.wrap_socket(
                connection, server_side=True, do_handshake_on_connect=False
            )
        thread = threading.Thread(
            target=self._serve, args=(connection,), name="LocalHub", daemon=True
        )
        with self._lock:
            self._connections[connection] = thread
        thread.start()

    def _serve(self, connection: socket.socket) -> None:
        try:
            with suppress(OSError), connection.makefile("rb") as reader:
                while True:
                    exchange = Exchange(connection, reader)
                    self._handle(exchange)
                    if not exchange.keep_alive:
                        break
        finally:
            with self._lock:
                del self._connections[connection]
                connection.close()

    def disown(self) -> None:
        """Close a forked child's copies of the sockets, which would keep connections open."""
        for inherited in (self._listener, self._alarm, self._alarm_button, *self._connections):
            with suppress(OSError):
                socket.close(inherited.detach())


def _disown_all() -> None:
    while _servers:
        _servers.pop().disown()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_all)
