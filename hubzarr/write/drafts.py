"""A source in v3 form, before it has shards or a place in a repo."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from hubzarr._common.paths import ancestors, as_folder, basename
from hubzarr._common.text import listed
from hubzarr._common.threads import gather
from hubzarr.errors import DataError, UsageError
from hubzarr.indexing.conventions import describe
from hubzarr.indexing.schema import Schema
from hubzarr.stores.reading import ZarrArray
from hubzarr.stores.scanning import Scanner
from hubzarr.stores.sources import Source, width_for
from hubzarr.stores.store import Store
from hubzarr.write import episodes, groups
from hubzarr.write.combining import by_name, combine
from hubzarr.write.draft_arrays import DraftArray
from hubzarr.write.options import Options, Rechunk
from hubzarr.write.restating import restate

_GIT_RULES = (".gitattributes", ".gitignore")  # they would decide how, and whether, shards are kept
_SHARD_KEY = re.compile(r"c(/[0-9]+)*")
_UNPORTABLE = re.compile(r"[\x00-\x1f\ud800-\udfff]")  # control characters, or not UTF-8


@dataclass(frozen=True, eq=False, kw_only=True)
class Draft(Store[DraftArray]):
    """A source as it will be in v3, with its rows."""

    schema: Schema
    origin: Store[ZarrArray] | None = None  # what it was drafted from, if that is one source


def make_draft(store: Store[DraftArray], row_dim: str | int | None) -> Draft:
    """Work out the rows of drafted arrays."""
    schema = describe(store, row_dim)
    axes = schema.axes()
    turned = {
        path: array if axes.get(path, array.axis) == array.axis else replace(array, axis=axes[path])
        for path, array in store.arrays.items()
    }
    return Draft(
        store.label,
        store.groups,
        turned,
        side_files=store.side_files,
        format_version=store.format_version,
        schema=schema,
    )


def row_dim_of(source: Source, options: Options) -> str | int | None:
    """The user's choice now, or else the one recorded with a store that hubzarr wrote."""
    return source.record.row_dim if options.row_dim is None and source.record else options.row_dim


def draft_sources(
    scanner: Scanner, sources: Sequence[Source], options: Options
) -> dict[Source, Draft]:
    """Refuse here whatever cannot be packed, before anything is written."""
    sources = combine(sources, options.join, options.row_dim)
    sources = by_name(sources) if options.update else sources
    width = width_for(sources)
    drafts = gather(lambda s: draft_of(s, _opened(scanner, s, options), options), sources, width)
    _require_known_dims(drafts, options.chunks)
    return dict(zip(sources, drafts, strict=True))


def _opened(scanner: Scanner, source: Source, options: Options) -> Store[ZarrArray]:
    store = source.open(scanner)
    if not (found := episodes.find(store)):
        return store
    if options.row_dim == episodes.STEP:
        return episodes.joined(store, found)
    advice = (
        f"{store.label} has a group for each of {len(found):,} episodes or runs, which are not "
        f"rows. Pass --row-dim {episodes.STEP} to lay them end to end."
    )
    is_news = options.row_dim is None and len(found) > 2
    return replace(store, warnings=[*store.warnings, advice]) if is_news else store


def draft_of(source: Source, store: Store[ZarrArray], options: Options) -> Draft:
    if store.unreadable:
        first, *others = store.unreadable.values()
        more = f" {len(others)} more cannot be read either: {listed([*store.unreadable][1:])}."
        raise DataError(str(first) + (more if others else ""))
    ome_dims = groups.ome_dimensions(store)

    axes = describe(store, row_dim_of(source, options)).axes() if store.converted else {}

    def draft_array(path: str) -> tuple[str, DraftArray]:
        return path, restate(store, path, ome_dims.get(path), axes.get(path), options)

    arrays = dict(gather(draft_array, [*store.arrays], width_for([source])))
    side_files = {
        p: file for p, file in sorted(store.side_files.items()) if basename(p) not in _GIT_RULES
    }
    drafted = Store(
        store.label,
        groups.group_documents(store),
        arrays,
        side_files=side_files,
        format_version=store.format_version,
    )
    _require_free_paths(drafted)
    return replace(
        make_draft(drafted, row_dim_of(source, options)), warnings=store.warnings, origin=store
    )


def _require_free_paths(draft: Store[DraftArray]) -> None:
    for path in (*draft.groups, *draft.arrays, *draft.side_files):
        if _UNPORTABLE.search(path) or basename(path) == "zarr.json":
            raise DataError(f"In {draft.label}, {path!r} is no valid name in a repo. Rename it.")
    for path in draft.side_files:
        array = next((folder for folder in ancestors(path) if folder in draft.arrays), None)
        if array is not None and _SHARD_KEY.fullmatch(path.removeprefix(as_folder(array))):
            raise DataError(
                f"{draft.label}/{path} is no chunk of its array, but lies where a shard will. "
                "Move it away."
            )


def _require_known_dims(drafts: Sequence[Draft], rechunk: Rechunk) -> None:
    specs = [array.spec for draft in drafts for array in draft.arrays.values()]
    known = {key: None for spec in specs for pair in enumerate(spec.dim_names) for key in pair}
    if unknown := [key for key in rechunk if key not in known]:
        names = [key for key in known if isinstance(key, str)]
        raise UsageError(
            f"--chunks names the dimension {unknown[0]!r}, which no array has. "
            f"Use {listed(names)}, or the number of an axis."
        )
