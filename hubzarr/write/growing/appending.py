"""``--append``: a source's rows follow the store's, once."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hubzarr.arrays.moves import Moves
from hubzarr.arrays.times import Ordinals, TimeUnits
from hubzarr.errors import DataError, UsageError
from hubzarr.indexing.conventions.common import decoded_values
from hubzarr.indexing.conventions.replay import ENDS
from hubzarr.indexing.model import Entry
from hubzarr.indexing.schema import Schema
from hubzarr.indexing.snapshot import Snapshot
from hubzarr.stores.record import Record
from hubzarr.write.draft_arrays import DraftArray
from hubzarr.write.drafts import Draft
from hubzarr.write.growing import fitting, packed, repeats
from hubzarr.write.growing.cheap import cheap_to_grow
from hubzarr.write.growing.fitting import MisfitError
from hubzarr.write.growing.splicing import Arrival, Splice, spliced
from hubzarr.write.options import Options
from hubzarr.write.replacing import UPDATE_ADVICE
from hubzarr.write.uploads import Action, RowCounts, StoreUpload

_WAY_OUT = "Upload it under a new name instead, without --append"


def append(
    drafts: Sequence[Draft], old: Entry | Record, snapshot: Snapshot, options: Options
) -> StoreUpload:
    """Extend the store ``old``, or create one with that record."""
    if isinstance(old, Entry):
        entry, (draft, record) = old, _reopen(old, snapshot)
    else:
        entry, draft, record = None, None, replace(old, growing=not options.shard_size_given)
    before, first, notes, skipped = record.appended, draft, [], 0
    for new in drafts:
        _require_appendable(new.schema, new.label)
        if draft is not None and options.row_dim is None:
            new = fitting.along(new, draft.schema.dim)
        digest = repeats.content_digest(new)
        if not options.force and (
            digest in record.appended or (first and repeats.began_with(first, new, record))
        ):
            hint = "" if new.schema.is_timed else " Pass --force to add its rows again."
            notes.append(f"{new.label} has been appended already, so nothing is added.{hint}")
            skipped += new.schema.count
            continue
        if not record.appended:
            record = replace(record, packed_rows=draft.schema.count if draft else 0)
        if draft is not None:
            record = packed.for_growth(record, draft.schema, options)
            notes += fitting.left_out(new, fitting.statistics(new.schema))
        draft = (
            cheap_to_grow(new, options) if draft is None else _extend(draft, new, record.row_dim)
        )
        record = replace(record, appended=(*record.appended, digest))
    assert draft is not None
    rows = entry.rows if entry else 0
    added = range(rows, draft.schema.count)
    tally = RowCounts(added=len(added), skipped=skipped, changed=added)
    if entry is None:
        return StoreUpload(draft, record, None, "add", notes, tally=tally)
    action: Action = "unchanged" if record.appended == before else "append"
    kept = packed.kept_files(entry, draft)
    return StoreUpload(draft, record, entry, action, notes, kept, tally=tally)


def _require_appendable(schema: Schema, label: str) -> None:
    if not schema.can_grow:
        raise UsageError(
            f"--append extends plain, xarray and replay stores, but {label} is "
            f"{schema.convention}. {_WAY_OUT}: it then joins the split."
        )


def _reopen(old: Entry, snapshot: Snapshot) -> tuple[Draft, Record]:
    label = snapshot.repo.label
    _require_appendable(old.schema, f"{old.name!r} in {label}")
    if not old.managed or old.zips:
        kind = "is kept in zips" if old.managed else "was not written by hubzarr"
        advice = f" {UPDATE_ADVICE}" if old.managed and old.schema.coordinate else ""
        raise UsageError(
            f"The store {old.name!r} in {label} {kind}, so it cannot be extended. "
            f"{_WAY_OUT}.{advice}"
        )
    return packed.reopen(old, snapshot)


def _extend(old: Draft, new: Draft, row_dim: str | int | None) -> Draft:
    refusal = f"Cannot append {new.label} to {old.label}"
    if step := next((draft for draft in (new, old) if draft.schema.is_one_step), None):
        raise DataError(
            f"{refusal}: in {step.label}, {step.schema.dim!r} is a scalar, and only an axis can be "
            f"extended. {_WAY_OUT}: it then joins the split."
        )
    old = fitting.with_columns(old, new.schema)
    if found := next(fitting.differences(old, new), None):
        flags = fitting.flags_for_both(old, new)
        raise DataError(f"{refusal}: {found}. {_WAY_OUT} and with {flags}.")
    if overlapping := _overlapping(old, new):
        mend = (
            f"To correct earlier ones, mend a copy of the whole store, with all "
            f"{old.schema.count:,} rows, and upload that under the same name."
        )
        raise DataError(
            f"{refusal}: its {overlapping!r} values overlap the old ones, or come before them. "
            f"Append only later times. {UPDATE_ADVICE if old.schema.coordinate else mend}"
        )
    before, added = old.schema.count, new.schema.count
    splice = Splice(before + added, Moves.block(before), [Arrival(new, Moves.block(added, before))])
    with fitting.refusing(refusal, _WAY_OUT):
        episodes = _episodes(old, new)
        fitting.require_same_static(old, new, but={*fitting.statistics(new.schema), *episodes})
        return spliced(replace(old, arrays={**old.arrays, **episodes}), splice, row_dim)[0]


def _overlapping(old: Draft, new: Draft) -> str | None:
    """The column of times that would no longer ascend, whether or not it is the coordinate."""
    if old.schema.is_timed:
        before, after = old.schema.extent, new.schema.extent
        return old.schema.coordinate if before and after and after[0] <= before[1] else None
    if old.schema.convention == "replay":  # episodes come in any order
        return None
    for name in old.schema.columns:
        if (times := _ascending(new, name)) and (earlier := _ascending(old, name)):
            (start, _, distinct), (_, end, distinct_before) = times, earlier
            if start < end or (start == end and distinct and distinct_before):
                return name
    return None


def _ascending(draft: Draft, name: str) -> tuple[float, float, bool] | None:
    """The first and last of a column's dates and whether none repeats, if they ascend."""
    recipe = draft.schema.columns[name]
    if recipe.shape or recipe.array is None:
        return None
    undecoded = TimeUnits.parse(draft.arrays[recipe.array].spec.attrs.get("units"))
    if not (recipe.dates or recipe.dtype.kind == "M" or undecoded):
        return None
    values = decoded_values(draft, recipe)
    if values is None or not (ordinals := Ordinals.of(values)) or not (extent := ordinals.extent()):
        return None
    earlier, later = ordinals.numbers[:-1], ordinals.numbers[1:]
    if (later < earlier).any() or (len(later) and extent[0] == extent[1]):
        return None
    return *extent, bool((later > earlier).all())


def _episodes(old: Draft, new: Draft) -> dict[str, DraftArray]:
    """A replay buffer's arrays that have an entry for each episode."""
    if old.schema.convention != "replay":
        return {}
    ends = [draft.arrays[ENDS].read().astype(np.int64) for draft in (old, new)]
    if "episode" not in old.schema.columns or old.schema.episodes != len(ends[0]):
        raise MisfitError("the store's last episode has no end, so none can follow it")
    joined = np.concatenate([ends[0], ends[1] + old.schema.count])
    reason = "it has an entry for each episode"
    arrays = {
        ENDS: fitting.rewritten(old.arrays[ENDS], joined, old.arrays[ENDS].spec.attrs, reason)
    }
    for path in old.schema.static.keys() & new.schema.static.keys() - {ENDS}:
        first, second = old.arrays[path], new.arrays[path]
        shapes = [(len(each), *first.spec.shape[1:]) for each in ends]
        if path.startswith("meta/") and [first.spec.shape, second.spec.shape] == shapes:
            values = fitting.concatenated([first.read(), second.read()], first.label)
            arrays[path] = fitting.rewritten(first, values, first.spec.attrs, reason)
    return arrays
