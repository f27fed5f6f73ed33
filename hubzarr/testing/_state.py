"""Everything the routes share: repos, blobs, tokens and who may do what."""

import re
import secrets
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from hubzarr.testing._blobs import Blobs
from hubzarr.testing._faults import Fault
from hubzarr.testing._http import Exchange, Refusal
from hubzarr.testing._links import Signer
from hubzarr.testing._log import Request
from hubzarr.testing._repo import Repo
from hubzarr.testing._tree import Folder, GitFile
from hubzarr.testing._xet import Xet

USER = "local-user"
_REPO_ID = re.compile(r"\w[\w.-]{0,95}/\w[\w.-]{0,95}", re.ASCII)

Access = Literal["browse", "download", "write"]


class Controls(Protocol):
    """The attributes of `LocalHub` that a test may replace while it serves."""

    latency: float
    link_lifetime: float
    requests: list[Request]
    faults: list[Fault]
    on_commit: Callable[[str, str, str], object] | None
    on_bucket_change: Callable[[str, str], object] | None


class BucketFile(NamedTuple):
    """A file in a bucket, whose bytes lie among the blobs."""

    xet_hash: str
    sha256: str
    size: int


@dataclass
class Bucket:
    """A Storage Bucket."""

    id: str
    private: bool = False
    files: dict[str, BucketFile] = field(default_factory=dict)


@dataclass
class Allowances:
    """The limits that vary with an account's plan and the Hub's load."""

    storage_bytes: float = inf  # of one repo
    repo_files: float = inf
    timely_operations: float = inf  # a larger commit times out
    lands_late: bool = False  # whether it then lands all the same
    bucket_page: int = 1000  # the entries in one reply of a listing
    links_follow_paths: bool = False  # whether an old link serves a bucket's new file


class HubState:
    """All that one hub holds."""

    def __init__(
        self, controls: Controls, folder: Path, *, xet: bool, honour_gitattributes: bool
    ) -> None:
        self.controls = controls
        self.endpoint = ""
        self.cdn = ""
        # Random, because clients cache by URL and token, and a later hub may get the same port.
        self.token = f"hf_write{secrets.token_hex(12)}"
        self.read_token = f"hf_read{secrets.token_hex(12)}"
        self.lock = threading.RLock()
        self.repos: dict[str, Repo] = {}
        self.blobs = Blobs(folder / "blobs")
        self.xet = Xet(folder / "cas", self.blobs) if xet else None
        self.buckets: dict[str, Bucket] = {}
        self.bucket_xet = Xet(folder / "bucket-cas", self.blobs)  # buckets know no other way
        self.downloads = Signer()
        self.uploads = Signer()
        self._honour_gitattributes = honour_gitattributes
        self.allowances = Allowances()

    def renew_token(self) -> str:
        """Replace the write token, as happens to a browser login or a CI token."""
        self.token = f"hf_write{secrets.token_hex(12)}"
        return self.token

    def create_repo(self, repo_id: str, *, private: bool = False, gated: bool = False) -> Repo:
        """Return the repo of that name, which is left as it is if it exists."""
        if not _REPO_ID.fullmatch(repo_id):
            raise Refusal(400, f"The repo id is {repo_id!r}, expected 'namespace/name'")
        with self.lock:
            if repo_id not in self.repos:
                self.repos[repo_id] = Repo(repo_id, private=private, gated=gated)
            return self.repos[repo_id]

    def role(self, exchange: Exchange) -> str | None:
        """Return "write", "read", or None for an anonymous request."""
        header = exchange.headers.get("authorization")
        roles = {f"Bearer {self.token}": "write", f"Bearer {self.read_token}": "read"}
        if header is not None and header not in roles:
            raise Refusal(401, "Invalid credentials in Authorization header")
        return roles[header] if header else None

    def require_storage(self, repo: Repo, more: int = 0) -> None:
        with self.lock:
            if sum(repo.blobs.values()) + more >= self.allowances.storage_bytes:
                raise Refusal(403, "Repository storage limit reached, please upgrade your plan")

    def require_writer(self, exchange: Exchange) -> None:
        role = self.role(exchange)
        if role is None:
            raise Refusal(401, "Invalid username or password.")
        if role != "write":
            raise Refusal(403, "You must use a write token to change a repository")

    def open_repo(self, exchange: Exchange, repo_id: str, access: Access) -> Repo:
        role = self.role(exchange)
        repo = self.repos.get(repo_id)
        if repo is None or (repo.private and not role):
            raise Refusal(404 if role else 401, "Repository not found", "RepoNotFound")
        if access == "write":
            self.require_writer(exchange)
        elif access == "download" and repo.gated and role != "write":
            raise Refusal(403 if role else 401, f"Access to {repo_id} is restricted", "GatedRepo")
        return repo

    def open_bucket(self, exchange: Exchange, bucket_id: str, access: Access) -> Bucket:
        role, bucket = self.role(exchange), self.buckets.get(bucket_id)
        if bucket is None or (bucket.private and not role):
            raise Refusal(404 if role else 401, "Bucket not found", "RepoNotFound")
        if access == "write":
            self.require_writer(exchange)
        return bucket

    def gitattributes(self, root: Folder) -> str:
        return root.text(".gitattributes") if self._honour_gitattributes else ""

    def xet_hash(self, file: GitFile) -> str | None:
        return self.xet.hashes.get(file.sha256) if self.xet and file.sha256 else None

    def drop_uncommitted(self) -> None:
        with self.lock:
            if self.xet:
                self.xet.drop_uploads()
            for repo in self.repos.values():
                repo.drop_uncommitted()
            kept = {sha256 for repo in self.repos.values() for sha256 in repo.blobs}
            files = (file for bucket in self.buckets.values() for file in bucket.files.values())
            self.blobs.keep_only(kept | {file.sha256 for file in files})


@dataclass(slots=True)
class Call:
    """A request to one repo. `args` holds the path segments after the route's name."""

    state: HubState
    exchange: Exchange
    repo: Repo
    args: list[str]

    @property
    def name(self) -> str:
        """The revision, branch or tag that the route ends with."""
        return "/".join(self.args) or "main"
