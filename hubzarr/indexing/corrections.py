"""Settle attributes that differ between a node's own metadata and the consolidated copy.

Stock readers use the copy, and a person who corrects an attribute often edits only one of the two.
"""

from dataclasses import replace

from hubzarr._common.jsonio import Json
from hubzarr._common.paths import join
from hubzarr.arrays.spec import parse_spec
from hubzarr.indexing.model import Entry
from hubzarr.storage.tree import Tree
from hubzarr.stores.reading import ZarrArray
from hubzarr.stores.store import Store


def _nodes(store: Store[ZarrArray]) -> dict[str, Json]:
    return {**store.groups, **{path: a.spec.document for path, a in store.arrays.items()}}


def _indexed_nodes(entry: Entry) -> dict[str, Json]:
    return {**entry.groups, **{path: array.metadata for path, array in entry.arrays.items()}}


def corrected(store: Store[ZarrArray], before: Entry | None, tree: Tree) -> Store[ZarrArray]:
    """A node's own attributes count, unless only the copy was edited since it was indexed."""
    if before is None or not store.copied_attributes:
        return store
    detail, own, indexed = before.detail.get(), _nodes(store), _indexed_nodes(before)
    files = {file.path: file for file in detail.other_files}

    def edited(path: str) -> bool:
        if tree.size(path := join(before.folder or "", path)) is None:
            return path in files
        return path not in files or not files[path].matches(tree.identify(path))

    def copy_counts(path: str) -> bool:
        v2 = own[path]["zarr_format"] == 2
        if path not in indexed or edited(join(path, ".zattrs" if v2 else "zarr.json")):
            return False
        if (indexed[path].get("attributes") or {}) != (own[path].get("attributes") or {}):
            return True  # it did last time
        return detail.consolidated and edited(".zmetadata" if v2 else "zarr.json")

    groups, arrays = dict(store.groups), dict(store.arrays)
    for path in filter(copy_counts, store.copied_attributes):
        document = own[path] | {"attributes": store.copied_attributes[path]}
        if old := arrays.get(path):
            arrays[path] = ZarrArray(
                old.label, parse_spec(document, old.label), old.tree, old.blobs
            )
        else:
            groups[path] = document
    return replace(store, groups=groups, arrays=arrays)
