"""Ask the Hub where a file is: each time, that costs a rate-limited request."""

import re
from concurrent.futures import Future
from dataclasses import astuple, dataclass, field
from typing import Any
from urllib.parse import urljoin, urlsplit

from huggingface_hub import constants

from hubzarr import limits
from hubzarr._common import jsonio
from hubzarr._common.memo import Memo
from hubzarr._common.version import VERSION
from hubzarr.errors import DataError, HubError, UnreachableError
from hubzarr.storage import transport
from hubzarr.storage.hashes import File, changed
from hubzarr.storage.hub import sharing
from hubzarr.storage.hub.address import Address, NoSuchRevisionError
from hubzarr.storage.retries import Retries
from hubzarr.storage.transport import Reply

PUBLIC_HUB = "https://huggingface.co"  # where a mirror sends what it does not serve itself
DOWNLOAD_ATTEMPTS = 3

_REDIRECTS = 5
_NOT_FOUND_ATTEMPTS = 3


@dataclass(frozen=True)
class Link:
    """Where a file can be fetched from, and what the Hub says it is."""

    url: str = field(repr=False)  # a credential: never log or keep it
    on_hub: bool  # and not on its CDN
    commit: str | None
    file: File  # without the hash, or with a size of -1, where the Hub does not say

    def denies(self, file: File) -> bool:
        stated = self.file if self.file.size >= 0 else self.file._replace(size=file.size)
        return stated.matches(file) is False


