"""Lay uploads out within a repo's limits."""

from collections.abc import Sequence
from dataclasses import replace

from hubzarr._common.threads import CORES, gather
from hubzarr.arrays.grid import ceil_div
from hubzarr.card.repo_files import has_preview
from hubzarr.indexing.choices import CHOICES_FILE, Choices
from hubzarr.indexing.model import PAGE_FOLDER
from hubzarr.indexing.ordering import ORDER_FILE
from hubzarr.indexing.snapshot import Snapshot
from hubzarr.storage.attributes import ATTRIBUTES_FILE
from hubzarr.storage.repo import INDEX_FILE
from hubzarr.write.draft_arrays import DraftArray
from hubzarr.write.layout import fit
from hubzarr.write.measuring.keeping import are_wanted
from hubzarr.write.options import Options
from hubzarr.write.statistics import Chosen, ledger_paths
from hubzarr.write.uploads import StoreUpload

_PAGE_BYTES = 250_000


def lay_out(
    uploads: Sequence[StoreUpload], snapshot: Snapshot, options: Options, chosen: Chosen
) -> tuple[list[StoreUpload], set[str]]:
    """The uploads with their layouts, and all the paths that the repo will then hold."""
    gather(
        DraftArray.expected_bytes, [a for u in uploads for a in u.draft.arrays.values()], CORES + 1
    )
    around = _surroundings(uploads, snapshot, options, chosen)
    outlines, pages = [upload.outline for upload in uploads], 0
    while True:
        layouts = fit(outlines, options.shard_size, options.max_files - len(around) - pages)
        laid_out = [replace(u, layout=layout) for u, layout in zip(uploads, layouts, strict=True)]
        needed, files = _pages(laid_out, snapshot), sum(layout.files for layout in layouts)
        if needed <= pages or len(around) + needed + files <= options.max_files:
            break
        pages = needed
    around |= {f"{PAGE_FOLDER}/{number}" for number in range(needed)}
    return laid_out, around.union(*(upload.paths for upload in laid_out))


def _surroundings(
    uploads: Sequence[StoreUpload], snapshot: Snapshot, options: Options, chosen: Chosen
) -> set[str]:
    """The paths that the repo will hold besides those written for these stores."""
    had_preview = has_preview(snapshot.readme)  # fails now on a card that we could not merge into
    preview = had_preview is not False if options.preview is None else options.preview
    git_like = snapshot.repo.git_like
    preview = preview if git_like else bool(options.preview)
    paths = set(snapshot.sizes) - {CHOICES_FILE}
    paths |= {CHOICES_FILE} if any(chosen.values()) else set()
    paths |= {ORDER_FILE} if _reorders(uploads, snapshot) else set()
    for upload in uploads:
        paths.difference_update(snapshot.zarr_files(f"{upload.base}.zarr"))
        paths.difference_update(upload.old.all_files() if upload.old else ())
        paths |= upload.kept.keys()
    paths |= {INDEX_FILE, "README.md", *([ATTRIBUTES_FILE] if git_like else [])}
    paths |= ledger_paths(uploads, snapshot) if are_wanted(options.stats, snapshot) else set()
    kinds = (".parquet", ".svg")  # the arrays, a preview of each split and a picture
    tables = {path for path in paths if path.startswith("viewer/") and path.endswith(kinds)}
    splits = {entry.key[:2] for entry in snapshot.entries} | {upload.key[:2] for upload in uploads}
    previews = sum(len(chosen.get(split, Choices()).ranges) or 1 for split in splits)
    return paths | {f"viewer/{k}" for k in range(len(tables), 2 + previews) if preview}


def _reorders(uploads: Sequence[StoreUpload], snapshot: Snapshot) -> bool:
    """Whether an update makes a store whose place is before one that is there."""
    new = {u.key[:2]: u.draft.schema.extent for u in uploads[::-1] if u.by_coordinate and not u.old}
    pairs = ((new.get(entry.key[:2]), entry.extent) for entry in snapshot.entries)
    return any(ours and theirs and ours < theirs for ours, theirs in pairs)


def _pages(uploads: Sequence[StoreUpload], snapshot: Snapshot) -> int:
    """At most about this many more pages will the index have."""
    files = [
        [array.files(u.layout.counts[p]) for p, array in u.outline.arrays.items()] for u in uploads
    ]
    size = sum(1500 + 500 * len(counts) + 300 * sum(counts) for counts in files)
    paged_arrays = [n for counts in files if sum(counts) > 600 for n in counts if n > 32]
    pages = sum(ceil_div(shards, 2000) for shards in paged_arrays)
    if size + snapshot.sizes.get(INDEX_FILE, 0) > _PAGE_BYTES:
        pages += 3 + size // _PAGE_BYTES
    return pages
