"""``patches`` and ``crops``."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from hubzarr._common.text import counted
from hubzarr.arrays.dtypes import Ints
from hubzarr.arrays.runs import Runs
from hubzarr.errors import UsageError, warn
from hubzarr.read.chance import keyed
from hubzarr.read.items.crops import Crops, Foreground
from hubzarr.read.items.frames import ArrayFrames, Frames, Sizes
from hubzarr.read.items.image_frames import ImageFrames
from hubzarr.read.items.patches import Patches, Pieces, Places
from hubzarr.read.mixing import mixing_of
from hubzarr.read.outputs import Field
from hubzarr.read.query import Query
from hubzarr.read.transforms.scanning import scan

_SCANNED_VALUES = 2**20  # in a tile of a label
_KEPT_POINTS = 2**20
_LEAST_POINTS = 8  # of each frame


def _wholes(query: Query, epoch: int) -> Runs:
    arrangement = query.arrangement
    return arrangement.runs if arrangement.draw else arrangement.members(epoch)


def _frames(query: Query, epoch: int, names: list[str], size: Sizes, level: int) -> Frames:
    items = query.items
    images = any(items.columns[name].encoding == "image" for name in names)
    if items.tiled or (images and items.noun != "row"):
        raise UsageError("patches() tiles rows, or windows of arrays. Call it once, on those.")
    if images:
        return ImageFrames(items, names, [*size], _wholes(query, epoch).distinct(), level)
    if level:
        raise UsageError(f"{query.table.label} holds no OME-Zarr images, so it has only level 0.")
    return ArrayFrames(items, names, [*size])


def _places(query: Query, frames: Frames) -> Places:
    """The static arrays that have a dimension which is cut."""
    static, columns = query.static, query.items.columns
    pairs = (
        (name, dim) for name in frames.names for dim in frames.dims if dim in columns[name].dims
    )
    dimensions = filter(None, (static.of(name, columns[name], dim) for name, dim in pairs))
    names = {name for dimension in dimensions for name in dimension.static} - columns.keys()
    return {name: (static[name], static.dims(name)) for name in static if name in names}


def _finished(query: Query, pieces: Pieces, wholes: Runs, level: int, *step: Any) -> Query:
    """``wholes`` are the rows or windows to cut."""
    frames, is_images = pieces.frames, isinstance(pieces.frames, ImageFrames)
    ids = wholes.distinct().ids() if is_images else np.zeros(1, np.int64)
    small = ids[pieces.first_of(ids + 1) == pieces.first_of(ids)]
    if len(small):
        lengths = dict(zip(frames.dims, frames.lengths(small[:1])[0].tolist(), strict=True))
        if len(small) == len(ids):
            frame = f"any image at level {level}" if is_images else lengths
            raise UsageError(
                f"No {pieces.noun} of {pieces.size} fits into {frame}. Choose a smaller one."
            )
        warn(
            f"{counted(len(small), 'image')} of {len(ids):,} give no {pieces.noun}, being smaller "
            f"than {pieces.size}; the first has {lengths}. Choose a smaller size, or "
            "patches(edge='pad')."
        )
    arrangement, query = query.arrangement, query.over(pieces, pieces.added)
    if (draw := arrangement.draw) is None or arrangement.mixing is None:
        return query.holding(pieces.of(wholes), *step)
    if len(wholes) < len(arrangement.runs):
        raise UsageError("Some rows have no foreground. Call crops() before sample().")
    runs, draw = pieces.of(wholes), replace(draw, expansions=(*draw.expansions, pieces.of))
    seed, drawn = arrangement.mixing.seed[0], len(draw.runs(0))
    mixing = mixing_of(query.scheduler, runs, seed, query.buffer_size, drawn)
    return query.arranged(replace(arrangement, runs=runs, mixing=mixing, draw=draw), *step)


def patches(
    query: Query, epoch: int, size: Sizes, stride: Sizes, level: int, pads: bool, coords: bool
) -> Query:
    query = query.settled()
    frames = _frames(query, epoch, query.output.sources, size, level)
    pieces = Patches(frames, size, stride, pads, _places(query, frames) if coords else None)
    step = ("patches", size, stride, level, *["pad"] * pads)
    return _finished(query, pieces, _wholes(query, epoch), level, *step)


def crops(
    query: Query, epoch: int, size: Sizes, count: int, seed: int, level: int, label: str | None
) -> Query:
    query = query.settled()
    frames = _frames(query, epoch, query.output.sources, size, level)
    wholes, foreground = _wholes(query, epoch), None
    if label is not None:
        foreground = _foreground(query, epoch, label, size, frames.dims, level, seed)
        kept = wholes.among(Runs.from_ids(np.unique(foreground.wholes)))
        if len(kept) < len(wholes):
            warn(
                f"{counted(len(wholes) - len(kept), query.items.noun)} of {len(wholes):,} give no "
                f"crop, since {label!r} is zero or absent all over."
            )
        wholes = kept
    pieces = Crops(
        frames, size, count, _copies(query, wholes), seed, _places(query, frames), foreground
    )
    return _finished(query, pieces, wholes, level, "crops", size, count, seed, level, label)


def _copies(query: Query, wholes: Runs) -> int:
    """How often a row may come. Another epoch's draw will hardly have twice as many of one."""
    draw = query.arrangement.draw
    if draw is None and wholes.ascends:
        return 1
    ids = (draw.runs(0) if draw else wholes).ids()
    most = int(np.unique(ids, return_counts=True)[1].max(initial=1))
    return 2 * most + 2 if draw else most


