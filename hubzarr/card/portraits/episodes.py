"""Replay buffers: their episodes, and how long those are."""

import numpy as np

from hubzarr._common.text import format_number, format_range
from hubzarr._common.threads import gather
from hubzarr.card.figures import histogram
from hubzarr.card.overview import Overview
from hubzarr.card.portraits.common import MAX_STORES, Fact, Findings
from hubzarr.indexing.conventions.replay import ENDS
from hubzarr.indexing.model import Split

_MAX_BINS = 30


def describe(overview: Overview, split: Split) -> Findings:
    if not (stores := [store for store in split.stores() if store.episodes]):
        return
    count, steps = sum(s.episodes for s in stores), sum(s.rows for s in stores)
    yield Fact("Episodes", f"{count:,}, with {steps:,} steps in all")
    mean = format_number(round(steps / count, 1))
    several = [store for store in stores if store.episodes > 1]  # the index has the rest
    few = several if len(several) <= MAX_STORES else []
    found = gather(lambda store: overview.values(store, ENDS), few, MAX_STORES)
    parts = [
        np.diff(ends.astype(np.int64), prepend=0, append=store.rows)[: store.episodes]
        for store, ends in zip(few, found, strict=True)
        if ends is not None
    ]
    if len(parts) < len(several):
        yield Fact("Episode length", f"{mean} steps on average")
        return
    lengths = np.concatenate([*parts, np.array([s.rows for s in stores if s.episodes == 1], int)])
    low, high = int(lengths.min()), int(lengths.max())
    if low == high:
        yield Fact("Episode length", f"{low} steps")
        return
    median = format_number(float(np.median(lengths)))
    yield Fact("Episode length", f"{format_range(low, high)} steps, median {median}, mean {mean}")
    width = (high - low) // _MAX_BINS + 1
    counts = np.bincount((lengths - low) // width).tolist()
    edges = range(low, low + width * (len(counts) + 1), width)
    yield histogram("Episode length", f"{count:,} episodes", edges, counts, "steps")
