"""Let one user's processes on a machine share links, so that only one of them asks the Hub.

Links are credentials, so they pass through memory alone: the first process to need one listens on
an abstract Unix socket, which leaves no file and ends with it. Only Linux has those. Whatever goes
wrong here, a process just asks the Hub itself.
"""

import contextlib
import json
import os
import socket
import struct
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, BinaryIO, NamedTuple

from hubzarr._common.forking import Forkable
from hubzarr._common.memo import Memo
from hubzarr._common.open_files import share_of_open_files
from hubzarr._common.threads import waiting

_FRESH_SECONDS = 1800  # half the life of a link
_PATIENCE_SECONDS = 5.0
_SHUNNED_SECONDS = 60.0  # a keeper that did not answer may be stopped in a debugger
_MOST_LINKS = 20_000
_MOST_CALLERS = 256
_MOST_BYTES = 2**16
_PEER = struct.Struct("3i")


def _address() -> str:
    # Containers may share the network's names and a user id, and yet be strangers.
    return f"\0hubzarr-links-1-{os.getuid()}-{os.stat('/proc/self/ns/pid').st_ino}"


class _Channel:
    """Lines of JSON to and from another process of this user."""

    def __init__(self, connection: socket.socket, file: BinaryIO) -> None:
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER.size)
        self.process, user, _ = _PEER.unpack(credentials)
        if user != os.getuid() or not self.process:  # 0 is a process of another container
            raise PermissionError
        self._connection, self._file = connection, file

    def ask(self, message: object) -> Any:
        self.send(message)
        return self.receive()

    def send(self, message: object) -> None:
        self._connection.sendall(json.dumps(message).encode() + b"\n", socket.MSG_NOSIGNAL)

    def receive(self) -> Any:
        with waiting():
            return json.loads(self._file.readline(_MOST_BYTES))


class _Kept(NamedTuple):
    """A link, and the processes that have had it."""

    link: Any
    since: float
    holders: set[int]


class _Keeper(Forkable):
    """Keeps the links for all, if this is the process that got the address."""

    _listener: socket.socket | None = None

    def reset(self) -> None:
        if self._listener:
            self._listener.close()
        self._listener, self.shunned_until = None, 0.0
        self._links: Memo[_Kept] = Memo(capacity=_MOST_LINKS)

    def volunteer(self) -> None:
        if sys.platform != "linux" or self._listener:
            return
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as listener:
            listener.bind(_address())
            listener.listen(1024)
            self._listener = socket.socket(fileno=listener.detach())
            _in_background(self._accept, self._listener)

    def _accept(self, listener: socket.socket) -> None:
        # Many workers would take all the files of this process. The backlog takes none.
        places = threading.Semaphore(share_of_open_files(1 / 8, _MOST_CALLERS))

        def serve(connection: socket.socket) -> None:
            try:
                self._serve(connection)
            finally:
                places.release()

        with contextlib.suppress(OSError, RuntimeError), listener:
            while places.acquire():
                _in_background(serve, listener.accept()[0])
        self._listener = None

    def _serve(self, connection: socket.socket) -> None:
        """The first to ask for a key is sent null, and answers with the value for the others."""
        connection.settimeout(_PATIENCE_SECONDS)
        with contextlib.suppress(OSError, ValueError), connection, connection.makefile("rb") as f:
            channel = _Channel(connection, f)
            key = channel.receive()

            def learn() -> _Kept:
                return _Kept(channel.ask(None), time.time(), set())

            kept = self._links.get(key, learn)
            # Who asks twice has found the link dead, or opens the repo anew and must hear the Hub.
            if channel.process in kept.holders or time.time() > kept.since + _FRESH_SECONDS:
                self._links.discard(key, kept)
                kept = self._links.get(key, learn)
            kept.holders.add(channel.process)
            channel.send(kept.link)


def _in_background(function: Callable[[socket.socket], None], connection: socket.socket) -> None:
    # Not in the pool, whose threads may all be waiting for this one.
    threading.Thread(target=function, args=(connection,), name="hubzarr", daemon=True).start()


_keeper = _Keeper()
volunteer = _keeper.volunteer


def once(key: str, compute: Callable[[], Any]) -> Any:
    """What ``compute`` gave in another process, or else what it gives here. That must be JSON."""
    volunteer()
    with contextlib.ExitStack() as stack:
        channel = None
        if sys.platform == "linux" and time.monotonic() > _keeper.shunned_until:
            try:
                connection = stack.enter_context(socket.socket(socket.AF_UNIX))
                connection.settimeout(2 * _PATIENCE_SECONDS)
                connection.connect(_address())
                channel = _Channel(connection, stack.enter_context(connection.makefile("rb")))
                if (value := channel.ask(key)) is not None:
                    return value
            except TimeoutError:
                _keeper.shunned_until = time.monotonic() + _SHUNNED_SECONDS
            except (OSError, ValueError):
                channel = None
        value = compute()
        with contextlib.suppress(OSError, ValueError):
            if channel:
                channel.ask(value)
        return value
