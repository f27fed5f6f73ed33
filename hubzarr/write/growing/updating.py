"""``--update``: make a split agree with sources, row by row, by their coordinate."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from hubzarr._common.paths import stem
from hubzarr._common.text import listed, unique
from hubzarr._common.threads import gather
from hubzarr.arrays.dtypes import Ints
from hubzarr.arrays.moves import Moves
from hubzarr.errors import HubError, UsageError
from hubzarr.indexing.choices import Choices
from hubzarr.indexing.model import Entry
from hubzarr.indexing.ordering import falls
from hubzarr.indexing.snapshot import Snapshot
from hubzarr.stores.record import Record
from hubzarr.write.drafts import Draft
from hubzarr.write.growing import fitting, packed, variables
from hubzarr.write.growing.cheap import cheap_to_grow
from hubzarr.write.growing.routing import AmbiguousError, Target, arrange, direction, route
from hubzarr.write.growing.splicing import Arrival, Splice, spliced
from hubzarr.write.keys import Keys, ranked, require_coordinate, require_distinct
from hubzarr.write.options import Options
from hubzarr.write.uploads import StoreUpload

_READERS = 16
_NO_RANKS = np.empty(0, np.int64)


def update(
    members: Sequence[Entry],
    drafts: Sequence[Draft],
    records: Sequence[Record],
    snapshot: Snapshot,
    options: Options,
) -> list[StoreUpload]:
    """``records`` are what each draft would have as a new store beside the split's ``members``."""
    first = members[0] if members else drafts[0]
    if options.row_dim is None:
        drafts = [fitting.along(draft, first.schema.dim) for draft in drafts]
    for draft in drafts:
        require_coordinate(draft, first.schema)
    name = None if options.name is None else records[0].name
    if name is None and len(members) == 1 and members[0].managed:
        name = members[0].name
    stores = _near(members, drafts, name)
    own, brought, keys, ordered = _ranks(stores, drafts, snapshot)

    named = next((at for at, entry in enumerate(stores) if entry.name == name), len(stores))
    schemas = [*(draft.schema for draft in drafts), *(e.schema for e in stores[named : named + 1])]
    extends = not any(schema.is_one_step for schema in schemas)
    try:  # the last store is the one to create, should no other have the name
        targets = route([*own, _NO_RANKS], brought, ordered, named if name else None, extends)
    except AmbiguousError as error:
        raise _ambiguous(error, drafts, keys, stores) from None

    way = {None: None, False: 1, True: -1}[falls(members)] if ordered else 0
    split = records[0].config, records[0].split
    is_exact = (options.join or snapshot.chosen.get(split, Choices()).join) == "exact"
    owners = variables.owners(drafts, members, snapshot) if is_exact else {}
    job = _Update(drafts, brought, way, owners, snapshot)
    reached = {e.key: target for e, target in zip(stores, targets, strict=False) if target.rows}
    changed = [
        e for e in members if e.key in reached or owners.keys() - variables.required(e.schema)
    ]
    new = [target for target in targets[len(stores) :] if target.rows]
    if ordered:
        new.sort(key=lambda t: (way or 1) * min(brought[k][r].min() for k, r in t.rows.items()))
    if not changed and not new:  # the sources have no rows, and the plan still needs a store
        changed, new = ([members[-1]], []) if members else ([], [Target(_NO_RANKS, {0: _NO_RANKS})])
    uploads = [job.changed(entry, reached.get(entry.key), options) for entry in changed]
    uploads += [job.created(*each, options) for each in _named(new, records, keys, members)]
    last = uploads.pop()
    return [*uploads, replace(last, notes=[*last.notes, *_superseded(drafts, brought)])]


def _superseded(drafts: Sequence[Draft], ranks: Sequence[Ints]) -> Iterator[str]:
    """Sources of which nothing is taken may be other series, and not older versions."""
    total = 1 + max(int(each.max(initial=-1)) for each in ranks)
    brought: dict[frozenset[str], Ints] = {}  # for each set of variables, the last source by rank
    for number, (draft, own) in reversed([*enumerate(zip(drafts, ranks, strict=True))]):
        if (names := frozenset(draft.schema.columns)) not in brought:
            brought[names] = np.full(total, -1)
        later = brought[names][own]
        if len(own) and (later >= 0).all():
            yield (
                f"Nothing of {draft.label} is taken, since later sources, such as "
                f"{drafts[later[0]].label}, have all its values of {draft.schema.coordinate!r}."
            )
        brought[names][own[later < 0]] = number


