"""Coordinate reference systems and transforms, as CF, GDAL, STAC and GeoZarr write them."""

import json
import math
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from hubzarr._common.jsonio import Json
from hubzarr._common.paths import ancestors, basename, join
from hubzarr.indexing.agreement.claims import Claim, Claims, Kind, items, same_numbers
from hubzarr.indexing.agreement.members import Member
from hubzarr.indexing.recipes import Recipe

PLACES: tuple[Kind, ...] = ("crs", "transform", "bbox")
"""The kinds of claims made here, and the names of their columns in a join by position."""

_DEFINITIONS = (
    *("proj:code", "proj:epsg", "epsg", "epsg_code", "crs_wkt", "spatial_ref", "proj:wkt2", "crs"),
    *("_crs", "proj:projjson", "esri_pe_string", "proj4", "proj4text", "proj4_params", "srs"),
    *("proj4string", "proj4_string", "proj_string", "pyproj_srs"),
)
_PARAMETER = re.compile(
    r"grid_mapping_name|earth_radius|semi_m\w+_axis|inverse_flattening|false_(easting|northing)"
    r"|standard_parallel|\w*(latitude|longitude)\w*|scale_factor_at_\w+|perspective_point_height"
    r"|(sweep|fixed)_angle_axis|azimuth_of_central_line|utm_zone_number|zone"
)
_AFFINE = ("proj:transform", "spatial:transform", "transform")
_BOXES = ("proj:bbox", "spatial:bbox")
_CODE = re.compile(
    r"(?:(?:\+?init=|urn:ogc:def:crs:|https?://\S*/crs/)?([a-z]+)[:/]+(?:[\d.]+[:/])?)?(\d+)", re.I
)
_WKT_CODE = re.compile(r'(?:AUTHORITY|ID)\["(\w+)",\s*"?(\d+)"?\s*\]\s*\]$')
_LATITUDE_LONGITUDE = "EPSG:4326"
_ORIGIN_OF = {"x": 2, "lon": 2, "longitude": 2, "y": 5, "lat": 5, "latitude": 5}  # in a transform
_RICH = 4  # with this many parameters, the text of a definition adds only names


def claims_of(member: Member) -> Claims:
    claims: Claims = {}
    mappings = [path for path in member.arrays if is_mapping(member, path)]
    for name, recipe in member.schema.columns.items():
        if recipe.array is None or recipe.array in mappings:
            continue
        if not recipe.shape and name == member.schema.coordinate:
            continue
        system, attrs = _system(member, recipe.array, mappings)
        if system:
            # Latitudes and longitudes need no word on their system.
            usual = system.get("code") == _LATITUDE_LONGITUDE
            claim = Claim("crs", system, _shown(system), not usual, _same_system, name)
            claims[f"the CRS of {name!r}"] = claim
        if transform := _transform(attrs, member.schema.dim):
            claim = Claim("transform", transform, str(transform), False, _same_transform, name)
            claims[f"the affine transform of {name!r}"] = claim
        box = next((attrs[key] for key in _BOXES if key in attrs), None)
        if box and not transform and not is_axis(member.schema.dim):
            claim = Claim("bbox", items(box), str(box), False, same_numbers, name)
            claims[f"the bounding box of {name!r}"] = claim
    return claims


def first_of(kind: str, claims: Claims) -> Claim | None:
    return next((claim for claim in claims.values() if claim.kind == kind), None)


def recipe_of(claim: Claim) -> Recipe:
    """A store's system or place as the one value of a column."""
    if claim.kind != "crs":
        shape, dims = (len(claim.value),), (claim.kind,)
        return Recipe("constant", np.dtype(np.float64), shape, dims, values=[claim.value])
    texts = (claim.value[form] for form in ("code", "wkt", "proj", "json") if form in claim.value)
    return Recipe("constant", np.dtype(object), values=[next(texts, claim.shown)])


def is_extent(attribute: str) -> bool:
    return attribute.lower() in (*_AFFINE, *_BOXES, "geotransform")


def is_axis(dim: str) -> bool:
    """Whether the origin of a transform moves along this dimension."""
    return dim.lower() in _ORIGIN_OF


def is_mapping(member: Member, path: str) -> bool:
    attrs = member.arrays.get(path, {})
    named = basename(path).lower() in ("crs", "spatial_ref", "projection")
    scalar = path in member.schema.static and not member.schema.static[path].shape
    return named or (scalar and not {"grid_mapping_name", "crs_wkt"}.isdisjoint(attrs))


