"""What a server's replies have shown of the link, and how to use it. Pure: nothing here waits."""

from collections import deque
from statistics import median

_LEAST_REQUESTS = 16
_BYTES_IN_FLIGHT = 3  # times what the link carries while a request waits for its first byte
_LEAST_PATIENCE = 1.0
_RANGE_BYTES = 2 * 2**20, 8 * 2**20
_MOST_GAP_BYTES = 128 * 2**10
_REQUEST_SECONDS = 0.0002  # of CPU, on both sides
_TELLING_BYTES = 2**18  # a smaller body says nothing of a connection's rate


class Pace:
    """Starts from hopeful guesses, since on a distant link each step up costs a second."""

    def __init__(self, most_connections: int) -> None:
        self._most = most_connections
        self.connections = float(most_connections)
        self.latency = 0.1  # to the first byte, with no queue on the way
        self.rate = 200e6  # of all connections together
        self._stream_rate = 30e6
        self._latencies: deque[float] = deque(maxlen=64)
        self._refused_at = float("-inf")

    def admits(self, requests: int, flying_bytes: int) -> bool:
        """Whether one more request is worth sending beside these."""
        if requests >= int(self.connections):
            return False
        return requests < _LEAST_REQUESTS or flying_bytes < self.window

    @property
    def window(self) -> float:
        """The bytes to have under way."""
        return _BYTES_IN_FLIGHT * self.rate * self.latency

    @property
    def patience(self) -> float:
        """The seconds after which a request with no answer is a straggler."""
        return max(_LEAST_PATIENCE, 1.5 * median(self._latencies or [_LEAST_PATIENCE]))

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
