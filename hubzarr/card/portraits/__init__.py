"""What a split holds, in the words of its field. Each module here knows one kind of data."""

from dataclasses import dataclass

from hubzarr.card.figures import Figure
from hubzarr.card.overview import Overview
from hubzarr.card.portraits import atlas, episodes, grid, labels, microscopy, timeline
from hubzarr.card.portraits.common import Fact
from hubzarr.indexing.model import Split
from hubzarr.indexing.ranges import names_in

_MAX_SPLITS = 6
_KINDS = (timeline, grid, atlas, microscopy, episodes, labels)


@dataclass(frozen=True)
class Portrait:
    """Facts and figures of a split's stores. Ranges share their stores, and so their portrait."""

    config: str
    splits: list[str]
    facts: list[Fact]
    figures: list[Figure]


def portray(overview: Overview, split: Split) -> Portrait:
    found = [item for kind in _KINDS for item in kind.describe(overview, split)]
    facts = [item for item in found if isinstance(item, Fact)]
    figures = [item for item in found if isinstance(item, Figure)]
    return Portrait(split.config, names_in(split), facts, figures)


def portray_splits(overview: Overview) -> list[Portrait]:
    return [portray(overview, split) for split in overview.stored[:_MAX_SPLITS]]
