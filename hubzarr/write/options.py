"""The options that ``upload`` and ``pack`` share, checked before anything is read."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from hubzarr import limits
from hubzarr._common.paths import is_safe
from hubzarr._common.text import format_size, parse_size
from hubzarr.card.about import About, parse_about
from hubzarr.errors import UsageError
from hubzarr.indexing.choices import ALL, Mode, Range, parse_mode
from hubzarr.storage.hub.address import Token
from hubzarr.storage.tree import is_litter

Rechunk = Mapping[str | int, int]

_CHUNK_LENGTH = re.compile(r"\s*(\S.*?)\s*=\s*(-1|[1-9][0-9]*)\s*")


class _Default(str):
    """A value that can be told from the same one given on purpose."""


class _DefaultCount(int):
    """The same for a number."""


SHARD_SIZE: str = _Default("256MB")
MAX_FILES: int = _DefaultCount(10_000)


@dataclass(frozen=True)
class Options:
    """The keywords of ``upload``, parsed."""

    name: str | None
    split: str | None
    config: str | None
    row_dim: str | int | None
    append: bool
    update: bool
    overwrite: bool
    force: bool
    shard_size: int
    shard_size_given: bool
    max_files: int
    chunks: Rechunk
    keep_codecs: bool
    preview: bool | None
    stats: bool | None
    about: About
    follow_references: bool
    dry_run: bool
    scheduler: str | None
    client: Any
    join: Mode | None
    splits: tuple[Range, ...]
    token: Token = field(default=None, repr=False)

    @classmethod
    def parse(cls, keywords: Mapping[str, Any]) -> "Options":
        """Take the options among ``keywords``, as users give them."""
        given = {f.name: keywords[f.name] for f in fields(cls) if f.name in keywords}
        given["about"] = parse_about(keywords)
        given["shard_size_given"] = given["shard_size"] is not SHARD_SIZE
        given["shard_size"] = parse_size(given["shard_size"], "--shard-size")
        given["chunks"], given["row_dim"] = _chunks(given["chunks"]), _dim(given["row_dim"])
        given["join"], given["splits"] = parse_mode(given["join"]), _ranges(given["splits"])
        if given["splits"] and given["split"] is not None:
            raise UsageError(
                "--split puts all rows in one split, and --splits divides them. Pass only one."
            )
        return cls(**given)

    def __post_init__(self) -> None:
        for option in ("name", "split", "config"):
            if not isinstance(value := getattr(self, option), str | None):
                raise UsageError(f"--{option} must be text, not {value!r}.")
        if self.scheduler is not None and self.client is not None:
            raise UsageError("Give either scheduler or client, not both.")
        if self.append and self.overwrite:
            raise UsageError(
                "--append and --overwrite contradict each other: the one keeps the store's rows, "
                "and the other discards them all. To add rows, pass only --append."
            )
        if self.update and (self.append or self.overwrite):
            raise UsageError(
                f"--update and --{'append' if self.append else 'overwrite'} exclude each other. To "
                "add new rows, correct changed ones and keep the rest, pass only --update."
            )
        if self.force and not self.append:
            raise UsageError(
                "--force only repeats an --append. Pass that too, or leave --force out."
            )
        for split in (self.split, *(each.name for each in self.splits)):
            if split is not None and not re.fullmatch(r"\w+(\.\w+)*", split, re.ASCII):
                raise UsageError(f"{split!r} is no valid split name. Use letters, digits and '_'.")
        if self.config is not None and not (
            re.fullmatch(r"\w[\w.-]*", self.config) and is_valid_name(self.config)
        ):
            raise UsageError(
                f"{self.config!r} is no valid config name. Use letters, digits, '_', '-' and '.'."
            )
        if type(self.max_files) not in (int, _DefaultCount) or self.max_files < 1:
            raise UsageError(f"--max-files must be a positive integer, not {self.max_files!r}.")
        if self.shard_size > limits.FILE_BYTES:
            raise UsageError(
                f"--shard-size may be {format_size(limits.FILE_BYTES)} at most, the Hub's limit."
            )


def is_valid_name(name: str) -> bool:
    """Whether a store of this name can be written, and found again."""
    folders = name.split("/")
    return (
        is_safe(name)
        and name.isprintable()
        and "\\" not in name
        and not any(part.startswith(".") or is_litter(part) for part in folders)
        and not any(part.endswith((".zarr", ".zips")) for part in folders[:-1])
    )


def _dim(dim: str | int | None) -> str | int | None:
    """A dimension by name, or by number even if that is written as text."""
    return int(dim) if isinstance(dim, str) and dim.isdecimal() else dim


def _ranges(splits: str | Mapping[str, slice | str] | None) -> tuple[Range, ...]:
    """Parse "train=1979..2018,test=2019..", or a mapping of names to slices."""
    if splits is None:
        return ()
    if isinstance(splits, Mapping):
        pairs: list[tuple[Any, Any]] = [*splits.items()]
    else:
        items = re.split(r"[,;](?! *\d{4}\b[^=,;]*(?:[,;]|$))", str(splits))  # not in "May 1, 2019"
        pairs = [item.partition("=")[::2] for item in items if item.strip()]
    found = tuple(_range(str(name).strip(), ends) for name, ends in pairs or [("", splits)])
    names = [each.name for each in found]
    if ALL in names or len(set(names)) < len(names):
        raise UsageError(f"Each of --splits needs a name of its own, other than {ALL!r}.")
    return found


def _range(name: str, given: Any) -> Range:
    ends: list[Any] = []
    if isinstance(given, slice) and given.step is None:
        ends = [given.start, given.stop]
    elif isinstance(given, str) and given.strip() and not re.search(r"\.{3}|=", given):
        ends = given.split("..")
    if not name or len(ends) not in (1, 2):
        raise UsageError(
            "--splits takes ranges of the row coordinate, such as train=1979..2018,test=2019.. "
            f"or in Python {{'test': slice('2019', None)}}, not {name}={given!r}."
        )
    first, last = (_end(end) for end in (ends[0], ends[-1]))
    return Range(name, first, last)


def _end(value: Any) -> str | None:
    if getattr(value, "shape", None) == () and hasattr(value, "values"):  # a scalar of xarray's
        value = value.values[()]
    text = "" if value is None else getattr(value, "isoformat", value.__str__)()
    return str(text).strip() or None


def _chunks(chunks: str | Mapping[Any, int] | None) -> Rechunk:
    """Parse "time=1,y=256". A length of -1 stands for the whole dimension."""
    if chunks is None:
        return {}
    if isinstance(chunks, Mapping):
        items = [f"{dim}={size}" for dim, size in chunks.items()]
    else:
        items = str(chunks).split(",")
    lengths: dict[str | int, int] = {}
    for item in items:
        if not (match := _CHUNK_LENGTH.fullmatch(item)):
            raise UsageError(
                f"--chunks takes lengths by dimension, such as time=1,y=256, not {chunks!r}."
            )
        dim, size = match.groups()
        lengths[int(dim) if dim.isdecimal() else dim] = int(size)
    return lengths
