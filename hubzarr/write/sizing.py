"""Lay stores out within a destination's limits, and sum the result up as a plan."""

import json
import math
from collections import Counter
from collections.abc import Sequence

from hubzarr import limits
from hubzarr._common.paths import ancestors, parent
from hubzarr._common.text import format_size
from hubzarr.arrays.dtypes import dtype_name
from hubzarr.arrays.grid import ceil_div
from hubzarr.card.presenting import dask_chunks
from hubzarr.errors import DataError
from hubzarr.indexing.model import DEFAULT_CONFIG, DEFAULT_SPLIT, INDEX_FILE, PAGE_FOLDER
from hubzarr.storage.repo import ATTRIBUTES_FILE, Destination, State
from hubzarr.stores.inputs import Source
from hubzarr.write.committing import Holdings
from hubzarr.write.layout import fit
from hubzarr.write.options import Options
from hubzarr.write.placing import Intent
from hubzarr.write.plan import ArrayPlan, Plan, StorePlan
from hubzarr.write.sending import in_jobs
from hubzarr.write.uploads import StoreUpload, outline_of

COSTLY_ROW_BYTES = 64 * 10**6
_DEFAULT_MEMORY = 256 * 10**6
_PAGE_BYTES = 250_000
_MOST_WARNINGS = 10


def _surroundings(state: State, intents: Sequence[Intent], preview: bool) -> set[str]:
    """The paths that the destination will hold besides those written for these stores."""
    holdings, paths = Holdings(state), set(state.survey.sizes)
    for intent in intents:
        paths.difference_update(holdings.zarr_files(f"{intent.base}.zarr"))
        paths.difference_update(intent.old.all_files() if intent.old else ())
        paths |= intent.kept.keys()
    paths |= {INDEX_FILE, "README.md", ATTRIBUTES_FILE}
    tables = {path for path in paths if path.startswith("viewer/") and path.endswith(".parquet")}
    splits = {store.key[:2] for store in state.stores} | {intent.key[:2] for intent in intents}
    return paths | {f"viewer/{k}" for k in range(len(tables), 1 + len(splits)) if preview}


def _pages(stores: Sequence[StoreUpload], state: State) -> int:
    """At most about this many more pages will the index have."""
    files = [[array.files(s.layout.counts[p]) for p, array in s.footprints.items()] for s in stores]
    size = sum(1500 + 500 * len(counts) + 300 * sum(counts) for counts in files)
    paged_arrays = [n for counts in files if sum(counts) > 600 for n in counts if n > 32]
    pages = sum(ceil_div(shards, 2000) for shards in paged_arrays)
    if size + state.survey.sizes.get(INDEX_FILE, 0) > _PAGE_BYTES:
        pages += 3 + size // _PAGE_BYTES
    return pages


def lay_out(
    state: State, intents: Sequence[Intent], options: Options, preview: bool
) -> tuple[list[StoreUpload], set[str]]:
    """The planned stores, and all the paths that the destination will then hold."""
    around = _surroundings(state, intents, preview)
    outlines = [outline_of(intent.draft, intent.old, options.append) for intent in intents]
    pages = 0
    while True:
        layouts = fit(outlines, options.shard_size, options.max_files - len(around) - pages)
        stores = [
            StoreUpload(
                intent.draft, layout, intent.choices, intent.base, intent.kept, outline.arrays
            )
            for intent, layout, outline in zip(intents, layouts, outlines, strict=True)
        ]
        needed, files = _pages(stores, state), sum(layout.files for layout in layouts)
        if needed <= pages or len(around) + needed + files <= options.max_files:
            break
        pages = needed
    paths = around | {f"{PAGE_FOLDER}/{number}" for number in range(needed)}
    for store in stores:
        paths |= {*store.documents, *(task.path for task in store.tasks)}
    return stores, paths


def _fullest_folder(label: str, paths: set[str]) -> tuple[str, int]:
    folders = set(map(parent, paths))
    entries = paths.union(folders, *map(ancestors, folders))
    counts = Counter(map(parent, entries - {""}))
    folder = min(counts, key=lambda name: (-counts[name], name))
    if counts[folder] > limits.FOLDER_ENTRIES:
        raise DataError(
            f"Nothing was sent: the folder {folder or '(root)'} of {label} would hold "
            f"{counts[folder]:,} entries, past the Hub's {limits.FOLDER_ENTRIES:,}. Move files "
            "out of it, or upload under another --name."
        )
    return folder, counts[folder]


