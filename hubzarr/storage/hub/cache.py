"""Files downloaded into the Hub cache, which serves them offline afterwards."""

from pathlib import Path

from huggingface_hub import try_to_load_from_cache
from huggingface_hub.errors import LocalEntryNotFoundError

from hubzarr import limits
from hubzarr.errors import UnreachableError
from hubzarr.storage.folder.tree import CheckedFiles
from hubzarr.storage.hashes import File, changed
from hubzarr.storage.hub.address import Address, NoSuchRevisionError
from hubzarr.storage.hub.client import Client, RejectedError
from hubzarr.storage.hub.links import HubFiles, Resolver


def look_up(address: Address, revision: str, path: str) -> Path | None:
    """The file in the cache, with no request."""
    found = try_to_load_from_cache(address.repo_id, path, None, revision, "dataset")
    return Path(found) if isinstance(found, str) else None


def download(address: Address, revision: str, path: str) -> Path | None:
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


def commit_of(cached: Path, path: str) -> str:
    """The cache keeps a file at ``snapshots/<commit>/<path>``."""
    return cached.parents[path.count("/")].name


class CachedFiles(CheckedFiles):
    def __init__(self, address: Address, commit: str) -> None:
        super().__init__()
        self._address, self._commit = address, commit

    def label(self, path: str) -> str:
        return f"{self._address.repo_id}/{path}"

    def locate(self, path: str, expected: File | None) -> Path:
        address = self._address
        if cached := look_up(address, self._commit, path):
            return cached
        if expected and expected.size > limits.GIT_FILE_BYTES:
            # Too large to hash on every load, so ask the Hub before it enters the cache.
            remote = HubFiles(Resolver(address), self._commit)
            remote.expect(expected)
            remote.link(path)
        try:
            found = download(address, self._commit, path)
        except NoSuchRevisionError:
            raise address.lost_commit(self._commit) from None
        if found is None:
            raise changed(self.label(path), "is missing")
        return found
