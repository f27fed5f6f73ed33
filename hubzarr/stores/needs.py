"""What a read will take from which arrays, so that it can be had before it is due."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from hubzarr._common.threads import gather
from hubzarr.arrays.dtypes import Ints
from hubzarr.arrays.grid import Selection
from hubzarr.storage.spool import Parts
from hubzarr.stores.reading import Readable, ZarrArray
from hubzarr.stores.visit import Visit

Need = tuple[Readable, Selection]


class Located(NamedTuple):
    """Chunks of an array in one file, which can be asked for with no wait."""

    array: ZarrArray
    parts: Parts

    def lacking(self, visit: Visit) -> Parts:
        """Those that no earlier read has left in the cache."""
        assert visit.cache is not None
        labels = self.parts.labels
        return self.parts.at(visit.cache.lacking(self.array.identity, labels, visit.stamp))


def _chunks(needs: Iterable[Need]) -> list[tuple[ZarrArray, Ints]]:
    touched: dict[ZarrArray, list[Ints]] = {}
    for array, selection in needs:
        if isinstance(array, ZarrArray):  # one that is only planned has no chunks yet
            touched.setdefault(array, []).append(array.touched(selection))
    merged = [(array, np.unique(np.concatenate(ids))) for array, ids in touched.items()]
    return [(array, ids) for array, ids in merged if len(ids)]


def locate(needs: Iterable[Need], visit: Visit) -> list[Located]:
    """Wait for the links and the shard tables."""

    def locate_in(pair: tuple[ZarrArray, Ints]) -> list[Located]:
        visit.check()
        return [Located(pair[0], parts) for parts in pair[0].locate(pair[1], visit)]

    return [each for found in gather(locate_in, _chunks(needs)) for each in found]


def preload(needs: Iterable[Need], visit: Visit) -> None:
    """Decode the chunks into the visit's cache, in few requests."""
    gather(lambda pair: pair[0].preload(pair[1], visit), _chunks(needs))