def _advice(store: StoreUpload) -> list[str]:
    draft, notes = (
        store.draft,
        [f"{store.choices.name}: {note}" for note in store.draft.schema.notes],
    )
    stored, decoded, longest = 0.0, 0, 1
    for recipe in draft.schema.columns.values():
        if (array := draft.arrays.get(recipe.paths.get("array", "/"))) and len(array.ids):
            chunks = array.spec.grid.size // array.spec.grid.counts[array.axis]
            cost = array.stored_bytes / len(array.ids) * min(chunks, len(array.ids))
            longest = array.spec.chunks[array.axis] if 2 * cost > stored else longest
            stored, decoded = stored + cost, decoded + chunks * array.spec.chunk_bytes
    if stored > COSTLY_ROW_BYTES or decoded > _DEFAULT_MEMORY:
        remedy = f"Pass --chunks {draft.schema.dim}=1, or another short length"
        if longest == 1:
            remedy = "Read it with patches(), and pass --chunks to tile its other dimensions"
        notes.append(
            f"Reading one row of {store.choices.name} will download {format_size(stored)} and "
            f"decode {format_size(decoded)}. {remedy}."
        )
    if chunks_option := dask_chunks(store.specs.values(), draft.schema.dim):
        notes.append(
            f"To fit --max-files, shards of {store.choices.name} decode to more than 512 MB, and "
            f"stock xarray makes each one Dask task. Open it with chunks={chunks_option}."
        )
    return notes


def _store_plan(intent: Intent, store: StoreUpload) -> StorePlan:
    arrays = []
    for path, array in store.draft.arrays.items():
        spec, files = store.specs[path], store.footprints[path].files(store.layout.counts[path])
        size = array.stored_bytes + (files * spec.sharding.table_bytes if spec.sharding else 0)
        mode = "re-encode" if array.reason else "copy"
        arrays.append(
            ArrayPlan(
                path,
                spec.shape,
                dtype_name(spec.dtype),
                spec.chunks,
                spec.shards,
                files,
                size,
                mode,
                array.reason,
            )
        )
    rows = store.draft.schema
    return StorePlan(
        name=store.choices.name,
        config=store.choices.config,
        split=store.choices.split,
        path=store.place.path,
        action=intent.action,
        convention=rows.convention,
        row_dim=rows.dim,
        rows=rows.count,
        layout="zip" if store.layout.zips else "shards",
        layout_reason=store.layout.why_zipped,
        arrays=arrays,
    )


def load_line(target: str, config: str, split: str, revision: str | None, on_hub: bool) -> str:
    arguments = [json.dumps(target, ensure_ascii=False)]
    if config != DEFAULT_CONFIG:
        arguments.append(f'"{config}"')
    if split != DEFAULT_SPLIT:
        arguments.append(f'split="{split}"')
    if revision not in (None, "main"):
        arguments.append(f"revision={json.dumps(revision)}")
    if on_hub:
        arguments.append("streaming=True")
    return f"hubzarr.load({', '.join(arguments)})"


def summarize(
    destination: Destination,
    state: State,
    sources: Sequence[Source],
    intents: Sequence[Intent],
    stores: Sequence[StoreUpload],
    paths: set[str],
    notes: Sequence[str],
) -> Plan:
    moving = [
        store for intent, store in zip(intents, stores, strict=True) if intent.action != "unchanged"
    ]
    tasks = [task for store in moving for task in store.tasks]
    documents = [data for store in moving for data in store.documents.values()]
    operations = len(tasks) + len(documents) + len(state.survey.sizes.keys() - paths) + 4
    if operations > limits.COMMIT_OPERATIONS:  # then metadata is taken down first
        operations += (
            sum(len(s.documents) for i, s in zip(intents, stores, strict=True) if i.old) + 1
        )
    new_rules = state.attributes_for([*paths]) is not None
    jobs = sorted(sum(task.size for task in job) for job in in_jobs(tasks))
    folder, entries = _fullest_folder(destination.label, paths)
    advice = [note for store in stores for note in _advice(store)]
    if (more := len(advice) - _MOST_WARNINGS) > 0:
        advice[_MOST_WARNINGS:] = [f"There are {more:,} more such warnings."]
    config, split, _ = intents[0].key
    return Plan(
        target=destination.label,
        url=destination.url,
        load=load_line(
            destination.label, config, split, destination.revision, destination.url is not None
        ),
        stores=list(map(_store_plan, intents, stores)),
        files_before=sum(source.store.count_files() for source in sources),
        files_after=len(paths),
        fullest_folder=folder,
        fullest_folder_entries=entries,
        bytes=sum(jobs) + sum(map(len, documents)),
        commits=math.ceil(operations / limits.COMMIT_OPERATIONS) + new_rules if moving else 0,
        scratch_bytes=sum(jobs[-destination.workers :] if destination.url else jobs),
        warnings=[*notes, *advice],
    )
