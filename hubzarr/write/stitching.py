"""Make one store of files that are levels, members or tiles, as ``combine_by_coords`` does."""

import itertools
import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from hubzarr._common.jsonio import Json
from hubzarr._common.paths import basename
from hubzarr._common.text import listed
from hubzarr.arrays.cf import Coding
from hubzarr.arrays.cf_attributes import PACKING
from hubzarr.arrays.codecs import serializer
from hubzarr.arrays.documents import v3_array
from hubzarr.arrays.dtypes import Array, DType
from hubzarr.arrays.spec import parse_spec
from hubzarr.indexing.agreement import crs
from hubzarr.indexing.agreement.differences import Comparison
from hubzarr.indexing.agreement.members import Member
from hubzarr.stores.formats.computed import Box, ComputedArray, EndToEnd, Values, part_of, read_box
from hubzarr.stores.reading import ZarrArray
from hubzarr.stores.store import Store
from hubzarr.write.recoding import Recode, finer_units
from hubzarr.write.source_files import OpenFile, united

_OF_STORED_NUMBERS = (*PACKING, "valid_range", "valid_min", "valid_max")
# What is needed to read the values. The parts agree in these, though perhaps in other words.
_OF_MEANING = re.compile(
    "|".join(PACKING)
    + r"|units?|calendar|dtype|_Encoding|conventions|coordinates|bounds|positive|standard_name"
    + r"|scales?|offsets?|nodata|cell_methods|formula_terms|flag_\w+|grid_mapping\w*|spatial_ref"
    + r"|proj:code|.*(crs|srs|epsg|wkt|proj4).*",
    re.IGNORECASE,
)
_REASON = "it is put together from several files"


class _MismatchError(Exception):
    """The files are not the parts of one dataset. The join will say how they differ."""


def stitch(files: Sequence[OpenFile]) -> OpenFile | None:
    """Of files with the same rows and variables. None unless they fill a grid, each cell once."""
    first = files[0]
    dims = [name for name in first.schema.anchors if first.schema.static[name].dims == (name,)]
    try:
        for dim in dims:
            if len({file.place(dim) for file in files}) > 1:
                lines: dict[tuple[Hashable, ...], list[OpenFile]] = {}
                for file in files:
                    place = tuple(file.place(other) for other in dims if other != dim)
                    lines.setdefault(place, []).append(file)
                files = [_along(dim, line) for line in lines.values()]
    except _MismatchError:
        return None
    return files[0] if len(files) == 1 else None


def _along(dim: str, files: Sequence[OpenFile]) -> OpenFile:
    if len(files) == 1:
        return files[0]
    _require_same_meaning(dim, files)
    first, *others = files = _in_order(dim, files)
    arrays = dict(first.store.arrays)
    for path, array in first.store.arrays.items():
        if dim in array.spec.dims:
            arrays[path] = _concatenated(path, dim, files)
        elif not all(first.agrees_with(file, path) for file in others):
            raise _MismatchError
    store = united(files, arrays)
    decoded = [
        f"{path!r} is stored decoded, as {arrays[path].spec.dtype}, since the files that make up "
        "one store have other scales or masks for it."
        for path, recipe in first.schema.columns.items()
        if recipe.coding and not recipe.is_time and recipe.stored != arrays[path].spec.dtype
        if not recipe.coding.characters
    ]
    store = replace(store, warnings=[*store.warnings, *decoded])
    return OpenFile.of(first.source, _true_of_all(store, files))


def _require_same_meaning(dim: str, files: Sequence[OpenFile]) -> None:
    """Labels and shapes are left to be checked array by array."""
    first, *others = (Member.of_store(f.source.name, f.store, f.schema) for f in files)
    comparison, expected = Comparison(), {"shape", "labels"}
    expected |= {"transform", "bbox"} if crs.is_axis(dim) else set()
    if any(basename(path) == dim != path for path in first.arrays):  # a group has its own
        raise _MismatchError
    for other in others:
        kinds = {difference.kind for difference in comparison.between(first, other)}
        if kinds - expected or other.arrays.keys() != first.arrays.keys():
            raise _MismatchError


def _in_order(dim: str, files: Sequence[OpenFile]) -> list[OpenFile]:
    """So that the coordinate rises all along, or falls if it does so within a file."""
    labels = [each for file in files if (each := file.values(dim)) is not None and each.size]
    if len(labels) < len(files) or any(each.ndim != 1 for each in labels):
        raise _MismatchError
    try:
        falls = any(each[-1] < each[0] for each in labels)
        order = sorted(range(len(files)), key=lambda at: labels[at][0], reverse=falls)
        rising = np.concatenate([labels[at] for at in order])[:: -1 if falls else 1]
        if not (rising[:-1] < rising[1:]).all():
            raise _MismatchError
    except TypeError:  # labels of different kinds
        raise _MismatchError from None
    return [files[at] for at in order]


def _concatenated(path: str, dim: str, files: Sequence[OpenFile]) -> ZarrArray:
    parts = [file.store.arrays[path] for file in files]
    codings = [_coding(file, path) for file in files]
    if len({coding and coding.characters for coding in codings}) > 1:
        parts, codings = _as_strings(path, files), []
    first, sizes = parts[0].spec, [file.store.arrays[dim].spec.shape[0] for file in files]
    axis = first.dims.index(dim)

    def shape(size: int) -> tuple[int, ...]:
        return (*first.shape[:axis], size, *first.shape[axis + 1 :])

    outlines = [(part.spec.dims, part.spec.shape) for part in parts]
    if first.dims.count(dim) > 1 or outlines != [(first.dims, shape(size)) for size in sizes]:
        raise _MismatchError
    if len({*codings}) > 1 or len({part.spec.dtype for part in parts}) > 1:
        parts = _recoded(path, files)
    starts = itertools.accumulate(sizes, initial=0)
    values, like = EndToEnd([*zip(starts, parts, strict=False)], axis), parts[0].spec
    return _computed(parts[0], shape(sum(sizes)), like.dtype, like.fill, like.attrs, values)


