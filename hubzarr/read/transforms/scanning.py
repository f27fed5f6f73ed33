"""Passes that a transform makes for itself, at once and in the order of storage."""

from collections.abc import Iterator
from dataclasses import replace

from hubzarr._common.progress import count_bar
from hubzarr.arrays.dtypes import Ints
from hubzarr.arrays.runs import Runs
from hubzarr.read.cursor import Progress
from hubzarr.read.mapping import Row
from hubzarr.read.order import Order
from hubzarr.read.query import Query


def scan(
    query: Query, epoch: int, runs: Runs, doing: str, sparse: bool | None = None
) -> Iterator[tuple[Ints, Row]]:
    """Batches of these items, each with the numbers of its items, behind a progress bar."""
    if sparse is not None and not query.maps:
        query = replace(query, sparse=sparse)
    progress, done = Progress(), 0
    with count_bar(doing, len(runs), query.items.noun) as advance:
        for batch in query.batches(epoch, Order(runs), progress, query.batch_rows):
            yield runs.slice(done, progress.position).ids(), batch
            advance(progress.position - done)
            done = progress.position
