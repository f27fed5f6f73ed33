"""Ask the Hub where a file is: each time, that costs a rate-limited request."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import urljoin, urlsplit

from huggingface_hub import constants

from hubzarr import limits
from hubzarr._common.threads import Memo
from hubzarr._common.version import VERSION
from hubzarr.errors import HubError, UnreachableError
from hubzarr.storage import transport
from hubzarr.storage.hashes import File, changed
from hubzarr.storage.hub.address import Address, NoSuchRevisionError
from hubzarr.storage.retries import ATTEMPTS, Retries

_REDIRECTS = 5
_NOT_FOUND_ATTEMPTS = 3


@dataclass(frozen=True, repr=False)
class Link:
    """Where a file can be fetched from, and what the Hub says it is."""

    url: str  # a credential: never log or keep it
    on_hub: bool
    file: File | None


class Resolver:
    """Follows the Hub's redirects, and sends the token to the Hub alone."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self._secret: Memo[str | None] = Memo()

    def on_hub(self, url: str) -> bool:
        return urlsplit(url)[:2] == urlsplit(self.address.endpoint)[:2]

    def label(self, path: str) -> str:
        return f"{self.address.repo_id}/{path}"

    def request(self, method: str, url: str, path: str, **options: Any) -> transport.Reply:
        if constants.HF_HUB_OFFLINE:
            raise UnreachableError(
                f"Cannot read {self.label(path)}: HF_HUB_OFFLINE is set. Unset it, or use "
                "streaming=False with files that were downloaded before."
            )
        headers = {"User-Agent": f"hubzarr/{VERSION}"}
        if self.on_hub(url) and (secret := self._secret.get(None, self.address.secret)):
            headers["Authorization"] = f"Bearer {secret}"
        return transport.request(method, url, self.label(path), headers=headers, **options)

    def refuse(self, reply: transport.Reply, revision: str, path: str) -> HubError:
        error = self.address.refusal(reply.status, reply.headers.get("X-Error-Code"), revision)
        if error is None or reply.status == 402:
            return HubError(
                f"Cannot read {self.label(path)}. "
                + str(error or f"The Hub answered {reply.status}: check your access and try again.")
            )
        return error

    def download(self, revision: str, path: str) -> tuple[bytes | None, str | None]:
        """A small file, or None if there is none, and the commit that ``revision`` is at."""
        url, commit = self.address.resolve_url(revision, path), None
        for _ in range(_REDIRECTS + ATTEMPTS):
            reply = self.request("GET", url, path, limit=limits.METADATA_BYTES)
            commit = commit or reply.headers.get("X-Repo-Commit")
            if reply.status == 200:
                return reply.body, commit
            if 300 <= reply.status < 400 and "Location" in reply.headers:
                url = urljoin(url, reply.headers["Location"])
            elif not self.on_hub(url) and reply.status != 402:
                url = self.address.resolve_url(commit or revision, path)  # the link has expired
            elif _is_absent(reply):
                return None, commit
            else:
                break
        raise self.refuse(reply, revision, path)

    def commit_with(self, revision: str, path: str, patient: bool) -> str | None:
        """The commit that ``revision`` is at, or None if that has no such file."""
        url = self.address.resolve_url(revision, path)
        for _ in range(_REDIRECTS):
            reply = self.request("HEAD", url, path, patient=patient)
            if _is_absent(reply):
                return None
            if reply.status < 400 and "X-Repo-Commit" in reply.headers:
                return reply.headers["X-Repo-Commit"]
            if "Location" not in reply.headers:
                break
            url = urljoin(url, reply.headers["Location"])  # the repo was renamed
        raise self.refuse(reply, revision, path)

    def resolve(self, commit: str, path: str) -> Link:
        # With a Range header, the link would be valid for that range alone.
        url, misses = self.address.resolve_url(commit, path), Retries(_NOT_FOUND_ATTEMPTS, pace=2)
        for _ in range(_REDIRECTS + _NOT_FOUND_ATTEMPTS):
            reply = self.request("HEAD", url, path)
            if reply.status == 200:
                return Link(url, True, _stated_file(path, reply, "Content-Length"))
            if 300 <= reply.status < 400 and "Location" in reply.headers:
                location = reply.headers["Location"]
                url = location if "://" in location else urljoin(url, location)
                if not self.on_hub(url) or "X-Repo-Commit" in reply.headers:  # else it was renamed
                    return Link(url, self.on_hub(url), _stated_file(path, reply, "X-Linked-Size"))
                continue
            error = self.refuse(reply, commit, path)
            if isinstance(error, NoSuchRevisionError):
                raise self.address.lost_commit(commit)
            if reply.status != 404 or type(error) is not HubError:
                raise error
            if not misses.again():
                break
        raise changed(self.label(path), "is missing")


def _is_absent(reply: transport.Reply) -> bool:
    return reply.status == 404 and reply.headers.get("X-Error-Code") in (None, "EntryNotFound")


def _stated_file(path: str, reply: transport.Reply, size_header: str) -> File | None:
    tag = reply.headers.get("X-Linked-Etag") or (reply.status == 200 and reply.headers.get("ETag"))
    digest, size = (tag or "").removeprefix("W/").strip('"'), reply.headers.get(size_header, "")
    if not digest and not size:
        return None
    in_git = reply.status == 307 or len(digest) != 64  # a blob id may have 64 digits too
    hashes = (None, digest or None) if in_git else (digest, None)
    return File(path, int(size) if size.isdigit() else -1, *hashes)
