"""Read one column of one store. There is a reader for each encoding, and none for conventions."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from hubzarr._common.memo import Memo
from hubzarr._common.paths import join
from hubzarr._common.threads import gather
from hubzarr.arrays import dtypes
from hubzarr.arrays.cf import Coding
from hubzarr.arrays.cf_attributes import holds_bytes
from hubzarr.arrays.dtypes import Array, DType, Ints
from hubzarr.arrays.grid import Indices, Selection, as_ints, ceil_div, spread
from hubzarr.arrays.runs import Runs
from hubzarr.errors import DataError
from hubzarr.indexing.recipes import Image, Recipe
from hubzarr.read.images import LazyImage
from hubzarr.read.placement import Placement
from hubzarr.read.values import Csr, Values, objects
from hubzarr.stores.needs import Need
from hubzarr.stores.reading import Readable
from hubzarr.stores.store import Store
from hubzarr.stores.visit import ONCE, Visit

Region = Mapping[str, Indices]
"""The part of a row to read, by the names of its dimensions."""
Extents = Mapping[str, Indices | int]
"""A region, in which a number stands for so many consecutive steps, wherever they lie."""

_CSR_CHUNKS_IN_A_BLOCK = 4  # rows straddle chunks, so a short run of rows wastes its two ends
_FEW_RUNS = 256


@dataclass(frozen=True)
class Cost:
    """What reading a column takes, in decoded bytes."""

    row_bytes: float = 64
    chunk_rows: int = 1  # rows that are best read together
    slab_bytes: int = 0  # the chunks that one row lies in
    overfetch: float | None = None  # what is decoded for a row, if that is not what it holds

    @property
    def decoded_bytes(self) -> float:
        return self.row_bytes if self.overfetch is None else self.overfetch


@dataclass(frozen=True)
class Setting:
    """What a reader needs to know beyond its recipe."""

    store: Store[Readable]
    store_name: str
    first_episode: int
    dtype: DType  # to give, which may be wider than this store's own
    decode: bool


class Reader(ABC):
    """Gives the values of one column of one store, as its recipe says."""

    def __init__(self, recipe: Recipe, setting: Setting) -> None:
        self.recipe, self.setting = recipe, setting
        # Only images vary in size. An array with no row axis is static, or its store's one row.
        self.shape, self.axis = tuple(size or 0 for size in recipe.shape), recipe.axis
        self._kept: Memo[Array] = Memo()

    @abstractmethod
    def read(self, rows: Indices, visit: Visit, region: Region | None = None) -> Values: ...

    def needs(self, rows: Indices, visit: Visit, region: Region | None = None) -> list[Need]:
        """What ``read`` will take from stored arrays."""
        return []

    @cached_property
    def cost(self) -> Cost:
        return Cost()

    @property
    def element(self) -> DType:
        """The dtype of the values; for an object column, of what the objects came from."""
        return dtypes.TEXT if self.setting.dtype.hasobject else self.setting.dtype

    @property
    def blank(self) -> Any:
        """The value where nothing was written."""
        return blank_of(self.setting.dtype)

    def array(self, role: str) -> Readable:
        return self.setting.store.arrays[self.recipe.paths[role]]

    def _needs_once(self, role: str) -> list[Need]:
        """All of an array, unless what is made of it is kept already."""
        array = self.array(role)
        return [] if None in self._kept else [(array, [*map(range, array.spec.shape)])]


def blank_of(dtype: DType) -> Any:
    """What stands for no value, or else zero."""
    missing = {"f": np.nan, "c": np.nan, "M": "NaT", "m": "NaT", "O": None}
    return np.array(missing[dtype.kind], dtype) if dtype.kind in missing else np.zeros((), dtype)


def _together(*reads: Callable[[], Any]) -> list[Any]:
    return gather(lambda read: read(), reads)


class Dense(Reader):
    """An array as it is stored, with its rows moved to the first axis."""

    _roles: tuple[str, ...] = ("array",)

    @cached_property
    def cost(self) -> Cost:
        spec = self.array("array").spec
        row_bytes = math.prod(self.shape) * dtypes.item_bytes(self.setting.dtype)
        chunk_rows = 1 if self.axis is None else spec.chunks[self.axis]
        return Cost(max(row_bytes, 1), chunk_rows, self.touched_bytes({}))

    def touched_bytes(self, extents: Extents) -> int:
        """The most that one row's chunks decode to, when only a part of it is wanted."""
        spec = self.array("array").spec
        axes = [axis for axis in range(len(spec.shape)) if axis != self.axis]
        dims = dict(zip(axes, self.recipe.dims, strict=False))  # strings have an axis more

        def chunks(axis: int) -> int:
            wanted = extents.get(dims.get(axis, ""), spec.shape[axis])
            if isinstance(wanted, int):
                return chunks_touched(wanted, spec.chunks[axis], spec.grid.counts[axis])
            return len(spec.grid.project(axis, wanted).cells) if len(wanted) else 0

        return spec.chunk_bytes * math.prod(map(chunks, axes))

    @property
    def element(self) -> DType:
        stored = self.array("array").spec.dtype
        return stored if self.setting.dtype.hasobject and stored.hasobject else super().element

    @property
    def blank(self) -> Any:
        return self.array("array").spec.fill if self.recipe.encoding == "dense" else super().blank

    def _selection(self, rows: Indices | None, region: Region | None) -> Selection:
        sizes = zip(self.recipe.dims, self.shape, strict=True)
        selection: list[Indices] = [(region or {}).get(dim, range(size)) for dim, size in sizes]
        if rows is not None and self.axis is not None:
            selection.insert(self.axis, rows)
        return selection

    def needs(self, rows: Indices, visit: Visit, region: Region | None = None) -> list[Need]:
        return [self._checked(role, self._selection(rows, region)) for role in self._roles]

    def _checked(self, role: str, selection: Selection) -> Need:
        array = self.array(role)
        shape = array.spec.shape
        if len(shape) != len(selection) or any(
            len(indices) and indices[-1] >= size
            for indices, size in zip(selection, shape, strict=True)
        ):
            raise DataError(
                f"{array.label} has the shape {shape}, too small for its column. Repair the store, "
                "then run `hubzarr index`."
            )
        return array, selection

    def _stored(
        self, role: str, rows: Indices | None, visit: Visit, region: Region | None
    ) -> Array:
        array, selection = self._checked(role, self._selection(rows, region))
        if rows is not None and self.axis is None:
            if not len(rows):
                return np.empty((0, *map(len, selection)), array.spec.dtype)
            return array.read(selection, visit)[np.newaxis]
        values = array.read(selection, visit)
        if rows is None or not self.axis:
            return values
        return np.ascontiguousarray(np.moveaxis(values, self.axis, 0))

    def read(self, rows: Indices | None, visit: Visit, region: Region | None = None) -> Array:
        """With ``rows`` None, this reads a static array."""
        return self._stored("array", rows, visit, region)


