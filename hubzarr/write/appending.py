"""Extend a packed store along its rows, refusing whatever would not read back the same."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hubzarr._common import jsonio
from hubzarr.arrays.cf import Coding
from hubzarr.arrays.codecs import NonStandardError
from hubzarr.arrays.comparing import lost, same_values
from hubzarr.arrays.dtypes import Array, holds_bytes
from hubzarr.arrays.spec import parse_spec
from hubzarr.arrays.times import Ordinals, TimeUnits
from hubzarr.errors import DataError
from hubzarr.indexing.agreement.differences import Comparison
from hubzarr.indexing.agreement.members import Member
from hubzarr.indexing.agreement.metadata import layout_of
from hubzarr.indexing.conventions import anemoi
from hubzarr.indexing.conventions.common import decoded_values
from hubzarr.indexing.conventions.replay import ENDS
from hubzarr.indexing.model import ArrayEntry, Entry
from hubzarr.indexing.recipes import Recipe
from hubzarr.indexing.schema import Schema
from hubzarr.storage.hashes import File
from hubzarr.stores import record
from hubzarr.stores.cells import ListedBlobs
from hubzarr.stores.reading import Readable, ZarrArray
from hubzarr.stores.store import Store
from hubzarr.write import metadata
from hubzarr.write.draft_arrays import DraftArray, Segment, same_bits
from hubzarr.write.drafts import Draft, make_draft
from hubzarr.write.recoding import InexactError, Recode, finer_units
from hubzarr.write.repeats import boxes

APPENDABLE = ("plain", "xarray", "replay")
WAY_OUT = "Upload it under a new name instead, without --append"

_LARGEST_REWRITE = 256 * 2**20
_PACKING = ("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned")


def draft_of_packed(store: Store[ZarrArray], entry: Entry) -> Draft:
    """A store that hubzarr wrote, as the draft that it could have been made from."""
    arrays, axes = {}, entry.schema.axes()
    for path, indexed in entry.arrays.items():
        source = store.arrays[path]
        try:
            codecs = source.spec.codec.standard()
        except NonStandardError as error:
            raise DataError(f"Cannot extend {source.label}: {error}. {WAY_OUT}.") from None
        document = metadata.array_document(source.spec, source.spec.chunks, codecs)
        spec = parse_spec(document, source.label)
        segment = Segment(source, True, tail=_tail(source, indexed, axes.get(path)))
        arrays[path] = DraftArray(source.label, spec, [segment], axis=axes.get(path, 0))
    return Draft(
        store.label,
        entry.groups,
        arrays,
        format_version=entry.schema.format_version,
        schema=entry.schema,
    )


def _tail(array: ZarrArray, entry: ArrayEntry, axis: int | None) -> ZarrArray | None:
    """The shards that an append has to write again; None if the array is a single one."""
    spec, blobs = array.spec, {}
    if axis is not None:
        if spec.keys.grid.size <= 1:
            return None  # so it can choose a new shard shape for free
        full = spec.keys.grid.cell[axis]
        pieces = entry.pieces().items()
        blobs = {cell: p.blob for cell, p in pieces if not p.rows or p.rows[1] - p.rows[0] < full}
        array.blobs.find(np.array([*blobs], np.int64))  # so that they are checked against the index
    return ZarrArray(array.label, spec, array.tree, ListedBlobs(blobs))


def extend(old: Draft, new: Draft, row_dim: str | int | None) -> Draft:
    refusal = f"Cannot append {new.label} to {old.label}"
    if step := next((draft for draft in (new, old) if draft.schema.is_one_step), None):
        raise DataError(
            f"{refusal}: in {step.label}, {step.schema.dim!r} is a scalar, and only an axis can be "
            f"extended. {WAY_OUT}: it then joins the split."
        )
    comparison = Comparison()
    first = Member.of_store("the store", old, old.schema)
    second = Member.of_store(new.label, new, new.schema)
    if found := next(comparison.between(first, second), None):
        raise DataError(f"{refusal}: {found}. {WAY_OUT} and with --config NAME.")
    _require_later(old, new, refusal)
    arrays = dict(old.arrays) | _episodes(old, new)
    settled = {*statistics(new.schema)} | {
        labels.static
        for labels in comparison.profile(second).labels.values()
        if labels.static in old.schema.static
    }
    for path in new.schema.static:
        if path in settled or (path in old.arrays and arrays[path] is not old.arrays[path]):
            continue
        if path not in old.schema.static or not same_values(_static(old, path), _static(new, path)):
            raise DataError(
                f"{refusal}: {path!r}, which has no rows, differs between them. {WAY_OUT}."
            )

    too_coarse = []
    for name, recipe in old.schema.columns.items():
        if recipe.array is None:
            continue
        path, new_recipe = recipe.array, new.schema.columns[name]
        try:
            arrays[path] = _extended(old.arrays[path], new.arrays[path], recipe, new_recipe)
        except InexactError as error:
            if not recipe.is_time or old.arrays[path].spec.nbytes > _LARGEST_REWRITE:
                raise DataError(
                    f"{refusal}: the dtype, scale and mask of {name!r} cannot hold the new value "
                    f"{error} exactly. Write the new data with the old encoding. Or: {WAY_OUT}."
                ) from None
            too_coarse.append(recipe.coding.units if recipe.coding else None)
    for units in dict.fromkeys(too_coarse):
        arrays |= _refined(old, new, units, refusal)

    draft = make_draft(replace(old, arrays=arrays), row_dim)
    rows = old.schema.count + new.schema.count
    if draft.schema.count != rows or layout_of(draft.schema) != layout_of(old.schema):
        raise DataError(f"{refusal}: together they would have other columns. {WAY_OUT}.")
    return draft


def statistics(schema: Schema) -> list[str]:
    """anemoi's are for a period that its attributes name, so they stay true as a store grows."""
    return [n for n in schema.static if n not in anemoi.GRID] if anemoi.recognises(schema) else []


