"""A split's preview as a Parquet table, which grows with the split without reading it again."""

import json
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hubzarr._common.text import counted
from hubzarr.card import arrow
from hubzarr.card.cells import STATISTICS, Cells
from hubzarr.card.overview import Overview
from hubzarr.card.sample import MAX_ROWS, read_sample
from hubzarr.card.spreading import thinned
from hubzarr.card.thumbnails import Scale
from hubzarr.indexing.model import Split

# The viewer's limits.
_MAX_COLUMNS = 1000
_PAGE_BYTES = 200_000  # the first page, as JSON
_PAGE_MIN_ROWS = 10  # below this it cuts cells short in place of dropping rows


@dataclass(frozen=True)
class Preview:
    """Some rows of a split. The first column holds their numbers."""

    file: bytes
    table: pa.Table
    room: int  # how many such rows fit the viewer's first page
    scales: Mapping[str, Scale]  # that all thumbnails of a column share

    @classmethod
    def parse(cls, file: bytes) -> "Preview | None":
        """None if it is damaged, or is not spread over its split."""
        with suppress(pa.ArrowException, OSError, LookupError, TypeError, ValueError):
            table = _read(file)
            state = json.loads(table.schema.metadata[b"hubzarr"])
            scales = {name: Scale(*ends) for name, ends in state["scales"].items()}
            return cls(file, table, int(state["room"]), scales)
        return None

    @classmethod
    def of(cls, table: pa.Table, room: int, scales: Mapping[str, Scale]) -> "Preview":
        """Keep as many of the table's rows as there is room for."""
        kept = thinned(np.array(table.column(0).to_pylist()), room)
        table = pa.concat_tables([table.slice(at, 1) for at in kept.tolist()]).combine_chunks()
        images = {name: {"_type": "Image"} for name in _image_columns(table)}
        metadata = {
            "huggingface": json.dumps({"info": {"features": images}}),
            "hubzarr": json.dumps({"room": room, "scales": scales}),
        }
        file = arrow.parquet(table.replace_schema_metadata(metadata))
        return cls(file, _read(file), room, scales)

    @property
    def rows(self) -> list[int]:
        return [*self.table.column(0).to_pylist()]

    @property
    def images(self) -> list[str]:
        return _image_columns(self.table)


def make_preview(overview: Overview, split: Split, notes: list[str]) -> Preview | None:
    sample = read_sample(overview, split)
    notes += sample.notes
    if not len(sample.rows):  # `datasets` refuses an empty split
        return None
    room, count = _first_page(sample.columns, split.rows)
    if cut := len(sample.columns) - count:
        notes.append(
            f"The preview of {split.config}/{split.name} leaves out its last "
            f"{counted(cut, 'column')}, to fit the viewer's first page."
        )
    return _preview(sample.columns[:count], room)


def grown(overview: Overview, split: Split, earlier: Preview, changed: range) -> Preview | None:
    """Keep what ``earlier`` shows outside the ``changed`` rows, and read only among those.

    None if nothing can be kept.
    """
    rows = earlier.rows
    head, tail, end = (bisect_left(rows, at) for at in (changed.start, changed.stop, split.rows))
    kept = earlier.table.slice(0, head), earlier.table.slice(tail, end - tail)
    if not head and tail == end:
        return None
    spacing = max(split.rows // earlier.room, 1)
    if changed.stop == split.rows:
        span = range(max(rows[head - 1] + spacing, changed.start), split.rows)
        count = min(-(-len(span) // spacing), MAX_ROWS)
    else:
        count = tail - head
        span = range(rows[head], rows[tail - 1] + 1) if count else range(0)
    if not span:
        if head == tail and end == len(rows):
            return earlier
        return Preview.of(pa.concat_tables(kept), earlier.room, earlier.scales)

    sample = read_sample(overview, split, span=span, count=count, scales=earlier.scales)
    columns = [column for column in sample.columns if column.name in earlier.table.column_names]
    room, fitting = _first_page(columns, split.rows)
    if not fitting == len(columns) == earlier.table.num_columns:
        return None
    new = _preview(columns, room)
    if not new.table.schema.equals(earlier.table.schema):
        return None
    scales = {
        name: scale for name, scale in new.scales.items() if earlier.scales.get(name) == scale
    }
    table = pa.concat_tables([kept[0], new.table, kept[1]])
    return Preview.of(table, min(room, earlier.room), scales)


def _preview(columns: Sequence[Cells], room: int) -> Preview:
    table = pa.Table.from_arrays([*map(_to_arrow, columns)], [column.name for column in columns])
    return Preview.of(
        table, room, {column.name: column.scale for column in columns if column.scale}
    )


def _read(file: bytes) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(file)).read(use_threads=False)


def _image_columns(table: pa.Table) -> list[str]:
    structs = (each for each in table.schema if pa.types.is_struct(each.type))
    return [each.name for each in structs if each.type.field(0).name == "bytes"]


def _first_page(columns: Sequence[Cells], rows: int) -> tuple[int, int]:
    """Count the rows and columns that fit the viewer's first page."""
    header, row = 1000, 60
    count = 0
    for column in columns[:_MAX_COLUMNS]:
        name = len(json.dumps(column.name))
        wider_header = header + name + (300 if column.kind == "summary" else 120)
        wider_row = row + name + 4 + _json_bytes(column)
        if wider_header + min(rows, _PAGE_MIN_ROWS) * wider_row > _PAGE_BYTES:
            break
        header, row, count = wider_header, wider_row, count + 1
    return min(MAX_ROWS, (_PAGE_BYTES - header) // row), count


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
