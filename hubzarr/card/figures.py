"""Small charts, as the marks that ``templates/figures.svg`` draws. They read no data."""

import base64
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from hubzarr._common.text import clip, format_ends, format_range
from hubzarr.arrays.histograms import EXACT_VALUES
from hubzarr.card.spelling import format_share
from hubzarr.card.thumbnails import Scale, colour_map

HALF, FULL = 360, 750  # the two widths
LINE = 17  # of text
_LETTER = 8  # a generous width
_BARS = 10


@dataclass
class Figure:
    """A chart with a title. Its marks are SVG elements: a tag, attributes, text and a tooltip."""

    title: str
    note: str = ""
    width: int = HALF
    height: int = 0
    marks: list[tuple[str, dict[str, object], str, str]] = field(default_factory=list)

    def add(
        self, tag: str, style: str, text: str = "", tip: str = "", **attributes: object
    ) -> None:
        rounded = {k: round(v, 1) if isinstance(v, float) else v for k, v in attributes.items()}
        self.marks.append((tag, {"class": style, **rounded}, printable(text), printable(tip)))

    def box(
        self, style: str, x: float, y: float, width: float, height: float, tip: str = ""
    ) -> None:
        self.add("rect", style, tip=tip, x=x, y=y, width=width, height=height)

    def text(self, x: float, y: float, text: str, style: str = "") -> None:
        self.add("text", style, text, x=x, y=y)

    def png(self, png: bytes, x: float, y: float, width: float, height: float, fit: str) -> None:
        source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
        self.add(
            "image", "", x=x, y=y, width=width, height=height, preserveAspectRatio=fit, href=source
        )

    def axis(self, y: float, left: str, middle: str, right: str, width: float = 0) -> None:
        """Three labels below ``y``, with which the figure ends. The middle one makes way."""
        width = width or self.width
        letters = 2 * max(len(left), len(right)) + len(middle)
        lower = LINE if middle and letters * _LETTER > width else 0
        self.text(0, y + 14, left, "faint")
        self.text(width / 2, y + 14 + lower, middle, "faint middle")
        self.text(width, y + 14, right, "faint end")
        self.height = int(y) + lower + LINE + 1

    def colour_bar(self, y: float, scale: Scale, units: str, width: float) -> None:
        self.png(colour_map(), 0, y, width, 8, "none")
        low, high = format_ends(*scale)
        self.axis(y + 8, low, clip(units, 16), high, width)


def printable(text: str) -> str:
    """XML has no way to write control characters."""
    return "".join(sign if sign.isprintable() else " " for sign in clip(text))


def histogram(
    title: str, note: str, edges: Sequence[float], counts: Sequence[int], units: str
) -> Figure:
    """Bins of equal width. Edges that are ints stand for bins of whole numbers."""
    figure, tall, pitch = Figure(title, note), 64, HALF / len(counts)
    lasts = [edge - isinstance(edge, int) for edge in edges[1:]]
    total = sum(counts)
    is_steep = sum(map(bool, counts)) > 2 and max(counts) > 0.8 * total
    heights = [math.log1p(count) if is_steep else count for count in counts]
    for at, count in enumerate(counts):
        if count:
            height = max(tall * heights[at] / max(heights), 1.5)
            amount = f"about {format_share(count, total)}" if total > EXACT_VALUES else f"{count:,}"
            tip = f"{format_range(edges[at], lasts[at])}: {amount}"
            figure.box("bar", at * pitch, tall - height, max(pitch - 1, 1), height, tip)
    figure.box("rule", 0, tall, HALF, 1)
    middle = ", ".join(filter(None, (clip(units, 16), "bars on a log scale" * is_steep)))
    low, high = format_ends(edges[0], lasts[-1])
    figure.axis(tall, low, middle, high)
    return figure


def bars(title: str, note: str, counts: Sequence[tuple[str, int]]) -> Figure:
    """The commonest labels, from counts in descending order."""
    shown = [*counts]
    if len(counts) > _BARS:
        rest = counts[_BARS - 1 :]
        shown[_BARS - 1 :] = [(f"{len(rest):,} others", sum(count for _, count in rest))]
    figure = Figure(title, note, height=LINE * len(shown))
    longest = max([1, *(count for _, count in shown)])
    for at, (label, count) in enumerate(shown):
        length, y = max(140 * count / longest, 1.5), at * LINE
        figure.add("text", "", clip(label, 22), label, x=0, y=y + 12)
        figure.box("tint" if len(counts) > _BARS == at + 1 else "bar", 150, y + 3, length, 11)
        figure.text(155 + length, y + 12, f"{count:,}", "faint")
    return figure
