"""The Parquet tables that the Hub's viewer shows, and the configs that name them."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from hubzarr._common.text import clip, counted, unique
from hubzarr.arrays.summaries import Summary
from hubzarr.card import arrow
from hubzarr.card.distributions import label_counts, ranked
from hubzarr.card.overview import ArrayFacts, Overview, arrays_of
from hubzarr.card.previews import Preview, grown, make_preview
from hubzarr.errors import DataError
from hubzarr.indexing.choices import SplitKey
from hubzarr.indexing.ranges import names_in
from hubzarr.indexing.statistics.accounts import COMMONEST

# The viewer's limits.
_MAX_CONFIGS = 100  # it shows more, but writes snippets for no more
_MAX_SPLITS = 30  # of one config

ARRAYS_FILE = "viewer/arrays.parquet"

Earlier = Mapping[SplitKey, tuple[bytes, range]]
"""A split's preview as the repo has it, and the rows outside which the split is as it was."""


@dataclass
class Tables:
    """The viewer's Parquet files, with the configs that name them."""

    files: dict[str, bytes] = field(default_factory=dict)
    configs: list[dict[str, Any]] = field(default_factory=list)
    previews: dict[SplitKey, Preview] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def build_tables(overview: Overview, reserved: Collection[str], earlier: Earlier) -> Tables:
    """Write the tables, at paths that are not ``reserved``. ``earlier`` ones are used again."""
    tables, splits = Tables(), overview.splits
    arrays = [array for split in overview.stored for array in arrays_of(split)]
    if not arrays:
        return tables
    # In lower case, for the file systems that ignore it.
    stems = {p.lower().removesuffix(".parquet") for p in reserved if p.startswith("viewer/")}
    config_names: set[str] = set()

    def add(config: str, parts: dict[str, bytes], **options: bool) -> None:
        config = unique(config, config_names)
        data_files = []
        for split, table in parts.items():
            stem = config + split.removeprefix("preview") if len(parts) > 1 else config
            path = unique(f"viewer/{stem.lower()}", stems) + ".parquet"
            tables.files[path] = table
            data_files.append({"split": split, "path": path})
        tables.configs.append({"config_name": config, **options, "data_files": data_files})

    # As the default, it keeps load_dataset(repo) from passing the sample off as the data.
    add("arrays", {"arrays": arrow.parquet(_arrays_table(arrays, overview))}, default=True)

    for config, by_split in _previews(overview, tables, earlier).items():
        name = _config_name(overview, config)
        first, *others = (preview.table.schema for preview in by_split.values())
        if all(schema.equals(first) for schema in others):
            alone = sum(split.config == config for split in splits) == 1
            taken: set[str] = set()
            parts = {
                "preview" if alone else unique(f"preview_{_word(split)}", taken): preview.file
                for split, preview in by_split.items()
            }
            add(name, parts)
        else:  # `datasets` casts all the splits of a config to the same columns
            for split, preview in by_split.items():
                add(f"{name}_{_word(split)}", {"preview": preview.file})
    return tables


def _config_name(overview: Overview, config: str) -> str:
    return f"preview_{_word(config)}" if overview.several_configs else "preview"


def preview_paths(overview: Overview, configs: Sequence[Any]) -> dict[tuple[str, str], str]:
    """Where a card with our tables for these same splits has each preview, if that is clear."""
    paths = {
        (config["config_name"], file.get("split")): file.get("path")
        for config in configs
        for file in config["data_files"]
        if isinstance(file, dict)
    }
    owners = defaultdict(list)
    for split in overview.splits:
        name, word = _config_name(overview, split.config), _word(split.name)
        alone = sum(other.config == split.config for other in overview.splits) == 1
        for place in (
            (name, "preview" if alone else f"preview_{word}"),
            (f"{name}_{word}", "preview"),
        ):
            owners[place].append((split.config, split.name))
    return {
        keys[0]: str(paths[at]) for at, keys in owners.items() if len(keys) == 1 and at in paths
    }


