"""The one rule by which users name a store. Pure."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from hubzarr._common.paths import ancestors, basename, glob, parent, stem
from hubzarr.indexing.model import Entry
from hubzarr.stores.sources import Source

Named = TypeVar("Named", bound=Entry | Source)


def tidy(text: str) -> str:
    return text.removeprefix("./").rstrip("/")


def _forms(store: Entry | Source) -> list[str]:
    """As in test/site/d.zarr, site/d, test/site/d, d.zarr and d."""
    return [store.path, store.name, stem(store.path), basename(store.path), basename(store.name)]


def named(text: str, stores: Sequence[Named]) -> list[Named]:
    """The stores that go by ``text``, in the first of its forms that fits any."""
    for forms in zip(*map(_forms, stores), strict=True):
        if found := [s for s, form in zip(stores, forms, strict=True) if form == tidy(text)]:
            return found
    return []


def matching(pattern: str, stores: Sequence[Named]) -> list[Named]:
    """The stores that a name gives, or a folder above them, or a glob of either."""
    pattern = tidy(pattern)

    def among(form: Callable[[Named], str]) -> list[Named]:
        names: dict[str, set[str]] = {}
        for path in {p for store in stores for p in (form(store), *ancestors(form(store))) if p}:
            names.setdefault(parent(path), set()).add(basename(path))
        hits = set(glob(pattern, lambda folder: names.get(folder, ()))) if pattern else set()
        return [store for store in stores if hits & {form(store), *ancestors(form(store))}]

    return (
        [store for store in stores if store.path == pattern]
        or among(lambda store: store.path)
        or among(lambda store: store.name)
        or among(lambda store: basename(store.path))
        or named(pattern, stores)
    )
