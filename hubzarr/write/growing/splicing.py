"""Put rows of sources into a store. An append and an update differ only in where the rows go."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hubzarr._common.text import counted
from hubzarr.arrays.dtypes import Ints
from hubzarr.arrays.grid import Grid, boxed
from hubzarr.arrays.moves import Moves
from hubzarr.arrays.spec import parse_spec
from hubzarr.indexing.agreement.metadata import layout_of
from hubzarr.write.draft_arrays import DraftArray, Kept, Segment
from hubzarr.write.drafts import Draft, make_draft
from hubzarr.write.growing import fitting
from hubzarr.write.growing.changes import Changes, compare
from hubzarr.write.growing.fitting import LARGEST_REWRITE, MisfitError
from hubzarr.write.growing.packed import keeping
from hubzarr.write.recoding import InexactError
from hubzarr.write.uploads import RowCounts

_READ_BYTES = 64 * 2**20


class Arrival(NamedTuple):
    """A source, and where its rows go. With no rows, it brings only its variables."""

    draft: Draft
    rows: Moves


@dataclass(frozen=True)
class Splice:
    """The rows that a store will have."""

    count: int
    staying: Moves  # where its own go
    arrivals: Sequence[Arrival]  # of those that bring a value for one place, the last counts
    scratch: str = ""  # a folder, if any rows are to be compared
    widens: bool = False  # whether strings may get another dtype, which an append never gives them

    @cached_property
    def added(self) -> Moves:
        return self.staying.unreached(self.count)

    def matched(self, arrivals: Iterable[Arrival]) -> Ints:
        """The store's own rows that these bring again."""
        return _union(each.rows.then(self.staying.inverse).reached() for each in arrivals)


def _union(rows: Iterable[Ints]) -> Ints:
    return np.unique(np.concatenate([np.empty(0, np.int64), *rows]))


def spliced(old: Draft, splice: Splice, row_dim: str | int | None) -> tuple[Draft, RowCounts]:
    """Raises ``MisfitError`` for whatever would not read back the same."""
    sources = [arrival.draft for arrival in splice.arrivals]
    old = fitting.with_far_dates(old, sources)
    columns = (column for draft in (*sources, old) for column in draft.schema.columns.items())
    recipes = {name: recipe for name, recipe in columns if recipe.array is not None}
    arrays, changes, refined = dict(old.arrays), dict[str, Changes](), set[str]()
    waiting = sorted(recipes, key=lambda name: recipes[name].is_time)
    while waiting:
        name = waiting.pop()
        owner = next(draft for draft in (old, *sources) if name in draft.schema.columns)
        path = recipes[name].paths["array"]
        try:
            arrays[path], changes[name] = _column(name, owner, owner is old, splice)
        except InexactError as error:
            sizes = (d.arrays[path].spec.nbytes for d in (old, *sources) if path in d.arrays)
            first_try = owner is old and name not in refined and max(sizes) <= LARGEST_REWRITE
            if not (roomier := first_try and fitting.with_room(old, sources, name, splice.widens)):
                recipe = owner.schema.columns[name]
                raise fitting.cannot_hold(name, owner.arrays[path], recipe, error) from None
            before, old = old.schema.columns, roomier
            again = {n for n, recipe in old.schema.columns.items() if recipe is not before[n]}
            refined |= again
            waiting += sorted(again - {*waiting})

    draft = make_draft(replace(old, arrays=dict(sorted(arrays.items()))), row_dim)
    expected = {key: claim for d in (*sources, old) for key, claim in layout_of(d.schema).items()}
    if draft.schema.count != splice.count or layout_of(draft.schema) != expected:
        raise MisfitError("together they would have other columns")
    replaced = _union(each.rows for each in changes.values())
    first = min([splice.count, *splice.added.starts[:1], *replaced[:1]])
    last = splice.count - 1 if splice.added or not len(replaced) else replaced[-1]
    return draft, RowCounts(
        added=len(splice.added),
        replaced=len(replaced),
        skipped=len(splice.matched(splice.arrivals)) - len(replaced),
        shifted=int(splice.staying.lengths[splice.staying.starts != splice.staying.targets].sum()),
        compared_bytes=sum(each.fetched for each in changes.values()),
        changed=range(first, last + 1),
    )


