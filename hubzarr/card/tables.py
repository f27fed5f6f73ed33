"""The Parquet tables that the Hub's viewer shows, and the configs that name them."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hubzarr._common.text import clip, counted, unique
from hubzarr.card import arrow
from hubzarr.card.cells import STATISTICS, Cells
from hubzarr.card.overview import ArrayFacts, Overview, arrays_of
from hubzarr.card.sample import Sample, read_sample
from hubzarr.indexing.model import Split
from hubzarr.indexing.ranges import names_in

# The viewer's limits.
_MAX_CONFIGS = 100  # it shows more, but writes snippets for no more
_MAX_SPLITS = 30  # of one config
_MAX_COLUMNS = 1000
_PAGE_BYTES = 200_000  # the first page, as JSON
_PAGE_MIN_ROWS = 10  # below this it cuts cells short in place of dropping rows


Previews = Mapping[tuple[str, str], bytes]
"""Parquet files, by config and split."""


@dataclass
class Tables:
    """The viewer's Parquet files, with the configs that name them."""

    files: dict[str, bytes] = field(default_factory=dict)
    configs: list[dict[str, Any]] = field(default_factory=list)
    shown: dict[tuple[str, str], int] = field(default_factory=dict)  # rows, by config and split
    notes: list[str] = field(default_factory=list)


def build_tables(overview: Overview, reserved: Collection[str], earlier: Previews) -> Tables:
    """Write the tables, at paths that are not ``reserved``. ``earlier`` ones are used again."""
    tables, splits = Tables(), overview.splits
    arrays = [array for split in overview.stored for array in arrays_of(split)]
    if not arrays:
        return tables
    # In lower case, for the file systems that ignore it.
    stems = {p.lower().removesuffix(".parquet") for p in reserved if p.startswith("viewer/")}
    config_names: set[str] = set()

    def add(config: str, parts: dict[str, bytes], **options: bool) -> None:
        config = unique(config, config_names)
        data_files = []
        for split, table in parts.items():
            stem = config + split.removeprefix("preview") if len(parts) > 1 else config
            path = unique(f"viewer/{stem.lower()}", stems) + ".parquet"
            tables.files[path] = table
            data_files.append({"split": split, "path": path})
        tables.configs.append({"config_name": config, **options, "data_files": data_files})

    # As the default, it keeps load_dataset(repo) from passing the sample off as the data.
    add("arrays", {"arrays": _parquet(_arrays_table(arrays, overview.stored))}, default=True)

    for config, by_split in _previews(overview, tables, earlier).items():
        name = _config_name(overview, config)
        first, *others = (_opened(table).schema_arrow for table in by_split.values())
        if all(schema.equals(first, check_metadata=True) for schema in others):
            alone = sum(split.config == config for split in splits) == 1
            taken: set[str] = set()
            parts = {
                "preview" if alone else unique(f"preview_{_word(split)}", taken): table
                for split, table in by_split.items()
            }
            add(name, parts)
        else:  # `datasets` casts all the splits of a config to the same columns
            for split, table in by_split.items():
                add(f"{name}_{_word(split)}", {"preview": table})
    return tables


def _config_name(overview: Overview, config: str) -> str:
    return f"preview_{_word(config)}" if overview.several_configs else "preview"


def preview_paths(overview: Overview, configs: Sequence[Any]) -> dict[tuple[str, str], str]:
    """Where a card with our tables for these same splits has each preview, if that is clear."""
    paths = {
        (config["config_name"], file.get("split")): file.get("path")
        for config in configs
        for file in config["data_files"]
        if isinstance(file, dict)
    }
    owners = defaultdict(list)
    for split in overview.splits:
        name, word = _config_name(overview, split.config), _word(split.name)
        alone = sum(other.config == split.config for other in overview.splits) == 1
        for place in (
            (name, "preview" if alone else f"preview_{word}"),
            (f"{name}_{word}", "preview"),
        ):
            owners[place].append((split.config, split.name))
    return {
        keys[0]: str(paths[at]) for at, keys in owners.items() if len(keys) == 1 and at in paths
    }


def _opened(table: bytes) -> pq.ParquetFile:
    return pq.ParquetFile(pa.BufferReader(table))


