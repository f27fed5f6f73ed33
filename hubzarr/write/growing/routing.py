"""Choose the store for each row of an update, and the row's place in it. Pure.

A row is known here by its rank: a number that stands for its coordinate.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from hubzarr.arrays.dtypes import Ints
from hubzarr.arrays.moves import Moves
from hubzarr.stores.cells import look_up


@dataclass(eq=False)
class Target:
    """A store that is there or is to be made, and the rows that go to it."""

    own: Ints  # the ranks of the rows that it has
    rows: dict[int, Ints] = field(default_factory=dict)  # by the number of their source


class AmbiguousError(Exception):
    """A row of a source that has more than one place."""

    def __init__(self, source: int, row: int, stores: Sequence[int]) -> None:
        self.source, self.row, self.stores = source, row, stores


def route(
    stores: Sequence[Ints], sources: Sequence[Ints], ordered: bool, named: int | None, extends: bool
) -> list[Target]:
    """A target for each of the stores, and then the new ones.

    A row goes to the store that has it, else to the one whose range covers it. The rest go to
    the ``named`` store if it ``extends`` and they lie next to it, else to a new one for each gap.
    """
    targets = [Target(ranks) for ranks in stores]
    total = 1 + max(int(ranks.max(initial=-1)) for ranks in (*stores, *sources))
    present = [ranks[ranks >= 0] for ranks in stores]
    low = np.array([ranks.min(initial=total) for ranks in present], np.int64)
    high = np.array([ranks.max(initial=-1) for ranks in present], np.int64)
    if named is not None and ordered:  # stores that run beside it are other series
        beside = (low <= high[named]) & (high >= low[named])
        beside[named] = False
        low[beside], high[beside] = total, -1
    holder, holders = np.full(total, -1), np.zeros(total, np.int64)
    for number in sorted(np.flatnonzero(high >= 0).tolist(), key=lambda number: number == named):
        if number == named:
            holders[present[number]] = 0
        holder[present[number]] = number
        np.add.at(holders, present[number], 1)

    def give(number: int, source: int, rows: Ints) -> None:
        ranks, earlier = sources[source][rows], targets[number].rows.get(source, rows)
        targets[number].rows[source], holder[ranks] = np.union1d(earlier, rows), number
        low[number], high[number] = min(low[number], ranks.min()), max(high[number], ranks.max())

    # From the last source back, so that a new store is stored like the one whose values count.
    for source, ranks in reversed([*enumerate(sources)]):
        if (unclear := holders[ranks] > 1).any():
            row = int(unclear.argmax())
            raise AmbiguousError(source, row, [k for k, s in enumerate(stores) if ranks[row] in s])
        chosen = holder[ranks]
        if ordered:
            chosen = _covered(source, ranks, chosen, low, high)
        for number in np.unique(chosen[chosen >= 0]).tolist():
            give(number, source, np.flatnonzero(chosen == number))
        ends = np.sort(high[high >= 0] if ordered else high[:0])
        gaps = np.where(chosen < 0, np.searchsorted(ends, ranks), -1)
        for gap in np.unique(gaps[gaps >= 0])[::-1].tolist():
            neighbours = ends[max(gap - 1, 0) : gap + 1]
            if named is not None and extends and (not ordered or high[named] in (-1, *neighbours)):
                give(named, source, np.flatnonzero(gaps == gap))
                continue
            targets.append(Target(ranks[:0]))
            low, high = np.append(low, total), np.append(high, -1)
            give(len(targets) - 1, source, np.flatnonzero(gaps == gap))
    return targets


def _covered(source: int, ranks: Ints, holders: Ints, low: Ints, high: Ints) -> Ints:
    """The holder of each row, or for one that has none the store whose range covers it, or -1."""
    chosen, unheld = holders.copy(), ranks[holders < 0]
    if not len(unheld):
        return chosen
    for number in np.flatnonzero((low < unheld.max()) & (high > unheld.min())).tolist():
        covered = (holders < 0) & (low[number] < ranks) & (ranks < high[number])
        if (twice := covered & (chosen >= 0)).any():
            row = int(twice.argmax())
            raise AmbiguousError(source, row, [int(chosen[row]), number])
        chosen[covered] = number
    return chosen


def direction(ranks: Ints) -> int | None:
    """1 if they ascend, -1 if they descend, 0 if neither; None if there are too few to tell."""
    if len(ranks) < 2:
        return None
    steps = np.sign(np.diff(ranks))
    return 0 if ranks.min() < 0 or steps.min() < 0 < steps.max() else -1 if steps.min() < 0 else 1


def arrange(own: Ints, brought: Sequence[Ints], way: int) -> tuple[int, Moves, list[Ints]]:
    """The number of rows that a store will have, where its own go, and where the others do.

    New rows go between the others, which must run that ``way``; for 0, behind them as they come.
    """
    arriving = np.concatenate([np.empty(0, np.int64), *brought])
    new = arriving[np.sort(np.unique(arriving, return_index=True)[1])]
    ranks = np.concatenate([own, new[~np.isin(new, own)]])
    places = np.argsort(np.argsort(way * ranks, kind="stable"))
    order = np.argsort(ranks)
    staying = Moves.of(np.arange(len(own)), places[: len(own)])
    return len(ranks), staying, [look_up(ranks[order], places[order], each) for each in brought]
