"""What an upload does to its splits: whether the stores still join, and what their ranges hold."""

import itertools
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from hubzarr._common.paths import ancestors, join
from hubzarr._common.text import counted, listed
from hubzarr.errors import UsageError
from hubzarr.indexing import choices, ranges
from hubzarr.indexing.agreement import crs
from hubzarr.indexing.agreement.differences import Comparison, roundings
from hubzarr.indexing.agreement.labels import Labels, labels_of
from hubzarr.indexing.agreement.members import Member
from hubzarr.indexing.agreement.modes import Join
from hubzarr.indexing.agreement.refusing import require_join
from hubzarr.indexing.assembling import require_distinct_names
from hubzarr.indexing.choices import Choices, Range, SplitKey
from hubzarr.indexing.model import DEFAULT_CONFIG, DEFAULT_SPLIT
from hubzarr.indexing.snapshot import Snapshot
from hubzarr.storage.repo import INDEX_FILE
from hubzarr.stores.sources import Source
from hubzarr.write.drafts import Draft
from hubzarr.write.options import Options
from hubzarr.write.uploads import StoreUpload

_EVERYTHING = Range(DEFAULT_SPLIT, None, None)


@dataclass
class Outcome:
    """The choices that the repo will have, and what the plan says of them."""

    chosen: dict[SplitKey, Choices]
    range_rows: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def aimed(options: Options, drafts: Collection[Draft], snapshot: Snapshot) -> Options:
    """The stores of all ranges lie in the default split, so that is where these options lead."""
    if options.splits:
        return replace(options, split=DEFAULT_SPLIT)
    kept = snapshot.chosen.get((options.config or DEFAULT_CONFIG, DEFAULT_SPLIT), Choices())
    if not (named := [each for each in kept.ranges if each.name == options.split]):
        return options
    for draft in drafts:
        member = Member.of_store(draft.label, draft, draft.schema)
        if outside := draft.schema.count - len(ranges.rows_in(named, [member])[named[0].name]):
            raise UsageError(
                f"The split {options.split!r} is the range {named[0]}, and {draft.label} has "
                f"{counted(outside, 'row')} outside it. Leave out --split, so that each row goes "
                "to its range, or give other --splits."
            )
    return replace(options, split=DEFAULT_SPLIT)


def keeps_tiles_apart(options: Options, snapshot: Snapshot) -> bool:
    """Whether the split joins by position, though the options do not say so."""
    split = options.config or DEFAULT_CONFIG, options.split or DEFAULT_SPLIT
    return not options.join and snapshot.chosen.get(split, Choices()).join == "position"


def at_origin(sources: Iterable[Source]) -> dict[SplitKey, Choices]:
    """What was chosen for their splits in the repos that stores are copied from."""
    found: dict[SplitKey, Choices] = {}
    for key, source in {(s.record.config, s.record.split): s for s in sources if s.record}.items():
        tree = source.tree
        roots = (at for at in ancestors(source.path) if tree.size(join(at, INDEX_FILE)))
        path = join(next(roots, ""), choices.CHOICES_FILE)
        if size := tree.size(path):
            chosen = choices.loads(tree.read(path, 0, size), tree.label(path))
            found |= {key: chosen[key]} if key in chosen else {}
    return found


def settle(
    uploads: Sequence[StoreUpload],
    snapshot: Snapshot,
    options: Options,
    copied: Mapping[SplitKey, Choices],
) -> Outcome:
    """Refuse what does not fit. Each store must agree with all the others of its split."""
    outcome = Outcome(dict(snapshot.chosen))
    for key in dict.fromkeys(upload.key[:2] for upload in uploads):
        old = outcome.chosen.get(key, Choices())
        if key in copied and not any(entry.key[:2] == key for entry in snapshot.entries):
            old = replace(copied[key], ranges=()) if options.split else copied[key]
        given = () if options.splits == (_EVERYTHING,) else options.splits or old.ranges
        new = outcome.chosen[key] = Choices(options.join or old.join, given)
        coming = [u for u in uploads if u.key[:2] == key and _changes(u, options)]
        if not coming and new == old and not new.ranges:
            continue
        gone = {upload.key for upload in coming}
        staying = [e for e in snapshot.entries if e.key[:2] == key and e.key not in gone]
        members = [Member.of_entry(entry, snapshot.open) for entry in staying]
        members += [Member.of_store(u.record.name, u.draft, u.draft.schema) for u in coming]
        files = [u for u in coming if u.draft.origin and u.draft.origin.converted]
        settled = len(staying) if new.join == old.join else 0
        as_before = new.join == old.join == "exact" and all(map(_only_grows, coming))
        if not as_before or roundings(members, settled):
            require_join(members, new.join, _way_out(members, options, files), settled)
        if new.join == "inner":
            outcome.notes += _left_out(members)
        if new.join == "exact" and files:
            outcome.notes += _scalars(members, len(coming))
            outcome.notes += _latecomers(members[0], members[-1])
        if new.ranges:
            rows = {name: len(runs) for name, runs in ranges.rows_in(new.ranges, members).items()}
            outcome.notes += _remarks(new.ranges, rows, members, new.ranges != old.ranges)
            outcome.range_rows |= rows
    keys = [entry.key[:2] for entry in snapshot.entries] + [u.key[:2] for u in uploads]
    require_distinct_names({key: outcome.chosen.get(key, Choices()) for key in keys})
    return outcome


