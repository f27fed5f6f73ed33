"""Replay buffers: a row is a step, and ``meta/episode_ends`` cuts the steps into episodes."""

import numpy as np

from hubzarr.indexing.conventions.common import along_axis, commonest_length, dense, stored_values
from hubzarr.indexing.recipes import Recipe
from hubzarr.indexing.schema import Schema
from hubzarr.stores.reading import Readable
from hubzarr.stores.store import Store

ENDS = "meta/episode_ends"


def describe(store: Store[Readable]) -> Schema | None:
    paths = [path for path in store.paths() if not path.startswith("meta/")]
    spec = store.arrays[ENDS].spec if ENDS in store.arrays else None
    if spec is None or not paths or len(spec.shape) != 1 or spec.dtype.kind not in "iu":
        return None
    ends = stored_values(store, ENDS)
    count = commonest_length(store, dict.fromkeys(paths, 0))
    columns, static = along_axis(store, paths, 0, count), {ENDS: dense(store, ENDS)}
    if ends is None or (np.diff(ends.astype(np.int64), prepend=0, append=count) < 0).any():
        note = (
            f"{ENDS} does not ascend within the {count:,} steps, so there is no episode column "
            "and windows may cross episodes."
        )
        return Schema("replay", "step", count, columns, static, notes=[note])
    columns["episode"] = Recipe("episode", np.dtype("<i8"), paths={"ends": ENDS})
    # Steps after the last end are an episode that was still being recorded.
    episodes = len(ends) + int(count > (ends[-1] if len(ends) else 0))
    return Schema("replay", "step", count, columns, static, episodes=episodes)
