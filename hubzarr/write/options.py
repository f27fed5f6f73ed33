"""The options that ``upload`` and ``pack`` share, checked before anything is read."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from hubzarr import limits
from hubzarr._common.paths import is_safe
from hubzarr._common.text import format_size, parse_size
from hubzarr.errors import UsageError
from hubzarr.storage.hub.address import Token
from hubzarr.storage.tree import is_litter

Rechunk = Mapping[str | int, int]

_CHUNK_LENGTH = re.compile(r"\s*(\S.*?)\s*=\s*(-1|[1-9][0-9]*)\s*")


@dataclass(frozen=True)
class Options:
    """The keywords of ``upload``, parsed."""

    name: str | None
    split: str | None
    config: str | None
    row_dim: str | int | None
    append: bool
    overwrite: bool
    force: bool
    shard_size: int
    max_files: int
    chunks: Rechunk
    preview: bool | None
    follow_references: bool
    dry_run: bool
    scheduler: str | None
    client: Any
    token: Token = field(default=None, repr=False)

    @classmethod
    def parse(cls, keywords: Mapping[str, Any]) -> "Options":
        """Take the options among ``keywords``, as users give them."""
        given = {f.name: keywords[f.name] for f in fields(cls) if f.name in keywords}
        given["shard_size"] = parse_size(given["shard_size"], "--shard-size")
        given["chunks"], given["row_dim"] = _chunks(given["chunks"]), _dim(given["row_dim"])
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
        if self.force and not self.append:
            raise UsageError(
                "--force only repeats an --append. Pass that too, or leave --force out."
            )
        if self.split is not None and not re.fullmatch(r"\w+(\.\w+)*", self.split, re.ASCII):
            raise UsageError(f"{self.split!r} is no valid split name. Use letters, digits and '_'.")
        if self.config is not None and not (
            re.fullmatch(r"\w[\w.-]*", self.config) and is_valid_name(self.config)
        ):
            raise UsageError(
                f"{self.config!r} is no valid config name. Use letters, digits, '_', '-' and '.'."
            )
        if type(self.max_files) is not int or self.max_files < 1:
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
