"""Turn what users name as a source into stores, in order and with names."""

import os
import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from hubzarr._common import jsonio
from hubzarr._common.paths import ancestors, stem
from hubzarr._common.text import listed, natural_key, without_secrets
from hubzarr.errors import DataError, HubzarrError, UsageError, warn
from hubzarr.storage.hub.address import Token
from hubzarr.storage.repo import INDEX_FILE
from hubzarr.storage.targets import open_places
from hubzarr.storage.tree import Place
from hubzarr.stores.archive import ZipTree
from hubzarr.stores.discovery import find_in_zip, find_stores
from hubzarr.stores.formats import finding, kinds
from hubzarr.stores.formats.files import Unzipped
from hubzarr.stores.parquet_references import ParquetReferenceTree, parquet_document
from hubzarr.stores.references import ReferenceTree, holds_references
from hubzarr.stores.scanning import Scanner
from hubzarr.stores.sources import Source

Sources = Any
"""A path, a glob, a URL, an object of zarr, xarray or anndata, or a list of these."""

_REFERENCE_BYTES = 2 * 10**9


def find_sources(
    scanner: Scanner, sources: Sources, token: Token, follow_references: bool
) -> list[Source]:
    def find(source: object) -> list[Source]:
        if held := finding.in_object(source):
            return [held]
        places = open_places(source, token)
        # A server that goes by the query gives the same file for zarr.json below it.
        if _query(source) and (file := finding.file_at_url(places[0])) and finding.is_taken(file):
            places = [file]
        found = _in_places(scanner, places, follow_references)
        if not found:
            raise DataError(
                f"There is no Zarr store at {without_secrets(source)}, nor any NetCDF or HDF5: "
                + finding.what_is_there(places)
            )
        several_of_a_repo = len(found) > 1 and places[0].tree.commit is not None
        return [replace(each, keeps_split=several_of_a_repo) for each in found]

    given = list(sources) if isinstance(sources, list | tuple | Iterator) else [sources]
    if not given:
        raise UsageError("No source was given. Name a Zarr store.")
    pairs = [(source, each) for source in given for each in find(source)]
    found = [each for _, each in pairs]
    if all(isinstance(source, str | os.PathLike) for source in given):
        distinct = {(each.location, _query(source)): each for source, each in pairs}
        found = sorted(distinct.values(), key=lambda each: natural_key(each.location))
    return [replace(each, name=name) for each, name in zip(found, _names(found), strict=True)]


def _query(source: object) -> str:
    """A location lacks it, since it may be secret. But it may also be what chooses the file."""
    return str(source).partition("?")[2] if str(source).startswith(("http:", "https:")) else ""


def _in_places(scanner: Scanner, places: Sequence[Place], trusted: bool) -> list[Source]:
    """The Zarr stores there or, only if there are none, the files of other formats."""
    try:
        found = [each for place in places for each in _at(scanner, place, trusted)]
    except HubzarrError:  # only the server knows whether a URL is a folder or a file
        if not (file := finding.file_at_url(places[0])):
            finding.require_if_named(places[0])
            raise
        places, found = [file], []
    # A wildcard also matches the groups inside a store, which are no stores of their own.
    outer = {each.location for each in found}
    found = [each for each in found if outer.isdisjoint(ancestors(each.location))]
    if not found:
        return finding.in_places(places, trusted)
    if beside := [file for file in finding.named_among(places) if file not in outer]:
        warn(f"Only Zarr is taken where there is any. To add {listed(beside, 3)}, name it too.")
    return found


def _at(scanner: Scanner, place: Place, follow_references: bool) -> list[Source]:
    tree = place.tree
    endings = (".zip",) if tree.commit else (".zip", ".json")
    if place.size is None:
        found = find_stores(scanner, tree, place.path)
        if not found and (document := parquet_document(place)):
            references = ParquetReferenceTree(document, place, follow_references)
            found = [Source("", references, place.path, folder="", in_repo=False)]
    elif place.matched and not place.path.lower().endswith(endings):
        return []
    else:
        found = _in_file(scanner, place, place.size, follow_references)
    in_repo = tree.commit is not None or (place.size is None and bool(tree.size(INDEX_FILE)))

    def located(source: Source) -> Source:
        below = posixpath.relpath(source.path or ".", place.path or ".")
        location = place.location if below == "." else f"{place.location}/{below}"
        return replace(source, location=location, in_repo=in_repo and source.in_repo)

    return list(map(located, found))


def _in_file(scanner: Scanner, place: Place, size: int, follow_references: bool) -> list[Source]:
    """The stores in a file that is a tree of Zarr keys."""
    tree, path = place.tree, place.path
    kind = kinds.kind_of(tree.read(path, 0, min(size, 64)))
    if kind == kinds.JSON:
        jsonio.check_size(size, tree.label(path), _REFERENCE_BYTES)
        document = jsonio.loads(tree.read(path, 0, size), tree.label(path))
        if holds_references(document):
            references = ReferenceTree(document, place, follow_references)
            return [Source("", references, path, folder="", in_repo=False)]
    elif kind == kinds.ZIP or place.location.lower().endswith(".zip"):
        return find_in_zip(scanner, ZipTree(tree, path, size))
    return []


def _names(sources: Sequence[Source]) -> list[str]:
    """Each base name, with as much of its parent path as tells it from the others."""
    paths = [_name_parts(_unsuffixed(s)) for s in sources]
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


def _unsuffixed(source: Source) -> str:
    if isinstance(source.tree, ParquetReferenceTree):
        return re.sub(r"(?i)(?<=[^/])\.parq(uet)?$", "", source.location)
    if isinstance(source.tree, Unzipped):  # the members of all downloads are often named alike
        archive = kinds.without_suffix(stem(source.tree.label("")))
        others = (path for path, _ in source.tree.walk("") if path != source.path)
        member = kinds.without_suffix(source.path).replace("/", "_")
        return f"{archive}_{member}" if any(map(kinds.has_suffix, others)) else archive
    return kinds.without_suffix(source.location) if source.convert else source.location


def _name_parts(location: str) -> list[str]:
    """A name's folders may neither be hidden nor pass for stores themselves."""
    parts = (stem(part).lstrip(".") for part in location.split("/"))
    return [part for part in parts if part] or ["data"]
