"""Read rows from all over a split, within a budget, for the preview."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hubzarr._common.batching import batches
from hubzarr._common.text import clip, format_size, listed, unique, without_secrets
from hubzarr._common.threads import gather
from hubzarr.arrays.dtypes import Ints
from hubzarr.card.cells import Cells, to_cells
from hubzarr.card.omero import Display
from hubzarr.card.overview import ColumnFacts, Overview, first_columns
from hubzarr.card.pyramids import Window, find_window
from hubzarr.card.spreading import READ_BUDGET, affordable, spread
from hubzarr.card.thumbnails import Scale
from hubzarr.errors import HubError, HubzarrError
from hubzarr.indexing.model import Split

MAX_ROWS = 100
MAX_COLUMNS = 250  # each costs a request or more
_READERS = 8
_BYTES_AT_ONCE = 32 * 10**6  # of values, which dwarf the cells that are made of them


@dataclass(frozen=True)
class Sample:
    """Some rows of a split, as cells of the preview."""

    rows: Ints
    columns: list[Cells]  # the first holds the row numbers
    notes: list[str]


def read_sample(
    overview: Overview,
    split: Split,
    max_columns: int = MAX_COLUMNS,
    *,
    span: range | None = None,
    count: int = MAX_ROWS,
    scales: Mapping[str, Scale] | None = None,
) -> Sample:
    """Return up to ``count`` rows of ``span``, and as many columns as the budget allows."""
    nothing = np.empty(0, np.int64)
    if not (span := span or range(split.rows)):
        return Sample(nothing, [], [])
    sampler = _Sampler(overview, split)
    cells = sampler.read(first_columns(split, max_columns), span, count, scales or {})
    if rest := list(split.columns.get())[max_columns:]:
        sampler.leave_out(rest, f"it reads {max_columns} columns at most")
    notes = [
        f"The preview of {split.config}/{split.name} leaves out {listed(names, 3)}: {reason}."
        for reason, names in sampler.left_out.items()
    ]
    if not cells:
        return Sample(nothing, [], notes)

    cells.sort(key=lambda column: column.name != split.coordinate)
    taken: set[str] = set()
    columns = [replace(column, name=unique(clip(column.name), taken)) for column in cells]
    numbers = Cells(unique("row", taken), "scalar", sampler.rows)
    return Sample(sampler.rows, [numbers, *columns], notes)


class _Sampler:
    """Spends the budget: it gives up columns that cost too much for one row, and then rows."""

    def __init__(self, overview: Overview, split: Split) -> None:
        self.overview, self.split = overview, split
        self.rows = np.zeros(1, np.int64)
        self.budget = READ_BUDGET
        self.left_out: dict[str, list[str]] = {}

    def leave_out(self, names: Iterable[str], reason: str) -> None:
        self.left_out.setdefault(reason, []).extend(names)

    def read(
        self, columns: Sequence[ColumnFacts], span: range, count: int, scales: Mapping[str, Scale]
    ) -> list[Cells]:
        columns = self._afford(columns, [column.cost.of(self.rows)[0] for column in columns])
        self.rows, spent = affordable(span, min(count, len(span)), [c.cost for c in columns])
        self.budget -= spent

        images = self._draw([column for column in columns if column.kind.encoding == "image"])
        cells = {name: [Cells(name, "image", pngs)] for name, pngs in images.items()}
        arrays = ((c, c.cost.of(self.rows)[0]) for c in columns if c.kind.encoding != "image")
        for some in batches(arrays, _BYTES_AT_ONCE):
            cells |= self._cells(some, scales)
        return [each for column in columns for each in cells.get(column.name, ())]

    def _cells(
        self, columns: Sequence[ColumnFacts], scales: Mapping[str, Scale]
    ) -> dict[str, list[Cells]]:
        dims = {column.name: column.kind.dims for column in columns}
        batch = {n: self._north_up(n, rows, dims[n]) for n, rows in self._batch([*dims]).items()}
        return {n: [*to_cells(n, rows, dims[n], scales.get(n))] for n, rows in batch.items()}

    def _north_up(self, name: str, rows: Any, dims: Sequence[str]) -> Any:
        for axis, dim in enumerate(dims if len(dims) > 1 and rows.dtype.kind in "biuf" else ()):
            if dim.lower() in ("lat", "latitude"):
                degrees = self.overview.labels(self.split, name, dim)
                if degrees is not None and len(degrees) and degrees[0] < degrees[-1]:
                    return np.flip(rows, axis + 1)
        return rows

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

    def _batch(self, names: Sequence[str]) -> Mapping[str, Any]:
        try:
            return self.overview.batch(self.split, names, self.rows)
        except HubError:
            raise
        except HubzarrError as error:
            if len(names) == 1:
                self.leave_out(names, _reason(error))
                return {}
        return {name: rows for each in names for name, rows in self._batch([each]).items()}

    def _draw(self, columns: Sequence[ColumnFacts]) -> dict[str, list[bytes | None]]:
        """The thumbnails of lazy images. Only the rows that can afford them are kept."""
        batch = self._batch([column.name for column in columns]) if columns else {}
        columns = [column for column in columns if column.name in batch]
        windows = {
            column.name: [*map(find_window, batch[column.name], self._displays(column.name))]
            for column in columns
        }
        costs = {
            name: np.array([window.cost if window else 0 for window in column])
            for name, column in windows.items()
        }
        columns = self._afford(columns, [costs[column.name][0] for column in columns])
        for count in range(len(self.rows), 0, -1):
            kept = spread(range(len(self.rows)), count)
            if sum(costs[column.name][kept].sum() for column in columns) <= self.budget:
                break

        self.rows, drawn = self.rows[kept], {}
        for column in columns:
            try:
                drawn[column.name] = _draw_all(column.name, [windows[column.name][k] for k in kept])
            except HubError:
                raise
            except HubzarrError as error:
                self.leave_out([column.name], _reason(error))
        return drawn

    def _displays(self, name: str) -> list[Display]:
        stores = self.split.stores()
        starts = np.cumsum([0, *(store.rows for store in stores)])
        displays = []
        for row, at in zip(self.rows, starts.searchsorted(self.rows, "right") - 1, strict=True):
            recipe = stores[at].schema.columns.get(name)
            image = recipe.images[row - starts[at]] if recipe and recipe.images else None
            displays.append(Display.of(stores[at], image))
        return displays


def _draw_all(name: str, windows: Sequence[Window | None]) -> list[bytes | None]:
    labels = name.startswith("labels")
    # Each image is a round trip of its own.
    return gather(lambda window: window.draw(labels) if window else None, windows, _READERS)


def _reason(error: Exception) -> str:
    return without_secrets(error).rstrip(".")