def _way_out(members: Sequence[Member], options: Options, files: Sequence[StoreUpload]) -> str:
    """Files for other variables of the same times belong in the same rows, which no join gives."""
    alike = (m.schema for m in members if m.schema.dim == members[0].schema.dim)
    timed = [(schema.extent, schema.columns.keys()) for schema in alike if schema.extent]
    merges = not options.update and any(
        later[0] <= earlier[1] and ours - theirs and theirs - ours
        for (earlier, ours), (later, theirs) in itertools.pairwise(sorted(timed))
    )
    update = "pass --update, which puts the variables of one time into one row, or "
    periods = [upload.draft.schema.extent for upload in files if upload.draft.schema.extent]
    if not merges and len({*periods}) < len(periods):
        return (
            "upload it with --config NAME. Files of the same times become one store only if their "
            "coordinates fill a grid with no gap or overlap, and they agree in all else"
        )
    return f"{update * merges}upload it with --config NAME"


def _changes(upload: StoreUpload, options: Options) -> bool:
    """Without --overwrite, a name that exists either stays as it is or is refused later."""
    return upload.moves and (upload.action != "replace" or options.overwrite or not upload.old)


def _only_grows(upload: StoreUpload) -> bool:
    """Format 1 joined stores that differ, and an append to one of them makes that no worse."""
    old, new = upload.old and upload.old.schema, upload.draft.schema
    grows = old and upload.action != "replace" and old.columns.keys() == new.columns.keys()
    return bool(grows) and new.format_version == 1


def _scalars(members: Sequence[Member], new: int) -> Iterator[str]:
    """Those that differ in the last, ``new`` stores. ``open_mfdataset`` would give them rows."""
    first, comparison = members[0], Comparison()
    if first.schema.convention != "xarray" or len(members) == 1:
        return
    for name, recipe in first.schema.static.items():
        if recipe.shape or crs.is_mapping(first, name):
            continue
        labels = Labels(name, False)
        others = (member for member in members[-new:] if name in member.schema.static)
        differences = (comparison.of_labels(repr(name), first, labels, m, labels) for m in others)
        if found := next(filter(None, differences), None):
            yield f"{found}, so the split has no single value. --join position makes it a column."


def _latecomers(first: Member, last: Member) -> Iterator[str]:
    """The static arrays of a split are those of its first store."""
    if late := [x.static for x in labels_of(last).values() if not first.has(x.static)]:
        yield (
            f"The store {first.name!r} lacks {listed(late)}, so the split may too. To give that "
            "to every store, upload all the files together with --update."
        )


def _left_out(members: Sequence[Member]) -> Iterator[str]:
    inner = Join("inner")
    columns, labels = inner.joined(members)
    names = dict.fromkeys(name for member in members for name in member.schema.columns)
    lost = (
        [f"the columns {listed(odd, 5)}"] if (odd := [n for n in names if n not in columns]) else []
    )
    for name, kept in labels.items():
        widths = (
            m.schema.columns[column].shape[at] or 0
            for m in members
            if name in inner.axes(m)
            for column, at in inner.axes(m)[name].along.items()
            if m.has_column(column)
        )
        if (most := max(widths)) > len(kept):
            lost.append(f"up to {most - len(kept):,} of a store's {most:,} labels of {name!r}")
    if lost:
        yield (
            f"With --join inner, reading leaves out {' and '.join(lost)}. They stay in their "
            "stores; --join outer reads them."
        )


def _remarks(
    given: Sequence[Range], rows: Mapping[str, int], members: Sequence[Member], are_new: bool
) -> Iterator[str]:
    """A range after the last row awaits appends. Any other that is empty is a mistake."""
    ends = (member.schema.extent[1] for member in members if member.schema.extent)
    last = max(ends, default=-math.inf)
    for each, (start, _) in zip(given, ranges.extents_in(given, members[0]), strict=True):
        if rows[each.name]:
            continue
        problem = f"No row has a {members[0].schema.coordinate!r} in {each.name}={each}"
        if are_new and (start <= last or not any(rows.values())) and last > -math.inf:
            raise UsageError(f"{problem}. Correct --splits; a range can also be added later.")
        yield f"{problem}, so that split is empty for now."
    if rest := sum(member.schema.count for member in members) - sum(rows.values()):
        yield (
            f"The ranges leave out {counted(rest, 'row')}, which no split then has. Give wider "
            "--splits to read them."
        )
