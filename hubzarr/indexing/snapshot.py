"""The places that a dataset can be read from."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path

from hubzarr._common import jsonio
from hubzarr._common.text import without_secrets
from hubzarr._common.threads import Memo
from hubzarr.errors import UsageError
from hubzarr.indexing.model import INDEX_FILE, Index
from hubzarr.indexing.parsing import parse_index
from hubzarr.storage.blobs import Files
from hubzarr.storage.folder.tree import CheckedFolder, FolderTree, unreadable
from hubzarr.storage.hashes import File
from hubzarr.storage.hub.address import Address, Token, is_repo_id, split_url
from hubzarr.storage.hub.links import HubFiles, Resolver
from hubzarr.storage.tree import HashedTree, Tree

Target = str | os.PathLike[str]


class Repo(ABC):
    """One version of a dataset. On the Hub, the first read pins the commit for all others."""

    label: str
    repo_id: str | None = None
    commit: str | None = None

    @abstractmethod
    def read(self, path: str) -> bytes | None:
        """A small file, or None if there is none."""

    @abstractmethod
    def files(self, commit: str | None = None) -> Files:
        """The files of this version, or those of another ``commit``."""

    @abstractmethod
    def survey(self) -> "Survey":
        """List every file. Reading through an index never needs this."""

    def index(self) -> Index | None:
        data = self.read(INDEX_FILE)
        return None if data is None else parse_index(data, f"{self.label}/{INDEX_FILE}", self.read)

    def index_or(self, build: Callable[[], Index], key: object) -> Index:
        """The repo's index, or else the one from ``build``, which ``key`` tells from others."""
        return self.index() or build()


class Survey(ABC):
    tree: Tree

    @property
    @abstractmethod
    def sizes(self) -> Mapping[str, int]: ...

    @abstractmethod
    def identify(self, path: str) -> File:
        """The file, with the hashes that can be had without a download."""

    def holds(self, file: File) -> bool | None:
        """Whether that very file is there; None if only its contents could tell."""
        return self.sizes.get(file.path) == file.size and self.identify(file.path).matches(file)


class FolderRepo(Repo):
    def __init__(self, root: Target) -> None:
        self.label, self.root = os.fspath(root), Path(root).absolute()
        self._files = CheckedFolder(self.root)

    def read(self, path: str) -> bytes | None:
        location = self.root / path
        try:
            jsonio.check_size(location.stat().st_size, str(location))
            return location.read_bytes()
        except FileNotFoundError:
            return None
        except OSError as error:
            raise unreadable(str(location), error) from None

    def files(self, commit: str | None = None) -> Files:
        return self._files

    def survey(self) -> Survey:
        return _FolderSurvey(self.root)


class _FolderSurvey(Survey):
    def __init__(self, root: Path) -> None:
        self.tree, self._root = FolderTree(root), root
        self._identified: Memo[File] = Memo()

    @cached_property
    def sizes(self) -> Mapping[str, int]:
        return dict(self.tree.walk("")) if self._root.is_dir() else {}

    def identify(self, path: str) -> File:
        try:
            return self._identified.get(path, lambda: File.on_disk(path, self._root / path))
        except OSError as error:
            raise unreadable(str(self._root / path), error) from None


class HubRepo(Repo):
    def __init__(self, address: Address, revision: str | None, commit: str | None = None) -> None:
        self.address, self.revision, self.commit = address, revision or "main", commit
        self.label = self.repo_id = address.repo_id
        self._resolver = Resolver(address)
        self._files: Memo[Files] = Memo()

    def read(self, path: str) -> bytes | None:
        data, commit = self._resolver.download(self.commit or self.revision, path)
        self.commit = self.commit or commit
        return data

    def pinned(self) -> str:
        if self.commit is None:
            from hubzarr.storage.hub.client import (
                Client,  # slow to import, and streaming never needs it
            )

            self.commit = Client(self.address).head(self.revision)[0]
        return self.commit

    def _open(self, commit: str) -> Files:
        return HubFiles(self._resolver, commit)

    def files(self, commit: str | None = None) -> Files:
        chosen = commit or self.pinned()
        return self._files.get(chosen, lambda: self._open(chosen))

    def survey(self, folder: str = "") -> Survey:
        from hubzarr.storage.hub.client import Client

        listing = Client(self.address).listing(self.pinned(), folder)
        return ListedSurvey(self.files(), listing)


class ListedSurvey(Survey):
    def __init__(self, files: Files, listing: Mapping[str, File]) -> None:
        self.tree, self._listing = HashedTree(files, listing), listing

    @cached_property
    def sizes(self) -> Mapping[str, int]:
        return {path: file.size for path, file in self._listing.items()}

    def identify(self, path: str) -> File:
        return self._listing[path]


def open_repo(target: Target, revision: str | None = None, token: Token = None) -> Repo:
    """A folder if there is one of that name, else a repo on the Hub."""
    if not isinstance(target, str | os.PathLike):
        raise UsageError(f"The target must be a folder or ORG/REPO, not {type(target).__name__}.")
    name = os.path.expanduser(target)
    if os.path.isdir(name):
        if revision is not None:
            raise UsageError(
                f"{name} is a folder, which has no revision {revision!r}. Leave it out."
            )
        return FolderRepo(name)
    if name.startswith("hf://"):
        repo_id, in_url, path = split_url(name)
        if path:
            raise UsageError(
                f"Give the repo, {repo_id}, and choose stores with data_files={path!r}."
            )
        return HubRepo(Address(repo_id, token), revision or in_url)
    if os.path.isfile(name):
        raise UsageError(
            f"{name} is a file. Give the folder that holds it, or run `hubzarr pack {name} DIR`."
        )
    if not isinstance(target, str) or not is_repo_id(name):
        raise UsageError(
            f"{without_secrets(name)!r} is neither a folder nor a repo id of the form ORG/REPO."
        )
    return HubRepo(Address(name, token), revision)
