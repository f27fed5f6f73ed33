"""Sum uploads up as a plan."""

import json
import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from hubzarr import limits
from hubzarr._common.paths import ancestors, parent
from hubzarr._common.text import format_size, listed
from hubzarr.arrays.dtypes import dtype_name
from hubzarr.arrays.keeping import can_keep
from hubzarr.card.snippets import dask_chunks
from hubzarr.errors import DataError
from hubzarr.indexing.grouping import split_in
from hubzarr.indexing.model import DEFAULT_CONFIG, DEFAULT_SPLIT, Entry
from hubzarr.indexing.snapshot import Snapshot
from hubzarr.storage.attributes import ATTRIBUTES_FILE, with_rules
from hubzarr.storage.hashes import File
from hubzarr.storage.repo import Repo
from hubzarr.stores.reading import ZarrArray
from hubzarr.stores.store import Store
from hubzarr.write.drafts import Draft
from hubzarr.write.growing import costs
from hubzarr.write.jobs import in_jobs
from hubzarr.write.options import Options
from hubzarr.write.plan import ArrayPlan, Plan, StorePlan
from hubzarr.write.replacing import losses
from hubzarr.write.splits import Outcome
from hubzarr.write.timeline import time_warnings
from hubzarr.write.uploads import RowCounts, StoreUpload

COSTLY_ROW_BYTES = 64 * 10**6
_DEFAULT_MEMORY = 256 * 10**6
_MOST_WARNINGS = 10
_NOTABLE_BYTES = 10_000
_NEARLY_FULL = 0.8


def make_plan(
    drafts: Collection[Draft],
    uploads: Sequence[StoreUpload],
    paths: set[str],
    snapshot: Snapshot,
    options: Options,
    outcome: Outcome,
) -> Plan:
    """``paths`` are all that the repo will hold."""
    repo, moving = snapshot.repo, [upload for upload in uploads if upload.moves]
    tasks = [task for upload in moving for task in upload.tasks]
    documents = [data for upload in moving for data in upload.documents.values()]
    operations = len(tasks) + len(documents) + len(snapshot.sizes.keys() - paths) + 4
    if operations > limits.COMMIT_OPERATIONS:  # then metadata is taken down first
        operations += sum(len(upload.documents) for upload in uploads if upload.old) + 1
    new_rules = with_rules(snapshot.read(ATTRIBUTES_FILE) or b"", [*paths]) is not None
    commits = math.ceil(operations / limits.COMMIT_OPERATIONS) + new_rules if repo.git_like else 1
    jobs = sorted(sum(task.size for task in job) for job in in_jobs(tasks))
    folder, entries = _fullest_folder(repo, paths)
    keys = {upload.key for upload in uploads}
    other_rows = sum(entry.rows for entry in snapshot.entries if entry.key not in keys)
    stores = list(map(_store_plan, uploads))
    room = costs.room(uploads, snapshot.entries, options.max_files - len(paths), options)
    times = _first(time_warnings(uploads, snapshot, outcome.chosen))
    plan = Plan(
        target=repo.label,
        url=repo.url,
        load=_load_line(repo, uploads[0], outcome.range_rows),
        stores=stores,
        files_before=sum(_count_files(draft.origin) for draft in drafts if draft.origin),
        files_after=len(paths),
        fullest_folder=folder,
        fullest_folder_entries=entries,
        bytes=sum(jobs) + sum(map(len, documents)),
        commits=commits if moving else 0,
        scratch_bytes=sum(jobs[-repo.workers :] if repo.remote else jobs),
        warnings=[*_warnings(drafts, uploads, snapshot, options), *times, *outcome.notes],
        splits=outcome.range_rows,
        rows_before=other_rows + sum(upload.rows_before for upload in uploads),
        rows_after=other_rows + sum(upload.draft.schema.count for upload in uploads),
        rows_added=sum(store.rows_added for store in stores),
        rows_replaced=sum(store.rows_replaced for store in stores),
        rows_skipped=sum(store.rows_skipped for store in stores),
        bytes_down=sum(map(costs.bytes_down, uploads))
        + costs.preview_bytes(uploads, snapshot, options),
        room_rows=room[0],
        room_until=room[1],
    )
    if plan.room_rows is None or len(paths) < _NEARLY_FULL * options.max_files:
        return plan
    full = (
        f"{repo.label} will hold {len(paths):,} of {options.max_files:,} files: {plan.room()}. "
        "Raise it by then, or go on in a new store with --name NEW and a larger --shard-size."
    )
    return replace(plan, warnings=[*plan.warnings, full])


