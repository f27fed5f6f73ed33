"""The order of a split's stores, where it is not the one in which they were uploaded."""

import bisect
import itertools
from collections.abc import Collection, Sequence

from hubzarr._common import jsonio
from hubzarr.errors import DataError
from hubzarr.indexing.model import Entry, Index, Key, upload_order
from hubzarr.storage.tree import Tree
from hubzarr.stores.record import FORMAT_VERSION

ORDER_FILE = ".hubzarr/order.json"


def read_order(tree: Tree) -> list[Key]:
    if (size := tree.size(ORDER_FILE)) is None:
        return []
    jsonio.check_size(size, label := tree.label(ORDER_FILE))
    try:
        splits = jsonio.loads(tree.read(ORDER_FILE, 0, size), label)["splits"]
        return [(str(s["config"]), str(s["name"]), str(n)) for s in splits for n in s["stores"]]
    except (DataError, KeyError, TypeError):
        raise DataError(
            f"{label} is no valid order of stores. Restore it, or delete it and run "
            "`hubzarr index --sort`."
        ) from None


def order_file(index: Index) -> bytes | None:
    """None if all stores are in the order of upload."""
    splits = [
        {"config": split.config, "name": split.name, "stores": [entry.name for entry in stores]}
        for split in index.splits
        if (stores := split.stores()) != sorted(stores, key=upload_order)
    ]
    document = {"format_version": FORMAT_VERSION, "splits": splits}
    return jsonio.dumps(document) + b"\n" if splits else None


def falls(entries: Sequence[Entry]) -> bool | None:
    """Whether the coordinate descends within these stores; None if none has two rows to tell."""
    schema = next((entry.schema for entry in entries if entry.rows > 1 and entry.extent), None)
    return schema.columns[schema.coordinate].descending if schema and schema.coordinate else None


def _start(entry: Entry, descending: bool | None) -> float:
    assert entry.extent
    return -entry.extent[1] if descending else entry.extent[0]


def by_coordinate(entries: Sequence[Entry]) -> list[Entry] | None:
    """The stores of a split by where they start, empty ones last; None if one has no range."""
    filled, descending = [entry for entry in entries if entry.rows], falls(entries)
    if not all(entry.extent for entry in filled):
        return None
    ordered = sorted(filled, key=lambda entry: _start(entry, descending))
    return ordered + [entry for entry in entries if not entry.rows]


def is_sorted(entries: Sequence[Entry]) -> bool:
    ordered = by_coordinate(entries)
    return ordered is None or [e for e in ordered if e.rows] == [e for e in entries if e.rows]


def in_place(entries: Sequence[Entry], new: Collection[Key]) -> list[Entry]:
    """The stores of a split, with each new one behind the one that its rows follow."""
    moving = [entry for entry in entries if entry.key in new and entry.extent]
    staying = [entry for entry in entries if entry.key not in new or not entry.extent]
    ranged = [(at, entry) for at, entry in enumerate(staying) if entry.extent]
    if (descending := falls([*staying, *moving])) is None:
        steps = [
            _start(b, False) < _start(a, False) for (_, a), (_, b) in itertools.pairwise(ranged)
        ]
        descending = bool(steps) and all(steps)
    starts = sorted((_start(entry, descending), at) for at, entry in ranged)
    places = [((at, 0, 0.0), entry) for at, entry in enumerate(staying)]
    for entry in moving:
        earlier = bisect.bisect(starts, (start := _start(entry, descending), len(staying)))
        places.append(((starts[earlier - 1][1] if earlier else -1, 1, start), entry))
    return [entry for _, entry in sorted(places, key=lambda place: place[0])]
