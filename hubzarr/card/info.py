"""What ``hubzarr info`` says of a dataset."""

from typing import Any

from hubzarr._common.text import counted, format_size, listed, row_meaning, table
from hubzarr.indexing.choices import OUTCOMES
from hubzarr.indexing.model import Index, Split
from hubzarr.indexing.ranges import offered, rows_by_store
from hubzarr.indexing.recipes import ColumnType
from hubzarr.indexing.schema import Column, describe_column
from hubzarr.indexing.snapshot import Snapshot

_MOST_SPLITS, _MOST_COLUMNS, _MOST_STORES = 20, 40, 10


def dataset_info(snapshot: Snapshot, index: Index) -> dict[str, Any]:
    return {
        "target": snapshot.repo.label,
        "commit": snapshot.tree.commit,
        "format_version": index.format_version,
        "splits": [_split_info(split) for split in offered(index)],
        "pending": index.pending.get(),
    }


def _split_info(split: Split) -> dict[str, Any]:
    stores, ranges = split.stores(), {each.name: str(each) for each in split.choices.ranges}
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
        "static": [name for name in stores[0].schema.static if name not in split.columns.get()],
        "stores": [
            {"name": s.name, "path": s.path, "rows": len(rows), "bytes": s.bytes, "files": s.files}
            for s, rows in zip(stores, rows_by_store(split), strict=True)
        ],
    }


def _cut(rows: list[tuple[str, ...]], most: int) -> list[str]:
    lines = table(rows[: most + 1])
    if (hidden := len(rows) - len(lines)) > 0:
        lines.append(f"and {hidden:,} more")
    return [f"  {line}" for line in lines]


def format_info(facts: dict[str, Any]) -> str:
    lines = [facts["target"] + (f" at {facts['commit'][:12]}" if facts["commit"] else "")]
    for split in facts["splits"][:_MOST_SPLITS]:
        columns = [
            (name, describe_column(Column.of(ColumnType.from_json(kind))))
            for name, kind in split["columns"].items()
        ]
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
            "",
            *_cut([("store", "rows", "bytes", "files"), *stores], _MOST_STORES),
        ]
    if len(facts["splits"]) > _MOST_SPLITS:
        lines += ["", f"and {len(facts['splits']) - _MOST_SPLITS:,} more splits; --json lists all"]
    if facts["pending"]:
        lines += ["", f"An upload of {listed(facts['pending'])} is unfinished."]
    return "\n".join(lines)
