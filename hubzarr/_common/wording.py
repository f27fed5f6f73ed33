"""Phrases that the card, the page and the command line share."""

from collections.abc import Iterable

_ROW_MEANINGS = {"anndata": "a cell", "ome": "an image", "replay": "a step of an episode"}


def row_meaning(convention: str, row_dim: str) -> str:
    """Say what one row is, to follow "A row is"."""
    return _ROW_MEANINGS.get(convention) or f"a step of {row_dim or 'the first axis'}"


def format_shape(shape: Iterable[int | None], dims: Iterable[str] = ()) -> str:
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
