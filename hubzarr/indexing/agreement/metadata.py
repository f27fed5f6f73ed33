"""All that a store's metadata says of what its numbers mean. Other attributes may differ."""

import math
import re
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from hubzarr._common.jsonio import Json
from hubzarr._common.paths import ancestors
from hubzarr.arrays.times import TimeUnits
from hubzarr.arrays.units import unit_key
from hubzarr.indexing.agreement import crs
from hubzarr.indexing.agreement.claims import Claim, Claims, items, same_numbers
from hubzarr.indexing.agreement.labels import CLASS_LABELS, Labels
from hubzarr.indexing.agreement.members import Member
from hubzarr.indexing.conventions import ome
from hubzarr.indexing.recipes import Recipe
from hubzarr.indexing.schema import Schema

_UNIT = "the unit"
_CALENDARS = {"gregorian": "standard", "365_day": "noleap", "366_day": "all_leap"}
_NAN = ("nan", "aaaaaaaa+h8=")  # the second is how xarray writes it in v3
# Each with the value that changes nothing.
_PACKING = {"scale_factor": 1, "add_offset": 0, "_unsigned": "false"}
_MASKS = ("_fillvalue", "missing_value")
_NEVER_DECODED = {"scale": 1, "offset": 0, "scales": 1, "offsets": 0, "nodata": None}
_AXIS_LABELS = (
    *("variables", "variable_names", "channels", "channel_names", "channel_labels", "bands"),
    *("band_names", "columns", "column_names", "features", "feature_names", "names", "labels"),
    "long_name",  # rioxarray's names of bands
)
_UNORDERED = ("keywords", "tags", "authors", "sources", "history", "coordinates")
_IDENTITIES = ("standard_name", "grib_paramid", "grib_typeoflevel")
_RATES = ("sampling_rate", "sample_rate", "sampling_frequency", "sfreq", "fs")
_CELL_METHOD = re.compile(r"((?:\w+:\s*)+)(\w+)")
_NUMBERINGS = ("class_to_idx", "label2id", "id2label", "label_map")


def layout_of(schema: Schema) -> Claims:
    """What a row consists of."""
    claims = {
        "the kind of store": Claim("rows", schema.convention, schema.convention),
        "the row dimension": Claim("rows", schema.dim, repr(schema.dim)),
    }
    if schema.convention == "ome":
        return claims  # images may differ in size, and labels may be absent
    for name, recipe in schema.columns.items():
        family, sizes = _family(recipe, schema), zip(recipe.dims, recipe.shape, strict=True)
        shape = f"({', '.join(f'{dim}={size}' for dim, size in sizes)})"
        claims[f"the column {name!r}"] = Claim("column", family, family, path=name)
        claims[f"the shape of {name!r}"] = Claim("shape", shape, shape, False, path=name)
    return claims


def _family(recipe: Recipe, schema: Schema) -> str:
    """What a column holds, leaving out whatever can be widened."""
    dtype = recipe.dtype
    if dates := recipe.dates:
        calendar = _CALENDARS.get(dates.calendar, dates.calendar)
        return "dates" if dates.gregorian else f"dates in the {calendar} calendar"
    if dtype.kind in "Mm" and np.datetime_data(dtype)[0] not in ("Y", "M", "ps", "fs", "as"):
        return "durations" if dtype.kind == "m" else "datetime64"
    if dtype.kind in "OU":
        return "text or labels"
    if dtype == np.uint64 or dtype.kind not in "iufS":
        return str(dtype)
    if dtype.kind != "S" and schema.convention in ("xarray", "anndata"):
        return "numbers"  # whether they are floats may depend on a mask
    return {"f": "floats", "S": "bytes"}.get(dtype.kind, "integers")


