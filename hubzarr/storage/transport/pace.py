"""What a server's replies have shown of the link, and how to use it. Pure: nothing here waits."""

import math
from collections import deque

_LEAST_REQUESTS = 16
_BYTES_IN_FLIGHT = 3  # times what the link carries while a request waits for its first byte
_LEAST_LEAD_BYTES = 64 * 2**20
_LEAST_PATIENCE = 0.75
_RANGE_BYTES = 4 * 2**20, 8 * 2**20
_MOST_GAP_BYTES = 128 * 2**10
_REQUEST_SECONDS = 0.0002  # of CPU, on both sides
_HANDSHAKE_SECONDS = 0.003
_TELLING_BYTES = 2**18  # a smaller body says nothing of a connection's rate


class Pace:
    """Starts from hopeful guesses, since on a distant link each step up costs a second."""

    def __init__(self, most_connections: int, encrypted: bool) -> None:
        self._most, self._opened = most_connections, 0
        self._connect_seconds = _HANDSHAKE_SECONDS if encrypted else _REQUEST_SECONDS
        self.connections = float(most_connections)
        self.latency = 0.1  # to the first byte, with no queue on the way
        self.rate = 200e6  # of all connections together
        self._stream_rate = 30e6
        self._latencies: deque[float] = deque(maxlen=64)
        self._refused_at = float("-inf")

    def admits(self, requests: int, flying_bytes: int, waiting: int) -> bool:
        """Whether one more request is worth sending beside these."""
        if requests >= int(self.connections):
            return False
        if requests >= _LEAST_REQUESTS and flying_bytes >= self.window:
            return False
        # A new connection must save more waiting than it costs to make.
        latency = self.latency if self._latencies else _LEAST_PATIENCE
        worthwhile = math.sqrt((requests + waiting) * latency / self._connect_seconds)
        if requests >= max(self._opened, worthwhile, _LEAST_REQUESTS):
            return False
        self._opened = max(self._opened, requests + 1)
        return True

    @property
    def window(self) -> float:
        """The bytes to have under way."""
        return _BYTES_IN_FLIGHT * self.rate * self.latency

    @property
    def lead(self) -> float:
        """The bytes to ask for ahead of their use. More would only take memory."""
        return max(_BYTES_IN_FLIGHT * self.rate * self._slow_latency, _LEAST_LEAD_BYTES)

    @property
    def _slow_latency(self) -> float:
        """What nine replies in ten keep within."""
        latencies = sorted(self._latencies)
        return latencies[len(latencies) * 9 // 10] if latencies else _LEAST_PATIENCE

    @property
    def patience(self) -> float:
        """The seconds after which a request with no answer is a straggler."""
        return max(_LEAST_PATIENCE, 1.15 * self._slow_latency)

    @property
    def range_bytes(self) -> int:
        """Large enough for few requests to straggle, and still quick beside the wait for it."""
        least, most = _RANGE_BYTES
        return int(min(max(self._stream_rate * self.latency / 4, least), most))

    @property
    def gap_bytes(self) -> int:
        """The bytes that take as long as one more request among many."""
        seconds = self.latency / self.connections + _REQUEST_SECONDS
        return int(min(self.rate * seconds, _MOST_GAP_BYTES))

    def answered(self, latency: float, size: int, seconds: float) -> None:
        """A request has had ``size`` bytes in the ``seconds`` after its first."""
        self._latencies.append(latency)
        self.latency = min(self._latencies)
        self.connections = min(self.connections + 0.25, self._most)
        if size >= _TELLING_BYTES and seconds > 0:
            self._stream_rate += (
                min(size / seconds, 2 * self._stream_rate) - self._stream_rate
            ) / 16

    def delivered(self, rate: float, saturated: bool) -> None:
        """A low rate counts only if more was wanted than was under way."""
        if saturated or rate > self.rate:
            self.rate += (rate - self.rate) / 16

    def refused(self, requests: int, sent: float, now: float) -> None:
        """The server is overloaded. Requests from before the last refusal tell nothing new."""
        if sent > self._refused_at:
            self.connections = max(min(self.connections, max(requests, 4)) / 2, 1)
            self._refused_at = now
