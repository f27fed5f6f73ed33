"""What a store means by a row, compiled into columns."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from hubzarr.arrays import dtypes
from hubzarr.indexing.recipes import ColumnType, Recipe

UNREAD = "unread"
"""In place of the digest of an array that is too large to read, or cannot be decoded."""


class Column(NamedTuple):
    """The type of a column. ``shape`` and ``dims`` are those of one row."""

    dtype: np.dtype[Any]
    shape: tuple[int | None, ...]
    dims: tuple[str, ...]
    encoding: str

    @property
    def categories(self) -> list[Any] | None:
        """The labels of a categorical or an encoded column, in all stores together, sorted."""
        return None

    @classmethod
    def of(cls, kind: ColumnType, decode: bool = True) -> "Column":
        dtype = kind.dtype if decode or kind.stored is None else kind.stored
        return cls(dtype, kind.shape, kind.dims, kind.encoding)


LEFT_OUT = " is left out. "


@dataclass(frozen=True)
class Schema:
    """The rows of one store: their dimension, their number and their columns."""

    convention: str
    dim: str
    count: int
    columns: dict[str, Recipe]
    static: dict[str, Recipe] = field(default_factory=dict)
    coordinate: str | None = None  # the column that orders the rows
    extent: tuple[float, float] | None = None  # of the coordinate
    episodes: int = 0
    anchors: dict[str, str] = field(default_factory=dict)  # digests that joined stores must share
    notes: list[str] = field(default_factory=list)
    format_version: int = 1

    @property
    def unreadable(self) -> list[str]:
        """The notes on arrays that are left out altogether, not only of the rows."""
        return [note for note in self.notes if LEFT_OUT in note]

    @property
    def is_one_step(self) -> bool:
        """Whether the store as a whole is one row, so that its arrays have no row axis."""
        return any(r.array is not None and r.axis is None for r in self.columns.values())

    @property
    def can_grow(self) -> bool:
        """Whether rows can be added to such a store."""
        return self.convention in ("plain", "xarray", "replay")

    @property
    def is_timed(self) -> bool:
        """Whether the rows are steps of time, which must never repeat."""
        if self.coordinate is None:
            return False
        recipe = self.columns[self.coordinate]
        return recipe.is_time or recipe.dtype.kind in "Mm" or "time" in self.coordinate.lower()

    def axes(self) -> dict[str, int]:
        """The row axis of each array that has one."""
        return {
            path: recipe.axis
            for recipe in self.columns.values()
            if recipe.axis is not None
            for role, path in recipe.paths.items()
            if role not in ("categories", "ends")
        }


def is_mask(convention: str, name: str) -> bool:
    """Whether the pixels of a column name the objects in an image."""
    return convention == "ome" and name.partition("/")[0] == "labels"


def describe_column(column: Column) -> str:
    sizes = zip(column.dims, column.shape, strict=True)
    shape = ", ".join(f"{dim}={'?' if size is None else size}" for dim, size in sizes)
    encoding = "" if column.encoding == "dense" else f" [{column.encoding}]"
    return dtypes.dtype_name(column.dtype) + (f" ({shape})" if shape else "") + encoding