def meaning_of(member: Member, labels: dict[str, Labels]) -> Claims:
    schema = member.schema
    if schema.convention == "ome":
        return _of_images(member)
    claims = crs.claims_of(member)
    for name, recipe in schema.columns.items():
        if recipe.array is not None:
            attrs = _lowered(member.arrays[recipe.array])
            stated = dict(_of_values(attrs, recipe, schema))
            stated |= _of_column(member, attrs, recipe)
            claims |= {f"{k} of {name!r}": c._replace(path=name) for k, c in stated.items()}
    for subject, each in labels.items():
        recipe = schema.static[each.static]
        attrs = _lowered(member.arrays[recipe.paths["array"]])
        for what, claim in _of_values(attrs, recipe, schema):
            # Equal coordinates speak for themselves, so one store may leave their units out.
            required = claim.required and what != _UNIT
            claims[f"{what} of {subject}"] = claim._replace(required=required, path=each.static)
    return claims


def _lowered(attrs: Json) -> Json:
    return {key.lower(): value for key, value in attrs.items() if value is not None}


def _of_values(attrs: Json, recipe: Recipe, schema: Schema) -> Iterator[tuple[str, Claim]]:
    """What turns stored numbers into quantities, as far as reading does not apply it."""
    units = attrs.get("units", attrs.get("unit"))
    if units is not None and not recipe.is_time and recipe.dtype.kind not in "Mm":
        calendar = attrs.get("calendar")
        shown = repr(units) + (f" in the {calendar} calendar" if calendar else "")
        if (key := _unit(units, calendar)) is not None:
            yield _UNIT, Claim("attribute", key, shown)
    if recipe.dates and recipe.dtype.hasobject:  # far dates differ between Gregorian calendars too
        calendar = _CALENDARS.get(recipe.dates.calendar, recipe.dates.calendar)
        yield "the calendar", Claim("attribute", calendar, repr(calendar), False)
    if (positive := attrs.get("positive")) is not None:
        yield "the direction", Claim("attribute", str(positive).lower(), repr(positive), False)

    neutral: dict[str, Any] = dict(_NEVER_DECODED)
    if recipe.coding is None and schema.convention != "xarray":
        neutral |= _PACKING | dict.fromkeys(_MASKS)
    for key in sorted(neutral.keys() & attrs.keys()):
        if key in ("scale", "offset") and not isinstance(attrs[key], int | float):
            continue  # a list of these places a volume in space
        value = [str(v).lower() if isinstance(v, str | bool) else v for v in items(attrs[key])]
        if any(item != neutral[key] and str(item) not in _NAN for item in value):
            yield f"the {key}", Claim("attribute", value, repr(attrs[key]), agree=same_numbers)


def _unit(units: Any, calendar: Any) -> Hashable:
    if dates := TimeUnits.parse(units, calendar):
        name = "standard" if dates.gregorian else _CALENDARS.get(dates.calendar, dates.calendar)
        return dates.step, dates.origin.since_1970(dates.calendar), name
    key = unit_key(str(units))
    return (key, str(calendar).lower()) if calendar and " since " in str(units) else key