class Resolver:
    """Follows the Hub's redirects, and sends the token to the Hub alone."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self._secret: Memo[str | None] = Memo()

    def label(self, path: str) -> str:
        return f"{self.address.label}/{path}"

    def _is_hub(self, url: str) -> bool:
        return _origin(url) in (_origin(self.address.endpoint), _origin(PUBLIC_HUB))

    def _token(self) -> str | None:
        return self._secret.get(None, self.address.secret)

    def start(self, method: str, url: str, path: str, **options: Any) -> Future[Reply]:
        """Send one request, without waiting for it."""
        if constants.HF_HUB_OFFLINE:
            raise UnreachableError(
                f"Cannot read {self.label(path)}: HF_HUB_OFFLINE is set. Unset it, or use "
                "streaming=False with files that were downloaded before."
            )
        headers, on_hub = {"User-Agent": f"hubzarr/{VERSION}"}, self._is_hub(url)
        if on_hub and (secret := self._token()):
            if not (secret.isascii() and secret.isprintable()):
                raise HubError("The token has characters that no token has. Copy it again.")
            headers["Authorization"] = f"Bearer {secret}"
        if (options.get("form") or "").startswith("{"):
            headers["Content-Type"] = "application/json"
        label = self.label(path)
        return transport.start(method, url, label, headers=headers, rationed=on_hub, **options)

    def _send(
        self, method: str, url: str, path: str, sent: Future[Reply] | None = None, **options: Any
    ) -> Reply:
        secret = self._token() if self._is_hub(url) else None
        reply = transport.wait_for(sent or self.start(method, url, path, **options))
        if reply.status in (401, 403, 404) and self._is_hub(url):
            self._secret.discard(None, secret)  # tokens expire, and the machine may have a new one
            if self._token() != secret or sent:  # what was sent earlier may bear an older one
                return transport.wait_for(self.start(method, url, path, **options))
        return reply

    def fetch(
        self, url: str, path: str, sent: Future[Reply] | None = None, **options: Any
    ) -> Reply:
        """What a link leads to. Its request may have been ``sent`` already."""
        for _ in range(_REDIRECTS):
            reply = self._send("GET", url, path, sent, **options)
            if not reply.redirects:
                break
            url, sent = urljoin(url, reply.headers["Location"]), None
        return reply

    def ask_once(self, url: str, form: str | None) -> Reply:
        """The first answer of the Hub's API, be it a refusal, to a GET or to a form or JSON."""
        method, limit = "GET" if form is None else "POST", limits.METADATA_BYTES
        for _ in range(_REDIRECTS):
            reply = self._send(method, url, "", form=form, limit=limit, once=True)
            if not reply.redirects:
                break
            url = urljoin(url, reply.headers["Location"])
        return reply

    def refuse(self, reply: Reply, revision: str, path: str) -> HubError:
        error = self.address.refusal(reply.status, reply.headers.get("X-Error-Code"), revision)
        if error is None or reply.status == 402:
            return HubError(
                f"Cannot read {self.label(path)}. "
                + str(error or f"The Hub answered {reply.status}: check your access and try again.")
            )
        return error

    def _ask(
        self, method: str, revision: str, path: str, **options: Any
    ) -> tuple[Link, Reply] | None:
        """The Hub's own answer, past any mirror or new name of the repo; None for no such file."""
        url = self.address.resolve_url(revision, path)
        for _ in range(_REDIRECTS):
            reply = self._send(method, url, path, **options)
            commit = reply.headers.get("X-Repo-Commit")
            if reply.status == 200:
                return Link(url, True, commit, self._stated(path, reply)), reply
            if not reply.redirects:
                break
            asked, url = url, urljoin(url, reply.headers["Location"])
            if self._describes(reply):
                on_hub = _origin(url) == _origin(asked)
                return Link(url, on_hub, commit, self._stated(path, reply)), reply
        if reply.status == 404 and reply.headers.get("X-Error-Code") in (None, "EntryNotFound"):
            return None
        raise self.refuse(reply, revision, path)

    def _describes(self, reply: Reply) -> bool:
        """Whether a redirect leads to the file's bytes, and not to another name of it."""
        return "X-Repo-Commit" in reply.headers or "X-Linked-Etag" in reply.headers

    def _stated(self, path: str, reply: Reply) -> File:
        return _stated_file(path, reply)

    def find(self, revision: str, path: str, patient: bool = True) -> Link | None:
        # With a Range header, the link would be valid for that range alone.
        answer = self._ask("HEAD", revision, path, patient=patient)
        return answer[0] if answer else None

    def resolve(self, commit: str, path: str) -> Link:
        """The link of a file that must be there, from another process if that has asked for it."""

        def ask() -> list[Any]:
            return list(astuple(self._resolve(commit, path)))

        key = jsonio.fingerprint([self.address.resolve_url(commit, path), commit, self._token()])
        url, on_hub, found, file = sharing.once(key, ask)
        return Link(url, on_hub, found, File(*file))

    def _resolve(self, commit: str, path: str) -> Link:
        misses = Retries(_NOT_FOUND_ATTEMPTS, pace=2)
        try:
            while (link := self.find(commit, path)) is None:
                if not misses.again():
                    raise changed(self.label(path), "is missing")
        except NoSuchRevisionError:
            raise self.address.lost_commit(commit) from None
        return link

    def download(self, revision: str, path: str) -> tuple[bytes, Link] | None:
        """A small file that has the hash which the Hub states, or None if there is no such file."""
        refusals, mismatches = Retries(), Retries(DOWNLOAD_ATTEMPTS)
        while answer := self._ask("GET", revision, path, limit=limits.METADATA_BYTES):
            link, reply = answer
            if reply.status != 200:
                reply = self.fetch(link.url, path, limit=limits.METADATA_BYTES)
            if reply.status != 200:  # most likely the link has expired
                if reply.status == 402 or not refusals.again():
                    raise self.refuse(reply, revision, path)
            elif not link.denies(File.of_bytes(path, reply.body)):
                return reply.body, link
            elif not mismatches.again():
                raise arrives_damaged(self.label(path))
        return None


def arrives_damaged(label: str) -> DataError:
    return DataError(
        f"{label} arrived damaged {DOWNLOAD_ATTEMPTS} times: its bytes do not have the hash that "
        "is on record. Nothing of it was kept. Try again, if you can without a proxy or a mirror."
    )


def _origin(url: str) -> tuple[str, ...]:
    return urlsplit(url)[:2]


def _stated_file(path: str, reply: Reply) -> File:
    tag, size = reply.headers.get("X-Linked-Etag"), reply.headers.get("X-Linked-Size")
    if reply.status == 200:
        if "Content-Encoding" not in reply.headers:
            size = size or reply.headers.get("Content-Length")
        if "X-Repo-Commit" in reply.headers:  # the ETag of any other server is no hash of the file
            tag = tag or reply.headers.get("ETag")
    match = re.fullmatch(r'(?:W/)?"?([0-9a-f]{40}|[0-9a-f]{64})"?', tag or "")
    digest = match[1] if match else None
    in_git = reply.status == 307 or len(digest or "") != 64  # a blob id may have 64 digits too
    hashes = (None, digest) if in_git else (digest, None)
    return File(path, int(size) if size and size.isdigit() else -1, *hashes)