def _way_out(splice: Splice, entry: Entry | None) -> str:
    """For rows that their store cannot take. Neither way can lose a row unsaid."""
    ways = []
    if splice.added:
        ways.append(
            "Upload only the sources of new rows, without --update, and with --name NEW if the "
            "name is taken. Each becomes a store, as do later sources once the split has several"
        )
    if entry and (not splice.added or len(splice.matched(splice.arrivals))):
        ways.append(
            f"To change how {entry.name!r} is stored, upload all of its {entry.rows:,} rows with "
            f"--name {entry.name} and without --update, which first says what would be lost"
        )
    return ". ".join(ways)


def _ranks(
    stores: Sequence[Entry], drafts: Sequence[Draft], snapshot: Snapshot
) -> tuple[list[Ints], list[Ints], list[Keys], bool]:
    """The ranks of the stores and the sources, the sources' keys, and whether order counts."""
    known = gather(lambda entry: Keys.of(snapshot.open(entry), entry.schema), stores, _READERS)
    keys = [Keys.of(draft, draft.schema) for draft in drafts]
    ranks, ordered = ranked([*known, *keys])
    own, brought = ranks[: len(stores)], ranks[len(stores) :]
    for each in zip(drafts, keys, brought, strict=True):
        require_distinct(*each)
    is_sorted = drafts[0].schema.is_timed or 0 not in map(direction, own)
    return own, brought, keys, ordered and is_sorted


def _named(
    new: Sequence[Target], records: Sequence[Record], keys: Sequence[Keys], members: Sequence[Entry]
) -> Iterator[tuple[int, Record, Target]]:
    """Each new store takes after the source that gives it the most rows."""
    taken = {entry.name for entry in members}
    for number, target in enumerate(new):
        source = max(sorted(target.rows), key=lambda k: len(target.rows[k]))
        record, name = records[source], records[source].name
        if name in taken:
            name += "_" + re.sub(r"\W+", "-", keys[source].shown(target.rows[source][0]))[:40]
        position = record.position + number
        yield source, replace(record, name=unique(name, taken), position=position), target


def _near(members: Sequence[Entry], drafts: Sequence[Draft], name: str | None) -> list[Entry]:
    """The stores that may hold some of the times, and their neighbours on either side."""
    extents = [draft.schema.extent for draft in drafts if draft.schema.count]
    if len(members) <= 1 or not drafts[0].schema.is_timed or None in extents:
        return [*members]
    ranged = [entry for entry in members if entry.extent]
    near = {entry.key for entry in members if not entry.extent or entry.name == name}
    low, high = np.array([entry.extent for entry in ranged], float).reshape(-1, 2).T
    for start, end in np.array(extents, float).reshape(-1, 2):
        start, end = high[high < start].max(initial=-np.inf), low[low > end].min(initial=np.inf)
        near |= {ranged[at].key for at in np.flatnonzero((high >= start) & (low <= end))}
    return [entry for entry in members if entry.key in near]


def _ambiguous(
    error: AmbiguousError, drafts: Sequence[Draft], keys: Sequence[Keys], stores: Sequence[Entry]
) -> UsageError:
    draft = drafts[error.source]
    row = f"{draft.schema.coordinate}={keys[error.source].shown(error.row)}"
    names = [stores[number].name for number in error.stores]
    if len(names) == 1:
        cause = f"{names[0]!r} has several rows with {row}. To add rows, pass --append instead"
    else:
        cause = f"{listed(names, 3)} overlap at {row}. Say which store is meant with --name"
    return UsageError(f"Cannot update from {draft.label}: {cause}.")