def _decoded(array: Readable, recipe: Recipe, like: Recipe | None = None) -> Array:
    values = array.read()
    return recipe.coding.decode(values, (like or recipe).dtype) if recipe.coding else values


def _static(draft: Draft, name: str) -> Array:
    recipe = draft.schema.static[name]
    return _decoded(draft.arrays[recipe.paths["array"]], recipe)


def is_timed(schema: Schema) -> bool:
    """Whether the rows are steps of time, which must never repeat."""
    if schema.coordinate is None:
        return False
    recipe = schema.columns[schema.coordinate]
    return recipe.is_time or recipe.dtype.kind in "Mm" or "time" in schema.coordinate.lower()


def _require_later(old: Draft, new: Draft, refusal: str) -> None:
    if overlapping := _overlapping(old, new):
        raise DataError(
            f"{refusal}: its {overlapping!r} values overlap the old ones, or come before them. "
            "Append only later times. To correct earlier ones, mend a copy of the whole store, "
            f"with all {old.schema.count:,} rows, and upload that under the same name."
        )


def _overlapping(old: Draft, new: Draft) -> str | None:
    """The column of times that would no longer ascend, whether or not it is the coordinate."""
    if is_timed(old.schema):
        before, after = old.schema.extent, new.schema.extent
        return old.schema.coordinate if before and after and after[0] <= before[1] else None
    if old.schema.convention == "replay":  # episodes come in any order
        return None
    for name in old.schema.columns:
        if (times := _ascending(new, name)) and (earlier := _ascending(old, name)):
            (start, _, distinct), (_, end, distinct_before) = times, earlier
            if start < end or (start == end and distinct and distinct_before):
                return name
    return None


def _ascending(draft: Draft, name: str) -> tuple[float, float, bool] | None:
    """The first and last of a column's dates and whether none repeats, if they ascend."""
    recipe = draft.schema.columns[name]
    if recipe.shape or recipe.array is None:
        return None
    undecoded = TimeUnits.parse(draft.arrays[recipe.array].spec.attrs.get("units"))
    if not (recipe.dates or recipe.dtype.kind == "M" or undecoded):
        return None
    values = decoded_values(draft, recipe)
    if values is None or not (ordinals := Ordinals.of(values)) or not (extent := ordinals.extent()):
        return None
    earlier, later = ordinals.numbers[:-1], ordinals.numbers[1:]
    if (later < earlier).any() or (len(later) and extent[0] == extent[1]):
        return None
    return *extent, bool((later > earlier).all())


def _concatenated(parts: Sequence[Array], axis: int, label: str) -> Array:
    """One after another in a dtype that holds them all."""
    try:
        dtype = np.result_type(*parts)
        alike = len({part.dtype.kind in "OSU" for part in parts}) == 1
    except TypeError:
        alike = False
    if not alike or any(lost(part, dtype).any() for part in parts):
        raise DataError(
            f"Cannot extend {label}: no dtype holds both its {parts[0].dtype} and the new "
            f"{parts[1].dtype} values exactly. {WAY_OUT}."
        )
    return np.concatenate(parts, axis)


