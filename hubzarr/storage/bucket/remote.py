"""What the Hub says of a bucket: its routes and replies, where they differ from a repo's."""

import contextlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import quote

from hubzarr._common.batching import batches
from hubzarr._common.jsonio import Json
from hubzarr._common.paths import as_folder, join
from hubzarr.errors import DataError, HubError, StaleIndexError
from hubzarr.storage.hashes import File
from hubzarr.storage.hub.address import Address, RejectedError
from hubzarr.storage.hub.links import Link, Resolver
from hubzarr.storage.hub.survey import HubSurvey
from hubzarr.storage.hub.tree import client_of
from hubzarr.storage.survey import PATHS_PER_REQUEST, Found
from hubzarr.storage.transport import Reply

JOURNAL = "._hubzarr-journal.json"
"""The steps of a change that has begun."""
STAGE = "._hubzarr-stage"
"""The files that a change brings and those that it displaces, each named by its hash."""


@dataclass(frozen=True)
class BucketAddress(Address):
    """A folder in a bucket. All paths are relative to it."""

    prefix: str = ""
    kind = "bucket"

    @property
    def label(self) -> str:
        return join(f"hf://buckets/{self.repo_id}", self.prefix)

    def resolve_url(self, revision: str, path: str) -> str:
        return f"{self.url}/resolve/{quote(self.key(path), safe='')}"

    def key(self, path: str) -> str:
        return as_folder(self.prefix) + path

    def files(self, entries: Iterable[Json], start: str = "") -> dict[str, File]:
        """The files among a reply's entries whose paths begin with ``start``."""
        skip = len(self.key(""))
        return {
            entry["path"][skip:]: File(entry["path"][skip:], entry["size"], xet=entry["xetHash"])
            for entry in entries
            if entry["type"] == "file" and entry["path"].startswith(self.key(start))
            if not entry["path"].endswith("/")  # with which tools for S3 mark a folder
        }

    def listing(self, start: str = "") -> dict[str, File]:
        """The files whose paths begin with this text, which need not end where a name does."""
        client, key = client_of(self), self.key(start) or None
        try:
            entries = client.list_all(
                lambda: _entries(client.api.list_bucket_tree(self.repo_id, key, recursive=True))
            )
        except RejectedError as error:
            if error.status != 404 or key is None:
                raise
            entries = []
        return dict(sorted(self.files(entries, start).items()))

    def look_up(self, paths: Iterable[str]) -> dict[str, File]:
        """Those of the paths that are files."""
        client, found = client_of(self), dict[str, File]()

        def ask(keys: list[str]) -> list[Json]:
            return _entries(client.api.get_bucket_paths_info(self.repo_id, keys))

        for keys in batches(((self.key(path), 1) for path in {*paths}), PATHS_PER_REQUEST):
            found |= self.files(client.call(f"look up files in {self.label}", partial(ask, keys)))
        return found


def _entries(found: Iterable[Any]) -> list[Json]:
    """The client's objects as the Hub sent them."""
    files = (each for each in found if each.type == "file")
    return [{"type": "file", "path": f.path, "size": f.size, "xetHash": f.xet_hash} for f in files]


def staged(xet: str | None) -> str:
    return f"{STAGE}/{xet}"


def replaced(label: str) -> StaleIndexError:
    return StaleIndexError(
        f"{label} was replaced or removed, and a bucket keeps no earlier version. Open the "
        "dataset again, or run the command again. If this stays, another tool has changed the "
        "file: `hubzarr verify` lists such changes, and `hubzarr index` accepts them."
    )


class BucketResolver(Resolver):
    """Finds a file by its Xet hash, which takes the place of a commit."""

    def find(self, revision: str, path: str, patient: bool = True) -> Link | None:
        with contextlib.suppress(DataError):  # it was answered with the file itself
            # Only a GET is known to be redirected to the bytes.
            answer = self._ask("GET", revision, path, patient=patient)
            if answer is None or answer[0].file.xet:
                return answer and answer[0]
        if (link := super().find(revision, path, patient)) and not link.file.xet:
            raise HubError(f"The reply for {self.label(path)} is not a Hub's. Check HF_ENDPOINT.")
        return link

    def _resolve(self, commit: str, path: str) -> Link:
        for where in (path, staged(commit), path):  # a change may end in between
            if (link := self.find(commit, where)) and link.file.xet == commit:
                return link
        raise replaced(self.label(path))

    def _describes(self, reply: Reply) -> bool:
        return "X-Xet-Hash" in reply.headers

    def _stated(self, path: str, reply: Reply) -> File:
        size = super()._stated(path, reply).size
        return File(path, size, xet=reply.headers.get("X-Xet-Hash"))


class BucketSurvey(HubSurvey):
    """A bucket as it is now. Its folders have no ids, so none is said to hold more."""

    def __init__(self, resolver: Resolver, address: BucketAddress) -> None:
        super().__init__(resolver, "")
        self._address = address

    def _paths_info(self, paths: Sequence[str]) -> list[Json]:
        return self._entries("paths-info", json.dumps({"paths": [*map(self._address.key, paths)]}))

    def listing(self, folder: str, recursive: bool = False) -> Found:
        address, start = self._address, as_folder(folder)
        route = join("tree", quote(address.key(start), safe=""))
        entries = self._entries(f"{route}?recursive={json.dumps(recursive)}")
        folders = (e["path"].rstrip("/") for e in entries if e["type"] == "directory")
        inside = (path for path in folders if path.startswith(address.key(start)))
        return Found(address.files(entries, start), {p[len(address.key("")) :] for p in inside})

    def _found(self, entries: list[Json]) -> Found:
        return Found(self._address.files(entries), set())
