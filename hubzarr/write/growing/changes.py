"""Find the rows and the shards of an array that a source would change."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hubzarr._common.paths import basename
from hubzarr._common.progress import byte_bar
from hubzarr._common.threads import gather
from hubzarr.arrays.cf import Coding
from hubzarr.arrays.comparing import differing
from hubzarr.arrays.dtypes import Array, Ints
from hubzarr.arrays.grid import Indices, Shape, boxed, overlapping
from hubzarr.arrays.keeping import can_encode
from hubzarr.arrays.spec import ArraySpec
from hubzarr.storage import scratch
from hubzarr.storage.hashes import File
from hubzarr.stores.cells import look_up
from hubzarr.write.draft_arrays import DraftArray
from hubzarr.write.growing.fitting import is_missing
from hubzarr.write.growing.packed import shard_coords
from hubzarr.write.tasks import ShardTask

_READ_BYTES = 16 * 2**20
_READERS = 4


class Changes(NamedTuple):
    """What a comparison found."""

    rows: Ints
    shards: dict[Shape, bool]  # for each that was compared, whether it changes
    fetched: int  # about how many stored bytes it read


def compare(
    old: DraftArray, new: DraftArray, rows: Ints | None, coding: Coding | None, folder: str
) -> Changes:
    """Compare these rows, or all of an array that has none. The two are stored alike.

    ``folder`` is for scratch.
    """
    (stored,) = (segment.source for segment in old.segments)
    grid, files, axis = old.spec.grid, stored.spec.keys.grid, old.axis
    cells = np.union1d(stored.blobs.census[0], overlapping(files, *grid.boxes(new.ids)))
    low, high = files.boxes(cells)
    if rows is not None:
        spans = np.searchsorted(rows, np.stack([low[:, axis], high[:, axis]], axis=1))
        touched = spans[:, 1] > spans[:, 0]
        cells, low, high, spans = cells[touched], low[touched], high[touched], spans[touched]
    coords, none = shard_coords(stored.spec, cells), np.empty(0, np.int64)

    def in_shard(at: int) -> tuple[Ints, int]:
        every = ids = overlapping(grid, low[at : at + 1], high[at : at + 1])
        here = None if rows is None else rows[slice(*spans[at])]
        file = old.kept.files.get(coords[at]) if old.kept else None
        if here is not None and len(here) < high[at, axis] - low[at, axis]:
            ids = every[np.isin(grid.coords(every)[:, axis], here // old.spec.chunks[axis])]
        elif file and stored.tree.remote and _packs_to(new, ids, stored.spec, file, folder):
            return none, 0
        changed = [none]
        for _, box in boxed(grid, ids, _READ_BYTES // old.spec.chunk_bytes):
            wanted: list[Indices] = [*box]
            if here is not None:
                wanted[axis] = picked = here[(here >= box[axis].start) & (here < box[axis].stop)]
            if (wrong := _unequal(old.read(wanted), new.read(wanted), coding)).any():
                if here is None:
                    return np.zeros(1, np.int64), file.size if file else 0
                others = tuple(k for k in range(wrong.ndim) if k != axis)
                changed.append(picked[wrong.any(axis=others)])
        return np.concatenate(changed), file.size * len(ids) // len(every) if file else 0

    sizes = ((high - low).prod(axis=1) * old.spec.dtype.itemsize).tolist()
    with byte_bar(f"Comparing {basename(old.label)}", sum(sizes), delay=2) as advance:

        def shown(at: int) -> tuple[Ints, int]:
            result = in_shard(at)
            advance(sizes[at])
            return result

        found = gather(shown, range(len(cells)), _READERS)
    return Changes(
        np.unique(np.concatenate([none, *(changed for changed, _ in found)])),
        {at: bool(len(changed)) for at, (changed, _) in zip(coords, found, strict=True)},
        sum(fetched for _, fetched in found),
    )


def _packs_to(new: DraftArray, ids: Ints, spec: ArraySpec, file: File, folder: str) -> bool:
    """Whether the source makes this very shard, which saves downloading it."""
    ids = ids[look_up(new.ids, new.ids, ids) >= 0]
    if not len(ids):
        return False
    sizes, sharding = new.known_sizes(ids), spec.sharding
    if sizes is None and not can_encode(spec.codec):
        return False
    if sizes is not None and sharding and sharding.table_bytes + sizes.sum() != file.size:
        return False
    with scratch.workbench(folder, scratch.new_run()) as bench, scratch.writing(folder):
        task = ShardTask(file.path, file.size, replace(new, spec=spec), ids)
        made = task.write(location := bench / "shard", lambda: None).file
        return bool(file.matches(made.with_xet(location) if file.xet else made))


def _unequal(old: Array, new: Array, coding: Coding | None) -> Array:
    """Every bit counts, but a missing value is the same however it is stored."""
    wrong = differing(old, new)
    if old.dtype.kind in "iuf" and wrong.any():
        wrong[wrong] = ~(is_missing(old[wrong], coding) & is_missing(new[wrong], coding))
    return wrong