def chunks_touched(wanted: int, chunk: int, count: int) -> int:
    return min(ceil_div(wanted - 1, chunk) + 1, count) if wanted else 0


class Cf(Dense):
    """An array whose values are masked, scaled, or read as times or as text."""

    @cached_property
    def _coding(self) -> Coding:
        assert self.recipe.coding is not None
        return self.recipe.coding

    @property
    def element(self) -> DType:
        if not self.setting.dtype.hasobject:
            return self.setting.dtype
        is_text = self._coding.text and self.setting.decode
        as_bytes = holds_bytes(self.array("array").spec.dtype) and not is_text
        return dtypes.BLOBS if as_bytes else dtypes.TEXT

    @property
    def blank(self) -> Any:
        spec, coding = self.array("array").spec, self._coding
        if not self.setting.decode:
            return spec.fill
        if coding.mask or coding.units or spec.dtype.kind not in "iuf":
            return super().blank
        return coding.decode(np.full(1, spec.fill, spec.dtype))[0]

    def _selection(self, rows: Indices | None, region: Region | None) -> Selection:
        selection, characters = super()._selection(rows, region), self._coding.characters
        return [*selection, range(characters)] if characters else selection

    def read(self, rows: Indices | None, visit: Visit, region: Region | None = None) -> Array:
        stored = super().read(rows, visit, region)
        if not self.setting.decode:
            return self._coding.strings(stored)
        with decoding(self.array("array").label):
            return self._coding.decode(stored, self.setting.dtype, visit.empty)


