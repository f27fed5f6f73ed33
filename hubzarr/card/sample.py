"""Read the first rows of a split, within a budget, for the preview."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hubzarr._common.text import format_size, listed, without_secrets
from hubzarr._common.wording import clip, unique
from hubzarr.card.cells import Cells, to_cells
from hubzarr.card.overview import ColumnFacts, SplitFacts
from hubzarr.card.pyramids import Window, find_window
from hubzarr.errors import HubError, HubzarrError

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


def read_sample(split: SplitFacts, max_columns: int = MAX_COLUMNS) -> Sample:
    """Return as many of the first rows and columns as the budget allows, perhaps none."""
    if not split.rows or not split.columns:
        return Sample(0, [], [])
    sampler = _Sampler(split)
    cells = sampler.read(split.columns[:max_columns])
    if len(split.columns) > max_columns:
        sampler.leave_out(split.columns[max_columns:], f"it reads {max_columns} columns at most")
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

    def __init__(self, split: SplitFacts) -> None:
        self.split = split
        self.rows = min(split.rows, MAX_ROWS)
        self.budget = READ_BUDGET
        self.left_out: dict[str, list[str]] = {}

    def leave_out(self, columns: Sequence[ColumnFacts], reason: str) -> None:
        self.left_out.setdefault(reason, []).extend(column.name for column in columns)

    def read(self, columns: Sequence[ColumnFacts]) -> list[Cells]:
        columns = self._afford(columns, [_cost(column, 1) for column in columns])
        while sum(_cost(column, self.rows) for column in columns) > self.budget:
            self.rows -= 1
        self.budget -= sum(_cost(column, self.rows) for column in columns)

        batch = self._head(columns) if columns else {}
        columns = [column for column in columns if column.name in batch]
        images = self._draw([column for column in columns if column.encoding == "image"], batch)
        cells: list[Cells] = []
        for column in columns:
            if column.encoding != "image":
                cells += to_cells(column.name, batch[column.name], column.dims)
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
            self.leave_out([columns[at] for at in sorted(dropped)], reason)
        return [column for at, column in enumerate(columns) if at not in dropped]

    def _head(self, columns: Sequence[ColumnFacts]) -> Mapping[str, Any]:
        try:
            return self.split.head([column.name for column in columns], self.rows)
        except HubError:
            raise
        except HubzarrError as error:
            if len(columns) == 1:
                self.leave_out(columns, _reason(error))
                return {}
        return {name: rows for column in columns for name, rows in self._head([column]).items()}

    def _draw(
        self, columns: Sequence[ColumnFacts], batch: Mapping[str, Any]
    ) -> dict[str, list[bytes | None]]:
        if not columns:
            return {}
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
                self.leave_out([column], _reason(error))
        return drawn


def _draw_all(name: str, windows: Sequence[Window | None]) -> list[bytes | None]:
    labels = name.startswith("labels/")
    with ThreadPoolExecutor(_READERS) as pool:  # each image is a round trip of its own
        return list(pool.map(lambda window: window.draw(labels) if window else None, windows))


def _cost(column: ColumnFacts, rows: int) -> int:
    # Only the rows that are asked for are ever made dense, or made at all.
    chunk = 1 if column.encoding in ("csr", "episode", "constant") else max(column.chunk_rows, 1)
    return -(-rows // chunk) * chunk * column.row_bytes


def _reason(error: Exception) -> str:
    return without_secrets(error).rstrip(".")
