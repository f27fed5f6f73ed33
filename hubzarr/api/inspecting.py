"""``info`` and ``view``."""

import os
import tempfile
import webbrowser
from functools import partial
from pathlib import Path
from typing import Any

from hubzarr._common.text import counted, format_size, listed, table
from hubzarr._common.wording import row_meaning
from hubzarr.indexing import catalog
from hubzarr.indexing.model import FORMAT_VERSION, Split
from hubzarr.indexing.recipes import ColumnType
from hubzarr.indexing.schema import Column, describe_column
from hubzarr.indexing.snapshot import Target, open_repo
from hubzarr.storage.hub.address import Token

_MOST_SPLITS, _MOST_COLUMNS, _MOST_STORES = 20, 40, 10


def info(target: Target, *, revision: str | None = None, token: Token = None) -> dict[str, Any]:
    """The configs, splits, columns and stores of a dataset, as JSON values."""
    repo = open_repo(target, revision, token)
    index = catalog.open_index(repo)
    return {
        "target": repo.label,
        "commit": repo.commit,
        "format_version": FORMAT_VERSION,
        "splits": [_split_info(split) for split in index.splits],
        "pending": index.pending.get(),
    }


def _split_info(split: Split) -> dict[str, Any]:
    stores = split.stores()
    return {
        "config": split.config,
        "split": split.name,
        "convention": split.convention,
        "row_dim": split.row_dim,
        "rows": split.rows,
        "bytes": split.bytes,
        "files": split.files,
        "columns": {
            name: {key: kind.to_json()[key] for key in ("dtype", "shape", "dims", "encoding")}
            for name, kind in split.columns.get().items()
        },
        "static": list(stores[0].schema.static),
        "stores": [
            {"name": s.name, "path": s.path, "rows": s.rows, "bytes": s.bytes, "files": s.files}
            for s in stores
        ],
    }


def _cut(rows: list[tuple[str, ...]], most: int) -> list[str]:
    lines = table(rows[: most + 1]) + [f"and {len(rows) - 1 - most:,} more"] * (
        len(rows) > most + 1
    )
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


def view(
    target: Target,
    output: Target | None = None,
    *,
    revision: str | None = None,
    token: Token = None,
) -> Path:
    """Show a store, a folder or a repo as one self-contained HTML page, and return its path.

    The page is saved as ``output``; without that, it is opened in the browser.
    """
    from hubzarr.card.page import render_page
    from hubzarr.card.presenting import overview
    from hubzarr.indexing.opening import IndexedStore
    from hubzarr.storage import scratch

    name = os.path.expanduser(target)
    if os.path.isfile(name):  # a zipped store is shown as the one store of its folder
        folder, file = os.path.split(os.path.abspath(name))
        repo = open_repo(folder)
        others = [other for other in os.listdir(folder) if other != file]
        index = catalog.build_index(repo, [file], skip=others)
    else:
        repo = open_repo(target, revision, token)
        index = catalog.open_index(repo)
    title = repo.repo_id or os.path.basename(os.path.abspath(name))
    page = render_page(overview(repo, index, partial(IndexedStore, repo)), title)
    with scratch.writing(os.fspath(output or tempfile.gettempdir())):
        path = Path(output or os.path.join(tempfile.mkdtemp(prefix="hubzarr-"), "view.html"))
        path.write_text(page, encoding="utf-8")
    if output is None:
        webbrowser.open(path.absolute().as_uri())
    return path
