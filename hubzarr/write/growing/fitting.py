"""Fit a source to a store: its meaning must agree, and its values take the store's encoding."""

from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

import numpy as np

from hubzarr._common.jsonio import Json
from hubzarr._common.text import listed
from hubzarr.arrays import dtypes
from hubzarr.arrays.cf import Coding
from hubzarr.arrays.cf_attributes import PACKING
from hubzarr.arrays.comparing import lost, same_values
from hubzarr.arrays.dtypes import Array, holds_bytes
from hubzarr.arrays.grid import Grid
from hubzarr.arrays.spec import ArraySpec, parse_spec
from hubzarr.errors import DataError
from hubzarr.indexing.agreement.differences import Comparison, Difference
from hubzarr.indexing.agreement.members import Member
from hubzarr.indexing.agreement.refusing import other_modes
from hubzarr.indexing.conventions import anemoi
from hubzarr.indexing.recipes import Recipe
from hubzarr.indexing.schema import Schema
from hubzarr.storage.tree import MemoryTree
from hubzarr.stores.cells import ListedBlobs
from hubzarr.stores.reading import Readable, ZarrArray
from hubzarr.write import broadcasting, metadata
from hubzarr.write.draft_arrays import DraftArray, Segment, same_bits
from hubzarr.write.drafts import Draft, make_draft
from hubzarr.write.recoding import InexactError, Recode, finer_units, has_characters, respelled

LARGEST_REWRITE = 256 * 2**20  # of an array that is converted in memory


class MisfitError(DataError):
    """Why a source does not go into a store, as a clause, and perhaps what would make it fit."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(cause)
        self.remedy = remedy


@contextmanager
def refusing(refusal: str, way_out: str) -> Iterator[None]:
    try:
        yield
    except MisfitError as error:
        remedy = f"{error.remedy} Or: " if error.remedy else ""
        raise DataError(f"{refusal}: {error}. {remedy}{way_out}.") from None


def along(new: Draft, dim: str) -> Draft:
    """A source with its rows on the store's dimension, where the guess for it alone was another."""
    if new.schema.dim == dim:
        return new
    has_dim = any(dim in array.spec.dim_names for array in new.arrays.values())
    return make_draft(new, dim if has_dim else None)


def differences(old: Draft, new: Draft) -> Iterator[Difference]:
    first = Member.of_store("the store", old, old.schema)
    return Comparison().between(first, Member.of_store(new.label, new, new.schema))


def flags_for_both(old: Draft, new: Draft) -> str:
    """Those with which ``new`` can be uploaded as a store of its own."""
    members = [Member.of_store(draft.label, draft, draft.schema) for draft in (old, new)]
    return " or ".join(filter(None, [other_modes(members, "exact"), "--config NAME"]))


def labels(draft: Draft) -> set[str]:
    """The static arrays that a join compares."""
    profile = Comparison().profile(Member.of_store(draft.label, draft, draft.schema))
    return {each.static for each in profile.labels.values()}


def statistics(schema: Schema) -> list[str]:
    """anemoi's are for a period that its attributes name, so they stay true as a store grows."""
    return [n for n in schema.static if n not in anemoi.GRID] if anemoi.recognises(schema) else []


def left_out(new: Draft, summaries: Sequence[str]) -> Iterator[str]:
    """Notes on what a source has besides its rows."""
    if new.side_files:
        yield f"Only the rows of {new.label} are taken, not {listed(new.side_files, 3)}."
    if summaries:
        yield (
            f"The store keeps its own {listed(summaries, 3)} and attributes, which do not cover "
            f"the rows from {new.label}."
        )


def require_same_static(old: Draft, new: Draft, but: Container[str]) -> None:
    """What has no rows holds for the old ones too, so it cannot change."""
    compared = labels(new) & old.schema.static.keys()
    for name in new.schema.static:
        if name in but or name in compared:
            continue
        if name not in old.schema.static or not same_values(_static(old, name), _static(new, name)):
            schema, remedy = new.schema, ""
            may_label = schema.convention == "xarray" and not schema.is_one_step
            if may_label and name in old.schema.static and not schema.static[name].shape:
                remedy = f"If it labels the rows, give it the dimension {schema.dim!r}."
            raise MisfitError(f"{name!r}, which has no rows, differs between them", remedy)


def _static(draft: Draft, name: str) -> Array:
    recipe = draft.schema.static[name]
    return decoded(draft.arrays[recipe.paths["array"]], recipe)


