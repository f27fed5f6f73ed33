"""The thread that sends every request: how many at once, which first, and which a second time."""

import heapq
import itertools
import os
import threading
import time
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urljoin

from hubzarr import limits
from hubzarr._common.forking import Forkable
from hubzarr._common.open_files import share_of_open_files
from hubzarr._common.threads import result_of, run_apart, waiting
from hubzarr.storage.transport.curl import Transfers
from hubzarr.storage.transport.exchange import Attempt, Exchange, Reply
from hubzarr.storage.transport.pace import Pace
from hubzarr.storage.transport.routes import route_to

STALL_SECONDS = 15.0

_TICK_SECONDS = 0.05
_REDIRECTS = 5
_STALL_TO_PATIENCE = 4  # a range that has begun can go on from where it is, so it is dropped sooner
_MOST_AT_ONCE = 3  # attempts of one request
_SPARE_ATTEMPTS = 16  # for stragglers; each reply earns a part of one back
_SPARE_FOR_A_REPLY = 0.2


@dataclass
class _Watch:
    """How an attempt has got on."""

    delivered: int  # by its server, before it was sent
    saturated: bool  # other requests had to wait then
    moved: float
    received: int = 0


@dataclass
class _Server:
    """The requests to one origin."""

    pace: Pace
    queue: list[tuple[int, int, Exchange]] = field(default_factory=list)
    flying: dict[Attempt, _Watch] = field(default_factory=dict)
    flying_bytes: int = 0
    delivered: int = 0
    spare: float = _SPARE_ATTEMPTS


