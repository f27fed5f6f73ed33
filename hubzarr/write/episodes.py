"""Lay a group for each episode, as robomimic writes them, end to end as a replay buffer."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hubzarr._common.paths import ancestors, as_folder, basename, join, parent
from hubzarr._common.text import natural_key
from hubzarr.arrays import dtypes
from hubzarr.arrays.dtypes import Array
from hubzarr.errors import DataError
from hubzarr.indexing.conventions.replay import ENDS
from hubzarr.stores.formats.computed import EndToEnd, Sliced
from hubzarr.stores.formats.conversion import Conversion
from hubzarr.stores.reading import ZarrArray
from hubzarr.stores.store import Store

STEP = "step"
_REASON = "its episodes are laid end to end"


def find(store: Store[ZarrArray]) -> list[str]:
    """Sibling groups that are numbered and hold most of the store, in their order."""
    if not store.converted or ENDS in store.arrays:
        return []
    families: dict[str, dict[str, int]] = {}
    for path, array in store.arrays.items():
        if path == STEP or (array.spec.dims and all(array.spec.dims)):  # xarray's have their rows
            return []
        for group in ancestors(path):
            if match := re.fullmatch(r"(.*?)[0-9]+", group):
                family = families.setdefault(match[1], {})
                family[group] = family.get(group, 0) + array.spec.nbytes
    total = sum(array.spec.nbytes for array in store.arrays.values())
    found = (each for each in families.values() if len(each) > 1 and 2 * sum(each.values()) > total)
    return sorted(next(found, ()), key=natural_key)


def joined(store: Store[ZarrArray], episodes: Sequence[str]) -> Store[ZarrArray]:
    """An array that lacks a step for each step of some episode stays where it is."""
    members: dict[str, dict[str, ZarrArray]] = {episode: {} for episode in episodes}
    for path, array in store.arrays.items():
        if episode := next((group for group in ancestors(path) if group in members), None):
            members[episode][path.removeprefix(as_folder(episode))] = array
    lengths = [_steps([*arrays.values()]) for arrays in members.values()]
    ends, top = np.cumsum(lengths, dtype=np.int64), parent(episodes[0]) or "data"
    conversion, rest = Conversion(store.label), dict(store.arrays)
    for name, first in members[episodes[0]].items():
        parts = [arrays[name] for arrays in members.values() if name in arrays]
        shape, dtype, attrs = first.spec.shape[1:], first.spec.dtype, first.spec.attrs
        expected = [((count, *shape), dtype, attrs) for count in lengths]
        if [(part.spec.shape, part.spec.dtype, part.spec.attrs) for part in parts] == expected:
            spec = conversion.spec(path := join(top, name), (ends[-1], *shape), dtype, attrs)
            values = EndToEnd([*zip((ends - lengths).tolist(), parts, strict=True)])
            conversion.add_array(path, spec, values, _REASON, chunked=False)
            for episode in episodes:
                del rest[join(episode, name)]
    if not conversion.arrays:
        raise DataError(
            f"The groups {episodes[0]!r} to {episodes[-1]!r} of {store.label} share no array that "
            "has the same dtype and a row for each step. Leave out --row-dim."
        )
    for path, column in {ENDS: ends, **_described(store, episodes)}.items():
        spec = conversion.spec(path, column.shape, column.dtype, {})
        conversion.add_array(path, spec, Sliced.of(column), _REASON, chunked=False)
    if clash := sorted(conversion.arrays.keys() & {*rest, *store.groups}):
        raise DataError(
            f"{store.label} has {clash[0]!r} already. Rename it, or leave out --row-dim."
        )
    arrays = dict(sorted((rest | conversion.arrays).items()))
    holders = {group for path in arrays for group in ancestors(path)}
    groups = {group: {"zarr_format": 3, "node_type": "group"} for group in holders} | {
        path: group
        for path, group in store.groups.items()
        if path in holders or members.keys().isdisjoint((path, *ancestors(path)))
    }
    return replace(store, groups=dict(sorted(groups.items())), arrays=arrays)


def _steps(arrays: Sequence[ZarrArray]) -> int:
    """The length that most of an episode's arrays have."""
    lengths = [array.spec.shape[0] for array in arrays if array.spec.shape]
    return max(lengths, key=lambda length: (lengths.count(length), -length), default=0)


def _described(store: Store[ZarrArray], episodes: Sequence[str]) -> dict[str, Array]:
    """Each episode's name, and as JSON the attributes of its groups by their paths in it."""
    attributes: dict[str, dict[str, object]] = {episode: {} for episode in episodes}
    for path in filter(store.attrs, store.groups):
        for episode in attributes.keys() & {path, *ancestors(path)}:
            attributes[episode][path[len(episode) + 1 :]] = store.attrs(path)
    return {
        "meta/episode_names": np.array([*map(basename, episodes)], dtypes.TEXT),
        "meta/episode_attributes": np.array([*map(json.dumps, attributes.values())], dtypes.TEXT),
    }