def _of_column(member: Member, attrs: Json, recipe: Recipe) -> Iterator[tuple[str, Claim]]:
    """What a column is of, and the names of its codes and of the steps along its dimensions."""
    for key in _IDENTITIES:
        if (name := attrs.get(key, "unknown")) not in ("unknown", "", 0):
            yield f"the {key}", Claim("attribute", str(name).lower(), repr(name), False)
    methods = str(attrs.get("cell_methods", ""))
    for dims, method in _CELL_METHOD.findall(re.sub(r"\(.*?\)", "", methods.lower()))[::-1]:
        for dim in re.findall(r"\w+", dims):
            yield f"the cell method along {dim!r}", Claim("attribute", method, repr(method), False)
    flags = {k: attrs[k] for k in ("flag_meanings", "flag_values", "flag_masks") if k in attrs}
    if flags:
        lists = [[str(_whole(item)).lower() for item in items(v)] for v in flags.values()]
        paired = len(lists) > 1 and len({*map(len, lists)}) == 1
        value = [*flags], sorted(zip(*lists, strict=True)) if paired else lists
        shown = ", ".join(f"{key}={each!r}" for key, each in flags.items())
        yield "the meaning of the flags", Claim("attribute", value, shown)

    inherited: Json = {}
    for folder in reversed(ancestors(recipe.array or "")):
        inherited |= _lowered(member.groups.get(folder, {}))
    if member.schema.convention != "xarray":  # a plain store may say these once, for all arrays
        for what, claim in _of_values(inherited, recipe, member.schema):
            yield f"{what} in the group", claim._replace(required=False)
    for key in _RATES:
        if isinstance(rate := attrs.get(key, inherited.get(key)), int | float) and recipe.shape:
            yield f"the {key}", Claim("attribute", rate, repr(rate), False, _same_rate)
    numbering = inherited.get("name_to_index")
    if isinstance(numbering, dict):  # anemoi's variables, before they were a list
        inherited.setdefault(
            "variables", sorted(numbering, key=lambda n: str(numbering[n]).zfill(9))
        )
    for key, names in (inherited | attrs).items():
        known = key in (*_AXIS_LABELS, *CLASS_LABELS, *_NUMBERINGS)
        if known and isinstance(names, str) and key != "long_name" and len(items(names)) > 1:
            names = items(names)
        if isinstance(names, dict | list) and _names_something(member, key, names, recipe, attrs):
            claim = Claim("attribute", names, repr(names), False)
            if key in _AXIS_LABELS and all(isinstance(name, str) for name in names):
                claim = claim._replace(kind="names", attribute=key)
            if known:
                yield f"the attribute {key!r}", claim
            elif key not in _UNORDERED and all(isinstance(name, str) for name in names):
                yield f"the order of the attribute {key!r}", claim._replace(agree=_not_reordered)
    variables = inherited.get("variables_metadata")  # anemoi's again
    for variable, fields in variables.items() if isinstance(variables, dict) else ():
        if recipe.shape and isinstance(fields, dict) and (units := fields.get("units")):
            claim = Claim("attribute", _unit(units, None), repr(units), False)
            yield f"the unit of the variable {variable!r}", claim


def _same_rate(first: float, second: float) -> bool:
    return math.isclose(first, second, rel_tol=0.01)  # a rate that was measured drifts


def _not_reordered(first: list[str], second: list[str]) -> bool:
    """Other names under an unknown key may be of anything, but the same in another order tell."""
    return first == second or sorted(first) != sorted(second)


def _whole(item: Any) -> Any:
    return int(item) if isinstance(item, float) and item.is_integer() else item


def _names_something(member: Member, key: str, names: Any, recipe: Recipe, own: Json) -> bool:
    if key in _NUMBERINGS or key in CLASS_LABELS:
        return key in own or recipe.dtype.kind in "biu" or len(names) in recipe.shape
    if not isinstance(names, list) or all(str(name) in member.arrays for name in names):
        return False  # a table of contents
    of_codes = key in own and key in ("labels", "names") and recipe.dtype.kind in "biu"
    return of_codes or len(names) in recipe.shape


def _of_images(member: Member) -> Claims:
    """Only what two stores both say can differ: images come with any axes and channels."""
    found: dict[str, set[tuple[Hashable, str]]] = {}
    for path, attrs in member.groups.items():
        fields = ome.metadata(attrs)
        if "multiscales" not in fields or "image-label" in fields or "/labels/" in f"/{path}":
            continue
        for axis in _dicts(_dicts(fields["multiscales"])[:1], "axes"):
            if unit := axis.get("unit"):
                subject = f"the unit of the axis {str(axis.get('name')).lower()!r}"
                found.setdefault(subject, set()).add((unit_key(str(unit)), repr(unit)))
        for number, channel in enumerate(_dicts([fields.get("omero")], "channels")):
            if label := channel.get("label"):
                subject = f"the label of channel {number}"
                found.setdefault(subject, set()).add((str(label).strip().casefold(), repr(label)))
    return {
        subject: Claim(
            "attribute",
            frozenset(key for key, _ in pairs),
            " or ".join(sorted(shown for _, shown in pairs)),
            required=False,
            agree=lambda first, second: first <= second or second <= first,
            path="image",
        )
        for subject, pairs in found.items()
    }


def _dicts(value: Any, key: str | None = None) -> list[Json]:
    """The objects in a list, or in the lists that those have under ``key``."""
    found = [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
    return found if key is None else [inner for item in found for inner in _dicts(item.get(key))]
