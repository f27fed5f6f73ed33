"""One request: what is accepted as its reply, and when it is tried again."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, InvalidStateError
from dataclasses import dataclass, field
from functools import partial

from hubzarr import limits
from hubzarr._common.progress import count_down
from hubzarr._common.text import format_size, without_secrets
from hubzarr._common.threads import spawn
from hubzarr.errors import DataError, HubError, UnreachableError
from hubzarr.storage.recycling import Recycler
from hubzarr.storage.retries import ATTEMPTS, Retries, asked_wait
from hubzarr.storage.transport import curl
from hubzarr.storage.transport.routes import route_to

ERROR_BODY_BYTES = 2**16

_FEW_ATTEMPTS = 3

_log = logging.getLogger(__name__)


@dataclass
class Span:
    """The bytes to ask for, what to accept in reply, and where they go."""

    start: int
    stop: int
    total: int | None = None  # the file's size, if known
    may_be_whole: bool = False  # a server that ignores ranges is slow, but not at fault
    allocate: Callable[[int], memoryview] = Recycler(0).bytes
    data: memoryview = field(default=memoryview(b""), init=False, repr=False)

    def write(self, at: int, piece: bytes) -> None:
        """Take bytes from the offset ``at`` of the file. After a failure they may come again."""
        if not self.data:  # not sooner, so that a request in the queue holds no memory
            self.data = self.allocate(self.stop - self.start)
        at -= self.start
        self.data[at : at + len(piece)] = piece


class _Headers(Mapping[str, str]):
    """The headers of a reply, by names in any case."""

    def __init__(self, lines: list[bytes]) -> None:
        self.status = 0
        self._values: dict[str, str] = {}
        for line in lines:
            if line.startswith(b"HTTP/"):  # a proxy's own reply comes before the server's
                self.status, self._values = int(line.split()[1]), {}
            elif len(pair := line.decode("latin-1").split(":", 1)) == 2:
                self._values[pair[0].lower()] = pair[1].strip()

    def __getitem__(self, name: str) -> str:
        return self._values[name.lower()]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


@dataclass(frozen=True, repr=False)
class Reply:
    """What a server answered. The bytes of a span are in the span."""

    status: int
    headers: Mapping[str, str]
    body: bytes

    @property
    def redirects(self) -> bool:
        return 300 <= self.status < 400 and "Location" in self.headers


class _BadReply(Exception):
    """A reply that is not what was asked for."""


class Exchange:
    """A request, over all of its attempts.

    Args:
        label: Names the file in errors, since ``url`` may be secret.
        span: A successful reply has exactly these bytes.
        limit: The most bytes that any other body may have.
        patient: If false, a server that does not answer at all is given up on quickly.
        once: Retry nothing, and wait out nothing.
        ahead: Nobody waits for this yet, so other requests go first.
        rationed: The request counts against a rate limit, so it is never sent twice at once.
    """

    def __init__(
        self,
        method: str,
        url: str,
        label: str,
        *,
        headers: Mapping[str, str] | None = None,
        span: Span | None = None,
        form: str | None = None,
        limit: int = ERROR_BODY_BYTES,
        patient: bool = True,
        once: bool = False,
        ahead: bool = False,
        rationed: bool = False,
    ) -> None:
        self.method, self.url, self.label, self.form = method, url, label, form
        self.span, self.limit, self.ahead = span, limit, ahead
        self.route = route_to(url)
        self.repeatable = span is not None and not rationed
        self.reply: Future[Reply] = Future()
        self.attempts: list[Attempt] = []  # under way
        self.leader: Attempt | None = None  # the one whose bytes are taken
        self.queued = False
        self.at = span.start if span else 0  # the bytes before this are in hand
        self._headers = [f"{name}: {value}" for name, value in (headers or {}).items()]
        self._once = once
        self._retries = Retries(1 if once else ATTEMPTS if patient else _FEW_ATTEMPTS)

    def headers(self) -> list[str]:
        ranges = [f"Range: bytes={self.at}-{self.span.stop - 1}"] if self.span else []
        return self._headers + ranges

    def settle(self, outcome: Reply | BaseException) -> None:
        with contextlib.suppress(InvalidStateError):  # it was cancelled
            if isinstance(outcome, Reply):
                self.reply.set_result(outcome)
            else:
                self.reply.set_exception(outcome)

    def conclude(self, attempt: "Attempt", outcome: Reply | Exception) -> float | None:
        """Settle the request with what an attempt gave, or return the pause before the next."""
        retries = self._retries
        if isinstance(outcome, _BadReply):
            cause = str(outcome)
            if self.at > attempt.start:  # a long range that gets on is not given up on
                retries.failures = 0
        elif isinstance(outcome, Reply) and not self._once and _may_pass(outcome.status):
            cause, retries.attempts = f"the server answered {outcome.status}", ATTEMPTS
            if outcome.status == 429:
                cause += " (too many requests)"
            seconds = asked_wait(outcome.headers) if outcome.status in (429, 503) else None
            if seconds and retries.may_wait(seconds):
                spawn(partial(count_down, seconds, "The server's rate limit is reached"))
                return seconds
        else:
            self.settle(outcome)
            return None
        _log.debug("A request for %s failed: %s", self.label, cause)
        if (pause := retries.pause()) is None:
            self.settle(
                UnreachableError(
                    f"Cannot read {self.label} after {retries.failures} attempts: {cause}. "
                    "Check your connection and try again."
                )
            )
        return pause


def _may_pass(status: int) -> bool:
    return status in (408, 429) or status >= 500


class Attempt:
    """One transfer for an exchange. Of two at once, the first to answer leads."""

    def __init__(self, exchange: Exchange) -> None:
        self.exchange, self.start = exchange, exchange.at
        self.size = exchange.span.stop - exchange.at if exchange.span else 0
        self.head: list[bytes] = []
        self.sent = time.monotonic()
        self.answered: float | None = None
        self.received = 0
        self._headers: _Headers | None = None
        self._parts: list[bytes] = []
        self._offset = 0  # of the body's first byte in the file
        self._span: Span | None = None  # if that is what the body has
        self._sized = True  # the headers have shown that the body is the file's
        self._failure: Exception | None = None
        self._enough = False

    def write(self, data: bytes) -> int | None:
        try:
            if self._headers is None:
                self._open()
            at, self.received = self._offset + self.received, self.received + len(data)
            if (span := self._span) is None:
                self._keep(data)
            elif self.start <= at and at + len(data) <= span.stop and self._sized:
                span.write(at, data)
                self.exchange.at = at + len(data)
            else:
                self._cut(span, at, data)
        except Exception as error:  # it must not pass through libcurl
            self._failure = error
        return 0 if self._failure or self._enough else None

    def _open(self) -> _Headers:
        exchange = self.exchange
        self._headers = headers = _Headers(self.head)
        self.answered = time.monotonic()
        if exchange.leader:
            raise _BadReply("another attempt was answered first")
        if headers.status >= 300:
            return headers
        if exchange.span:
            self._accept(exchange.span, headers)
        elif exchange.method != "HEAD" and int(headers.get("Content-Length") or 0) > exchange.limit:
            raise self._too_large()
        exchange.leader = self
        return headers

    def _accept(self, span: Span, headers: _Headers) -> None:
        if headers.status == 206:
            stated, expected = headers.get("Content-Range", ""), f"{self.start}-{span.stop - 1}"
            told, _, total = stated.partition("/")
            whole = span.total is None or total in ("*", str(span.total))
            if told != f"bytes {expected}" or not whole:
                raise _BadReply(f"the server sent {stated!r} where {expected} was asked for")
            self._offset = self.start
        elif not span.may_be_whole and (span.start, span.stop) != (0, span.total):
            raise _BadReply(f"the server ignored the range and answered {headers.status}")
        elif span.total is not None and headers.get("Content-Length") != str(span.total):
            # It may be a proxy's page. Only its size can tell, so a small body is read to its end.
            if "Content-Length" in headers or span.total > limits.GIT_FILE_BYTES:
                raise _something_else(headers)
            self._sized = False
        if headers.get("Content-Encoding", "identity") != "identity":
            raise _BadReply("the server compressed the range, which it was asked not to do")
        self._span = span

    def _cut(self, span: Span, at: int, data: bytes) -> None:
        """Take the span's part of a body that has more."""
        assert self._headers is not None
        end = at + len(data)
        if self._headers.status == 206 or (not self._sized and end > (span.total or 0)):
            self.exchange.at = self.start
            raise _something_else(self._headers)
        if (low := max(at, self.start)) < (high := min(end, span.stop)):
            span.write(low, data[low - at : high - at])
            self.exchange.at = high if self._sized else self.start
        self._enough = self._sized and end >= span.stop

    def _keep(self, data: bytes) -> None:
        if self.exchange.leader is not self:  # nobody reads the page that comes with an error
            self._enough = self.received > ERROR_BODY_BYTES
        elif self.received > self.exchange.limit:
            raise self._too_large()
        else:
            self._parts.append(data)

    def _too_large(self) -> DataError:
        label, limit = self.exchange.label, format_size(self.exchange.limit)
        return DataError(f"{label} is larger than the limit of {limit}.")

    def outcome(self, code: int, message: str) -> Reply | Exception:
        """What came of it, given libcurl's error code, or any other one for a stall."""
        if self._failure:
            return self._failure
        filled = self._span and self.exchange.at >= self._span.stop
        if code and not (filled or self._enough):
            if message.startswith(curl.BAD_PROXY):  # the rest quotes it, with its password
                return HubError(
                    f"Cannot read {self.exchange.label}: the proxy's URL is malformed. Check "
                    "HTTPS_PROXY and HTTP_PROXY, and percent-encode any password in them."
                )
            refusal = f"Cannot read {self.exchange.label}: {without_secrets(message)}."
            if code in curl.UNTRUSTED:
                return HubError(f"{refusal} Point SSL_CERT_FILE at your CA's certificate.")
            if code in curl.MALFORMED:
                return HubError(f"{refusal} Check the URL, and that of any proxy.")
            return _BadReply(without_secrets(message))
        try:
            headers = self._open() if self._headers is None else self._headers
        except (_BadReply, DataError) as error:
            return error
        if self._span and not self._sized and self.received != self._span.total:
            return _something_else(headers)
        if self._span and self._offset + self.received < self._span.stop:
            return _BadReply(f"the server sent {self.received:,} of {self.size:,} bytes")
        return Reply(headers.status, headers, b"".join(self._parts))


def _something_else(headers: _Headers) -> _BadReply:
    return _BadReply(f"the server answered {headers.status} with something else")
