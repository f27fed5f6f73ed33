"""A store that is a single step: its time is a scalar, so all of it is one row."""

from collections.abc import Container

from hubzarr._common.paths import ancestors, basename, parent
from hubzarr.arrays.spec import ArraySpec
from hubzarr.arrays.times import step_of
from hubzarr.stores.reading import Readable
from hubzarr.stores.store import Store

_RUN_NAMES = ("forecast_reference_time", "reference_time", "reftime", "init_time")
_CRS_ATTRIBUTES = {"grid_mapping_name", "crs_wkt", "spatial_ref"}
_NAMING_ATTRIBUTES = ("coordinates", "bounds", "climatology", "grid_mapping")


def candidates(store: Store[Readable]) -> list[str]:
    """The scalars that may label the store as a whole: those beside or above its largest array."""
    if store.format_version < 2 or not store.arrays:
        return []
    largest = max(store.paths(), key=lambda path: store.arrays[path].spec.nbytes)
    scalars = (path for path in store.paths() if not store.arrays[path].spec.shape)
    return [path for path in scalars if parent(path) in ancestors(largest)]


def called(store: Store[Readable], name: str | int | None) -> str | None:
    return next((path for path in candidates(store) if name in (path, basename(path))), None)


def clock(store: Store[Readable], dated: Container[str], time_names: Container[str]) -> str | None:
    """The scalar that says when the store is. For a forecast, that is the start of its run."""
    coordinates = _referred_to(store)

    def rank(path: str) -> int | None:
        name, attrs = basename(path).lower(), store.arrays[path].spec.attrs
        if name == "time":
            return 0
        if path not in dated:
            return None
        if name in _RUN_NAMES or attrs.get("standard_name") in _RUN_NAMES:
            return 1
        return 2 if name in time_names else 3 if basename(path) in coordinates else None

    ranked = [(found, path) for path in candidates(store) if (found := rank(path)) is not None]
    return min(ranked)[1] if ranked else None


def columns(store: Store[Readable], scalar: str, dated: Container[str]) -> set[str]:
    """The arrays that belong to the step: its data and its times, but not its grid."""
    coordinates = _referred_to(store)

    def steps(path: str, spec: ArraySpec) -> bool:
        if path == scalar or path in dated:
            return True
        if spec.attrs.keys() & _CRS_ATTRIBUTES:
            return False
        if spec.shape:
            return basename(path) not in coordinates and spec.dims != (basename(path),)
        # A scalar coordinate is a level if it has a unit, and else a label, such as a scene's id.
        units = spec.attrs.get("units")
        return basename(path) not in coordinates or not units or bool(step_of(str(units)))

    return {path for path, array in store.arrays.items() if steps(path, array.spec)}


def _referred_to(store: Store[Readable]) -> set[str]:
    """The names of the variables that describe others."""
    holders = [*map(store.attrs, store.groups), *(a.spec.attrs for a in store.arrays.values())]
    texts = (str(attrs.get(key, "")) for attrs in holders for key in _NAMING_ATTRIBUTES)
    return {basename(word.rstrip(":")) for text in texts for word in text.split()}
