"""OME-Zarr: a row is an image, or a field of a plate."""

import posixpath
from typing import Any

import numpy as np

from hubzarr._common.jsonio import Json
from hubzarr._common.paths import ancestors, basename
from hubzarr._common.text import listed, natural_key
from hubzarr.indexing.recipes import Image, Recipe
from hubzarr.indexing.schema import Schema
from hubzarr.stores.reading import Readable
from hubzarr.stores.store import Store


def metadata(attrs: Json) -> Json:
    """From version 0.5 on, OME's attributes lie under one key."""
    nested = attrs.get("ome")
    return nested if isinstance(nested, dict) else attrs


def first_multiscale(store: Store[Readable], path: str) -> Json:
    multiscales = metadata(store.attrs(path)).get("multiscales")
    first = multiscales[0] if isinstance(multiscales, list) and multiscales else None
    return first if isinstance(first, dict) else {}


def systems(multiscale: Json) -> dict[str | None, list[Any]]:
    """The transformations into each coordinate system. SpatialData names those; OME has one."""
    found: dict[str | None, list[Any]] = {}
    transformations = multiscale.get("coordinateTransformations")
    for each in transformations if isinstance(transformations, list) else ():
        output = each.get("output") if isinstance(each, dict) else None
        name = output.get("name") if isinstance(output, dict) else output
        found.setdefault(None if name is None else str(name), []).append(each)
    return found or {None: []}


def levels(path: str, multiscale: Any) -> list[str]:
    """The paths of the arrays that one entry of "multiscales" names."""
    datasets = multiscale.get("datasets") if isinstance(multiscale, dict) else None
    names = [d.get("path") for d in datasets or () if isinstance(d, dict)]
    return [posixpath.normpath(posixpath.join(path, str(name))) for name in names]


def axis_names(multiscale: Json, ndim: int) -> list[str]:
    axes = multiscale.get("axes")
    if not axes or not isinstance(axes, list):
        axes = list("tczyx"[-ndim:])  # before 0.3 there were always these five
    names = [str(axis.get("name") if isinstance(axis, dict) else axis) for axis in axes]
    return names if len(names) == ndim else [f"dim_{axis}" for axis in range(ndim)]


def describe(store: Store[Readable]) -> Schema | None:
    groups = sorted(store.groups, key=natural_key)
    pyramids = {path: pyramid for path in groups if (pyramid := _pyramid(store, path))}
    labels: dict[str, dict[str, Image]] = {}
    for path in list(pyramids):
        before, separator, name = f"/{path}".rpartition("/labels/")
        if separator and before[1:] in pyramids:
            labels.setdefault(f"labels/{name}", {})[before[1:]] = pyramids.pop(path)
    if not pyramids:
        return None

    dim, column, notes = "image", "image", []
    masks = [path for path in pyramids if store.format_version > 1 and _is_mask(store, path)]
    if len(masks) == len(pyramids):
        dim, column, masks = "label", "labels", []
    loose = {path: pyramids.pop(path) for path in masks}
    for path in masks:
        if (image := _image_of(store, path, list(pyramids))) is not None:
            name = "labels/" + f"/{path}".rpartition("/labels/")[2].lstrip("/")
            if image not in labels.setdefault(name, {}):
                labels[name][image] = loose.pop(path)
    if loose:
        notes.append(
            f"{listed(loose, 3)} is left out of the rows: nothing says which image it labels. "
            "Its levels are static arrays."
        )

    columns = {column: _images(store, list(pyramids.values()))}
    for name, found in labels.items():
        columns[name] = _images(store, [found.get(path) for path in pyramids])
    columns["name"] = Recipe("constant", np.dtype(object), values=list(pyramids), in_store=True)
    parents = [path.rpartition("/")[0] for path in pyramids]
    if all(pyramids) and all("well" in metadata(store.attrs(parent)) for parent in parents):
        fields = [
            [child for child in store.children(parent) if child in pyramids].index(path)
            for parent, path in zip(parents, pyramids, strict=True)
        ]
        wells = ["/".join(parent.split("/")[-2:]) for parent in parents]
        columns["well"] = Recipe("constant", np.dtype(object), values=wells)
        columns["field"] = Recipe("constant", np.dtype("<i8"), values=fields)
    return Schema("ome", dim, len(pyramids), columns, notes=notes)


def _is_mask(store: Store[Readable], path: str) -> bool:
    marked = "image-label" in metadata(store.attrs(path))
    return marked or "labels" in map(basename, ancestors(path))


def _image_of(store: Store[Readable], mask: str, images: list[str]) -> str | None:
    """The one image that a mask names, or is named like, or shares most coordinate systems with."""
    named = None
    match metadata(store.attrs(mask)).get("image-label"):
        case {"source": {"image": str(source)}}:
            named = posixpath.normpath(f"/{mask}/{source}")[1:]
    own = systems(first_multiscale(store, mask)).keys() - {None}

    def evidence(image: str) -> tuple[bool, bool, bool, int]:
        shared = own & systems(first_multiscale(store, image)).keys()
        alike = basename(image) == basename(mask)
        return image == named, image in ancestors(mask), alike, len(shared)

    found = {image: evidence(image) for image in images}
    most = max(found.values())
    best = [image for image in images if found[image] == most]
    return best[0] if len(best) == 1 else None


def _pyramid(store: Store[Readable], path: str) -> Image | None:
    multiscale = first_multiscale(store, path)
    arrays = [level for level in levels(path, multiscale) if level in store.arrays]
    if not arrays:
        return None
    ndim = len(store.arrays[arrays[0]].spec.shape)
    return Image(arrays, axis_names(multiscale, ndim))


def _images(store: Store[Readable], images: list[Image | None]) -> Recipe:
    present = [image for image in images if image]
    specs = [store.arrays[image.levels[0]].spec for image in present]
    dims = max((image.dims for image in present), key=len)
    sizes = [dict(zip(i.dims, s.shape, strict=True)) for i, s in zip(present, specs, strict=True)]
    lengths = [{size.get(dim) for size in sizes} for dim in dims]
    shape = tuple(next(iter(found)) if len(found) == 1 else None for found in lengths)
    dtype = np.dtype(np.result_type(*{spec.dtype for spec in specs}).str)
    return Recipe("image", dtype, shape, tuple(dims), images=images)
