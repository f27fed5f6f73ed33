"""How an OME-Zarr image asks to be shown: its channels, their colours and their windows."""

import math
import re
from dataclasses import dataclass
from typing import Any

from hubzarr._common.paths import ancestors
from hubzarr.indexing.conventions import ome
from hubzarr.indexing.model import Entry
from hubzarr.indexing.recipes import Image

_MAX_SHOWN = 6


@dataclass(frozen=True)
class Channel:
    """One channel, with None for what its metadata does not say or says wrongly."""

    number: int
    label: str
    colour: str | None  # RRGGBB
    window: tuple[float, float] | None
    active: bool


@dataclass(frozen=True)
class Display:
    """An image's channels, and the step of "z" and "t" to show."""

    channels: tuple[Channel, ...] = ()
    z: int | None = None
    t: int | None = None

    @classmethod
    def of(cls, store: Entry, image: Image | None) -> "Display":
        for group in ancestors(image.levels[0]) if image else ():
            metadata = ome.metadata(store.groups.get(group, {}).get("attributes") or {})
            match metadata:
                case {"omero": {"channels": [*channels], **rest}}:
                    defaults = rest.get("rdefs")
                    z, t = (_step(defaults, key) for key in ("defaultZ", "defaultT"))
                    return cls(tuple(map(_channel, range(len(channels)), channels)), z, t)
                case {"multiscales": _}:
                    break
        return cls()

    def shown(self, available: int) -> list[Channel]:
        there = self.channels[:available]
        return [*([channel for channel in there if channel.active] or there)][:_MAX_SHOWN]


def _step(defaults: Any, key: str) -> int | None:
    step = defaults.get(key) if isinstance(defaults, dict) else None
    return step if type(step) is int and step >= 0 else None


def _channel(number: int, stated: Any) -> Channel:
    stated = stated if isinstance(stated, dict) else {}
    colour = re.fullmatch(r"#?([0-9a-fA-F]{6})", str(stated.get("color")))
    window = None
    match stated.get("window"):
        case {"start": int() | float() as start, "end": int() | float() as end} if (
            -math.inf < start < end < math.inf
        ):
            window = start, end
    label = str(stated.get("label") or number)
    return Channel(number, label, colour and colour[1], window, stated.get("active") is not False)