def _system(member: Member, path: str, mappings: list[str]) -> tuple[Json, Json]:
    """What is said of an array's system, and the attributes that apply to it, nearest last."""
    own, folders = member.arrays.get(path, {}), ancestors(path)
    words = str(own.get("grid_mapping", "")).split()
    names = [word[:-1] for word in words if word.endswith(":")] or words
    named = (join(folder, name).lstrip("/") for name in names for folder in folders)
    found = [each for each in named if each in member.arrays]
    found = found or [m for folder in folders for m in mappings if m == join(folder, basename(m))]
    mapping = member.arrays[found[0]] if found else {}
    system: Json = {}
    attrs: Json = {}
    for source in (*(member.groups.get(folder, {}) for folder in reversed(folders)), own, mapping):
        lowered = {key.lower(): value for key, value in source.items() if value is not None}
        attrs |= lowered
        stated = [
            pair for key in _DEFINITIONS if key in lowered for pair in _definition(lowered[key])
        ]
        system |= dict(reversed(stated))
    system |= {key: items(value) for key, value in mapping.items() if _PARAMETER.fullmatch(key)}
    if "earth_radius" in system:
        system["semi_major_axis"] = system["semi_minor_axis"] = system.pop("earth_radius")
    return system, attrs


def _definition(value: Any) -> Iterator[tuple[str, str]]:
    """A code, WKT, a PROJ string or PROJJSON, each in one spelling."""
    if not isinstance(value, dict):
        yield from _parsed(str(value).strip().removesuffix(".0"))
    elif forms := [value[key] for key in ("url", "wkt", "projjson") if key in value]:
        yield from (pair for form in forms for pair in _definition(form))
    else:
        if isinstance(known := value.get("id"), dict):
            yield "code", f"{known.get('authority')}:{known.get('code')}"
        yield "json", json.dumps({k: v for k, v in value.items() if k != "$schema"}, sort_keys=True)


@lru_cache(maxsize=256)
def _parsed(text: str) -> tuple[tuple[str, str], ...]:
    if match := _CODE.fullmatch(text):
        return (("code", f"{(match[1] or 'EPSG').upper()}:{match[2]}"),)
    if text.startswith("+"):
        terms = set(re.sub(r"\.0+\b", "", text).split()) - {"+no_defs", "+type=crs", "+wktext"}
        return (("proj", " ".join(sorted(terms))),)
    wkt = re.sub(r"\s*([][,])\s*", r"\1", text)
    if code := _WKT_CODE.search(wkt):
        return ("wkt", wkt), ("code", f"{code[1].upper()}:{code[2]}")
    return (("wkt", wkt),) if wkt else ()


def _same_system(first: Json, second: Json) -> bool:
    """By all that both say. One system has many texts, so these count only if nothing else does."""
    common = first.keys() & second.keys()
    texts = common & {"wkt", "proj", "json"}
    parameters = common - texts - {"code"}
    if not all(same_numbers(first[key], second[key]) for key in parameters):
        return False
    if "code" in common:
        return bool(first["code"] == second["code"])
    if texts and len(parameters) < _RICH:
        return all(first[key] == second[key] for key in texts)
    return bool(common)


def _shown(system: Json) -> str:
    order = sorted(system, key=lambda key: (key != "code", key in ("wkt", "json"), key))
    values = [system[key][0] if len(system[key]) == 1 else system[key] for key in order]
    if "code" in system:
        order = [key for key in order if key not in ("wkt", "json")]
    return ", ".join(
        str(value) if key in ("code", "wkt", "proj", "json") else f"{key}={value}"
        for key, value in zip(order, values, strict=False)
    )


def _transform(attrs: Json, row_dim: str) -> list[float] | None:
    """The six numbers in the order of an affine matrix, less an origin that moves with the rows."""
    numbers = next((items(attrs[key]) for key in _AFFINE if key in attrs), [])
    if len(gdal := items(attrs.get("geotransform"))) == 6:
        numbers = [gdal[at] for at in (1, 2, 0, 4, 5, 3)]
    if len(numbers) not in (6, 9) or not all(isinstance(n, int | float) for n in numbers):
        return None
    moving = _ORIGIN_OF.get(row_dim.lower())
    return [0.0 if at == moving else float(str(n)) for at, n in enumerate(numbers[:6])]


def _same_transform(first: list[float], second: list[float]) -> bool:
    """Writers work transforms out from coordinates, so they carry the rounding of those."""
    cell = max(abs(first[at]) for at in (0, 1, 3, 4))
    slack = [cell / 20 if at in (2, 5) else cell * 1e-5 for at in range(6)]
    return all(
        math.isclose(a, b, rel_tol=1e-14, abs_tol=room)
        for a, b, room in zip(first, second, slack, strict=True)
    )