@contextmanager
def decoding(label: str) -> Iterator[None]:
    """Explain why a CF coding fails on the values of an array."""
    try:
        yield
    except UnicodeError as error:
        raise DataError(
            f"Cannot decode the text in {label}: {error}. Correct its _Encoding, or pass "
            "decode=False."
        ) from None
    except (OverflowError, ValueError) as error:
        raise DataError(
            f"Cannot decode the times in {label}: {error}. Give it a _FillValue for missing "
            "times, or pass decode=False."
        ) from None


class Categorical(Dense):
    """Labels, stored as their positions in an array of categories."""

    @property
    def element(self) -> DType:
        return self.array("categories").spec.dtype if self.setting.decode else self.setting.dtype

    def labels(self, visit: Visit) -> Array:
        """The categories and then None, which the code -1 picks."""
        read = partial(self.array("categories").read, None, visit.shared)
        return self._kept.get(None, lambda: objects([*read().tolist(), None]))

    def needs(self, rows: Indices, visit: Visit, region: Region | None = None) -> list[Need]:
        labels = self._needs_once("categories") if self.setting.decode else []
        return super().needs(rows, visit, region) + labels

    def read(self, rows: Indices | None, visit: Visit, region: Region | None = None) -> Array:
        if not self.setting.decode:
            return super().read(rows, visit, region)
        codes, labels = _together(
            partial(self._stored, "array", rows, visit, region), partial(self.labels, visit)
        )
        if codes.size and not -1 <= int(codes.min()) <= int(codes.max()) < len(labels) - 1:
            raise DataError(
                f"{self.array('array').label} has a code outside its {len(labels) - 1} "
                "categories. Repair the store, or pass decode=False."
            )
        values: Array = labels[codes]
        return values


class Nullable(Dense):
    """An array, and a mask of the values that are missing."""

    _roles = ("array", "mask")

    def read(self, rows: Indices | None, visit: Visit, region: Region | None = None) -> Array:
        values, mask = gather(lambda role: self._stored(role, rows, visit, region), self._roles)
        if self.setting.dtype.hasobject:
            return np.where(mask, np.array(None), values.astype(object))
        return np.ma.MaskedArray(values, mask.astype(bool))


