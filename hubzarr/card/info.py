"""What ``hubzarr info`` says of a dataset."""

import math
from collections.abc import Mapping
from typing import Any

from hubzarr._common.text import clip, counted, format_size, listed, row_meaning, table
from hubzarr.arrays.statistics import Statistics
from hubzarr.arrays.summaries import Summary
from hubzarr.card.distributions import HEADINGS, cells_of, label_counts
from hubzarr.card.overview import Overview, first_columns
from hubzarr.card.portraits.common import some_of
from hubzarr.card.spelling import format_value
from hubzarr.indexing.choices import OUTCOMES
from hubzarr.indexing.model import Index, Split
from hubzarr.indexing.ranges import rows_by_store
from hubzarr.indexing.recipes import ColumnType
from hubzarr.indexing.schema import Column, describe_column
from hubzarr.indexing.snapshot import Snapshot

_MOST_SPLITS, _MOST_COLUMNS, _MOST_STORES, _MOST_LABELS = 20, 40, 10, 4
_FIGURES = ("min", "max", "mean", "std")


def dataset_info(snapshot: Snapshot, index: Index) -> dict[str, Any]:
    overview = Overview.for_reader(snapshot, index)
    return {
        "target": snapshot.repo.label,
        "commit": snapshot.tree.commit,
        "format_version": index.format_version,
        "splits": [_split_info(overview, split) for split in overview.splits],
        "pending": index.pending.get(),
    }


def _split_info(overview: Overview, split: Split) -> dict[str, Any]:
    stores, ranges = split.stores(), {each.name: str(each) for each in split.choices.ranges}
    summaries = overview.statistics(split, [*split.columns.get()])
    return {
        "config": split.config,
        "split": split.name,
        "convention": split.convention,
        "row_dim": split.row_dim,
        **({} if split.choices.join == "exact" else {"join": split.choices.join}),
        **({"range": ranges[split.name]} if ranges else {}),
        "rows": split.rows,
        "bytes": split.bytes,
        "files": split.files,
        "columns": {
            name: {key: kind.to_json()[key] for key in ("dtype", "shape", "dims", "encoding")}
            for name, kind in split.columns.get().items()
        },
        "image_sizes": {
            c.name: [*c.lengths] for c in first_columns(split, _MOST_COLUMNS) if c.lengths
        },
        "statistics": {name: _statistics_info(summary) for name, summary in summaries.items()},
        "static": [name for name in stores[0].schema.static if name not in split.columns.get()],
        "stores": [
            {"name": s.name, "path": s.path, "rows": len(rows), "bytes": s.bytes, "files": s.files}
            for s, rows in zip(stores, rows_by_store(split), strict=True)
        ],
    }


def _statistics_info(summary: Summary) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        """JSON has no times and no infinity."""
        is_finite = value.dtype.kind in "biuf" and math.isfinite(value)
        return value.item() if is_finite else format_value(value)

    whole, counts = summary.statistics(), label_counts(summary)
    figures = {name: getattr(whole, name) for name in _FIGURES if whole.count}
    return {
        "count": whole.count,
        "missing": whole.missing,
        **{name: plain(value) for name, value in figures.items() if value is not None},
        **({"counts": dict(counts)} if counts else {}),
    }


def _statistics_lines(columns: Mapping[str, Any]) -> list[str]:
    numbers = [("statistics", *map(str.lower, HEADINGS))]
    labels: list[tuple[str, ...]] = [("labels", "counts")]
    for name, own in columns.items():
        figures = {key: own.get(key) for key in ("count", "missing", *_FIGURES)}
        if "min" in own or own["missing"]:
            numbers.append((name, *cells_of(Statistics(**figures))))
        if counts := [f"{clip(k, 30)} ({n:,})" for k, n in own.get("counts", {}).items()]:
            labels.append((name, some_of(counts, _MOST_LABELS)))
    return [
        line for rows in (numbers, labels) if rows[1:] for line in ("", *_cut(rows, _MOST_COLUMNS))
    ]


def _cut(rows: list[tuple[str, ...]], most: int) -> list[str]:
    lines = table(rows[: most + 1])
    if (hidden := len(rows) - len(lines)) > 0:
        lines.append(f"and {hidden:,} more")
    return [f"  {line}" for line in lines]


def format_info(facts: dict[str, Any]) -> str:
    lines = [facts["target"] + (f" at {facts['commit'][:12]}" if facts["commit"] else "")]
    for split in facts["splits"][:_MOST_SPLITS]:
        columns = []
        for name, kind in split["columns"].items():
            column = Column.of(ColumnType.from_json(kind))
            shape = split["image_sizes"].get(name, column.shape)
            columns.append((name, describe_column(column._replace(shape=shape))))
        stores = [
            (s["path"] or ".", f"{s['rows']:,}", format_size(s["bytes"]), f"{s['files']:,}")
            for s in split["stores"]
        ]
        lines += [
            "",
            f"config {split['config']}, split {split['split']}: {counted(split['rows'], 'row')}, "
            f"{format_size(split['bytes'])} in {counted(split['files'], 'file')}",
            f"  a row is {row_meaning(split['convention'], split['row_dim'])}",
            *([f"  rows in the range {split['range']}"] if "range" in split else []),
            *([f"  {split['join']} join: {OUTCOMES[split['join']]}"] if "join" in split else []),
            "",
            *_cut([("column", "one row"), *columns], _MOST_COLUMNS),
            *([f"  static: {listed(split['static'])}"] if split["static"] else []),
            *_statistics_lines(split["statistics"]),
            "",
            *_cut([("store", "rows", "bytes", "files"), *stores], _MOST_STORES),
        ]
    if len(facts["splits"]) > _MOST_SPLITS:
        lines += ["", f"and {len(facts['splits']) - _MOST_SPLITS:,} more splits; --json lists all"]
    if facts["pending"]:
        lines += ["", f"An upload of {listed(facts['pending'])} is unfinished."]
    return "\n".join(lines)
