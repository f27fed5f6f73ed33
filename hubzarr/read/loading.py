"""What ``load`` does before it hands a dataset over."""

from collections.abc import Sequence

import numpy as np

from hubzarr._common.progress import byte_bar
from hubzarr._common.threads import gather
from hubzarr.errors import DataError, warn
from hubzarr.indexing import ranges
from hubzarr.indexing.agreement.labels import labels_of
from hubzarr.indexing.agreement.members import Member
from hubzarr.indexing.model import Entry, Split
from hubzarr.indexing.schema import Schema
from hubzarr.indexing.snapshot import Snapshot
from hubzarr.read.query import Query
from hubzarr.storage.tree import Tree


def tell_what_is_missing(query: Query, chose_columns: bool) -> None:
    table, encodings = query.table, {column.encoding for column in query.schema.values()}
    notes = table.first.entry.schema.notes
    if notes and not encodings:
        raise DataError(f"{table.label} has no column that can be read. {' '.join(notes[:5])}")
    for note in () if chose_columns else notes:
        warn(note)
    if table.decode and table.first.entry.schema.format_version == 1:
        _warn_of_guessed_epochs(table.first.entry.schema)
    if not table.decode and table.split.store_count > 1 and encodings & {"cf", "categorical"}:
        warn("With decode=False, each store's values keep its own units, scales and codes.")


def _warn_of_guessed_epochs(schema: Schema) -> None:
    for name, recipe in (schema.columns | schema.static).items():
        if (dates := recipe.dates) and not dates.is_certain:
            warn(
                f"The dates of {name!r} may be wrong: an earlier hubzarr took the epoch of "
                f"{dates.text!r} for {dates.origin.isoformat()}. Pass decode=False for the "
                "stored numbers, or upload the stores into a new repo."
            )


def download(snapshot: Snapshot, split: Split, columns: Sequence[str] | None) -> None:
    """Fetch the files of these columns and of what orders the rows; with None, of everything."""
    wanted: dict[tuple[Tree, str], tuple[Entry, int]] = {}
    snapshot.check_together(entries := split.stores())
    held = ranges.rows_by_store(split)
    for entry, rows in zip(entries, held, strict=True):
        store, files, schema = snapshot.open(entry), entry.all_files(), entry.schema
        recipes = [*schema.columns.values(), *schema.static.values()]
        if columns is not None:
            names = (*columns, schema.coordinate, "episode")
            recipes = [schema.columns[name] for name in names if name in schema.columns]
            if split.choices.join != "exact":  # what aligns them, or stands in for them
                labels = (each.static for each in labels_of(Member.of_entry(entry, None)).values())
                recipes += [schema.static[n] for n in (*labels, *columns) if n in schema.static]
        for recipe in recipes:
            for path in recipe.arrays:
                array, pieces = store.arrays[path], entry.arrays[path].pieces()
                for cell, blob in array.blobs.all().items():
                    span = pieces[cell].rows if recipe.shape else None
                    if span is None or np.ptp(rows.rank(np.array(span))):
                        wanted[array.tree, blob.path] = entry, files[blob.path].size
    with byte_bar("Downloading", sum(size for _, size in wanted.values())) as advance:

        def fetch(item: tuple[Tree, str]) -> None:
            (tree, path), (entry, size) = item, wanted[item]
            tree.read(path, 0, 0)
            snapshot.require_current(entry)  # or a long download could be in vain
            advance(size)

        gather(fetch, list(wanted), 8)
    for entry in entries:
        snapshot.require_current(entry)
