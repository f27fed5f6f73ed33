"""What an upload will do, or has done."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from hubzarr._common.text import counted, format_size, row_meaning, table

_MOST_STORES = 8
_MOST_ARRAYS = 20


@dataclass(frozen=True)
class ArrayPlan:
    """What the plan says of an array."""

    path: str
    shape: tuple[int, ...]
    dtype: str
    chunks: tuple[int, ...]
    shards: tuple[int, ...] | None
    files: int
    bytes: int
    mode: str  # "copy" or "re-encode"
    reason: str | None


@dataclass(frozen=True)
class StorePlan:
    """What the plan says of a store."""

    name: str
    config: str
    split: str
    path: str
    action: str  # "add", "replace", "append", "update" or "unchanged"
    convention: str
    row_dim: str
    rows: int  # afterwards
    layout: str  # "shards" or "zip"
    layout_reason: str | None
    arrays: Sequence[ArrayPlan]
    rows_before: int = 0
    rows_added: int = 0
    rows_replaced: int = 0
    rows_skipped: int = 0  # that it has already


@dataclass(frozen=True)
class Plan:
    """What ``upload`` and ``pack`` return. A dry run estimates the re-encoded sizes."""

    target: str
    url: str | None
    load: str  # the Python that loads the result
    stores: Sequence[StorePlan]
    files_before: int  # in the sources
    files_after: int  # in the whole repo
    fullest_folder: str
    fullest_folder_entries: int
    bytes: int
    commits: int
    scratch_bytes: int
    warnings: Sequence[str]
    dry_run: bool = True
    sent_files: int = 0
    sent_bytes: int = 0
    rows_before: int = 0  # in the whole repo
    rows_after: int = 0
    splits: Mapping[str, int] = field(default_factory=dict)  # the rows of each range
    rows_added: int = 0
    rows_replaced: int = 0
    rows_skipped: int = 0
    bytes_down: int = 0  # read back from the repo; ``bytes`` go up
    room_rows: int | None = None  # about how many more can be added within --max-files
    room_until: str | None = None  # the date that they would reach

    def to_dict(self) -> dict[str, Any]:
        """The plan as JSON values."""
        return dict(json.loads(json.dumps(asdict(self))))

    def __repr__(self) -> str:
        return f"<Plan for {self.target}: {self.summary()}>"

    def summary(self) -> str:
        files = f"{counted(self.files_before, 'file')} before, {self.files_after:,} after"
        commits = f" in {counted(self.commits, 'commit')}" if self.url else ""
        return f"{files}, {format_size(self.bytes)}{commits}"

    def row_counts(self) -> str:
        added, replaced, skipped = self.rows_added, self.rows_replaced, self.rows_skipped
        return f"{added:,} added, {replaced:,} replaced, {skipped:,} skipped"

    def room(self) -> str:
        until = f", around {self.room_until}" if self.room_until else ""
        return f"--max-files runs out after about {counted(self.room_rows or 0, 'more row')}{until}"

    def __str__(self) -> str:
        lines = [f"Plan for {self.target}"]
        for store in self.stores[:_MOST_STORES]:
            lines += ["", *_describe(store)]
        if len(self.stores) > _MOST_STORES:
            rest = Counter(store.action for store in self.stores[_MOST_STORES:])
            actions = ", ".join(f"{action} {count:,}" for action, count in rest.items())
            more = counted(rest.total(), "more store")
            lines += ["", f"and {more} ({actions}); --json lists all"]
        fullest = f"{self.fullest_folder or '(root)'}, {self.fullest_folder_entries:,} entries"
        grows = self.room_rows is not None
        size = format_size(self.bytes)
        totals = [
            ("rows", f"{self.rows_before:,} before, {self.rows_after:,} after"),
            *([("", self.row_counts())] if grows else []),
            *((f"  in {name}", f"{rows:,}") for name, rows in self.splits.items()),
            ("files", f"{self.files_before:,} before, {self.files_after:,} after"),
            ("fullest folder", fullest),
            ("bytes", f"{size} up, {format_size(self.bytes_down)} down" if grows else size),
            *([("file budget", self.room())] if grows else []),
            *([("commits", f"{self.commits:,}")] if self.url else []),
            ("scratch space", format_size(self.scratch_bytes)),
        ]
        return "\n".join([*lines, "", *table(totals)])


def _dims(lengths: Sequence[int] | None) -> str:
    return " x ".join(map(str, lengths)) if lengths else "-"


def _describe(store: StorePlan) -> list[str]:
    before = (
        f" ({store.rows_before:,} before)"
        if store.action in ("replace", "append", "update")
        else ""
    )
    lines = [
        f"{store.action} {store.path} (config {store.config}, split {store.split})",
        f"  {counted(store.rows, 'row')}{before}; row dimension {store.row_dim!r}: a row is "
        f"{row_meaning(store.convention, store.row_dim)} ({store.convention})",
    ]
    if store.layout_reason:
        lines.append(f"  zip layout, because {store.layout_reason}")
    arrays = store.arrays
    if len(arrays) > _MOST_ARRAYS:  # re-encoding is what a reader must not miss in a long list
        arrays = sorted(arrays, key=lambda array: array.mode == "copy")
    shown, hidden = arrays[:_MOST_ARRAYS], arrays[_MOST_ARRAYS:]
    rows = [
        (
            a.path or "(root)",
            a.dtype,
            _dims(a.shape),
            _dims(a.chunks),
            _dims(a.shards),
            f"{a.files:,}",
            format_size(a.bytes),
            f"{a.mode}: {a.reason}" if a.reason else a.mode,
        )
        for a in shown
    ]
    header = ("array", "dtype", "shape", "chunks", "shards", "files", "bytes", "how")
    lines += [f"  {line}" for line in table([header, *rows])]
    if hidden:
        recoded = sum(array.mode != "copy" for array in hidden)
        lines.append(
            f"  and {len(hidden):,} more arrays, {recoded:,} of them re-encoded; --json lists all"
        )
    return lines
