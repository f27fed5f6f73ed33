"""Which stores a command measures, and what it need not read for that."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

from hubzarr import limits
from hubzarr._common.paths import stem
from hubzarr._common.threads import CORES, gather
from hubzarr.arrays.summaries import Summary
from hubzarr.errors import DataError
from hubzarr.indexing import ranges
from hubzarr.indexing.agreement.members import Member
from hubzarr.indexing.choices import Choices, SplitKey
from hubzarr.indexing.model import Entry, Key
from hubzarr.indexing.snapshot import Snapshot
from hubzarr.indexing.statistics.accounts import Patch
from hubzarr.indexing.statistics.ledger import AT_HAND_BYTES, LEDGER_FILE, PAGE_BYTES, page_path
from hubzarr.write.measuring.gauges import channels_of, gauges_of
from hubzarr.write.measuring.keeping import Measured, are_wanted, is_intact, kept_of
from hubzarr.write.measuring.measurements import Measurement, measure
from hubzarr.write.measuring.meters import Readings
from hubzarr.write.options import Options
from hubzarr.write.uploads import StoreUpload

Chosen = Mapping[SplitKey, Choices]

_MOST_SPANS = 64
_SUMMARY_BYTES, _CHANNEL_BYTES = 400, 80  # as JSON


def _edges(member: Member, choices: Choices | None) -> tuple[int, ...]:
    """A store is cut where its ranges start and stop, unless their rows are scattered."""
    found = {0, member.schema.count}
    for runs in (
        ranges.rows_in(choices.ranges, [member]).values() if choices and choices.ranges else ()
    ):
        found.update(runs.starts.tolist(), runs.stops.tolist())
    return (*sorted(found),) if len(found) <= _MOST_SPANS else (0, member.schema.count)


def with_gauges(
    uploads: Sequence[StoreUpload], snapshot: Snapshot, chosen: Chosen, options: Options
) -> list[StoreUpload]:
    """Have their tasks measure the chunks that they write."""
    stats = options.stats

    def gauged(upload: StoreUpload) -> StoreUpload:
        draft, had = upload.draft, bool(upload.old and kept_of(upload.old, snapshot))
        repeats = upload.action == "replace" and upload.old and not options.overwrite
        needless = had or not stats if repeats else upload.kept and not had and not stats
        if not upload.moves or not draft.schema.count or needless:
            return upload
        edges = _edges(
            Member.of_store(draft.label, draft, draft.schema), chosen.get(upload.key[:2])
        )
        return replace(upload, edges=edges, gauges=gauges_of(draft, draft.schema, edges))

    return gather(gauged, uploads, CORES) if are_wanted(stats, snapshot) else [*uploads]


def ledger_paths(uploads: Sequence[StoreUpload], snapshot: Snapshot) -> set[str]:
    """About as many as the ledger may gain. The shards are not known yet, so bytes stand in."""
    columns = along = shards = 0
    for draft in (upload.draft for upload in uploads):
        for recipe in draft.schema.columns.values():
            stored = sum(draft.arrays[path].stored_bytes for path in recipe.arrays)
            channels = math.prod(recipe.shape[at] or 0 for at in channels_of(recipe).values())
            size = _SUMMARY_BYTES + _CHANNEL_BYTES * channels
            columns += _SUMMARY_BYTES * max(len(recipe.images), 1)
            along += size * (channels > 1)
            shards += size * (1 + stored // limits.GROWING_SHARD_BYTES) * draft.schema.can_grow
    sizes = (size + snapshot.sizes.get(LEDGER_FILE, 0) for size in (columns, along, shards))
    pages = sum(1 + 2 * size // PAGE_BYTES for size in sizes if size > AT_HAND_BYTES)
    return {LEDGER_FILE, *map(page_path, map(str, range(pages)))}


def _patches(entry: Entry | None, snapshot: Snapshot) -> dict[str, dict[Patch, Summary]]:
    with suppress(DataError):
        return kept.patches() if entry and (kept := kept_of(entry, snapshot)) else {}
    return {}


def _of_upload(
    upload: StoreUpload, entry: Entry, readings: Mapping[str, Readings], snapshot: Snapshot
) -> Measurement:
    """``readings`` are those of all tasks, by their paths."""
    old, gauges, patches = upload.old, dict(upload.gauges), {}
    own = {(r.array, r.cell): r.spans for task in upload.tasks for r in readings[task.path]}
    if old and upload.kept:
        recipes, known = old.schema.columns, _patches(old, snapshot)
        alike = {
            n
            for n in gauges.keys() & recipes
            if recipes[n].to_json(n) == entry.schema.columns[n].to_json(n)
        }
        patches = {name: known[name] for name in alike & known.keys()}
        if known:  # what could not be measured then is not read again at each append
            gauges = {n: each for n, each in gauges.items() if n in known or n not in alike}
    for name, each in upload.gauges.items():
        if any(upload.gauge_of[gauge.path] is not gauge for gauge in each):
            gauges.pop(name, None)  # it shares an array with another column
    stored = cache(partial(snapshot.open, old or entry))
    return Measurement(entry, upload.edges, upload.draft, gauges, stored, own, patches)


def _of_stored(
    entries: Iterable[Entry], snapshot: Snapshot, chosen: Chosen, everything: bool
) -> list[Measurement]:
    """Of the stores whose ranges have changed, and with ``everything`` of those that have none."""
    busy = set(map(stem, snapshot.pending))

    def plan(entry: Entry) -> Measurement | None:
        choices, kept = chosen.get(entry.key[:2]), kept_of(entry, snapshot)
        same = (choices or Choices()).ranges == snapshot.chosen.get(entry.key[:2], Choices()).ranges
        if not entry.rows or stem(entry.path) in busy or not (everything or (kept and not same)):
            return None
        edges = _edges(Member.of_entry(entry, snapshot.open), choices)
        with suppress(DataError):
            if kept and (*kept.edges,) == edges and (not everything or is_intact(kept.account)):
                return None
        snapshot.require_current(entry)
        store = snapshot.open(entry)
        gauges = gauges_of(store, entry.schema, edges)
        return Measurement(
            entry, edges, store, gauges, lambda: store, {}, _patches(entry, snapshot)
        )

    return [each for each in gather(plan, [*entries], 8) if each]


def after_sending(
    uploads: Sequence[StoreUpload],
    snapshot: Snapshot,
    chosen: Chosen,
    stats: bool | None,
    entries: Mapping[Key, Entry],
    readings: Mapping[str, Readings],
) -> Measured:
    """``entries`` are those of the uploads that have changed anything."""
    if not are_wanted(stats, snapshot):
        return {}
    gauged = {
        u.key: (u, entry) for u in uploads if u.edges and (entry := entries.get(u.key, u.old))
    }
    rest = (e for e in snapshot.entries if e.key not in gauged and e.key not in entries)
    ours = [_of_upload(upload, entry, readings, snapshot) for upload, entry in gauged.values()]
    found = measure(ours + _of_stored(rest, snapshot, chosen, bool(stats)))
    return {key: each for batch, _ in found for key, each in batch.items()}


def in_place(
    entries: Iterable[Entry], snapshot: Snapshot, chosen: Chosen
) -> Iterator[tuple[Measured, bool]]:
    """Of the stores that lack them, as ``measure`` gives them."""
    return measure(_of_stored(entries, snapshot, chosen, everything=True))