def _previews(overview: Overview, tables: Tables, earlier: Previews) -> dict[str, dict[str, bytes]]:
    previews: dict[str, dict[str, bytes]] = defaultdict(dict)
    skipped = 0
    for split in overview.splits:
        siblings = previews.get(split.config, ())
        if len(tables.shown) == _MAX_CONFIGS - 1 or len(siblings) == _MAX_SPLITS:
            skipped += 1
            continue
        if table := earlier.get((split.config, split.name)):
            with suppress(pa.ArrowException, OSError):  # then it is damaged, and made anew
                tables.shown[split.config, split.name] = _opened(table).metadata.num_rows
                previews[split.config][split.name] = table
                continue
        sample = read_sample(overview, split)
        tables.notes += sample.notes
        if not sample.rows:  # `datasets` refuses an empty split
            continue
        rows, count = _first_page(sample)
        if cut := len(sample.columns) - count:
            tables.notes.append(
                f"The preview of {split.config}/{split.name} leaves out its last "
                f"{counted(cut, 'column')}, to fit the viewer's first page."
            )
        preview = _preview_table(sample.columns[:count]).slice(0, rows)
        previews[split.config][split.name] = _parquet(preview)
        tables.shown[split.config, split.name] = rows
    if skipped:
        tables.notes.append(
            f"There is no preview of {counted(skipped, 'split')}: the viewer has room for "
            f"{_MAX_SPLITS} in a config and {_MAX_CONFIGS - 1} in all."
        )
    return previews


def _first_page(sample: Sample) -> tuple[int, int]:
    """Count the rows and columns that fit the viewer's first page."""
    header, row = 1000, 60
    count = 0
    for column in sample.columns[:_MAX_COLUMNS]:
        name = len(json.dumps(column.name))
        wider_header = header + name + (300 if column.kind == "summary" else 120)
        wider_row = row + name + 4 + _json_bytes(column)
        if wider_header + min(sample.rows, _PAGE_MIN_ROWS) * wider_row > _PAGE_BYTES:
            break
        header, row, count = wider_header, wider_row, count + 1
    return min(sample.rows, (_PAGE_BYTES - header) // row), count


def _json_bytes(column: Cells) -> int:
    """An upper estimate for one cell."""
    if column.kind == "image":
        return 300 + 3 * len(column.name.encode())  # a link, with the name quoted in it
    if column.kind == "text":
        return max(len(json.dumps(text)) for text in column.values)
    if column.kind == "summary":
        return 120 + len(str(column.shape))
    if column.values.dtype.kind in "mM":
        return 40
    return 2 + 26 * int(np.prod(column.values.shape[1:]))


def _preview_table(columns: Sequence[Cells]) -> pa.Table:
    images = {column.name: {"_type": "Image"} for column in columns if column.kind == "image"}
    return pa.Table.from_arrays(
        [_to_arrow(column) for column in columns],
        names=[column.name for column in columns],
        metadata={"huggingface": json.dumps({"info": {"features": images}})},
    )


def _to_arrow(column: Cells) -> pa.Array:
    values = column.values
    match column.kind:
        case "scalar":
            return arrow.numbers(values)
        case "list":
            return arrow.lists(values, arrow.numbers(values.ravel()))
        case "text":
            return arrow.strings(values)
        case "image":
            paths = arrow.strings([None] * len(values))
            return arrow.structs(values, {"bytes": arrow.binaries(values), "path": paths})
        case "summary":
            shapes = [column.shape] * len(values)
            statistics = dict(zip(STATISTICS, map(arrow.numbers, values.T), strict=True))
            return arrow.structs(shapes, {"shape": arrow.shapes(shapes), **statistics})


def _arrays_table(arrays: Sequence[ArrayFacts], splits: Sequence[Split]) -> pa.Table:
    names = {split.key: ", ".join(names_in(split)) for split in splits}
    dims = [array.spec.dim_names for array in arrays]
    columns = {
        "config": arrow.strings([array.store.config for array in arrays]),
        "split": arrow.strings([names[array.store.key[:2]] for array in arrays]),
        "store": arrow.strings([array.store.name for array in arrays]),
        "path": arrow.strings([array.path for array in arrays]),
        "rows": arrow.integers([array.rows for array in arrays]),
        "shape": arrow.shapes([array.spec.shape for array in arrays]),
        "dtype": arrow.strings([clip(array.dtype) for array in arrays]),
        "dims": arrow.lists(dims, arrow.strings([name for names in dims for name in names])),
        "chunks": arrow.shapes([array.spec.chunks for array in arrays]),
        "shards": arrow.shapes([array.spec.shards for array in arrays]),
        "files": arrow.integers([len(array.file_sizes) for array in arrays]),
        "bytes": arrow.integers([sum(array.file_sizes) for array in arrays]),
        "units": arrow.strings([clip(array.units) for array in arrays]),
        "description": arrow.strings([clip(array.description) for array in arrays]),
    }
    return pa.Table.from_arrays([*columns.values()], names=[*columns])


def _parquet(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, row_group_size=10_000, write_page_index=True)
    return bytes(sink.getvalue())


def _word(name: str) -> str:
    """Spell a name so that it is valid in a config, a split and a file name."""
    return re.sub(r"[^A-Za-z0-9]+", "_", name)[:60]