def _count_files(store: Store[ZarrArray]) -> int:
    if store.converted:
        return len(store.metadata_files)
    chunks = sum(len(array.blobs.census[0]) for array in store.arrays.values())
    return chunks + len(store.metadata_files) + len(store.side_files)


def carried_out(
    plan: Plan,
    repo: Repo,
    uploads: Sequence[StoreUpload],
    entries: Mapping[tuple[str, str, str], Entry],
    sent: Sequence[File],
) -> Plan:
    """The plan with what really happened. A pull request has its own URL and revision."""
    stores, written = [], 0
    for store, upload in zip(plan.stores, uploads, strict=True):
        if upload.moves:
            files = entries[upload.key].all_files()
            written += sum(file.size for path, file in files.items() if path not in upload.kept)
        entry = entries[upload.key] if upload.moves else upload.old
        stores.append(_measured(store, entry, upload.kept) if entry else store)
    return replace(
        plan,
        dry_run=False,
        url=repo.url,
        load=_load_line(repo, uploads[0], plan.splits),
        stores=stores,
        bytes=written,
        commits=repo.commits,
        sent_files=len(sent),
        sent_bytes=sum(file.size for file in sent),
    )


def _measured(store: StorePlan, entry: Entry, kept: Collection[str]) -> StorePlan:
    def size(array: ArrayPlan) -> int:
        blobs = (piece.blob for piece in entry.arrays[array.path].pieces().values())
        return sum(blob.size for blob in blobs if blob.path not in kept)

    return replace(
        store, arrays=[replace(a, bytes=size(a)) if a.reason else a for a in store.arrays]
    )


def _warnings(
    drafts: Collection[Draft], uploads: Sequence[StoreUpload], snapshot: Snapshot, options: Options
) -> list[str]:
    lost = losses(uploads, snapshot)
    notes = _first([f"Replacing {u.record.name!r} loses {what}." for u, what in lost.items()])
    notes += _first([*dict.fromkeys(warning for draft in drafts for warning in draft.warnings)])
    if snapshot.assumed:
        notes.append(
            f"The Hub cannot be reached, so this plan takes {snapshot.repo.label} to be empty."
        )
    notes += _first([note for upload in uploads for note in upload.notes])
    notes += _first([note for upload in uploads for note in costs.cost_warnings(upload)])
    records = [upload.record for upload in uploads]
    astray = [each.name for each in records if split_in(each.name) not in (None, each.split)]
    if astray and options.split is None and not (options.append or options.update):
        notes.append(
            f"{listed(astray, 3)} goes into the split 'train'. Pass --split to choose another; "
            "once it is there, `hubzarr remove` it from 'train', or it will be in both."
        )
    notes += _first([note for u in uploads if u.moves and (note := _growth(u, options))])
    return notes + _first([note for upload in uploads for note in _advice(upload)])


def _first(warnings: list[str]) -> list[str]:
    more = len(warnings) - _MOST_WARNINGS
    return warnings[:_MOST_WARNINGS] + [f"There are {more:,} more such warnings."] * (more > 0)


def _growth(upload: StoreUpload, options: Options) -> str | None:
    """What becomes over half as large again for being encoded anew."""
    grown = {
        path: array
        for path, array in upload.draft.arrays.items()
        if array.expected_bytes() > max(1.5 * array.stored_bytes, _NOTABLE_BYTES)
    }
    if not grown:
        return None
    before = sum(array.stored_bytes for array in grown.values())
    after = sum(array.expected_bytes() for array in grown.values())
    sources = (s.source for array in grown.values() for s in array.segments if not s.copy)
    remedy = ""
    if not options.keep_codecs and any(can_keep(source.spec.codec) for source in sources):
        remedy = " Pass --keep-codecs" + ", and no --chunks," * bool(options.chunks)
        remedy += " to copy its chunks as they are; readers then need their codec."
    return (
        f"Re-encoding grows {listed(grown, 3)} of {upload.record.name} from {format_size(before)} "
        f"to about {format_size(after)}.{remedy}"
    )


