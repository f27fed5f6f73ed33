"""Files downloaded into the Hub cache, which serves them offline afterwards."""

from collections.abc import Sequence
from pathlib import Path

from huggingface_hub import constants, try_to_load_from_cache
from huggingface_hub.errors import LocalEntryNotFoundError
from huggingface_hub.utils import disable_progress_bars

from hubzarr import limits
from hubzarr._common import jsonio
from hubzarr._common.threads import Memo
from hubzarr.errors import UnreachableError, warn
from hubzarr.storage.folder.tree import CheckedFile
from hubzarr.storage.hashes import changed
from hubzarr.storage.hub.address import Address, NoSuchRevisionError, RejectedError
from hubzarr.storage.hub.client import Client
from hubzarr.storage.hub.links import Resolver
from hubzarr.storage.hub.tree import HubTree
from hubzarr.storage.tree import Receive, Tree


def _look_up(address: Address, revision: str, path: str) -> Path | None:
    """The file in the cache, with no request."""
    found = try_to_load_from_cache(address.repo_id, path, None, revision, "dataset")
    return Path(found) if isinstance(found, str) else None


def _download(address: Address, revision: str, path: str) -> Path | None:
    """The file in the cache, fetched if need be; None if the repo has no such file."""
    client = Client(address)

    def fetch() -> str | None:
        try:
            return str(client.api.hf_hub_download(**client.repo, filename=path, revision=revision))
        except LocalEntryNotFoundError as error:
            if hasattr(error.__cause__, "response"):
                raise
            return None

    try:
        found = client.call(
            f"download {address.repo_id}/{path}", fetch, revision=revision, timed=False
        )
    except RejectedError as error:
        if error.status == 404:
            return None
        raise
    if found is None:
        raise UnreachableError(
            f"{address.repo_id}/{path} is not in the cache, and the Hub cannot be reached. "
            "Load it once while online; with columns=, only those columns are downloaded."
        )
    return Path(found)


def _commit_of(cached: Path, path: str) -> str:
    """The cache keeps a file at ``snapshots/<commit>/<path>``."""
    return cached.parents[path.count("/")].name


class CachedTree(HubTree):
    """The files of one commit, each downloaded whole when it is first read."""

    remote = False

    def __init__(
        self, resolver: Resolver, revision: str, commit: str | None = None, *, patient: bool = True
    ) -> None:
        """Unless ``patient``, a Hub that does not answer at all is given up on quickly."""
        super().__init__(resolver, revision, commit)
        self._address, self._patient = resolver.address, patient
        self._files: Memo[CheckedFile] = Memo(capacity=200_000)

    def get(self, path: str) -> bytes | None:
        with disable_progress_bars():
            found = _download(self._address, self.commit, path) if self.commit else self._pin(path)
        if found is None:
            return None
        jsonio.check_size(found.stat().st_size, self.label(path))
        return found.read_bytes()

    def _pin(self, path: str) -> Path | None:
        """Fetch the first file, and with it learn the commit: from the Hub, else from the cache."""
        address, revision = self._address, self._revision
        cached = _look_up(address, revision, path)
        try:
            # The Hub's client would take a rate limit for being offline, and serve an old version.
            commit = self._resolver.commit_with(revision, path, self._patient and not cached)
            if commit is None:
                return None
            _download(address, revision, path)  # by name, so that the cache learns the branch
        except UnreachableError:
            if not cached:
                raise
            warn_offline(address.repo_id)
            commit = _commit_of(cached, path)
        self.commit = commit
        return _download(address, commit, path)

    def read(self, path: str, start: int, stop: int) -> bytes:
        return self._files.get(path, lambda: self._open(path)).read(start, stop)

    def stream(self, path: str, start: int, cuts: Sequence[int], receive: Receive) -> None:
        Tree.stream(self, path, start, cuts, receive)

    def _open(self, path: str) -> CheckedFile:
        commit, expected = self.pinned(), self._expected.get(path)
        if (found := _look_up(self._address, commit, path)) is None:
            if expected and expected.size > limits.GIT_FILE_BYTES:
                self.link(path)  # too large to hash on every load, so ask before it is cached
            try:
                found = _download(self._address, commit, path)
            except NoSuchRevisionError:
                raise self._address.lost_commit(commit) from None
        if found is None:
            raise changed(self.label(path), "is missing")
        return CheckedFile(found, expected, self.label(path))


def warn_offline(label: str) -> None:
    if not constants.HF_HUB_OFFLINE:
        warn(f"The Hub cannot be reached, so {label} is read from the cache.")