def _foreground(
    query: Query, epoch: int, label: str, size: Sizes, dims: list[str], level: int, seed: int
) -> Foreground:
    """Read a label once, tile by tile, and keep a sample of the points where it is not zero."""
    if label not in query.items.columns:
        query.with_columns([label])  # which explains
    if (column := query.items.columns.get(label)) is None or column.dtype.kind not in "biuf":
        raise UsageError(f"foreground must name one column of numbers, and {label!r} does not.")
    own = [dim for dim in dims if dim in column.dims]
    if not own:
        raise UsageError(f"{label!r} has none of the dimensions {[*size]}. Use filter() for rows.")
    if column.encoding != "image" and label not in query.output.sources:
        if any(step[0] == "cut" for step in query.steps):
            raise UsageError(
                f"{label!r} was left out, so it was not cut as the other columns were. Keep it "
                "until after crops()."
            )
        _frames(query, epoch, [*query.output.sources, label], size, level)  # or its size differs
    wholes = _wholes(query, epoch).distinct()
    frames = _frames(query, epoch, [label], dict.fromkeys(own, 1), level)
    longest = frames.lengths(wholes.ids() if isinstance(frames, ImageFrames) else np.zeros(1, int))
    side = round(_SCANNED_VALUES ** (1 / len(own)))
    tile = dict(
        zip(frames.dims, np.clip(longest.max(axis=0, initial=1), 1, side).tolist(), strict=True)
    )
    tiles = Patches(frames, tile, tile, True, {})
    names, runs = [label, *tiles.added], tiles.of(wholes)
    tiled = replace(query, items=tiles, fields={name: Field(name) for name in names})
    quota = max(
        _KEPT_POINTS // max(len(runs), 1),
        math.ceil(_LEAST_POINTS * len(wholes) / max(len(runs), 1)),
    )
    found, points = [np.empty(0, np.int64)], [np.empty((0, len(dims)), np.int64)]
    for ids, batch in scan(tiled, epoch, runs, "Finding the foreground"):
        for at, (number, whole) in enumerate(zip(ids.tolist(), tiles.whole_of(ids), strict=True)):
            if (values := batch[label][at]) is None:
                continue
            origin = {dim: int(batch[f"origin/{dim}"][at]) for dim in frames.dims}
            ends = dict(zip(frames.dims, frames.lengths(whole[None])[0].tolist(), strict=True))
            own_dims = frames.dims_of(label, whole)
            kept = _points(values, own_dims, tile, origin, ends, quota, (seed, number))
            count = len(next(iter(kept.values())))
            points.append(np.stack([kept.get(dim, np.full(count, -1)) for dim in dims], axis=1))
            found.append(np.full(count, whole))
    return Foreground(np.concatenate(found), np.concatenate(points))


def _points(
    values: Any,
    dims: tuple[str, ...],
    tile: Sizes,
    origin: Sizes,
    ends: Sizes,
    quota: int,
    seed: tuple[int, int],
) -> Mapping[str, Ints]:
    """Up to ``quota`` places in a tile where the label is not zero, evenly spread over them."""
    inside = tuple(slice(ends[d] - origin[d]) if d in tile else slice(None) for d in dims)
    values = np.ma.filled(values[inside], 0)
    others = tuple(axis for axis, dim in enumerate(dims) if dim not in tile)
    marked = ((values != 0) & (values == values)).any(axis=others)
    flat = np.flatnonzero(marked)
    if len(flat) > quota:
        steps = np.arange(quota)
        flat = flat[
            ((steps + keyed(seed, steps)) * len(flat) / quota).astype(int).clip(max=len(flat) - 1)
        ]
    sides = zip(
        (d for d in dims if d in tile),
        marked.shape,
        np.unravel_index(flat, marked.shape),
        strict=True,
    )
    # A label of one plane holds for every plane of its image.
    return {
        dim: at + origin[dim]
        if length > 1 or ends[dim] - origin[dim] == 1
        else np.full(len(at), -1)
        for dim, length, at in sides
    }
