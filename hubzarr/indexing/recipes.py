"""How a column is read, and how the index writes that down. See docs/index-format.md."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hubzarr._common.jsonio import Json
from hubzarr.arrays.cf import Coding
from hubzarr.arrays.dtypes import DType, from_numpy_json, to_numpy_json
from hubzarr.arrays.times import TimeUnits
from hubzarr.indexing.fields import count, each, flag, items, optional, text

_ROLES = ("array", "categories", "mask", "data", "indices", "indptr", "ends")
_AS_THEY_ARE: dict[str, Callable[[Any], Any]] = {
    "axis": count,
    "units": text,
    "descending": flag,
    "values": items,
    "in_store": flag,
}
_WITH_ARRAY = ("dense", "cf", "categorical", "nullable")


class Image(NamedTuple):
    """One image: the paths of its arrays from fine to coarse, and the names of their axes."""

    levels: Sequence[str]
    dims: Sequence[str]


@dataclass(frozen=True)
class ColumnType:
    """What one row of a column holds, in a store or across a split."""

    encoding: str
    dtype: DType
    shape: tuple[int | None, ...] = ()
    dims: tuple[str, ...] = ()
    stored: DType | None = None  # the dtype before decoding, for encodings that have one
    written: Json = field(default_factory=dict, compare=False, repr=False)
    """Its earlier JSON, whose order of keys and unknown fields are kept."""

    @staticmethod
    def from_json(fields: Json) -> "ColumnType":
        stored = from_numpy_json(fields["stored"]) if "stored" in fields else None
        dtype, dims = from_numpy_json(fields["dtype"]), tuple(each(text, fields["dims"]))
        shape = tuple(optional(count, size) for size in items(fields["shape"]))
        return ColumnType(text(fields["encoding"]), dtype, shape, dims, stored, fields)

    def to_json(self, name: str | None = None) -> Json:
        """An array called ``name``, as its column is, goes unsaid: so alike columns share text."""
        fields = self.written | {k: v for k, v in self._fields().items() if v is not None}
        return {key: value for key, value in fields.items() if (key, value) != ("array", name)}

    def _fields(self) -> Json:
        return {
            "encoding": self.encoding,
            "dtype": to_numpy_json(self.dtype),
            "stored": None if self.stored is None else to_numpy_json(self.stored),
            "shape": list(self.shape),
            "dims": list(self.dims),
        }


@dataclass(frozen=True)
class Recipe(ColumnType):
    """How one store's arrays become the values of a column."""

    paths: Mapping[str, str] = field(default_factory=dict)  # of its arrays, by role
    axis: int | None = None  # on which its arrays have their rows; None if they are one row
    units: str | None = None  # of values that are not decoded as times
    coding: Coding | None = None
    descending: bool = False
    images: Sequence[Image | None] = ()
    values: Sequence[Any] = ()
    in_store: bool = False  # the values are paths, to put behind the store's name

    @staticmethod
    def from_json(fields: Json, name: str = "") -> "Recipe":
        implied = {"array": name} if fields["encoding"] in _WITH_ARRAY else {}
        return Recipe(
            **vars(ColumnType.from_json(fields)),
            **{key: kind(fields[key]) for key, kind in _AS_THEY_ARE.items() if key in fields},
            paths=implied | {role: text(fields[role]) for role in _ROLES if role in fields},
            coding=Coding.from_json(fields["coding"]) if fields["encoding"] == "cf" else None,
            images=[i and Image(i["levels"], i["dims"]) for i in fields.get("images", ())],
        )

    def _fields(self) -> Json:
        # The order is part of the format, since the same stores must give the same bytes.
        kind = super()._fields()
        stored = {"stored": kind.pop("stored")}
        return {
            **kind,
            **self.paths,
            **(stored if self.encoding == "categorical" else {}),
            "axis": self.axis,
            "units": self.units,
            **stored,
            "coding": self.coding and self.coding.to_json(),
            "descending": self.descending or None,
            "images": [image and image._asdict() for image in self.images] or None,
            "values": self.values or None,
            "in_store": self.in_store or None,
        }

    @property
    def array(self) -> str | None:
        """The path of the array that has the column's shape, if one has. It may be empty."""
        return self.paths.get("array")

    @property
    def arrays(self) -> list[str]:
        """The paths of all the arrays that the column is read from."""
        return [*self.paths.values(), *(p for image in self.images if image for p in image.levels)]

    @property
    def is_time(self) -> bool:
        """Whether stored numbers are decoded as dates or durations."""
        return self.coding is not None and self.coding.units is not None

    @property
    def dates(self) -> TimeUnits | None:
        return self.coding.dates if self.coding else None