def _coding(file: OpenFile, path: str) -> Coding | None:
    recipe = file.recipe(path)
    return recipe.coding if recipe else None


def _as_strings(path: str, files: Sequence[OpenFile]) -> list[ZarrArray]:
    """Each file has as many characters as its own longest name."""
    strings = [each for file in files if (each := file.values(path)) is not None]
    kinds = {type(item) for each in strings for item in each.ravel().tolist()}
    if len(strings) < len(files) or kinds not in ({str}, {bytes}):
        raise _MismatchError
    like, dtype = files[0].store.arrays[path], np.result_type(*strings)
    attrs = {k: v for k, v in like.spec.attrs.items() if k not in (*PACKING, "_Encoding")}
    arrays = (ZarrArray.in_memory(like.label, each.astype(dtype)) for each in strings)
    return [
        _computed(like, a.spec.shape, a.spec.dtype, None, attrs, _Converted(a, np.asarray))
        for a in arrays
    ]


def _recoded(path: str, files: Sequence[OpenFile]) -> list[ZarrArray]:
    """Each file's array in one encoding, which holds the values of all."""
    parts, codings = [f.store.arrays[path] for f in files], [_coding(f, path) for f in files]
    attrs = {k: value for k, value in parts[0].spec.attrs.items() if k not in _OF_STORED_NUMBERS}
    own = zip(parts, codings, strict=True)
    dtypes = {np.dtype(coding.decoded) if coding else part.spec.dtype for part, coding in own}
    kinds, target = {dtype.kind for dtype in dtypes}, None
    if len(kinds) == 1 and (first := codings[0]) and first.units:
        times = [each for file in files if (each := file.values(path)) is not None]
        if len(times) < len(files):
            raise _MismatchError
        dtype, decoded = np.dtype(np.int64), np.result_type(*dtypes)
        target = Coding(decoded.str, units=finer_units(first, times), calendar=first.calendar)
        attrs |= {"units": target.units} | ({} if first.dates else {"dtype": decoded.name})
    elif kinds <= {*"iuf"} or (kinds in ({"S"}, {"U"}) and not any(codings)):
        dtype = np.result_type(*dtypes)
    else:
        raise _MismatchError
    fill = np.array(np.nan, dtype) if dtype.kind == "f" else None
    return [
        _computed(p, p.spec.shape, dtype, fill, attrs, _Converted(p, Recode(coding, target, dtype)))
        for p, coding in zip(parts, codings, strict=True)
    ]


@dataclass(frozen=True, eq=False)
class _Converted(Values):
    """An array's values in another encoding."""

    array: ZarrArray
    convert: Callable[[Array], Array]

    def read(self, box: Box) -> Array:
        return self.convert(read_box(self.array, box))

    def within(self, box: Box) -> Values:
        return replace(self, array=part_of(self.array, box))


def _computed(
    like: ZarrArray,
    shape: Sequence[int],
    dtype: DType,
    fill: Array | None,
    attrs: Json,
    values: Values,
) -> ZarrArray:
    """It has the chunks of a file, so that a block of them need not draw on all the files."""
    sides = [*zip(like.spec.chunks, like.spec.shape, strict=True)][: len(shape)]
    chunks = [max(min(*each), 1) for each in sides]
    document = v3_array(shape, dtype, chunks, fill, [serializer(dtype)])
    document |= {"attributes": attrs, "dimension_names": [*like.spec.dims[: len(shape)]]}
    spec = parse_spec(document, like.label)
    return ComputedArray(like.label, spec, values, _REASON, chunked=len(shape) > 1)


def _true_of_all(store: Store[ZarrArray], files: Sequence[OpenFile]) -> Store[ZarrArray]:
    """A part's own range, name or transform is not that of the whole."""
    stores, dropped = [file.store for file in files], set[str]()

    def shared(own: Json, parts: Sequence[Json]) -> Json:
        needed = {key for key in own if _OF_MEANING.fullmatch(key)}
        kept = {k: v for k, v in own.items() if k in needed or all(p.get(k) == v for p in parts)}
        dropped.update({key for part in parts for key in part if key not in PACKING} - kept.keys())
        return kept

    groups = {
        path: group | {"attributes": shared(store.attrs(path), [s.attrs(path) for s in stores])}
        for path, group in store.groups.items()
    }
    arrays = dict(store.arrays)
    for path, array in store.arrays.items():
        spec, values = array.spec, _Converted(array, np.asarray)
        attrs = shared(spec.attrs, [each.arrays[path].spec.attrs for each in stores])
        if attrs != spec.attrs:
            arrays[path] = _computed(array, spec.shape, spec.dtype, spec.fill, attrs, values)
    note = f"Attributes that hold for only one part are left out: {listed(sorted(dropped))}."
    warnings = [*store.warnings, note] if dropped else store.warnings
    return replace(store, groups=groups, arrays=arrays, warnings=warnings)
