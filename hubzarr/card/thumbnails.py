"""Draw rows of images and of 2-D fields as small PNG files."""

import colorsys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hubzarr.card.omero import Channel
from hubzarr.card.png import encode_pngs

SIDE = 96  # the most pixels along a side
_MIN_SIDE = 8  # anything thinner is a list of vectors, not a picture
_Y_NAMES = {"y", "lat", "latitude", "height"}
_X_NAMES = {"x", "lon", "longitude", "width"}
_CHANNEL_NAMES = {"c", "channel", "channels", "rgb"}
_CHANNEL_COLOURS = {1: ["ffffff"], 2: ["00ff00", "ff00ff"], 3: ["ff0000", "00ff00", "0000ff"]}

# Index 0 of a palette is transparent: a missing value, or a label image's background.
_SHADES = 63
_VIRIDIS_STOPS = np.array(
    [(68, 1, 84), (65, 68, 135), (42, 120, 142), (34, 168, 132), (122, 209, 81), (253, 231, 37)]
)
_FIELD_PALETTE = bytes(3) + bytes(
    round(np.interp(at, np.arange(len(_VIRIDIS_STOPS)), channel))
    for at in np.linspace(0, len(_VIRIDIS_STOPS) - 1, _SHADES)
    for channel in _VIRIDIS_STOPS.T
)
# Steps of the golden ratio round the colour wheel keep neighbouring labels apart.
_LABEL_PALETTE = bytes(3) + bytes(
    round(255 * channel)
    for label in range(_SHADES)
    for channel in colorsys.hsv_to_rgb(label * 0.618034 % 1, 0.65, 0.9)
)


class Scale(NamedTuple):
    """The values at the ends of a colour map. Those beyond get the colour of the end."""

    low: float
    high: float

    def suits(self, other: "Scale") -> bool:
        """Whether values of the other range would still be told apart on this scale."""
        margin = (self.high - self.low) / 2
        return self.low - margin <= other.low and other.high <= self.high + margin


def colour_map() -> bytes:
    """The colours of fields, from low to high, as a picture one pixel tall."""
    shades = np.arange(1, _SHADES + 1, dtype=np.uint8)
    return encode_pngs(shades.reshape(1, 1, -1, 1), _FIELD_PALETTE)[0]


def picture_axes(
    shape: Sequence[int | None], dims: Sequence[str], dtype: np.dtype[Any]
) -> tuple[int, ...] | None:
    """Find the (y, x) or (y, x, colour) axes of a row; None if it is no picture."""
    rank = len(shape)
    if rank < 2 or dtype.kind not in "biuf" or not all(shape):
        return None
    names = [name.lower() for name in dims]
    ys = [axis for axis, name in enumerate(names) if name in _Y_NAMES]
    xs = [axis for axis, name in enumerate(names) if name in _X_NAMES]
    if ys and xs:
        y, x = ys[-1], xs[-1]
    elif rank > 2 and (shape[-1] or 0) < _MIN_SIDE:
        y, x = rank - 3, rank - 2
    else:
        y, x = rank - 2, rank - 1
    if min(shape[y] or 0, shape[x] or 0) < _MIN_SIDE:
        return None
    for axis in reversed(range(rank)):
        name = names[axis] if axis < len(names) else "dim_"
        unnamed_rgb = name.startswith("dim_") and shape[axis] == 3 and axis >= rank - 3
        is_colour = name in _CHANNEL_NAMES or unnamed_rgb or dtype == np.uint8
        if is_colour and (shape[axis] == 3 or (shape[axis] == 4 and axis > x)):
            return y, x, axis
    return y, x


def strides(height: int, width: int) -> tuple[int, int]:
    """The steps that fit a picture into a thumbnail, without thinning a strip to nothing."""
    step = -(-max(height, width) // SIDE)
    return min(step, max(height // _MIN_SIDE, 1)), min(step, max(width // _MIN_SIDE, 1))


def draw_rows(
    rows: NDArray[Any], axes: tuple[int, ...], wanted: Scale | None = None
) -> tuple[list[bytes], Scale | None]:
    """Draw a batch on one scale, so that rows compare. Other axes show their first entry.

    Also returns the scale of a colour map, which is the ``wanted`` one if that suits.
    """
    kept = [0, *(axis + 1 for axis in axes)]
    rest = [axis for axis in range(rows.ndim) if axis not in kept]
    rows = rows.transpose(rest + kept)[(0,) * len(rest)]
    down, across = strides(*rows.shape[1:3])
    rows = rows[:, ::down, ::across]
    if np.ma.isMaskedArray(rows):
        rows = np.ma.filled(rows.astype(np.float64), np.nan)

    if rows.dtype == np.uint8 and (len(axes) == 3 or rows.max() > _SHADES):
        return encode_pngs(rows if len(axes) == 3 else rows[..., None]), None
    if len(axes) == 3:
        return encode_pngs(_stretch(rows[..., :3], 0, 255)), None
    scale = _value_range(rows)
    scale = wanted if wanted and wanted.suits(scale) else scale
    return encode_pngs(_stretch(rows, 1, _SHADES, scale)[..., None], _FIELD_PALETTE), scale


def draw_channels(planes: NDArray[Any], channels: Sequence[Channel] = ()) -> bytes:
    """Add up (channel, y, x), each plane in its colour and within its window.

    With no colours, one channel is grey, two are green and magenta, and three are RGB.
    """
    usual = _CHANNEL_COLOURS.get(len(planes), _CHANNEL_COLOURS[3])
    is_photo = planes.dtype == np.uint8 and len(planes) == 3
    light = np.zeros((*planes.shape[1:], 3), np.float32)
    for at, plane in enumerate(planes):
        colour, window = (channels[at].colour, channels[at].window) if channels else (None, None)
        shades = plane if is_photo and not window else _stretch(plane, 0, 255, window)
        tint = np.frombuffer(bytes.fromhex(colour or usual[at % len(usual)]), np.uint8)
        light += shades[..., None] * (tint / 255)
    return encode_pngs(light.round().clip(0, 255).astype(np.uint8)[None])[0]


def draw_labels(plane: NDArray[Any]) -> bytes:
    colours = np.where(plane == 0, 0, 1 + plane % _SHADES).astype(np.uint8)
    return encode_pngs(colours[None, :, :, None], _LABEL_PALETTE)[0]


def _stretch(
    values: NDArray[Any], first: int, last: int, scale: tuple[float, float] | None = None
) -> NDArray[np.uint8]:
    """Spread the values over the shades from ``first`` to ``last``; missing values become 0."""
    with np.errstate(all="ignore"):
        shades: NDArray[Any] = values.astype("f4" if values.itemsize <= 4 else "f8", order="C")
        present = np.isfinite(shades)
        low, high = scale or _value_range(shades)
        shades -= low
        shades *= (last - first + 1) / (high - low) if high > low else 0
        shades += first
        pixels: NDArray[np.uint8] = np.clip(shades, first, last, out=shades).astype(np.uint8)
    pixels *= present
    return pixels


def _value_range(values: NDArray[Any]) -> Scale:
    """The range without its outliers, which would wash out everything else."""
    if not (values := values[np.isfinite(values)]).size:
        return Scale(0.0, 0.0)
    sample = np.sort(values[:: values.size // 4096 | 1])
    margin = sample.size // 200
    low, high = sample[margin], sample[-1 - margin]
    if low == high:
        low, high = values.min(), values.max()
    return Scale(float(low), float(high))