def decoded(array: Readable, recipe: Recipe, like: Recipe | None = None) -> Array:
    values = array.read()
    return recipe.coding.decode(values, (like or recipe).dtype) if recipe.coding else values


def fitted(old: DraftArray, recipe: Recipe, new: DraftArray, new_recipe: Recipe) -> Segment:
    """``new``, read as ``old`` stores its values."""
    if recipe.axis != new_recipe.axis:
        raise MisfitError(f"the rows of {new.label} lie on another axis", "Transpose it.")
    spec, convert = old.spec, None
    if holds_bytes(spec.dtype) != holds_bytes(new.spec.dtype):
        raise MisfitError(f"one of {new.label} and {old.label} is text, the other bytes")
    if recipe.coding != new_recipe.coding or spec.dtype != new.spec.dtype:
        if has_characters(recipe.coding, new_recipe.coding):
            return _respelled(old, recipe, new, new_recipe)
        convert = Recode(new_recipe.coding, recipe.coding, spec.dtype)
    alike = all(new.spec.document[key] == spec.document[key] for key in ("chunk_grid", "codecs"))
    (segment,) = new.segments
    copy = segment.copy and alike and not convert and same_bits(new.spec.fill, spec.fill)
    return Segment(segment.source, copy, convert=convert)


def _respelled(old: DraftArray, recipe: Recipe, new: DraftArray, new_recipe: Recipe) -> Segment:
    """A NetCDF file has as many characters as its own longest string."""
    if new.spec.nbytes > LARGEST_REWRITE:
        raise MisfitError(
            f"{new.label} spells its strings otherwise than {old.label}, and is too large to "
            "convert",
            "Write both as arrays of characters of one length, or both as text.",
        )
    values = respelled(new.read(), new_recipe.coding, recipe.coding, old.spec.dtype)
    return Segment(ZarrArray.in_memory(new.label, values), False)


def cannot_hold(name: str, old: DraftArray, recipe: Recipe, error: InexactError) -> MisfitError:
    attrs, dtype = old.spec.attrs, recipe.stored or old.spec.dtype
    packing = [f"{key}={attrs[key]!r}" for key in PACKING[:2] if key in attrs]
    return MisfitError(
        f"the dtype, scale and mask of {name!r} cannot hold the new value {error} exactly",
        f"Write the new data with the old encoding ({', '.join([f'dtype={dtype}', *packing])}).",
    )


def missing_value(spec: ArraySpec, recipe: Recipe) -> Array | None:
    """What to store for a value that is not known, if the array has a way to say so."""
    coding = recipe.coding
    if spec.dtype.kind in "OSU":
        text = str(coding.mask[-1]) if coding and coding.mask else ""
        return np.array(text.encode("latin-1") if holds_bytes(spec.dtype) else text, spec.dtype)
    if recipe.dtype.kind not in "fcMmO":
        return None
    fill = spec.fill.reshape(1).copy()
    if is_missing(fill, coding).all():
        return spec.fill
    try:
        return Recode(None, coding, spec.dtype)(np.array([None], recipe.dtype)).reshape(())
    except InexactError:
        return None


def is_missing(stored: Array, coding: Coding | None) -> Array:
    """Which numbers, of a flat array that may be overwritten, stand for no value."""
    values = coding.decode(stored) if coding else stored
    return np.asarray(values == np.array(None) if values.dtype.hasobject else values != values)


def with_fill(array: DraftArray, fill: Array) -> DraftArray:
    document = array.spec.document | {"fill_value": dtypes.fill_to_v3(fill, array.spec.dtype)}
    return replace(array, spec=parse_spec(document, array.label))


def constant(array: DraftArray, value: Array) -> Segment:
    """This value for every element of the array."""
    spec = with_fill(array, value).spec
    return Segment(ZarrArray(array.label, spec, MemoryTree({}), ListedBlobs({})), False)


def concatenated(parts: Sequence[Array], label: str) -> Array:
    """One after another in a dtype that holds them all."""
    try:
        dtype = np.result_type(*parts)
        alike = len({part.dtype.kind in "OSU" for part in parts}) == 1
    except TypeError:
        alike = False
    if not alike or any(lost(part, dtype).any() for part in parts):
        raise MisfitError(
            f"no dtype holds both the {parts[0].dtype} values of {label} and the new "
            f"{parts[1].dtype} ones exactly"
        )
    return np.concatenate(parts)


