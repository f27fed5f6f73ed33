"""Settle what differs between a node's own metadata and the consolidated copy of it.

Stock readers use the copy, and a person who corrects an attribute often edits only one of the two.
"""

from dataclasses import replace

from hubzarr._common import jsonio
from hubzarr._common.jsonio import Json
from hubzarr._common.paths import join
from hubzarr._common.text import listed
from hubzarr.arrays.spec import consolidated, parse_spec
from hubzarr.indexing.model import Entry
from hubzarr.storage.tree import Tree
from hubzarr.stores.reading import ZarrArray
from hubzarr.stores.scanning import STALE_COPY, Scanner
from hubzarr.stores.store import Store


def _nodes(store: Store[ZarrArray]) -> dict[str, Json]:
    return {**store.groups, **{path: array.spec.document for path, array in store.arrays.items()}}


def corrected(store: Store[ZarrArray], before: Entry | None, tree: Tree) -> Store[ZarrArray]:
    """A node's own metadata counts, unless only the copy was edited since it was indexed."""
    if before is None or before.folder is None or not store.differing_copies:
        return store
    detail, own = before.detail.get(), _nodes(store)
    indexed = {**detail.groups, **{path: array.metadata for path, array in detail.arrays.items()}}
    files = {file.path: file for file in detail.other_files}

    def edited(*parts: str) -> bool:
        if tree.size(path := join(before.folder or "", *parts)) is None:
            return path in files
        return path not in files or not files[path].matches(tree.identify(path))

    def copy_counts(path: str) -> bool:
        v2 = own[path].get("zarr_format") == 2
        names = (".zattrs", ".zarray") if v2 else ("zarr.json",)
        if path not in indexed or any(edited(path, name) for name in names):
            return False
        counted_before = indexed[path] != own[path]
        return counted_before or (detail.consolidated and edited(".zmetadata" if v2 else names[0]))

    if not (paths := [*filter(copy_counts, store.differing_copies)]):
        return store
    groups, arrays = dict(store.groups), dict(store.arrays)
    for path in paths:
        document = own[path] | store.differing_copies[path]
        if array := arrays.get(path):
            spec = parse_spec(document, array.label)
            arrays[path] = ZarrArray(array.label, spec, array.tree, array.blobs)
        else:
            groups[path] = document
    warnings = [warning for warning in store.warnings if not warning.startswith(STALE_COPY)]
    warnings.append(
        f"In {store.label}, only the consolidated metadata of {listed(paths, 5)} was edited, so "
        "that is used. All other arrays go by their own."
    )
    return replace(store, groups=groups, arrays=arrays, warnings=warnings)


def reconciled(before: Entry, tree: Tree) -> dict[str, bytes]:
    """The files to write for a store of ours to agree with itself again, the root last."""
    assert before.folder is not None
    store = Scanner().scan(tree, before.folder)
    agrees = store.consolidated and not store.differing_copies
    if agrees or store.unreadable or store.groups.get("", {}).get("zarr_format") != 3:
        return {}
    own, nodes = _nodes(store), _nodes(corrected(store, before, tree))
    below = {path: node for path, node in nodes.items() if path and node["zarr_format"] == 3}
    wanted = {path: node for path, node in below.items() if node != own[path]}
    wanted[""] = consolidated(nodes[""], below)
    return {join(before.folder, p, "zarr.json"): jsonio.dumps(node) for p, node in wanted.items()}