def _fullest_folder(repo: Repo, paths: set[str]) -> tuple[str, int]:
    folders = set(map(parent, paths))
    entries = paths.union(folders, *map(ancestors, folders))
    counts = Counter(map(parent, entries - {""}))
    folder = min(counts, key=lambda name: (-counts[name], name))
    if repo.git_like and counts[folder] > limits.FOLDER_ENTRIES:
        raise DataError(
            f"Nothing was sent: the folder {folder or '(root)'} of {repo.label} would hold "
            f"{counts[folder]:,} entries, past the Hub's {limits.FOLDER_ENTRIES:,}. Move files "
            "out of it, or upload under another --name."
        )
    return folder, counts[folder]


def _advice(upload: StoreUpload) -> list[str]:
    draft = upload.draft
    notes = [f"{upload.record.name}: {note}" for note in draft.schema.notes]
    stored, decoded, longest = 0.0, 0, 1
    for recipe in draft.schema.columns.values():
        if (array := draft.arrays.get(recipe.paths.get("array", "/"))) and len(array.ids):
            grid, axis = array.spec.grid, recipe.axis
            chunks = grid.size if axis is None else grid.size // grid.counts[axis]
            cost = array.expected_bytes() / len(array.ids) * min(chunks, len(array.ids))
            if 2 * cost > stored:
                longest = 1 if axis is None else array.spec.chunks[axis]
            stored, decoded = stored + cost, decoded + chunks * array.spec.chunk_bytes
    if stored > COSTLY_ROW_BYTES or decoded > _DEFAULT_MEMORY:
        remedy = f"Pass --chunks {draft.schema.dim}=1, or another short length"
        if longest == 1:
            remedy = "Read it with patches(), and pass --chunks to tile its other dimensions"
        if draft.schema.is_one_step:
            remedy = "The whole store is one row: read it with patches(), or pass --row-dim"
        notes.append(
            f"Reading one row of {upload.record.name} will download {format_size(stored)} and "
            f"decode {format_size(decoded)}. {remedy}."
        )
    if chunks_option := dask_chunks(upload.specs.values(), draft.schema.dim):
        notes.append(
            f"To fit --max-files, shards of {upload.record.name} decode to more than 512 MB, and "
            f"stock xarray makes each one Dask task. Open it with chunks={chunks_option}."
        )
    return notes


def _store_plan(upload: StoreUpload) -> StorePlan:
    def array_plan(path: str) -> ArrayPlan:
        array, spec = upload.draft.arrays[path], upload.specs[path]
        files = upload.outline.arrays[path].files(upload.layout.counts[path])
        size = array.expected_bytes() + (files * spec.sharding.table_bytes if spec.sharding else 0)
        dtype, mode = dtype_name(spec.dtype), "re-encode" if array.reason else "copy"
        return ArrayPlan(
            path, spec.shape, dtype, spec.chunks, spec.shards, files, size, mode, array.reason
        )

    schema = upload.draft.schema
    tally = upload.tally or _whole_tally(upload)
    return StorePlan(
        name=upload.record.name,
        config=upload.record.config,
        split=upload.record.split,
        path=upload.path,
        action=upload.action,
        convention=schema.convention,
        row_dim=schema.dim,
        rows=schema.count,
        rows_before=upload.rows_before,
        layout="zip" if upload.layout.zips else "shards",
        layout_reason=upload.layout.why_zipped,
        arrays=list(map(array_plan, upload.draft.arrays)),
        rows_added=tally.added,
        rows_replaced=tally.replaced,
        rows_skipped=tally.skipped,
    )


def _whole_tally(upload: StoreUpload) -> RowCounts:
    """For a store that is sent as a whole, whose rows are not compared."""
    before, after = upload.rows_before, upload.draft.schema.count
    if not upload.moves:
        return RowCounts(skipped=after)
    return RowCounts(added=max(after - before, 0), replaced=min(before, after))


def _load_line(repo: Repo, upload: StoreUpload, ranges: Collection[str]) -> str:
    config, split, _ = upload.key
    split = split if split in ranges else next(iter(ranges), split)
    arguments = [json.dumps(repo.label, ensure_ascii=False)]
    if config != DEFAULT_CONFIG:
        arguments.append(f'"{config}"')
    if split != DEFAULT_SPLIT:
        arguments.append(f'split="{split}"')
    if repo.revision not in (None, "main"):
        arguments.append(f"revision={json.dumps(repo.revision)}")
    if repo.remote:
        arguments.append("streaming=True")
    return f"hubzarr.load({', '.join(arguments)})"
