"""Turn what users name as a source into stores, in order and with names."""

import glob
import os
import posixpath
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from typing import Any
from urllib.parse import unquote, urlsplit

from hubzarr._common import jsonio
from hubzarr._common.paths import ancestors, as_folder, join, parent, stem
from hubzarr._common.text import natural_key, without_secrets
from hubzarr._common.threads import gather
from hubzarr.errors import DataError, UsageError
from hubzarr.indexing.model import INDEX_FILE
from hubzarr.indexing.snapshot import HubRepo
from hubzarr.storage.blobs import Blob, Files, read_blob
from hubzarr.storage.folder.tree import FolderTree, LocalFiles
from hubzarr.storage.hub.address import Address, Token, split_url
from hubzarr.storage.tree import Tree
from hubzarr.storage.urls import UrlFiles, UrlTree
from hubzarr.stores.archive import ZipTree
from hubzarr.stores.discovery import Found, find_in_zip
from hubzarr.stores.record import Record
from hubzarr.stores.references import ReferenceTree, holds_references
from hubzarr.stores.scanning import METADATA_FILES, Scanner, Store
from hubzarr.stores.sources import locate_stores, merge

Sources = Any
"""A path, a glob, a URL, a zarr Group, Array or Store, or a list of these."""

_REFERENCE_BYTES = 2 * 10**9


@dataclass
class Input:
    location: str  # for order and naming
    parts: Sequence[Found]
    stamp: Callable[[], Hashable] = lambda: None
    record: Record | None = None  # if hubzarr wrote it
    in_repo: str | None = None  # its path, if it is one of several stores from a repo on the Hub


@dataclass
class Source:
    name: str
    store: Store
    origin: Input
    stamped: Hashable

    def require_unchanged(self) -> None:
        if self.origin.stamp() != self.stamped:
            raise DataError(
                f"{self.store.label} changed during the upload, so nothing was published. Run the "
                "same command again once nothing writes to it; what is unchanged is not sent twice."
            )


def open_sources(
    sources: Sources,
    *,
    token: Token = None,
    follow_references: bool = False,
    watch: bool = False,
    skim: bool = False,
) -> list[Source]:
    """With ``watch``, each source can later tell whether it has changed; ``skim`` is quicker."""
    opener = _Opener(token, follow_references, skim)
    given = list(sources) if isinstance(sources, list | tuple | Iterator) else [sources]
    if not given:
        raise UsageError("No source was given. Name a Zarr store.")
    inputs = [found for source in given for found in opener.open(source)]
    if all(isinstance(source, str | os.PathLike) for source in given):
        distinct = {each.location: each for each in inputs}
        inputs = [distinct[location] for location in sorted(distinct, key=natural_key)]

    def read(named: tuple[str, Input]) -> Source:
        name, origin = named
        if not watch:
            origin.stamp = lambda: None
        stamped = origin.stamp()  # before reading, so that no change slips by
        return Source(name, merge(opener.scanner, origin.parts), origin, stamped)

    remote = any(each.parts[0].tree.files.remote for each in inputs)
    return gather(read, list(zip(_names(inputs), inputs, strict=True)), 16 if remote else 1)


def _names(inputs: Sequence[Input]) -> list[str]:
    """Each base name, with as much of its parent path as tells it from the others."""
    paths = [_name_parts(each.location) for each in inputs]
    names: list[str | None] = [None] * len(paths)
    for depth in range(1, max(map(len, paths)) + 1):
        endings = ["/".join(path[-depth:]) for path in paths]
        counts = Counter(endings)
        names = [
            name or (end if counts[end] == 1 else None)
            for name, end in zip(names, endings, strict=True)
        ]
    # What is left differs only in its extension, or is an object with no path at all.
    return [
        name or f"{path[-1]}_{number}"
        for number, (name, path) in enumerate(zip(names, paths, strict=True))
    ]


def _name_parts(location: str) -> list[str]:
    """A name's folders may neither be hidden nor pass for stores themselves."""
    parts = (stem(part).lstrip(".") for part in location.split("/"))
    return [part for part in parts if part] or ["data"]


def _no_store(label: str) -> DataError:
    return DataError(
        f"There is no Zarr store at {label}: found no zarr.json, .zgroup or .zarray. Give the "
        "folder, zip or JSON references of a store, or a folder of stores."
    )