def _previews(
    overview: Overview, tables: Tables, earlier: Earlier
) -> dict[str, dict[str, Preview]]:
    previews: dict[str, dict[str, Preview]] = defaultdict(dict)
    skipped = 0
    for split in overview.splits:
        siblings = previews.get(split.config, ())
        if len(tables.previews) == _MAX_CONFIGS - 1 or len(siblings) == _MAX_SPLITS:
            skipped += 1
            continue
        file, changed = earlier.get(split.key, (b"", range(0)))
        kept = Preview.parse(file) if file else None
        preview = kept and grown(overview, split, kept, changed)
        if preview := preview or make_preview(overview, split, tables.notes):
            previews[split.config][split.name] = tables.previews[split.key] = preview
    if skipped:
        tables.notes.append(
            f"There is no preview of {counted(skipped, 'split')}: the viewer has room for "
            f"{_MAX_SPLITS} in a config and {_MAX_CONFIGS - 1} in all."
        )
    return previews


def _arrays_table(arrays: Sequence[ArrayFacts], overview: Overview) -> pa.Table:
    names = {split.key: ", ".join(names_in(split)) for split in overview.stored}
    dims = [array.spec.dim_names for array in arrays]
    columns = {
        "config": arrow.strings([array.store.config for array in arrays]),
        "split": arrow.strings([names[array.store.key[:2]] for array in arrays]),
        "store": arrow.strings([array.store.name for array in arrays]),
        "path": arrow.strings([array.path for array in arrays]),
        "rows": arrow.integers([array.rows for array in arrays]),
        "shape": arrow.shapes([array.spec.shape for array in arrays]),
        "dtype": arrow.strings([clip(array.dtype) for array in arrays]),
        "dims": arrow.lists(dims, arrow.strings([name for names in dims for name in names])),
        "chunks": arrow.shapes([array.spec.chunks for array in arrays]),
        "shards": arrow.shapes([array.spec.shards for array in arrays]),
        "files": arrow.integers([len(array.file_sizes) for array in arrays]),
        "bytes": arrow.integers([sum(array.file_sizes) for array in arrays]),
        "units": arrow.strings([clip(array.units) for array in arrays]),
        "description": arrow.strings([clip(array.description) for array in arrays]),
    }
    if any(summaries := [*map(_summary, arrays)]):
        columns |= _statistics_columns(arrays, summaries)
    return pa.Table.from_arrays([*columns.values()], names=[*columns])


def _summary(array: ArrayFacts) -> Summary | None:
    """That of its store's column if this one array holds all of that, or else of its image."""
    if not array.column:
        return None
    recipe = array.store.schema.columns[array.column]
    lone_image = len(recipe.images) == 1 and recipe.images[0]
    holder = lone_image.levels[0] if lone_image else recipe.paths.get("data", recipe.array)
    with suppress(DataError):
        if kept := array.store.statistics.get():
            spans = kept.spans(array.column) if array.path == holder else None
            return Summary.total(spans) if spans else kept.image(array.path)
    return None


def _commonest(array: ArrayFacts, summary: Summary) -> list[tuple[str, int]]:
    with suppress(DataError):
        if summary.tally.counts is None and array.column and (kept := array.store.statistics.get()):
            return ranked(kept.commonest(array.column))
    return label_counts(summary)[:COMMONEST]


def _statistics_columns(
    arrays: Sequence[ArrayFacts], summaries: Sequence[Summary | None]
) -> dict[str, pa.Array]:
    every = [summary.statistics() if summary else None for summary in summaries]
    numbers = [each if each and each.mean is not None else None for each in every]  # not times
    labels = [
        _commonest(array, summary) or None if summary else None
        for array, summary in zip(arrays, summaries, strict=True)
    ]
    pairs = [pair for own in labels for pair in own or ()]
    fields = {
        "label": arrow.strings([clip(label, 60) for label, _ in pairs]),
        "count": arrow.integers([count for _, count in pairs]),
    }
    return {
        "column": arrow.strings([array.column for array in arrays]),
        "count": arrow.integers([each.count if each else None for each in every]),
        "missing": arrow.integers([each.missing if each else None for each in every]),
        **{
            name: arrow.floats([each and getattr(each, name) for each in numbers])
            for name in ("min", "max", "mean", "std")
        },
        "commonest": arrow.lists(labels, arrow.structs(pairs, fields)),
    }


def _word(name: str) -> str:
    """Spell a name so that it is valid in a config, a split and a file name."""
    return re.sub(r"[^A-Za-z0-9]+", "_", name)[:60]
