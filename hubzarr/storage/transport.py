"""HTTP requests that outlast a flaky network and never return the wrong bytes.

This uses urllib3, not the Hub client's httpx2, which costs several times the CPU on a
large body.
"""

import io
import logging
import os
import urllib.request
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote, urlsplit

import urllib3

from hubzarr import limits
from hubzarr._common.text import format_size, without_secrets
from hubzarr._common.threads import MAX_THREADS, Forkable, Memo
from hubzarr.errors import DataError, HubError, UnreachableError
from hubzarr.storage import certificates
from hubzarr.storage.retries import ATTEMPTS, Retries, asked_wait

STALL_SECONDS = 15.0

_FEW_ATTEMPTS = 3
_ERROR_BODY_BYTES = 2**16
_REDIRECTS_ONLY = urllib3.Retry(
    connect=0, read=0, other=0, redirect=5, respect_retry_after_header=False
)


class _NoSignedLinks(logging.Filter):
    """HTTP clients log the URLs that they ask for, and a signed link is a credential."""

    def filter(self, record: logging.LogRecord) -> bool:
        if "?" in (message := record.getMessage()):
            record.msg, record.args = without_secrets(message), ()
        return True


for _name in (
    *("urllib3.connectionpool", "urllib3.poolmanager", "urllib3.connection"),
    *("httpx", "httpx2", "huggingface_hub.utils._http"),  # these see the links of uploads
):
    logging.getLogger(_name).addFilter(_NoSignedLinks())


@dataclass
class Span:
    """The bytes to ask for, and what to accept in reply."""

    start: int
    stop: int
    total: int | None = None  # the file's size, if known
    may_be_whole: bool = False  # a server that ignores ranges is slow, but not at fault
    cuts: Sequence[int] = ()  # where to cut the body into pieces for `receive`; `stop` comes last
    receive: Callable[[bytes], object] | None = None
    """Takes each piece as it arrives. ``start`` then moves on, so a retry asks for the rest."""


@dataclass(frozen=True, repr=False)
class Reply:
    """What a server answered."""

    status: int
    headers: Mapping[str, str]
    body: bytes


class _BadReply(Exception):
    """A reply that is not what was asked for."""


class _Connections(Forkable):
    """A pool for each server and each setting of proxies and certificates."""

    def reset(self) -> None:
        self._managers: Memo[urllib3.PoolManager] = Memo()

    def manager(self, url: str) -> urllib3.PoolManager:
        parts = urlsplit(url)
        # Reading all of the environment on each request would cost more than the request.
        names = ("https_proxy", "http_proxy", "all_proxy", "no_proxy")
        proxies = tuple(os.environ.get(name) or os.environ.get(name.upper()) for name in names)
        key = parts.scheme, parts.netloc, proxies, certificates.chosen()
        return self._managers.get(key, lambda: _manager(parts.scheme, parts.netloc))


def _manager(scheme: str, host: str) -> urllib3.PoolManager:
    manager = _route(scheme, host)
    if scheme == "https":
        certificates.secure(manager)
    return manager


