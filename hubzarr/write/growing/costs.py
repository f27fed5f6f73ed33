"""What an append or an update costs, and how long a repo can go on growing so."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from hubzarr import limits
from hubzarr._common.text import counted, format_size
from hubzarr.arrays.times import NANOSECONDS
from hubzarr.card.sample import MAX_ROWS
from hubzarr.card.spreading import Cost, affordable
from hubzarr.indexing.model import Entry
from hubzarr.indexing.ordering import falls
from hubzarr.indexing.snapshot import Snapshot
from hubzarr.write.draft_arrays import DraftArray
from hubzarr.write.options import Options
from hubzarr.write.shapes import chunks_in_shard
from hubzarr.write.uploads import StoreUpload

_COSTLY_BYTES = 32 * 10**6
_FURTHEST_DAY = 2_900_000  # in the year 9909


def bytes_down(upload: StoreUpload) -> int:
    """About how much of the store is read back, to compare it and to write its shards again."""
    if upload.tally is None:
        return 0
    arrays = upload.draft.arrays.values() if upload.moves else ()
    used = (array.used(each)[1] for array in arrays for each in array.segments if each.rewritten)
    return upload.tally.compared_bytes + sum(int(sizes.sum()) for sizes in used)


def preview_bytes(uploads: Sequence[StoreUpload], snapshot: Snapshot, options: Options) -> int:
    """About how much the preview reads again, of the rows that inserted ones push back."""
    if options.preview is False or not any(p.startswith("viewer/preview") for p in snapshot.sizes):
        return 0
    inserts = [u for u in uploads if u.by_coordinate and u.tally and u.tally.added]
    total = 0.0
    for split, upload in {u.key[:2]: u for u in reversed(inserts)}.items():  # the first of each
        stores, schema = [e for e in snapshot.entries if e.key[:2] == split], upload.draft.schema
        behind = upload.tally.shifted if upload.tally else 0
        if own := schema.extent:
            others, down = [e for e in stores if e.key != upload.key], bool(falls(stores))
            behind += sum(e.rows for e in others if e.extent and (e.extent > own) != down)
        if not behind:
            continue
        costs = []
        for recipe in schema.columns.values():
            spec = upload.draft.arrays[recipe.paths["array"]].spec
            depth = 1 if recipe.axis is None else spec.chunks[recipe.axis]
            costs.append(Cost(depth, spec.nbytes // schema.count * depth))
        rows = sum(entry.rows for entry in stores)
        count = min(math.ceil(MAX_ROWS * behind / rows), behind)
        share = affordable(range(behind), count, costs)[1] / sum(c.bytes / c.rows for c in costs)
        total += min(share, behind) / rows * sum(entry.bytes for entry in stores)
    return int(total)


def cost_warnings(upload: StoreUpload) -> Iterator[str]:
    """Where far more is written again than changes."""
    tally, arrays = upload.tally, upload.draft.arrays
    if not (tally and upload.old and upload.moves):
        return
    rows = tally.added + tally.replaced

    def is_dear(path: str) -> bool:
        array = arrays[path]
        share = rows * _chunks_per_row(array) / max(len(array.ids), 1)
        shard = upload.outline.arrays[path].shard_bytes(upload.layout.counts[path])
        large = tally.shifted or shard > limits.GROWING_SHARD_BYTES * 1.1
        return bool(large and array.stored_bytes * (1 - share) > _COSTLY_BYTES)

    if not (dear := [*filter(is_dear, upload.draft.schema.axes())]):
        return
    small = f"--shard-size {limits.GROWING_SHARD_BYTES // 10**6}MB"
    remedy = f"upload all of this one again with {small}"
    if all(arrays[path].kept is None for path in dear):
        remedy = f"pass {small} once, while these can still be cut"
    why = f"its shards are large. Start a store that is cheap to grow, with --name NEW, or {remedy}"
    if tally.shifted:
        why = f"{counted(tally.shifted, 'later row')} must move. Fill several gaps in one run"
    down, up = bytes_down(upload), sum(task.size for task in upload.tasks)
    yield (
        f"Changing {counted(rows, 'row')} of {upload.record.name!r} reads back {format_size(down)} "
        f"and writes {format_size(up)}, because {why}."
    )


def _chunks_per_row(array: DraftArray) -> float:
    grid, axis = array.spec.grid, array.axis
    return math.prod(n for at, n in enumerate(grid.counts) if at != axis) / grid.cell[axis]


def room(
    uploads: Sequence[StoreUpload], entries: Sequence[Entry], files: int, options: Options
) -> tuple[int | None, str | None]:
    """How many more rows fit into these files if it goes on so, and the date that they reach."""
    upload, ours = uploads[-1], {upload.key for upload in uploads}
    if upload.tally is None:
        return None, None
    split = upload.key[:2]
    stores = [(e.rows, e.extent) for e in entries if e.key[:2] == split and e.key not in ours]
    stores += [(u.draft.schema.count, u.draft.schema.extent) for u in uploads if u.key[:2] == split]
    schema = upload.draft.schema
    if upload.by_coordinate and options.name is None and (len(stores) > 1 or schema.is_one_step):
        files_per_row = (upload.layout.files + len(upload.kept)) / max(schema.count, 1)
    else:
        files_per_row = sum(_files_per_row(upload, path, options) for path in schema.axes())
    if not files_per_row:
        return None, None
    rows, count = int(max(files, 0) / files_per_row), sum(count for count, _ in stores)
    ends = [end for _, extent in stores for end in extent or ()]
    clock = schema.columns.get(schema.coordinate or "")
    if not clock or clock.dtype.kind != "M" or clock.descending or not ends or count < 2:
        return rows, None
    day = (max(ends) + rows * (max(ends) - min(ends)) / (count - 1)) // NANOSECONDS["days"]
    return rows, str(np.datetime64(int(day), "D")) if day < _FURTHEST_DAY else None


def _files_per_row(upload: StoreUpload, path: str, options: Options) -> float:
    footprint, counts = upload.outline.arrays[path], upload.layout.counts[path]
    chunks = math.prod(counts)
    if footprint.shard_grid(counts).size <= 1:  # its shape is not yet fixed
        chunks = 2 ** int(math.log2(max(chunks_in_shard(footprint, options.shard_size), 1)))
    return _chunks_per_row(upload.draft.arrays[path]) / chunks
