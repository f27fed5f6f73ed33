"""What a store means by a row, compiled into columns."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from hubzarr._common.jsonio import Json
from hubzarr.arrays import dtypes

Recipe = Json
"""How to read a column: its ``encoding``, its type, and the arrays that hold it."""

ARRAY_ROLES = ("array", "categories", "mask", "data", "indices", "indptr", "ends")

UNREAD = "unread"
"""In place of the digest of an array that is too large to read, or cannot be decoded."""


class Column(NamedTuple):
    """The type of a column. ``shape`` and ``dims`` are those of one row."""

    dtype: np.dtype[Any]
    shape: tuple[int | None, ...]
    dims: tuple[str, ...]
    encoding: str

    @classmethod
    def of(cls, recipe: Recipe, decode: bool = True) -> "Column":
        form = recipe["dtype"] if decode else recipe.get("stored", recipe["dtype"])
        dtype = dtypes.from_numpy_json(form)
        return cls(dtype, tuple(recipe["shape"]), tuple(recipe["dims"]), recipe["encoding"])


def arrays_of(recipe: Recipe) -> list[str]:
    """The paths of the arrays that a column is read from."""
    levels = [path for image in recipe.get("images", ()) if image for path in image["levels"]]
    return [recipe[role] for role in ARRAY_ROLES if role in recipe] + levels


@dataclass
class Schema:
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

    def axes(self) -> dict[str, int]:
        """The row axis of each array that has one."""
        return {
            recipe[role]: recipe.get("axis", 0)
            for recipe in self.columns.values()
            for role in ("array", "mask", "data", "indices", "indptr")
            if role in recipe
        }


def describe_column(column: Column) -> str:
    sizes = zip(column.dims, column.shape, strict=True)
    shape = ", ".join(f"{dim}={'?' if size is None else size}" for dim, size in sizes)
    encoding = "" if column.encoding == "dense" else f" [{column.encoding}]"
    return dtypes.dtype_name(column.dtype) + (f" ({shape})" if shape else "") + encoding
