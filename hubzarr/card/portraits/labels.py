"""How many rows have each label, such as a cell type or a class."""

from hubzarr._common.text import clip
from hubzarr.card.distributions import labelled
from hubzarr.card.overview import Overview
from hubzarr.card.portraits.common import Fact, Findings, some_of
from hubzarr.indexing.model import Split

_MAX_COLUMNS = 10


def describe(overview: Overview, split: Split) -> Findings:
    for name, counts in labelled(overview, split)[:_MAX_COLUMNS]:
        named = [f"{clip(label, 44)} ({count:,})" for label, count in counts]
        yield Fact(name.removeprefix("obs/"), some_of(named))