def _route(scheme: str, host: str) -> urllib3.PoolManager:
    options: dict[str, Any] = {"maxsize": MAX_THREADS + 32}
    proxies = urllib.request.getproxies()
    proxy = proxies.get(scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(host):
        return urllib3.PoolManager(**options)
    parts = urlsplit(proxy := proxy if "://" in proxy else f"http://{proxy}")
    if parts.scheme not in ("http", "https"):
        raise HubError(
            f"The proxy {without_secrets(proxy)} is no HTTP proxy. Set HTTPS_PROXY to one."
        )
    if parts.username:
        login = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
        options["proxy_headers"] = urllib3.make_headers(proxy_basic_auth=login)
    return urllib3.ProxyManager(proxy, **options)


_connections = _Connections()


def request(
    method: str,
    url: str,
    label: str,
    *,
    headers: Mapping[str, str] | None = None,
    span: Span | None = None,
    follow: bool = False,
    limit: int = _ERROR_BODY_BYTES,
    patient: bool = True,
    once: bool = False,
    form: str | None = None,
) -> Reply:
    """Send a request, retrying whatever a second try may mend.

    ``label`` names the file in errors, since ``url`` may be secret. A successful reply to a
    ``span`` holds exactly its bytes; any other body may have ``limit`` bytes at most.
    Unless ``patient``, a server that does not answer at all is given up on quickly.
    With ``once``, nothing is retried or waited out.
    """
    sent = {"Accept-Encoding": "identity", **(headers or {})}
    if form is not None:
        sent["Content-Type"] = "application/x-www-form-urlencoded"
    retries = Retries(1 if once else ATTEMPTS if patient else _FEW_ATTEMPTS)
    while True:
        start = span and span.start
        if span:
            sent["Range"] = f"bytes={span.start}-{span.stop - 1}"
        try:
            reply = _attempt(method, url, label, sent, span, follow, limit, form)
        except (urllib3.exceptions.HTTPError, OSError, _BadReply) as error:
            cause = without_secrets(getattr(error, "reason", None) or error)
            if "CERTIFICATE_VERIFY_FAILED" in cause:
                raise HubError(
                    f"Cannot read {label}: {cause}. Point SSL_CERT_FILE at your CA's certificate."
                ) from None
            if span and span.start != start:  # a long range that gets on is not given up on
                retries.failures = 0
        else:
            if once or (reply.status not in (408, 429) and reply.status < 500):
                return reply
            cause, retries.attempts = f"the server answered {reply.status}", ATTEMPTS
            if reply.status == 429:
                cause += " (too many requests)"
                seconds = asked_wait(reply.headers)
                if seconds and retries.wait_out(seconds, "The server's"):
                    continue
        if not retries.again():
            raise UnreachableError(
                f"Cannot read {label} after {retries.failures} attempts: {cause}. "
                "Check your connection and try again."
            )


def _attempt(
    method: str,
    url: str,
    label: str,
    headers: dict[str, str],
    span: Span | None,
    follow: bool,
    limit: int,
    form: str | None,
) -> Reply:
    response: Any = _connections.manager(url).urlopen(
        method,
        url,
        body=form,
        headers=headers,
        redirect=follow,
        retries=_REDIRECTS_ONLY if follow else False,
        timeout=STALL_SECONDS,
        preload_content=False,
    )
    try:
        if span and response.status < 300:
            body = _read_span(response, span)
        else:
            limit = limit if response.status < 300 else _ERROR_BODY_BYTES
            stated = int(response.headers.get("Content-Length") or 0) * (method != "HEAD")
            large = stated > limit and response.status < 300
            body = b"" if large else b"".join(_read_up_to(response, limit))
            if large or (len(body) > limit and response.status < 300):
                raise DataError(f"{label} is larger than the limit of {format_size(limit)}.")
    except BaseException:
        response.close()
        raise
    finally:
        if not response.isclosed():  # unread bytes would spoil the connection
            response.close()
        response.release_conn()
    return Reply(response.status, response.headers, body)


def _read_up_to(response: Any, limit: int) -> list[bytes]:
    parts, size = [], 0
    while size <= limit and (part := response.read(2**20)):
        parts.append(part)
        size += len(part)
    return parts


def _read_span(response: Any, span: Span) -> bytes:
    skip = 0
    if response.status == 206:
        stated = response.headers.get("Content-Range", "")
        expected = f"bytes {span.start}-{span.stop - 1}/"
        if not stated.startswith(expected) or (
            span.total is not None and stated[len(expected) :] not in ("*", str(span.total))
        ):
            raise _BadReply(f"the server sent {stated!r} where {expected[:-1]!r} was asked for")
    elif span.may_be_whole or (span.start, span.stop) == (0, span.total):
        skip, length = span.start, response.headers.get("Content-Length")
        if span.total is not None and length != str(span.total):
            # It may be a proxy's page. Only its size can tell, so a small body is read to its end.
            small = length is None and span.total <= limits.GIT_FILE_BYTES
            body = b"".join(_read_up_to(response, span.total)) if small else b""
            if len(body) != span.total:
                raise _BadReply(f"the server answered {response.status} with something else")
            response = urllib3.HTTPResponse(io.BytesIO(body), preload_content=False)
    else:
        raise _BadReply(f"the server ignored the range and answered {response.status}")
    if response.headers.get("Content-Encoding", "identity") != "identity":
        raise _BadReply("the server compressed the range, which it was asked not to do")
    while skip and (part := response.read(min(skip, 2**20), decode_content=False)):
        skip -= len(part)
    if span.receive is None:
        return _read_exactly(response, span.stop - span.start)
    for cut in [cut for cut in span.cuts if cut > span.start]:
        span.receive(_read_exactly(response, cut - span.start))
        span.start = cut
    return b""


def _read_exactly(response: Any, size: int) -> bytes:
    body: bytes = response.read(size, decode_content=False)
    if len(body) != size:
        raise _BadReply(f"the server sent {len(body):,} of {size:,} bytes")
    return body
