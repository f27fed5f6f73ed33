"""Sizes, counts and names, as people write and read them."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from hubzarr.errors import UsageError

_ROW_MEANINGS = {"anndata": "a cell", "ome": "an image", "replay": "a step of an episode"}
_SIZE = re.compile(r"\s*(\d+(?:\.\d*)?|\.\d+)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)


def parse_size(size: int | str, option: str) -> int:
    """Return the bytes in ``size``: a number, or text such as "256MB" or "1GiB"."""
    match = _SIZE.fullmatch(str(size))
    if match:
        number, prefix, binary = match.groups()
        power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
        if count := int(float(number) * (1024 if binary else 1000) ** power):
            return count
    raise UsageError(f"{option} must be a positive size such as 256MB or 1GiB, not {size!r}.")


def format_size(count: float) -> str:
    if count < 1000:
        return f"{count:.0f} B"
    for unit in ("kB", "MB", "GB", "TB", "PB"):  # noqa: B007
        count /= 1000
        if count < 999.5:
            break
    return f"{count:.3g} {unit}"


def plural(noun: str) -> str:
    return noun + ("es" if noun.endswith("ch") else "s")


def format_number(value: float, figures: int = 5) -> str:
    """So many figures, but all those of a whole number that is short enough."""
    return f"{value:.0f}" if 10**figures <= abs(value) < 1e10 else f"{value + 0:.{figures}g}"


def format_ends(low: float, high: float) -> tuple[str, str]:
    """With more figures where five would not show how far apart they are."""
    ratio = max(abs(low), abs(high)) / abs(high - low) if low != high else 1
    figures = min(3 + int(math.log10(ratio)), 15) if 1e3 <= ratio < math.inf else 5
    return format_number(low, figures), format_number(high, figures)


def format_range(low: float, high: float) -> str:
    return " to ".join(dict.fromkeys(format_ends(low, high)))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun if count == 1 else plural(noun)}"


def listed(names: Iterable[Any], most: int = 12, show: Callable[[Any], str] = repr) -> str:
    """Join names for a message, cutting a long list short."""
    every = [*names]
    rest = f" and {len(every) - most:,} more" if len(every) > most else ""
    return ", ".join(map(show, every[:most])) + rest if every else "none"


def natural_key(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts "part_2" before "part_10"."""
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if at % 2 else part for at, part in enumerate(parts)], name


def without_secrets(text: object) -> str:
    """Drop the credentials and query strings of the URLs in ``text``, and Hub tokens."""
    cleaned = re.sub(r"(?<=://)[^/\s@]+@", "", str(text))
    cleaned = re.sub(r"\?[^\s'\"]*=[^\s'\")]*", "", cleaned)
    return re.sub(r"\bhf_[A-Za-z0-9]{20,}", "hf_***", cleaned)


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    """Align cells in columns. Control characters in users' names must not reach a terminal."""
    cells = [[cell if cell.isprintable() else repr(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def row_meaning(convention: str, row_dim: str) -> str:
    """Say what one row is, to follow "A row is"."""
    return _ROW_MEANINGS.get(convention) or f"a step of {row_dim or 'the first axis'}"


def format_shape(shape: Iterable[int | str | None], dims: Iterable[str] = ()) -> str:
    """Write a shape as "(3, 32)", or with names as "(lat: 3, lon: 32)"."""
    lengths = ["?" if length is None else str(length) for length in shape]
    names = list(dims)
    if len(names) == len(lengths):
        lengths = [
            length if not name or name.startswith("dim_") else f"{name}: {length}"
            for name, length in zip(names, lengths, strict=True)
        ]
    return f"({', '.join(lengths)})" if lengths else "scalar"


def clip(text: str, most: int = 200) -> str:
    """Cut text short, and replace the lone surrogates that JSON allows and UTF-8 does not."""
    if len(text) > most:
        text = text[: most - 1] + "…"
    return text if text.isascii() else text.encode(errors="replace").decode()


def unique(name: str, taken: set[str]) -> str:
    """Claim ``name`` in ``taken``, numbering it if it is in use."""
    claimed, number = name, 1
    while claimed in taken:
        number += 1
        claimed = f"{name}_{number}"
    taken.add(claimed)
    return claimed