class _Opener:
    def __init__(self, token: Token, follow_references: bool, skim: bool) -> None:
        self._skim = skim
        self.scanner, self._token, self._follow = Scanner(), token, follow_references

    def open(self, source: object) -> list[Input]:
        if not isinstance(source, str | os.PathLike):
            from hubzarr.storage.zarr_objects import open_object

            tree, root, location = open_object(source)
            found = self._in_tree(tree, root, location)
        elif (text := os.fspath(source)).startswith("hf://"):
            found = self._on_hub(text)
        elif "://" in text and not text.startswith("file://"):
            found = self._at_url(text)
        else:
            path = text if "://" not in text else unquote(text.removeprefix("file://"))
            found = self._on_disk(os.path.expanduser(path))
        if not found:
            raise _no_store(without_secrets(source))
        return found

    def _on_disk(self, given: str) -> list[Input]:
        if not os.path.exists(given):
            if not (matches := glob.glob(given, recursive=True)):
                raise DataError(
                    f"There is no Zarr store at {given}: no such file or folder. Check the path."
                )
            stores = [match for match in matches if _may_hold_stores(match)]
            return [found for match in stores for found in self._on_disk(match)]
        path = os.path.abspath(given)
        if os.path.basename(path) in METADATA_FILES:
            path = os.path.dirname(path)
        folder, name = os.path.split(path)
        location = path.replace(os.sep, "/")
        if os.path.isdir(path):
            return self._in_tree(FolderTree(folder, self._skim), name, location)
        return self._in_file(
            LocalFiles(folder), name, os.path.getsize(path), location, partial(_file_stamp, path)
        )

    def _on_hub(self, url: str) -> list[Input]:
        repo_id, revision, path = split_url(url)
        fixed = next(p for p in (parent(path), *ancestors(path)) if not glob.has_magic(p))
        survey = HubRepo(Address(repo_id, self._token), revision).survey(fixed)
        tops = [path]
        if glob.has_magic(path) and not survey.tree.has_folder(path):
            known = {place for file in survey.sizes for place in (file, *ancestors(file))}
            tops = [p for p in known if p.count("/") == path.count("/") and fnmatchcase(p, path)]
            tops = [p for p in tops if p not in survey.sizes or p.lower().endswith(".zip")]
        found = []
        for top in tops:
            location = join(f"hf://datasets/{repo_id}", top)
            if top in survey.sizes:
                found += self._in_file(survey.tree.files, top, survey.sizes[top], location)
            else:
                found += self._in_tree(survey.tree, top, location)
        for each in found if len(found) > 1 else ():
            each.in_repo = each.parts[0].full_path
        return found

    def _at_url(self, url: str) -> list[Input]:
        location = without_secrets(url).rstrip("/")
        if url.startswith(("http://", "https://")):
            from hubzarr.storage.web import WebFiles, WebTree

            if urlsplit(url).path.lower().endswith((".zip", ".json")):
                return self._in_file(*self._open_file(url), location)
            return self._in_tree(WebTree(WebFiles(url)), "", location)
        files = UrlFiles.open(url)
        if matches := files.matches():
            return [found for match in matches for found in self._at_url(match)]
        if (size := files.file_size()) is not None:
            return self._in_file(files, "", size, location)
        return self._in_tree(UrlTree(files), "", location)

    def _open_file(self, target: str) -> tuple[Files, str, int]:
        files: Files
        if target.startswith(("http://", "https://")):
            from hubzarr.storage.web import WebFiles

            files = WebFiles(target)
            size = files.size("")
        elif "://" in target:
            files = UrlFiles.open(target)
            size = files.file_size()
        elif os.path.isfile(target):
            folder, name = os.path.split(target)
            return LocalFiles(folder), name, os.path.getsize(target)
        else:
            size = None
        if size is None:
            raise DataError(
                f"There is no file at {without_secrets(target)}. Check the path, or restore it."
            )
        return files, "", size

    def _in_tree(self, tree: Tree, top: str, location: str) -> list[Input]:
        is_repo = location.startswith("hf://") or tree.size(INDEX_FILE) is not None
        inputs = []
        for store in locate_stores(self.scanner, tree, top):
            below = posixpath.relpath(store.place.path or ".", top or ".")
            path = location if below == "." else f"{location}/{below}"
            stamp = partial(_tree_stamp, tree, [part.path for part in store.parts])
            parts = store.parts
            if not is_repo:  # then a README.md, or a group named "viewer", is the store's own
                parts = [part._replace(path=part.path or path) for part in parts]
            inputs.append(Input(path, parts, stamp, store.record))
        return inputs

    def _in_file(
        self,
        files: Files,
        path: str,
        size: int,
        location: str,
        stamp: Callable[[], Hashable] = lambda: None,
    ) -> list[Input]:
        start = files.read(path, 0, min(size, 64))
        if start.removeprefix(b"\xef\xbb\xbf").lstrip()[:1] == b"{":
            jsonio.check_size(size, files.label(path), _REFERENCE_BYTES)
            document = jsonio.loads(read_blob(files, Blob(path, 0, size)), files.label(path))
            if not holds_references(document):
                return []
            tree = ReferenceTree(document, location, self._open_file, self._follow)
            return [Input(location, [Found(tree, "", location)], lambda: (stamp(), tree.stamp("")))]
        if start[:2] != b"PK" and not location.lower().endswith(".zip"):
            return []
        found = find_in_zip(self.scanner, ZipTree(files, path, size), location)
        return [Input(each.full_path, [each], stamp) for each in found]


def _may_hold_stores(path: str) -> bool:
    return os.path.isdir(path) or path.lower().endswith((".zip", ".json"))


def _file_stamp(path: str) -> Hashable:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _tree_stamp(tree: Tree, paths: Sequence[str]) -> Hashable:
    return tuple(
        _file_stamp(tree.files.label(path))
        if path.lower().endswith(".zip") and tree.size(path)
        else tree.stamp(as_folder(path))
        for path in paths
    )
