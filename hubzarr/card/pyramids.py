"""Choose the few chunks of a lazy, multiscale image that its thumbnail needs."""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from hubzarr.card.omero import Channel, Display
from hubzarr.card.thumbnails import SIDE, draw_channels, draw_labels, strides

_MAX_WHOLE = 2048  # a level with a longer side is cropped
_CROP = 1024


@dataclass(frozen=True)
class Window:
    """One plane of an image, with a few of its channels."""

    image: Any
    index: tuple[slice, ...]
    axes: tuple[int, ...]  # (y, x) or (channel, y, x)
    channels: list[Channel]  # empty if the image does not describe them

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
        if labels:
            return draw_labels(planes[0])
        if self.channels:
            planes = planes[[each.number - self.channels[0].number for each in self.channels]]
        return draw_channels(planes, self.channels)


def find_window(image: Any, display: Display) -> Window | None:
    """Take a plane of the coarsest level that fills a thumbnail.

    Unless the image asks for another, it is that of the first time and the middle depth.
    """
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
    channels = display.shown(1)
    for axis, name in enumerate(names):
        length = level.shape[axis]
        if name in ("z", "t") and axis not in axes:
            asked, finest = getattr(display, name), image.shape[axis]
            usual = length // 2 if name == "z" else 0
            step = usual if asked is None or asked >= finest else asked * length // finest
            index[axis] = slice(step, step + 1)
        elif name in ("c", "channel") and axis not in axes:
            channels = display.shown(length)
            numbers = [channel.number for channel in channels] or range(min(length, 3))
            index[axis] = slice(numbers[0], numbers[-1] + 1)
            axes = (axis, y, x)
    sides = [level.shape[y], level.shape[x]]
    if max(sides) > _MAX_WHOLE:
        sides = [min(side, _CROP) for side in sides]
    for axis, side, step in zip((y, x), sides, strides(*sides), strict=True):
        start = (level.shape[axis] - side) // 2
        index[axis] = slice(start, start + side, step)
    return Window(level, tuple(index), axes, channels)