class Sparse(Reader):
    """The rows of a CSR matrix."""

    @cached_property
    def cost(self) -> Cost:
        data, indices, indptr = (self.array(role).spec for role in ("data", "indices", "indptr"))
        per_row = max(data.shape[0] / max(indptr.shape[0] - 1, 1), 1)
        chunk_rows = _CSR_CHUNKS_IN_A_BLOCK * min(data.chunks[0], data.shape[0]) / per_row
        return Cost(
            row_bytes=per_row * (self.setting.dtype.itemsize + indices.dtype.itemsize) + 8,
            chunk_rows=max(1, min(math.ceil(chunk_rows), indptr.shape[0] - 1)),
            slab_bytes=data.chunk_bytes + indices.chunk_bytes + indptr.chunk_bytes,
        )

    def _spans(self, rows: Indices, visit: Visit) -> tuple[Ints, Ints]:
        """Where the elements of each row start and stop."""
        ids = as_ints(rows)
        edges = np.union1d(ids, ids + 1)
        if len(edges) and edges[-1] >= self.array("indptr").spec.shape[0]:
            raise self._broken("indptr", "is too short for the matrix")
        offsets = self.array("indptr").read([edges], visit.shared).astype(np.int64)
        size = min(self.array(role).spec.shape[0] for role in ("data", "indices"))
        if (np.diff(offsets, prepend=0, append=size) < 0).any():
            raise self._broken("indptr", "does not ascend within the data; it may have overflowed")
        at = np.searchsorted(edges, ids)
        return offsets[at], offsets[at + 1]

    def needs(self, rows: Indices, visit: Visit, region: Region | None = None) -> list[Need]:
        runs = Runs.of(*self._spans(rows, visit)).merged()

        def one_of_each_chunk(array: Readable) -> Need:
            (length,) = array.spec.chunks
            chunks = Runs(runs.starts // length, (runs.stops - 1) // length + 1).ids()
            return array, [np.unique(chunks) * length]

        arrays = map(self.array, ("data", "indices"))
        return [one_of_each_chunk(array) for array in arrays if array.spec.grid.regular]

    def read(self, rows: Indices, visit: Visit, region: Region | None = None) -> Csr:
        (starts, stops), (width,) = self._spans(rows, visit), self.shape
        runs = Runs.of(starts, stops).merged()
        data, indices = gather(lambda role: self._elements(role, runs, visit), ("data", "indices"))
        if indices.size and not 0 <= int(indices.min()) <= int(indices.max()) < width:
            raise self._broken("indices", f"points outside the {width} columns")
        return Csr(data, indices, np.append(0, np.cumsum(stops - starts)), width)

    def _elements(self, role: str, runs: Runs, visit: Visit) -> Array:
        array = self.array(role)
        if not 0 < len(runs.starts) <= _FEW_RUNS:
            return array.read([spread(runs.starts, runs.stops - runs.starts)], visit)
        spans = list(map(range, runs.starts.tolist(), runs.stops.tolist()))
        parts = gather(lambda span: array.read([span], visit), spans)
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _broken(self, role: str, cause: str) -> DataError:
        return DataError(f"{self.array(role).label} {cause}. Write the matrix again.")


class Episode(Reader):
    """The number of the episode that each step belongs to."""

    @cached_property
    def cost(self) -> Cost:
        return Cost(row_bytes=8)

    def ends(self, visit: Visit = ONCE) -> Ints:
        read = partial(self.array("ends").read, None, visit.shared)
        return self._kept.get(None, lambda: read().astype(np.int64))

    def needs(self, rows: Indices, visit: Visit, region: Region | None = None) -> list[Need]:
        return self._needs_once("ends")

    def read(self, rows: Indices, visit: Visit, region: Region | None = None) -> Array:
        episodes = np.searchsorted(self.ends(visit), as_ints(rows), side="right")
        return episodes + self.setting.first_episode


class Constant(Reader):
    """Values that the index itself holds."""

    def read(self, rows: Indices, visit: Visit, region: Region | None = None) -> Array:
        values = [self.recipe.values[row] for row in as_ints(rows).tolist()]
        if self.recipe.in_store:
            values = [join(self.setting.store_name, value) for value in values]
        return objects(values)


class Images(Reader):
    """Pyramids whose pixels are read only when asked for."""

    def read(self, rows: Indices, visit: Visit, region: Region | None = None) -> Array:
        images = [self.recipe.images[row] for row in as_ints(rows).tolist()]
        return objects([image and self._open(image) for image in images])

    def _open(self, image: Image) -> LazyImage:
        pyramid = [self.setting.store.arrays[path] for path in image.levels]
        placement = Placement.of(self.setting.store, image)
        return LazyImage(pyramid, tuple(image.dims), self.setting.dtype, _placement=placement)


class Absent(Reader):
    """A label or a well that this store's images do not have."""

    def read(self, rows: Indices, visit: Visit, region: Region | None = None) -> Array:
        return np.full(len(rows), None, object)


READERS: dict[str, type[Reader]] = {
    "dense": Dense,
    "cf": Cf,
    "categorical": Categorical,
    "nullable": Nullable,
    "csr": Sparse,
    "episode": Episode,
    "constant": Constant,
    "image": Images,
}
