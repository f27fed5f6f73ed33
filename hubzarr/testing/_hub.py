"""The public face of the stand-in."""

import os
import shutil
import ssl
import tempfile
import weakref
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from hubzarr.testing import _buckets, _clients, _contents
from hubzarr.testing._faults import Fault
from hubzarr.testing._log import Request, longest_chain
from hubzarr.testing._repo import HEADS
from hubzarr.testing._service import Service
from hubzarr.testing._state import HubState


class LocalHub:
    """A stand-in for the Hub's dataset repos, buckets and CDN, on two loopback ports.

    As a context manager it serves, and points this process and its children at itself::

        with LocalHub() as hub:
            hub.put("me/data", Path("data.zarr"))
            group = zarr.open("hf://datasets/me/data", mode="r")

    `start` and `close` serve without touching the environment. Closing deletes the large files.

    Args:
        latency: Seconds added to every request.
        xet: Have clients upload through Xet instead of LFS.
        ssl_context: A server-side context with a certificate for 127.0.0.1, to serve https.
        honour_gitattributes: If false, only size and content decide what goes to LFS.

    Attributes:
        latency: As above. Like the other attributes, it can be set at any time.
        link_lifetime: Seconds for which a new CDN link works.
        requests: The log. A request is in it before its client has the whole reply.
        faults: The failures to inject.
        on_commit: Called with the repo id, branch and sha after a commit made over HTTP has
            landed and before its reply is sent. It may make requests of its own.
        on_bucket_change: Called likewise with the bucket id and the path, after each operation
            of a batch.
    """

    def __init__(
        self,
        latency: float = 0.0,
        xet: bool = False,
        ssl_context: ssl.SSLContext | None = None,
        honour_gitattributes: bool = True,
    ) -> None:
        self.latency = latency
        self.link_lifetime: float = 3600
        self.requests: list[Request] = []
        self.faults: list[Fault] = []
        self.on_commit: Callable[[str, str, str], object] | None = None
        self.on_bucket_change: Callable[[str, str], object] | None = None
        self._ssl_context = ssl_context
        self._folder = Path(tempfile.mkdtemp(prefix="hubzarr-hub-"))
        self._remove_folder = weakref.finalize(self, _remove, self._folder, os.getpid())
        self._state = HubState(
            self, self._folder, xet=xet, honour_gitattributes=honour_gitattributes
        )
        self._service: Service | None = None
        self._undo = ExitStack()

    def __enter__(self) -> Self:
        self.start()
        try:
            self._undo.enter_context(_clients.redirected(self.environ))
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def start(self) -> None:
        """Begin serving, unless it already is."""
        if not self._remove_folder.alive:
            raise RuntimeError("this LocalHub is closed; make a new one")
        if self._service is None:
            self._service = Service(self._state, self._ssl_context)

    def close(self) -> None:
        """Stop serving, end open connections and stalls, and restore the environment."""
        # The server goes first: a callback still running must not find the real Hub.
        if self._service:
            self._service.close()
        self._undo.close()
        self._remove_folder()

    @property
    def endpoint(self) -> str:
        if self._service is None:
            raise RuntimeError("this LocalHub has no endpoint until it is started")
        return self._state.endpoint

    @property
    def token(self) -> str:
        """A token that may read and write every repo."""
        return self._state.token

    @property
    def read_token(self) -> str:
        """A token that may read private repos, but neither write nor download from gated ones."""
        return self._state.read_token

    @property
    def environ(self) -> dict[str, str]:
        """The variables to add to a subprocess's environment to point it at this hub."""
        xet = self._state.xet is not None
        return _clients.environment(self.endpoint, self.token, self._folder / "home", xet=xet)

    @property
    def repos(self) -> list[str]:
        """The ids of all repos, oldest first."""
        return list(self._state.repos)

    def create_repo(self, repo_id: str, private: bool = False, gated: bool = False) -> None:
        """Create a repo with the usual `.gitattributes`, or set who may read an existing one."""
        with self._state.lock:
            repo = self._state.create_repo(repo_id, private=private, gated=gated)
            repo.private, repo.gated = private, gated

    def put(
        self, repo_id: str, files: Mapping[str, bytes | None] | Path, revision: str = "main"
    ) -> str:
        """Commit without HTTP, limits or `on_commit`, and return the new sha.

        `files` maps paths to contents (None deletes), or is a folder whose files are all added.
        A missing repo is created, and a missing branch starts from `main`.
        """
        sources = _contents.folder_files(files) if isinstance(files, Path) else files
        return _contents.put(self._state, repo_id, sources, revision).sha

    def files(self, repo_id: str, revision: str = "main") -> Mapping[str, bytes]:
        """Return a revision's files, read on demand. Raises `LookupError` if there is none."""
        return _contents.Contents(self._state.repos[repo_id].at(revision).root, self._state.blobs)

    def put_bucket(self, bucket_id: str, files: Mapping[str, bytes | None] | Path) -> None:
        """Change a bucket as `put` does a repo. A missing one is created."""
        sources = _contents.folder_files(files) if isinstance(files, Path) else files
        _buckets.put(self._state, bucket_id, sources)

    def bucket_files(self, bucket_id: str) -> dict[str, bytes]:
        """Return the files that a bucket has now. Raises `LookupError` if there is none."""
        files = sorted(self._state.buckets[bucket_id].files.items())
        return {path: self._state.blobs.path(file.sha256).read_bytes() for path, file in files}

    def commits(self, repo_id: str, revision: str = "main") -> list[str]:
        """Return a revision's history, oldest first, from the commit that created the repo."""
        return [commit.sha for commit in self._state.repos[repo_id].at(revision).history()][::-1]

    def branches(self, repo_id: str) -> list[str]:
        """Return the names of a repo's branches, oldest first."""
        return list(self._state.repos[repo_id].named(HEADS))

    def drop_uncommitted(self) -> None:
        """Forget the blobs that no commit points to, as the Hub does after a while."""
        self._state.drop_uncommitted()

    def expire_links(self) -> None:
        """Make every CDN link handed out so far answer 403."""
        self._state.downloads.revoke_all()

    def round_trips(self) -> int:
        """Return the length of the longest chain of logged requests made one after another."""
        return longest_chain(list(self.requests))


def _remove(folder: Path, owner: int) -> None:
    # A forked child inherits the finalizer, but the files are still its parent's.
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