def require_same_splits(
    uploads: Sequence[StoreUpload], then: Sequence[Entry], now: Snapshot
) -> None:
    """Rows were placed by what their split held. If that has changed, they might come twice."""
    ours = {upload.key for upload in uploads if upload.moves}
    splits = {upload.key[:2] for upload in uploads if upload.moves and upload.by_coordinate}
    before, after = ({(e.key, e.digest) for e in each} for each in (then, now.entries))
    for key, _ in sorted(before ^ after):
        if key[:2] in splits and key not in ours:
            raise HubError(
                f"Another upload changed the split {key[1]!r} of {now.repo.label} while this one "
                "was running, so this one was not published. Run it again."
            )


@dataclass(frozen=True)
class _Update:
    """What all the stores of one update are made from."""

    drafts: Sequence[Draft]
    ranks: Sequence[Ints]
    way: int | None  # in which the split's rows run, if it has enough to tell; 0 for none
    owners: Mapping[str, Draft]  # a store with each variable that all must have
    snapshot: Snapshot

    def changed(self, entry: Entry, target: Target | None, options: Options) -> StoreUpload:
        if not entry.managed:
            raise UsageError(
                f"The store {entry.name!r} in {self.snapshot.repo.label} was not written by "
                "hubzarr, so it cannot be updated. Upload it to a new repo, and update that."
            )
        old, record = packed.reopen(entry, self.snapshot)
        splice = self._splice(target) if target else Splice(entry.rows, Moves.block(entry.rows), [])
        upload = self._upload(old, packed.for_growth(record, old.schema, options), splice, entry)
        unfinished = stem(entry.path) in map(stem, self.snapshot.pending)
        same = upload.draft.arrays == old.arrays and not unfinished
        kept = packed.kept_files(entry, upload.draft)
        return replace(upload, action="unchanged" if same else "update", kept=kept)

    def created(self, like: int, record: Record, target: Target, options: Options) -> StoreUpload:
        """A new store is spliced too: into the source that it is ``like``, with no row staying."""
        draft = cheap_to_grow(self.drafts[like], options)
        record = packed.for_growth(replace(record, growing=True), draft.schema, options)
        return self._upload(draft, record, self._splice(target), None)

    def _splice(self, target: Target) -> Splice:
        rows = sorted(target.rows.items())
        brought = [self.ranks[source][taken] for source, taken in rows]
        count, staying, places = arrange(target.own, brought, self._way(target.own, brought))
        arrivals = [
            Arrival(self.drafts[source], Moves.of(taken, there))
            for (source, taken), there in zip(rows, places, strict=True)
        ]
        return Splice(count, staying, arrivals, self.snapshot.repo.scratch, widens=True)

    def _way(self, own: Ints, brought: Sequence[Ints]) -> int:
        """As the store's rows run, else the split's, else the source's. Times are always sorted."""
        if self.way == 0:
            return 0
        if (way := direction(own)) is not None:
            return way
        way = direction(max(brought, key=len, default=_NO_RANKS))
        if way == 0 and not self.drafts[0].schema.is_timed:
            return 0
        return self.way or way or 1

    def _upload(
        self, old: Draft, record: Record, splice: Splice, entry: Entry | None
    ) -> StoreUpload:
        sources = [arrival.draft for arrival in splice.arrivals]
        lenders = variables.lenders(self.owners, [old, *sources])
        splice = replace(
            splice, arrivals=[*splice.arrivals, *(Arrival(d, Moves.block(0)) for d in lenders)]
        )
        place = old.label if entry else f"the new store {record.name!r}"
        origin = listed([draft.label for draft in sources or lenders], 2)
        way_out = _way_out(splice, entry)
        with fitting.refusing(f"Cannot update {place} from {origin}", way_out):
            draft, tally = spliced(
                variables.prepared(old, sources, lenders), splice, record.row_dim
            )

        notes = []
        sent = {name for source in sources for name in source.schema.columns}
        if tally.added and (lacking := [name for name in draft.schema.columns if name not in sent]):
            notes.append(
                f"The new rows from {origin} have missing values for {listed(lacking, 3)}."
            )
        for source in sources if entry and (tally.added or tally.replaced) else ():
            notes += fitting.left_out(source, variables.summaries(old, source))
        return StoreUpload(draft, record, entry, "add", notes, tally=tally, by_coordinate=True)