class _Loop:
    """The state of the thread. Others only ``post`` to it."""

    def __init__(self) -> None:
        self._connections = share_of_open_files(1 / 2, limits.CONNECTIONS)
        self._transfers = Transfers(self._connections)
        self._servers: dict[str, _Server] = {}
        self._inbox: deque[Exchange] = deque()
        self._rung = False
        self._paused: list[tuple[float, int, Exchange]] = []
        self._doubled: set[Exchange] = set()
        self._numbers = itertools.count()
        self._tick = 0.0

    def server(self, origin: str) -> _Server:
        if origin not in self._servers:
            # No one server gets them all, or the CDN would keep links from being resolved.
            pace = Pace(self._connections * 4 // 5, origin.startswith("https"))
            self._servers.setdefault(origin, _Server(pace))
        return self._servers[origin]

    def post(self, exchange: Exchange) -> None:
        self._inbox.append(exchange)
        if not self._rung:
            self._rung = True
            self._transfers.wake()

    def run(self) -> None:
        while True:
            busy = any(server.flying for server in list(self._servers.values()))
            until = min([self._tick if busy else float("inf"), *(p[0] for p in self._paused[:1])])
            with waiting():
                events = self._transfers.wait(until)
            with _outside_fork:
                try:
                    for attempt, code, message in self._transfers.advance(events):
                        self._finish(attempt, code, message)
                    self._tend()
                except Exception as error:  # such as no file left to open; none may wait for ever
                    self._fail(error)

    def _tend(self) -> None:
        now, self._rung = time.monotonic(), False
        while self._inbox:
            self._enqueue(self._inbox.popleft(), first=False)
        while self._paused and self._paused[0][0] <= now:
            self._enqueue(heapq.heappop(self._paused)[2], first=True)
        for exchange in [e for e in self._doubled if e.leader or len(e.attempts) < 2]:
            self._doubled.remove(exchange)
            for attempt in exchange.attempts[:] if exchange.leader else ():
                if attempt is not exchange.leader:
                    self._drop(attempt)
        if ticked := now >= self._tick:
            self._tick = now + _TICK_SECONDS
        for server in list(self._servers.values()):
            if ticked and server.flying:
                self._watch(server, now)
            self._send(server)

    def _enqueue(self, exchange: Exchange, first: bool) -> None:
        if not exchange.queued:
            exchange.queued, rank = True, 0 if first else 1 + exchange.ahead
            queue = self.server(exchange.route.origin).queue
            heapq.heappush(queue, (rank, next(self._numbers), exchange))

    def _send(self, server: _Server) -> None:
        while server.queue:
            rank, _, exchange = server.queue[0]
            needless = exchange.reply.done() or exchange.leader
            bulk = server.flying_bytes if rank and exchange.span else 0
            if not needless and not server.pace.admits(len(server.flying), bulk, len(server.queue)):
                return
            heapq.heappop(server.queue)
            exchange.queued = False
            if not needless:
                self._begin(server, exchange)

    def _begin(self, server: _Server, exchange: Exchange) -> None:
        attempt, request = Attempt(exchange), (exchange.method, exchange.url, exchange.headers())
        try:
            self._transfers.begin(attempt, exchange.route, *request, exchange.form)
        except Exception as error:
            exchange.settle(error)
            return
        saturated = server.flying_bytes + attempt.size >= server.pace.window
        server.flying[attempt] = _Watch(server.delivered, saturated, attempt.sent)
        server.flying_bytes += attempt.size
        exchange.attempts.append(attempt)
        if len(exchange.attempts) > 1:
            self._doubled.add(exchange)

    def _watch(self, server: _Server, now: float) -> None:
        """End what was cancelled or has stalled, and ask again for what straggles."""
        patience = server.pace.patience
        for attempt, watch in list(server.flying.items()):
            exchange = attempt.exchange
            if attempt not in server.flying:
                continue
            if attempt.received > watch.received:
                watch.moved, watch.received = now, attempt.received
            silent = now - watch.moved
            resumable = exchange.repeatable and exchange.at > attempt.start
            if exchange.reply.done():
                self._drop(attempt)
            elif silent > STALL_SECONDS or (resumable and silent > _STALL_TO_PATIENCE * patience):
                self._finish(attempt, -1, f"nothing came for {silent:.0f} s")
            elif silent > patience and server.spare >= 1 and _may_double(exchange, attempt):
                server.spare -= 1
                self._enqueue(exchange, first=True)

    def _drop(self, attempt: Attempt) -> _Watch:
        exchange, server = attempt.exchange, self._servers[attempt.exchange.route.origin]
        self._transfers.end(attempt)
        exchange.attempts.remove(attempt)
        if exchange.leader is attempt:
            exchange.leader = None
        server.flying_bytes -= attempt.size
        server.delivered += attempt.received
        return server.flying.pop(attempt)

    def _finish(self, attempt: Attempt, code: int, message: str) -> None:
        exchange, server = attempt.exchange, self._servers[attempt.exchange.route.origin]
        if attempt not in server.flying:
            return
        outcome, now = attempt.outcome(code, message), time.monotonic()
        led, watch = exchange.leader is attempt, self._drop(attempt)
        if isinstance(outcome, Reply) and outcome.status in (429, 503):
            server.pace.refused(len(server.flying) + 1, attempt.sent, now)
        elif isinstance(outcome, Reply) and attempt.answered:
            latency = attempt.answered - attempt.sent
            server.pace.answered(latency, attempt.received, now - attempt.answered)
            delivered = server.delivered - watch.delivered
            server.pace.delivered(delivered / max(now - attempt.sent, 1e-3), watch.saturated)
            server.spare = min(server.spare + _SPARE_FOR_A_REPLY, _SPARE_ATTEMPTS)
        if not led and exchange.leader:
            return
        if (pause := exchange.conclude(attempt, outcome)) is not None:
            heapq.heappush(self._paused, (now + pause, next(self._numbers), exchange))
        for other in exchange.attempts[:] if led or pause is None else ():
            self._drop(other)

    def _fail(self, error: Exception) -> None:
        for server in list(self._servers.values()):
            for attempt in list(server.flying):
                self._drop(attempt)
                attempt.exchange.settle(error)


def _may_double(exchange: Exchange, latest: Attempt) -> bool:
    unanswered = exchange.repeatable and not exchange.leader and not exchange.queued
    return unanswered and latest is exchange.attempts[-1] and len(exchange.attempts) < _MOST_AT_ONCE


class _Engine(Forkable):
    """Starts the thread when it is first needed, in each process.

    A forked child never frees its parent's connections, which would close them for both: the
    frame of the thread that is gone still refers to them.
    """

    def reset(self) -> None:
        self._starting = threading.Lock()
        self._loop: _Loop | None = None

    @property
    def loop(self) -> _Loop:
        with self._starting:
            if self._loop is None:
                self._loop = _Loop()
                run_apart(self._loop.run)
            return self._loop


_engine = _Engine()

# A child would inherit whichever of OpenSSL's locks the thread held.
_outside_fork = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_outside_fork.acquire,
        after_in_parent=_outside_fork.release,
        after_in_child=_outside_fork.release,
    )


def start(method: str, url: str, label: str, **options: Any) -> Future[Reply]:
    """Send a request, retrying whatever a second try may mend. The options are `Exchange`'s.

    Cancelling the future ends the request. Its callbacks must not block.
    """
    exchange = Exchange(method, url, label, **options)
    _engine.loop.post(exchange)
    return exchange.reply


def wait_for(future: Future[Reply]) -> Reply:
    """The reply to a request, which ends if the wait is interrupted."""
    try:
        return result_of(future)
    finally:
        future.cancel()


def request(method: str, url: str, label: str, follow: bool = False, **options: Any) -> Reply:
    """`start` a request and wait for its reply; with ``follow``, for the one after redirects."""
    for _ in range(_REDIRECTS + 1):
        reply = wait_for(start(method, url, label, **options))
        if not (follow and reply.redirects):
            break
        url = urljoin(url, reply.headers["Location"])
    return reply


def pace_of(url: str) -> Pace:
    return _engine.loop.server(route_to(url).origin).pace
