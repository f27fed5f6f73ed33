"""Warn where an upload leaves stores out of order in time, or makes them overlap."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from hubzarr.indexing.choices import Choices, SplitKey
from hubzarr.indexing.model import Extent, Key
from hubzarr.indexing.ordering import falls
from hubzarr.indexing.schema import Schema
from hubzarr.indexing.snapshot import Snapshot
from hubzarr.write.uploads import StoreUpload


class _Span(NamedTuple):
    """The times of one store, as they will be."""

    extent: Extent
    split: str
    name: str
    new: bool  # whether this upload gives it that range


def time_warnings(
    uploads: Sequence[StoreUpload], snapshot: Snapshot, chosen: Mapping[SplitKey, Choices]
) -> list[str]:
    changing = {
        u.key: u.draft.schema
        for u in uploads
        if u.moves and _is_series(u.draft.schema)
        if not u.old or u.old.extent != u.draft.schema.extent
    }
    # Stores at other places have the same times, and an update finds each row its place.
    places = {split for split, choices in chosen.items() if choices.join == "position"}
    sorts = any(upload.by_coordinate for upload in uploads)
    extents: dict[Key, Extent | None] = {entry.key: entry.extent for entry in snapshot.entries}
    extents |= {key: schema.extent for key, schema in changing.items()}
    splits: dict[SplitKey, list[_Span]] = {}
    for key, extent in extents.items():
        if extent and key[:2] not in places:
            splits.setdefault(key[:2], []).append(_Span(extent, *key[1:], key in changing))
    notes: list[str] = []
    for config, schema in {key[0]: schema for key, schema in changing.items()}.items():
        spans = []
        for split in (split for split in splits if split[0] == config):
            entries = [entry for entry in snapshot.entries if entry.key[:2] == split]
            if entries and entries[0].schema.coordinate != schema.coordinate:
                continue
            spans += splits[split]
            if (descending := falls(entries)) is None:
                descending = schema.columns[schema.coordinate or ""].descending
            breaks = _out_of_order(splits[split], descending, snapshot.repo.label)
            notes += () if sorts else itertools.islice(breaks, 1)
        notes += _overlaps(spans)
    return notes


def _is_series(schema: Schema) -> bool:
    return schema.is_timed and schema.convention != "replay"


def _out_of_order(spans: Sequence[_Span], descending: bool, label: str) -> Iterator[str]:
    for first, second in itertools.pairwise(spans):
        (start, end), (next_start, next_end) = first.extent, second.extent
        if (first.new or second.new) and (next_end > end if descending else next_start < start):
            yield (
                f"In the split {first.split!r}, {second.name!r} is read after {first.name!r}, "
                "which breaks the order in time, and no window crosses such a break. Run "
                f"`hubzarr index {label} --sort`, which moves no data. With --update, rows go to "
                "their place by themselves."
            )


def _overlaps(spans: Sequence[_Span]) -> list[str]:
    """One for each split, or pair of splits, in which a new range meets another."""
    found: dict[frozenset[str], str] = {}
    reaching: dict[tuple[str, bool], _Span] = {}  # furthest so far, of the old and of the new
    for span in sorted(spans):
        for other in reaching.values():
            if (span.new or other.new) and span.extent[0] <= other.extent[1]:
                found.setdefault(frozenset((span.split, other.split)), _overlap(other, span))
        kind = span.split, span.new
        reaching[kind] = max(reaching.get(kind, span), span, key=lambda each: each.extent[1])
    return [*found.values()]


def _overlap(first: _Span, second: _Span) -> str:
    if first.split == second.split:
        return (
            f"In the split {first.split!r}, {first.name!r} and {second.name!r} overlap in time, so "
            "the times that they share are read twice. If they are one series, send its parts "
            "with --update, which keeps one row for each time."
        )
    return (
        f"{first.name!r} in the split {first.split!r} and {second.name!r} in the split "
        f"{second.split!r} overlap in time, so what is in one may leak into the other."
    )