def _extended(old: DraftArray, new: DraftArray, recipe: Recipe, new_recipe: Recipe) -> DraftArray:
    if recipe.axis != new_recipe.axis:
        raise DataError(f"The rows of {new.label} lie on another axis than before. Transpose it.")
    source, spec = new.segments[0].source, old.spec
    if holds_bytes(spec.dtype) != holds_bytes(source.spec.dtype):
        raise DataError(f"One of {new.label} and {old.label} is text, the other bytes. {WAY_OUT}.")
    convert = None
    if recipe.coding != new_recipe.coding or spec.dtype != source.spec.dtype:
        convert = Recode(new_recipe.coding, recipe.coding, spec.dtype)
        for box in boxes(source):
            convert(source.read(box))
        if len(source.census()[0]) < source.spec.grid.size:
            convert(source.spec.fill)
    offset = spec.shape[old.axis]
    alike = (
        new.segments[0].copy
        and new.spec.chunks == spec.chunks
        and new.spec.document["codecs"] == spec.document["codecs"]
    )
    copy = alike and not convert and same_bits(source.spec.fill, spec.fill)
    shape = [size + new.spec.shape[at] * (at == old.axis) for at, size in enumerate(spec.shape)]
    reason = old.reason
    if not copy or offset % spec.chunks[old.axis]:
        reason = "the new rows are fitted to the store's chunks and encoding"
    segments = [*old.segments, Segment(source, copy, offset, convert)]
    longer = parse_spec(spec.document | {"shape": shape}, old.label)
    return replace(old, spec=longer, segments=segments, reason=reason)


def _rewritten(old: DraftArray, values: Array, attrs: jsonio.Json, reason: str) -> DraftArray:
    """A small array with new values in all of its rows."""
    source = ZarrArray.in_memory(old.label, values)
    same_type = values.dtype == old.spec.dtype
    spec = replace(
        source.spec, fill=old.spec.fill if same_type else source.spec.fill, dims=old.spec.dims
    )
    codecs = old.spec.document["codecs"] if same_type else metadata.default_codecs(values.dtype)
    if old.spec.codec.checksummed:
        codecs = metadata.with_checksum(codecs)
    document = metadata.array_document(spec, old.spec.chunks, codecs) | {"attributes": attrs}
    spec = parse_spec(document, old.label)
    return replace(old, spec=spec, segments=[Segment(source, False)], reason=reason)


def _refined(old: Draft, new: Draft, units: str | None, refusal: str) -> dict[str, DraftArray]:
    """Rewrite every column in these time units, so that a coordinate and its bounds stay alike."""
    columns = old.schema.columns
    codings = {n: r.coding for n, r in columns.items() if r.coding and r.coding.units == units}
    values = {
        name: _concatenated(
            [_decoded(d.arrays[name], d.schema.columns[name], columns[name]) for d in (old, new)],
            columns[name].axis or 0,
            old.arrays[name].label,
        )
        for name in codings
    }
    arrays = {}
    for name, before in codings.items():
        after = Coding(
            before.decoded, units=finer_units(before, [*values.values()]), calendar=before.calendar
        )
        try:
            stored = Recode(None, after, np.dtype(np.int64))(values[name])
        except InexactError as error:
            raise DataError(
                f"{refusal}: no units of {name!r} can hold {error}. {WAY_OUT}."
            ) from None
        attrs = {
            key: value for key, value in old.arrays[name].spec.attrs.items() if key not in _PACKING
        }
        attrs |= {"units": after.units} | ({"calendar": after.calendar} if after.calendar else {})
        reason = f"the new times need finer units: {after.units}"
        arrays[name] = _rewritten(old.arrays[name], stored, attrs, reason)
    return arrays


def _episodes(old: Draft, new: Draft) -> dict[str, DraftArray]:
    """A replay buffer's arrays that have an entry for each episode."""
    if old.schema.convention != "replay":
        return {}
    ends = [draft.arrays[ENDS].read().astype(np.int64) for draft in (old, new)]
    if "episode" not in old.schema.columns or old.schema.episodes != len(ends[0]):
        raise DataError(
            f"The last episode of {old.label} has no end, so none can follow it. {WAY_OUT}."
        )
    joined = np.concatenate([ends[0], ends[1] + old.schema.count])
    reason = "it has an entry for each episode"
    arrays = {ENDS: _rewritten(old.arrays[ENDS], joined, old.arrays[ENDS].spec.attrs, reason)}
    for path in old.schema.static.keys() & new.schema.static.keys() - {ENDS}:
        first, second = old.arrays[path], new.arrays[path]
        shapes = [(len(each), *first.spec.shape[1:]) for each in ends]
        if path.startswith("meta/") and [first.spec.shape, second.spec.shape] == shapes:
            values = _concatenated([first.read(), second.read()], 0, first.label)
            arrays[path] = _rewritten(first, values, first.spec.attrs, reason)
    return arrays


def unchanged_files(old: Entry, draft: Draft) -> dict[str, File]:
    """The files of a store that ``draft``, which extends it, leaves as they are."""
    others = old.detail.get().other_files
    kept = [f for f in others if not f.path.endswith(("/zarr.json", record.SUFFIX))]
    for path, entry in old.arrays.items():
        if (tail := draft.arrays[path].segments[0].tail) is not None:
            again = set(tail.blobs.census[0].tolist())
            kept += [p.file for cell, p in entry.pieces().items() if p.file and cell not in again]
    return {file.path: file for file in kept}
