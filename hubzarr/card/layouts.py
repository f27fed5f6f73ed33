"""Draw how arrays are cut into chunks and shards."""

from collections import defaultdict
from collections.abc import Sequence
from operator import gt

from hubzarr._common.text import clip, counted, format_size
from hubzarr.arrays.grid import ceil_div
from hubzarr.arrays.spec import ArraySpec
from hubzarr.card.figures import LINE, Figure
from hubzarr.card.overview import ArrayFacts

_WIDE, _TALL, _FLAT = 110, 84, 20
_FINEST = 3  # pixels between lines


def draw_layouts(arrays: Sequence[ArrayFacts], most: int) -> tuple[list[Figure], int]:
    """A figure for each of the largest kinds of array, and the number of kinds."""
    alike = defaultdict(list)
    for array in sorted(arrays, key=lambda array: -array.spec.nbytes):
        spec = array.spec
        if spec.shape and all(spec.shape):
            alike[spec.shape, spec.chunks, spec.shards, spec.chunk_bytes].append(array)
    groups = [*alike.values()]
    # An array that is one chunk shows nothing new, unless it is the largest.
    groups[1:] = [g for g in groups[1:] if any(map(gt, g[0].spec.shape, g[0].spec.chunks))]
    return [*map(_layout, groups[:most])], len(groups)


def _layout(arrays: Sequence[ArrayFacts]) -> Figure:
    spec, others = arrays[0].spec, len(arrays) - 1
    title = (arrays[0].path or "/") + (f" and {others:,} more" if others else "")
    figure = Figure(title, f"a chunk decodes to {format_size(spec.chunk_bytes)}")
    counts = [*map(ceil_div, spec.shape, spec.chunks)]
    most_cut = sorted(range(len(counts)), key=lambda at: (counts[at], spec.shape[at]))[-2:]
    across, down = max(most_cut), min(most_cut) if len(most_cut) > 1 else None
    tall = _FLAT if down is None else _TALL

    def cell(lengths: Sequence[int]) -> tuple[float, float]:
        height = tall if down is None else tall * min(lengths[down] / spec.shape[down], 1)
        return _WIDE * min(lengths[across] / spec.shape[across], 1), height

    for style, lengths in (("tint", spec.shards), ("bar", spec.chunks)):
        if lengths:
            width, height = cell(lengths)
            figure.box(style, 1, 1, max(width, _FINEST), max(height, _FINEST))
    for style, lengths in (("chunks", spec.chunks), ("shards", spec.shards)):
        if lengths:
            figure.add("path", style, d=_grid(*cell(lengths), tall))
    figure.box("shards" if spec.shards else "chunks", 1, 1, _WIDE, tall)

    lines = 0
    for axis, name in [*enumerate(spec.dim_names)][:8]:
        arrow = {across: " →", down: " ↓"}.get(axis, "")
        figure.text(_WIDE + 14, 12 + lines * LINE, f"{clip(name, 18)}: {spec.shape[axis]:,}{arrow}")
        lines += 1
        if counts[axis] > 1:
            figure.text(_WIDE + 22, 10 + lines * LINE, _cuts(spec, axis), "faint")
            lines += 1
    figure.height = max(tall + 2, lines * LINE)
    return figure


def _cuts(spec: ArraySpec, axis: int) -> str:
    length, chunk = spec.shape[axis], spec.chunks[axis]
    chunks = f"{counted(ceil_div(length, chunk), 'chunk')} of {chunk:,}"
    if not spec.shards:
        return chunks
    return f"{chunks}, in {counted(ceil_div(length, spec.shards[axis]), 'shard')}"


def _grid(width: float, height: float, tall: int) -> str:
    """Lines too fine to see become a hatching."""

    def places(pitch: float, length: int) -> list[float]:
        pitch = max(pitch, _FINEST)
        return [1 + pitch * k for k in range(1, int(length / pitch) + 1) if pitch * k < length]

    down = (f"M{x:.1f} 1v{tall}" for x in places(width, _WIDE))
    return "".join([*down, *(f"M1 {y:.1f}h{_WIDE}" for y in places(height, tall))])
