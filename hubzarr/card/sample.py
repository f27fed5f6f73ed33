"""Read the first rows of a split, within a budget, for the preview."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hubzarr._common.text import clip, format_size, listed, unique, without_secrets
from hubzarr._common.threads import gather
from hubzarr.card.cells import Cells, to_cells
from hubzarr.card.overview import ColumnFacts, Overview, first_columns
from hubzarr.card.pyramids import Window, find_window
from hubzarr.errors import HubError, HubzarrError
from hubzarr.indexing.model import Split

MAX_ROWS = 100
MAX_COLUMNS = 250  # each costs a request or more
READ_BUDGET = 128_000_000  # decoded bytes
_READERS = 8


@dataclass(frozen=True)
class Sample:
    """The first rows of a split, as cells of the preview."""

    rows: int
    columns: list[Cells]  # the first holds the row numbers
    notes: list[str]


def read_sample(overview: Overview, split: Split, max_columns: int = MAX_COLUMNS) -> Sample:
    """Return as many of the first rows and columns as the budget allows, perhaps none."""
    if not split.rows:
        return Sample(0, [], [])
    sampler = _Sampler(overview, split)
    cells = sampler.read(first_columns(split, max_columns))
    if rest := list(split.columns.get())[max_columns:]:
        sampler.leave_out(rest, f"it reads {max_columns} columns at most")
    notes = [
        f"The preview of {split.config}/{split.name} leaves out {listed(names, 3)}: {reason}."
        for reason, names in sampler.left_out.items()
    ]
    if not cells:
        return Sample(0, [], notes)

    rows = sampler.rows
    taken: set[str] = set()
    columns = [
        replace(column, name=unique(clip(column.name), taken), values=column.values[:rows])
        for column in cells
    ]
    return Sample(rows, [Cells(unique("row", taken), "scalar", np.arange(rows)), *columns], notes)


class _Sampler:
    """Spends the budget: it gives up columns that cost too much for one row, and then rows."""

    def __init__(self, overview: Overview, split: Split) -> None:
        self.overview, self.split = overview, split
        self.rows = min(split.rows, MAX_ROWS)
        self.budget = READ_BUDGET
        self.left_out: dict[str, list[str]] = {}

    def leave_out(self, names: Iterable[str], reason: str) -> None:
        self.left_out.setdefault(reason, []).extend(names)

    def read(self, columns: Sequence[ColumnFacts]) -> list[Cells]:
        columns = self._afford(columns, [_cost(column, 1) for column in columns])
        while sum(_cost(column, self.rows) for column in columns) > self.budget:
            self.rows -= 1
        self.budget -= sum(_cost(column, self.rows) for column in columns)

        batch = self._head([column.name for column in columns]) if columns else {}
        columns = [column for column in columns if column.name in batch]
        images = self._draw([c for c in columns if c.kind.encoding == "image"], batch)
        cells: list[Cells] = []
        for column in columns:
            if column.kind.encoding != "image":
                cells += to_cells(column.name, batch[column.name], column.kind.dims)
            elif column.name in images:
                cells.append(Cells(column.name, "image", images[column.name]))
        return cells

    def _afford(self, columns: Sequence[ColumnFacts], costs: Sequence[int]) -> list[ColumnFacts]:
        """Drop the dearest columns until the rest fit the budget."""
        dropped: set[int] = set()
        excess = sum(costs) - self.budget
        for at in sorted(range(len(costs)), key=lambda at: (costs[at], at), reverse=True):
            if excess <= 0:
                break
            excess -= costs[at]
            dropped.add(at)
        if dropped:
            reason = f"even one row would take it past the {format_size(READ_BUDGET)} that it reads"
            self.leave_out([columns[at].name for at in sorted(dropped)], reason)
        return [column for at, column in enumerate(columns) if at not in dropped]

    def _head(self, names: Sequence[str]) -> Mapping[str, Any]:
        try:
            return self.overview.head(self.split, names, self.rows)
        except HubError:
            raise
        except HubzarrError as error:
            if len(names) == 1:
                self.leave_out(names, _reason(error))
                return {}
        return {name: rows for each in names for name, rows in self._head([each]).items()}

    def _draw(
        self, columns: Sequence[ColumnFacts], batch: Mapping[str, Any]
    ) -> dict[str, list[bytes | None]]:
        windows = {column.name: [*map(find_window, batch[column.name])] for column in columns}
        costs = {
            name: np.cumsum([window.cost if window else 0 for window in column])
            for name, column in windows.items()
        }
        columns = self._afford(columns, [costs[column.name][0] for column in columns])
        if columns:
            total = np.sum([costs[column.name] for column in columns], axis=0)
            self.rows = int((total <= self.budget).sum())

        drawn = {}
        for column in columns:
            try:
                drawn[column.name] = _draw_all(column.name, windows[column.name][: self.rows])
            except HubError:
                raise
            except HubzarrError as error:
                self.leave_out([column.name], _reason(error))
        return drawn


def _draw_all(name: str, windows: Sequence[Window | None]) -> list[bytes | None]:
    labels = name.startswith("labels")
    # Each image is a round trip of its own.
    return gather(lambda window: window.draw(labels) if window else None, windows, _READERS)


def _cost(column: ColumnFacts, rows: int) -> int:
    kind = column.kind
    if kind.encoding == "image":  # lazy, and paid for when it is drawn
        return 0
    # Only the rows that are asked for are ever made dense, or made at all.
    chunk = 1 if kind.encoding in ("csr", "episode", "constant") else column.chunk_rows
    row_bytes = math.prod(length or 0 for length in kind.shape) * kind.dtype.itemsize
    return -(-rows // chunk) * chunk * row_bytes


def _reason(error: Exception) -> str:
    return without_secrets(error).rstrip(".")
