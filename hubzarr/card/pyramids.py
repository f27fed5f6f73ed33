"""Choose the few chunks of a lazy, multiscale image that its thumbnail needs."""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from hubzarr.card.thumbnails import SIDE, draw_channels, draw_labels, strides

_MAX_WHOLE = 2048  # a level with a longer side is cropped
_CROP = 1024


@dataclass(frozen=True)
class Window:
    """One plane of an image, with up to three channels."""

    image: Any
    index: tuple[slice, ...]
    axes: tuple[int, ...]  # (y, x) or (channel, y, x)

    @property
    def cost(self) -> int:
        """The decoded bytes of the chunks that the window touches."""
        spans = (
            ((part.stop - 1) // chunk - part.start // chunk + 1) * chunk
            for part, chunk in zip(self.index, self.image.chunks, strict=True)
        )
        return int(prod(spans) * self.image.dtype.itemsize)

    def draw(self, labels: bool) -> bytes:
        pixels = np.moveaxis(self.image[self.index], self.axes, range(-len(self.axes), 0))
        planes = pixels.reshape(-1, *pixels.shape[-2:])
        return draw_labels(planes[0]) if labels else draw_channels(planes)


def find_window(image: Any) -> Window | None:
    """Take the first time and the middle depth of the coarsest level that fills a thumbnail."""
    if image is None or len(image.shape) < 2 or 0 in image.shape or image.dtype.kind not in "biuf":
        return None
    names = [name.lower() for name in image.dims]
    rank = len(image.shape)
    y, x = (names.index("y"), names.index("x")) if {"y", "x"} <= {*names} else (rank - 2, rank - 1)
    for number in reversed(range(image.levels)):
        level = image.level(number)
        if max(level.shape[y], level.shape[x]) >= SIDE:
            break

    index = [slice(0, 1)] * rank
    axes: tuple[int, ...] = (y, x)
    for axis, name in enumerate(names):
        length = level.shape[axis]
        if name == "z":
            index[axis] = slice(length // 2, length // 2 + 1)
        elif name in ("c", "channel") and axis not in axes:
            index[axis] = slice(0, min(length, 3))
            axes = (axis, y, x)
    sides = [level.shape[y], level.shape[x]]
    if max(sides) > _MAX_WHOLE:
        sides = [min(side, _CROP) for side in sides]
    for axis, side, step in zip((y, x), sides, strides(*sides), strict=True):
        start = (level.shape[axis] - side) // 2
        index[axis] = slice(start, start + side, step)
    return Window(level, tuple(index), axes)
