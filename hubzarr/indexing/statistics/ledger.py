"""The files that hold statistics, as JSON under a key for each store. See docs/index-format.md."""

import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from hubzarr._common import jsonio
from hubzarr._common.batching import batches
from hubzarr._common.jsonio import Json
from hubzarr._common.memo import Memo
from hubzarr._common.threads import gather
from hubzarr.errors import DataError
from hubzarr.indexing.fields import checked, count, digest, each, items, mapping, require
from hubzarr.stores.record import FORMAT_VERSION

LEDGER_FILE = ".hubzarr/statistics.json"
LEDGER_FOLDER = ".hubzarr/statistics"
SECTIONS = ("columns", "along", "shards")
MENDING = "Run `hubzarr index --stats` to compute them anew"

PAGE_BYTES = 1_000_000
AT_HAND_BYTES = 100_000  # of a section
_PAGES_IN_MEMORY = 16


class _Slot(NamedTuple):
    """Where a posting lies."""

    page: str
    position: int
    page_length: int


@dataclass(frozen=True)
class Posting:
    """A value that moves between pages as a whole, and is fetched only when it has to."""

    size: int
    load: Callable[[], Json]
    place: _Slot | None = None

    @classmethod
    def of(cls, content: Json) -> "Posting":
        return cls(len(data := jsonio.dumps(content)), partial(json.loads, data))


Account = Mapping[str, Sequence[Posting]]
"""What is kept of one store, by section."""


class Ledger:
    """The accounts of a repo. Nothing is fetched before one is asked for."""

    def __init__(self, read_file: Callable[[str], bytes | None]) -> None:
        self._read_file = read_file
        self._accounts: Memo[dict[str, Account]] = Memo()
        self._pages: Memo[list[Any]] = Memo(capacity=_PAGES_IN_MEMORY)

    def accounts(self) -> dict[str, Account]:
        """Raises ``DataError`` if the file is damaged."""
        return self._accounts.get(None, self._load)

    def _load(self) -> dict[str, Account]:
        if (data := self._read_file(LEDGER_FILE)) is None:
            return {}
        with checked(LEDGER_FILE, MENDING):
            root = mapping(json.loads(data))
            require(root.pop("checksum") == jsonio.fingerprint(root), "its checksum differs")
            jsonio.check_version(root, LEDGER_FILE, FORMAT_VERSION)
            stores = {key: mapping(sections) for key, sections in mapping(root["stores"]).items()}
            every = (box for own in stores.values() for name in SECTIONS for box in own[name])
            places = {(box["page"], box["item"]) for box in every if "page" in box}
            item = partial(self._item, Counter(page for page, _ in places))
            return {k: {n: each(item, own[n]) for n in SECTIONS} for k, own in stores.items()}

    def _item(self, lengths: Mapping[str, int], box: Json) -> Posting:
        if "page" not in box:
            return Posting.of(mapping(box["content"]))
        place = _Slot(digest(box["page"]), count(box["item"]), lengths[box["page"]])
        return Posting(count(box["bytes"]), partial(self._content, place), place)

    def _content(self, place: _Slot) -> Json:
        path = page_path(place.page)

        def load() -> list[Any]:
            data = self._read_file(path)
            if data is None or jsonio.page_name(data) != place.page:
                raise DataError(f"{path} is missing or altered. {MENDING}.")
            return items(json.loads(data))

        with checked(path, MENDING):
            return mapping(self._pages.get(place.page, load)[place.position])


def page_path(name: str) -> str:
    return f"{LEDGER_FOLDER}/{name}.json"


def ledger_files(accounts: Mapping[str, Account]) -> dict[str, bytes | None]:
    """By their paths. A page that stays as it is has None, and is not fetched."""
    files: dict[str, bytes | None] = {}
    stores: Json = {key: {section: [] for section in SECTIONS} for key in accounts}
    for section in SECTIONS:
        listed = [(key, item) for key, account in accounts.items() for item in account[section]]
        if sum(item.size for _, item in listed) <= AT_HAND_BYTES:
            for key, item in listed:
                stores[key][section].append({"content": item.load()})
            continue
        for batch in batches(((pair, pair[1].size) for pair in listed), PAGE_BYTES):
            name, data = _page([item for _, item in batch])
            files[page_path(name)] = data
            for at, (key, item) in enumerate(batch):
                stores[key][section].append({"page": name, "item": at, "bytes": item.size})
    root = {"format_version": FORMAT_VERSION, "stores": stores}
    data = jsonio.dumps(root | {"checksum": jsonio.fingerprint(root)}) + b"\n"
    return files | {LEDGER_FILE: data}


def _page(members: Sequence[Posting]) -> tuple[str, bytes | None]:
    name = members[0].place.page if members[0].place else ""
    if all(item.place == (name, at, len(members)) for at, item in enumerate(members)):
        return name, None
    data = jsonio.dumps(gather(lambda item: item.load(), members, 4)) + b"\n"
    return jsonio.page_name(data), data