def rewritten(old: DraftArray, values: Array, attrs: Json, reason: str) -> DraftArray:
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
    return DraftArray(old.label, spec, [Segment(source, False)], reason, old.axis)


def with_columns(old: Draft, like: Schema) -> Draft:
    """The store with a value in each row, for its scalars that are columns in a source."""
    arrays, version = dict(old.arrays), old.format_version
    if not (scalars := broadcasting.repeated(old, like)):
        return old
    for path, rows in scalars.items():
        codecs = metadata.default_codecs(rows.spec.dtype, version)
        codecs = metadata.with_checksum(codecs) if version > 1 else codecs
        spec = parse_spec(rows.spec.document | {"codecs": codecs}, rows.label)
        arrays[path] = DraftArray(rows.label, spec, [Segment(rows, False)], "it becomes a column")
    return make_draft(replace(old, arrays=arrays), old.schema.dim)


def with_room(old: Draft, sources: Sequence[Draft], name: str, widens: bool) -> Draft | None:
    """The store with a column rewritten to hold the sources' values, if it has times or strings."""
    recipe = old.schema.columns[name]
    if recipe.coding and recipe.coding.units:
        return _refined(old, sources, recipe.coding.units)
    with suppress(InexactError):
        if widens and old.arrays[recipe.paths["array"]].spec.dtype.kind in "SU":
            return _widened(old, sources, name)
    return None


def _widened(old: Draft, sources: Sequence[Draft], name: str) -> Draft:
    recipe = old.schema.columns[name]
    array = old.arrays[path := recipe.paths["array"]]
    any_width = np.dtype(array.spec.dtype.kind)
    widths = [
        respelled(draft.arrays[path].read(), theirs.coding, recipe.coding, any_width).dtype
        for draft in sources
        if (theirs := draft.schema.columns.get(name))
    ]
    values = recipe.coding.strings(array.read()) if recipe.coding else array.read()
    values = values.astype(np.result_type(values.dtype, *widths))
    # Characters are joined for good, since other arrays may share their dimension.
    grid = Grid(values.shape, array.spec.chunks[: values.ndim])
    array = replace(array, spec=replace(array.spec, grid=grid, dims=array.spec.dims[: values.ndim]))
    wide = rewritten(array, values, array.spec.attrs, "the new strings are longer")
    wide = with_fill(wide, array.spec.fill.astype(values.dtype))
    old = replace(old, arrays={**old.arrays, path: wide})
    column = make_draft(old, old.schema.dim).schema.columns[name]
    return replace(old, schema=replace(old.schema, columns=old.schema.columns | {name: column}))


def with_far_dates(old: Draft, sources: Sequence[Draft]) -> Draft:
    """The store with its dates as cftime's, if a source has any that datetime64 cannot hold."""
    columns = dict(old.schema.columns)
    for name, theirs in (column for draft in sources for column in draft.schema.columns.items()):
        ours = old.schema.columns.get(name)
        if ours and ours.coding and ours.dates and theirs.dates and theirs.dtype.hasobject:
            coding = replace(ours.coding, decoded=theirs.dtype.str)
            columns[name] = replace(ours, dtype=theirs.dtype, coding=coding)
    return replace(old, schema=replace(old.schema, columns=columns))


def _refined(old: Draft, sources: Sequence[Draft], units: str) -> Draft:
    """The store with its times in units that suit the sources. Bounds follow their coordinate."""
    columns, arrays = dict(old.schema.columns), dict(old.arrays)
    codings = {n: r.coding for n, r in columns.items() if r.coding and r.coding.units == units}
    times = [
        decoded(draft.arrays[name], draft.schema.columns[name], columns[name])
        for draft in (old, *sources)
        for name in codings
        if name in draft.schema.columns
    ]
    for (name, before), values in zip(codings.items(), times, strict=False):
        after = Coding(before.decoded, units=finer_units(before, times), calendar=before.calendar)
        try:
            stored = Recode(None, after, np.dtype(np.int64))(values)
        except InexactError as error:
            raise MisfitError(f"no units of {name!r} can hold {error}") from None
        attrs = {k: value for k, value in arrays[name].spec.attrs.items() if k not in PACKING}
        attrs |= {"units": after.units} | ({"calendar": after.calendar} if after.calendar else {})
        reason = f"the new times need finer units: {after.units}"
        arrays[name] = rewritten(arrays[name], stored, attrs, reason)
        columns[name] = replace(columns[name], coding=after, stored=stored.dtype)
    return replace(old, arrays=arrays, schema=replace(old.schema, columns=columns))