def _given(name: str, only_new: bool, splice: Splice) -> tuple[list[Arrival], Moves]:
    """The rows of a column that each source supplies, and those that none does."""
    given, rest = list[Arrival](), Moves.block(splice.count)
    for draft, brought in reversed(splice.arrivals):
        rows = brought.then(rest).then(splice.added) if only_new else brought.then(rest)
        if rows and name in draft.schema.columns:
            given.append(Arrival(draft, rows))
            rest = rest.then(rows.unreached(splice.count))
    return given[::-1], rest


def _column(name: str, owner: Draft, exists: bool, splice: Splice) -> tuple[DraftArray, Changes]:
    """The array is stored as its ``owner`` has it: the store, or else the source that brings it."""
    recipe = owner.schema.columns[name]
    path, stepwise = recipe.paths["array"], recipe.axis is not None
    old = owner.arrays[path]
    staying = splice.staying if exists else Moves.block(0)
    added = staying.unreached(splice.count)
    # A row that matches keeps its coordinate to the last bit.
    given, rest = _given(name, name == owner.schema.coordinate, splice)
    holes = rest.then(added)
    missing = fitting.missing_value(old.spec, recipe) if holes else old.spec.fill
    if missing is None:
        raise MisfitError(
            f"{counted(len(holes), 'row')} would have no value of {name!r}, which as "
            f"{old.spec.dtype} with no _FillValue cannot be marked as missing",
            f"Send {name!r} for all rows, or store it as floats or with a _FillValue.",
        )
    if not exists:
        old = fitting.with_fill(old, missing)  # so that missing values take no space
    sources = [
        (fitting.fitted(old, recipe, draft.arrays[path], draft.schema.columns[name]), rows)
        for draft, rows in given
    ]

    def placed(segments: Sequence[Segment], rows: Moves) -> list[Segment]:
        return _moved(segments, rows) if stepwise else [*segments] * len(rows)

    def brought(onward: Moves) -> list[Segment]:
        return [each for segment, rows in sources for each in placed([segment], rows.then(onward))]

    changes = Changes(splice.matched(given), {}, 0)
    if exists and len(changes.rows):
        again = replace(old, segments=brought(staying.inverse), kept=None)
        changes = compare(
            old, again, changes.rows if stepwise else None, recipe.coding, splice.scratch
        )
    if exists and not added and not len(changes.rows):
        return old, changes

    shape = [splice.count if at == recipe.axis else size for at, size in enumerate(old.spec.shape)]
    spec = parse_spec(old.spec.document | {"shape": shape}, old.label)
    array = DraftArray(old.label, spec, [s for s in brought(added) if s.convert], axis=old.axis)
    for _, box in boxed(spec.grid, array.ids, _READ_BYTES // spec.chunk_bytes):
        array.read(box)  # to be refused now, and not in mid-upload
    # Equal rows come from the source too, so that they need not be fetched.
    segments = [*placed(old.segments, staying.then(rest)), *brought(Moves.block(splice.count))]
    reason = old.reason or _reason(segments, old)
    if holes or not segments:
        segments.append(replace(fitting.constant(array, missing), rows=holes if stepwise else None))
    kept = _kept(old, added, changes) if exists and stepwise else None
    return keeping(replace(array, segments=segments, reason=reason), kept), changes


def _moved(segments: Sequence[Segment], rows: Moves) -> list[Segment]:
    """Those that still have rows after these moves."""
    after = (replace(s, rows=rows if s.rows is None else s.rows.then(rows)) for s in segments)
    return [segment for segment in after if segment.rows]


def _reason(segments: Sequence[Segment], old: DraftArray) -> str | None:
    for segment in segments:
        ends = () if segment.rows is None else (segment.rows.starts, segment.rows.targets)
        if not segment.copy or any((rows % old.spec.chunks[old.axis]).any() for rows in ends):
            return "the new rows are fitted to the store's chunks and encoding"
    return None


def _kept(old: DraftArray, added: Moves, changes: Changes) -> Kept | None:
    """The shards that lie wholly before the first new row, and that nothing changes."""
    if old.kept is None or Grid(old.spec.grid.counts, old.kept.counts).size <= 1:
        return None  # a lone shard is written again anyway, so it can choose a new shape for free
    height = old.kept.counts[old.axis] * old.spec.chunks[old.axis]
    first = added.starts[0] if added else math.inf
    files = {
        at: old.kept.files.get(at)
        for at in (*old.kept.files, *changes.shards)
        if (at[old.axis] + 1) * height <= first and not changes.shards.get(at)
    }
    return old.kept._replace(files=files)
