"""The v3 metadata of groups. OME-Zarr is tied to a Zarr version, so it has to move along."""

from hubzarr._common.jsonio import Json
from hubzarr.indexing.conventions import ome
from hubzarr.stores.reading import Readable
from hubzarr.stores.store import Store

_OME_KEYS = (
    "multiscales",
    "omero",
    "labels",
    "image-label",
    "plate",
    "well",
    "bioformats2raw.layout",
    "series",
)
_OME_AXIS_TYPES = {"t": "time", "c": "channel", "z": "space", "y": "space", "x": "space"}


def group_documents(store: Store[Readable]) -> dict[str, Json]:
    is_ome = any(_ome_levels(store, path) for path in store.groups)
    documents = {}
    for path, group in store.groups.items():
        attrs = store.attrs(path)
        if is_ome and group.get("zarr_format") != 3:
            attrs = _ome_05(store, path, attrs)
        documents[path] = {"zarr_format": 3, "node_type": "group", "attributes": attrs}
    return documents


def _ome_levels(store: Store[Readable], path: str) -> list[tuple[Json, list[str]]]:
    """Each multiscale of a v2 group, with the arrays of its levels."""
    multiscales = store.attrs(path).get("multiscales")
    if store.groups[path].get("zarr_format") == 3 or not isinstance(multiscales, list):
        return []
    found = [(entry, ome.levels(path, entry)) for entry in multiscales]
    return [(entry, paths) for entry, paths in found if _is_ome(store, entry, paths)]


def _is_ome(store: Store[Readable], multiscale: Json, paths: list[str]) -> bool:
    """Other conventions have "multiscales" too, and their dimensions must keep their names."""
    if not paths or not all(path in store.arrays for path in paths):
        return False
    if axes := multiscale.get("axes"):
        return isinstance(axes, list)
    dims = store.arrays[paths[0]].spec.dims
    return not any(dims) or list(dims) == ome.axis_names(multiscale, len(dims))


def ome_dimensions(store: Store[Readable]) -> dict[str, list[str]]:
    """OME 0.5 wants each array to repeat the names of its axes."""
    return {
        path: ome.axis_names(multiscale, len(store.arrays[path].spec.shape))
        for group in store.groups
        for multiscale, paths in _ome_levels(store, group)
        for path in paths
    }


def _ome_05(store: Store[Readable], path: str, attrs: Json) -> Json:
    """Version 0.5 is 0.4 in v3: its keys move under "ome", which alone states the version."""
    fields = {key: _unversioned(attrs[key]) for key in _OME_KEYS if key in attrs}
    if not fields or "ome" in attrs:
        return attrs
    if (pyramids := _ome_levels(store, path)) and len(pyramids) == len(attrs["multiscales"]):
        fields["multiscales"] = [_multiscale(store, entry, paths) for entry, paths in pyramids]
    rest = {key: value for key, value in attrs.items() if key not in fields}
    return rest | {"ome": {"version": "0.5", **fields}}


def _unversioned(value: object) -> object:
    return {k: v for k, v in value.items() if k != "version"} if isinstance(value, dict) else value


def _multiscale(store: Store[Readable], multiscale: Json, paths: list[str]) -> Json:
    """Before 0.4, axes had no types and levels no transformations."""
    shapes = [store.arrays[path].spec.shape for path in paths]
    axes = multiscale.get("axes")
    if not axes or not all(isinstance(axis, dict) for axis in axes):
        names = ome.axis_names(multiscale, len(shapes[0]))
        axes = [
            {"name": n, **({"type": _OME_AXIS_TYPES[n]} if n in _OME_AXIS_TYPES else {})}
            for n in names
        ]
    datasets = []
    for dataset, shape in zip(multiscale["datasets"], shapes, strict=False):
        scale = [full / size if size else 1.0 for full, size in zip(shapes[0], shape, strict=False)]
        implied = {"coordinateTransformations": [{"type": "scale", "scale": scale}]}
        datasets.append(dataset if "coordinateTransformations" in dataset else dataset | implied)
    kept = {key: value for key, value in multiscale.items() if key != "version"}
    return kept | {"axes": axes, "datasets": datasets}
