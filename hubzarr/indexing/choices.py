"""What the owner chose for a split: how its stores are joined, and its ranges."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, cast, get_args

from hubzarr._common import jsonio
from hubzarr._common.jsonio import Json
from hubzarr._common.text import listed
from hubzarr.errors import DataError, UsageError
from hubzarr.indexing.fields import each, mapping, optional, text
from hubzarr.stores.record import FORMAT_VERSION

Mode = Literal["exact", "inner", "outer", "position"]
MODES: tuple[Mode, ...] = get_args(Mode)
OUTCOMES: dict[Mode, str] = {
    "position": "the coordinates that differ become columns",
    "outer": "what a store lacks is missing",
    "inner": "only what all stores have is read",
}
SplitKey = tuple[str, str]  # a config and a split

CHOICES_FILE = ".hubzarr/splits.json"
ALL = "all"


class Range(NamedTuple):
    """The rows between two values of the coordinate, as a split of their own."""

    name: str
    first: str | None  # as the user wrote them; both are included
    last: str | None

    def __str__(self) -> str:
        if self.first and self.first == self.last:
            return self.first
        return f"{self.first or ''}..{self.last or ''}"


@dataclass(frozen=True)
class Choices:
    """They cannot be inferred again, so they lie in a file of their own as well as in the index."""

    join: Mode = "exact"
    ranges: tuple[Range, ...] = ()

    def __bool__(self) -> bool:
        return self != Choices()

    def to_json(self) -> Json:
        fields: Json = {} if self.join == "exact" else {"join": self.join}
        return fields | ({"ranges": [r._asdict() for r in self.ranges]} if self.ranges else {})

    @classmethod
    def from_json(cls, fields: Json) -> "Choices":
        if (join := fields.get("join", "exact")) not in MODES:
            raise ValueError(f"{join!r:.80} is no way to join")
        ranges = (
            Range(
                text(given["name"]), optional(text, given["first"]), optional(text, given["last"])
            )
            for given in each(mapping, fields.get("ranges", []))
        )
        return cls(join, (*ranges,))


def parse_mode(join: Any) -> Mode | None:
    mode = join.strip().lower() if isinstance(join, str) else join
    if mode not in (None, *MODES):
        raise UsageError(f"--join takes one of {listed(MODES)}, not {join!r}.")
    return cast(Mode | None, mode)


def dumps(chosen: Mapping[SplitKey, Choices]) -> bytes:
    splits = [{"config": c, "name": name, **each.to_json()} for (c, name), each in chosen.items()]
    return jsonio.dumps({"format_version": FORMAT_VERSION, "splits": splits}) + b"\n"


def loads(data: bytes, label: str) -> dict[SplitKey, Choices]:
    fields = jsonio.loads(data, label)
    jsonio.check_version(fields, label, FORMAT_VERSION)
    try:
        splits = each(mapping, fields["splits"])
        return {(text(s["config"]), text(s["name"])): Choices.from_json(s) for s in splits}
    except (KeyError, ValueError):
        raise DataError(
            f"{label} is damaged. Restore it, or delete it and run `hubzarr index`."
        ) from None
