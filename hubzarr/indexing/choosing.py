"""Choose a split or a store from an index."""

import itertools
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from hubzarr._common import jsonio
from hubzarr._common.text import listed, natural_key
from hubzarr.arrays.runs import Runs
from hubzarr.errors import DataError, UnknownNameError, UsageError, warn
from hubzarr.indexing import ranges
from hubzarr.indexing.agreement.members import Member
from hubzarr.indexing.agreement.refusing import objection, other_modes
from hubzarr.indexing.assembling import as_chosen
from hubzarr.indexing.choices import ALL, Choices, Mode
from hubzarr.indexing.model import DEFAULT_CONFIG, DEFAULT_SPLIT, Entry, Index, Split
from hubzarr.indexing.naming import matching, named, tidy
from hubzarr.indexing.snapshot import Snapshot

DataFiles = str | Sequence[str] | Mapping[str, str | Sequence[str]]


def choose_split(index: Index, snapshot: Snapshot, config: str | None, split: str | None) -> Split:
    label = snapshot.repo.label
    splits = _by_name(index, label, config)
    if split != ALL or ALL in splits:
        name = _choose(label, "split", [*splits], split, DEFAULT_SPLIT)
        return ranges.part_of(splits[name], name)
    parts = [ranges.part_of(each, ALL) for each in {s.key: s for s in splits.values()}.values()]
    mode = _mode_of(parts)
    if len(parts) > 1:
        entries = [entry for part in parts for entry in part.stores()]
        _require_together(entries, mode, snapshot, "Load the splits one by one.")
    return _one_after_another(parts, mode, snapshot)


def _one_after_another(parts: Sequence[Split], mode: Mode, snapshot: Snapshot) -> Split:
    if len(parts) == 1:
        return parts[0]
    entries = [entry for part in parts for entry in part.stores()]
    whole = as_chosen(Split.of(parts[0].config, ALL, entries), Choices(mode), snapshot.open)
    if all(part.selection is None for part in parts):
        return whole
    starts = itertools.accumulate((entry.rows for entry in entries), initial=0)
    held = (rows for part in parts for rows in ranges.rows_by_store(part))
    rows = Runs.concatenate(map(Runs.shifted, held, starts)).merged()
    digest = jsonio.fingerprint([part.digest for part in parts])
    return replace(whole, selection=rows, digest=digest)


def _by_name(index: Index, label: str, config: str | None) -> dict[str, Split]:
    """The splits of a config. One that is divided goes by the name of each of its ranges."""
    configs = list(dict.fromkeys(each.config for each in index.splits))
    if not configs:
        raise DataError(
            f"{label} holds no finished Zarr store. Upload one, or run an interrupted upload again."
        )
    config = _choose(label, "config", configs, config, DEFAULT_CONFIG)
    return {name: s for s in index.splits if s.config == config for name in ranges.names_in(s)}


def _choose(label: str, noun: str, names: list[str], wanted: str | None, default: str) -> str:
    if wanted is None and len(names) == 1:
        return names[0]
    if wanted is None and default not in names:
        raise UsageError(f"{label} has several {noun}s: pass {noun}= one of {listed(names, 30)}.")
    if wanted is not None and wanted not in names:
        raise UnknownNameError(f"{label} has no {noun} {wanted!r}. It has {listed(names, 30)}.")
    return default if wanted is None else str(wanted)


def _mode_of(splits: Iterable[Split]) -> Mode:
    """Splits are joined with each other as the first that says so is joined within."""
    return next((s.choices.join for s in splits if s.choices.join != "exact"), "exact")


def _require_together(entries: Sequence[Entry], mode: Mode, snapshot: Snapshot, way: str) -> None:
    members = [Member.of_entry(entry, snapshot.open) for entry in entries]
    if problem := objection(members, mode):
        modes = other_modes(members, mode)
        other = f" Or run `hubzarr index` with {modes}." if modes else ""
        raise DataError(f"{problem} {way}{other}")


def choose_store(
    index: Index, label: str, config: str | None, split: str | None, name: str | None
) -> Entry:
    """The store of this name, or the split's only one."""
    found = [] if name is None else named(name, index.stores(config, split))
    if len(found) == 1 and not (split and index.chosen):
        return found[0]
    splits = _by_name(index, label, config)
    if split is None and len({each.key for each in splits.values()}) == 1:
        parts = [next(iter(splits.values()))]
    elif split == ALL and ALL not in splits:
        parts = [*{each.key: each for each in splits.values()}.values()]
    else:
        chosen = _choose(label, "split", [*splits], split, DEFAULT_SPLIT)
        parts = [ranges.part_of(splits[chosen], chosen) if split else splits[chosen]]
    entries = [entry for part in parts for entry in part.stores()]
    found = entries if name is None else named(name, entries)
    if len(found) != 1:
        problem = "several stores" if found else f"no store {name!r}"
        raise (UsageError if found else UnknownNameError)(
            f"{label} has {problem}: pass store= one of {listed(entry.name for entry in entries)}."
        )
    if parts[0].selection is not None:
        held = len(ranges.rows_by_store(parts[0])[entries.index(found[0])])
        if held < found[0].rows:
            warn(
                f"open_zarr gives all {found[0].rows:,} rows of {found[0].name!r}, of which the "
                f"split {split!r} has only {held:,}. Use open_xarray or load for the split."
            )
    return found[0]


def patterns_of(data_files: DataFiles | None, split: str | None) -> list[str]:
    if isinstance(data_files, Mapping):
        key = split or (next(iter(data_files)) if len(data_files) == 1 else DEFAULT_SPLIT)
        if key not in data_files:
            raise UnknownNameError(f"data_files has no split {key!r}. It has {listed(data_files)}.")
        data_files = data_files[key]
    if data_files is None:
        return []
    patterns = [data_files] if isinstance(data_files, str | os.PathLike) else list(data_files)
    if not patterns:
        raise UsageError("data_files is empty. Name a store, or leave it out.")
    return [tidy(os.fspath(pattern)) for pattern in patterns]


def choose_files(
    index: Index, snapshot: Snapshot, config: str | None, split: str | None, patterns: Sequence[str]
) -> Split:
    label, known = snapshot.repo.label, index.stores(config)
    found: dict[tuple[str, str, str], Entry] = {}
    for pattern in patterns:
        if not (matches := matching(pattern, known)):
            paths = sorted((entry.path for entry in known), key=natural_key)
            where = f"the config {config!r} of {label}" if config else label
            raise UnknownNameError(
                f"No store in {where} matches {pattern!r}. It has {listed(paths)}."
            )
        found |= {entry.key: entry for entry in matches}

    splits = {each.key: each for each in index.splits}
    names = {key: ranges.names_in(each) for key, each in splits.items()}
    anywhere = split is None or (split == ALL and not any(ALL in each for each in names.values()))
    entries = [entry for entry in found.values() if anywhere or split in names[entry.key[:2]]]
    if not entries and split == DEFAULT_SPLIT:  # what `datasets` calls any list of files
        entries = list(found.values())
    if not entries:
        raise UnknownNameError(
            f"No store that matches {listed(patterns)} is in the split {split!r}."
        )
    if len(entries) < len(found):
        warn(
            f"{len(found) - len(entries):,} of the stores that match are not in the split "
            f"{split!r}, and are left out. Leave out split= to read them all."
        )
    together = [splits[key] for key in dict.fromkeys(entry.key[:2] for entry in entries)]
    mode = _mode_of(together)
    if len(configs := sorted({entry.config for entry in entries})) > 1:
        why = objection([Member.of_entry(entry, snapshot.open) for entry in entries], mode)
        raise UsageError(
            f"{why or ''} The stores that match {listed(patterns)} belong to several configs: pass "
            f"config= one of {listed(configs)}, or a narrower pattern.".lstrip()
        )
    if len(together) > 1:  # those of one split are joined already
        way_out = "Load them apart, with split= or a narrower pattern."
        _require_together(entries, mode, snapshot, way_out)
    parts = []
    for home in together:
        own = Split.of(*home.key, [entry for entry in entries if entry.key[:2] == home.key])
        is_range = split in ranges.names_in(home) or (split == ALL and anywhere)
        parts.append(as_chosen(own, Choices(mode, home.choices.ranges * is_range), snapshot.open))
    if len(parts) > 1 and not any(part.choices.ranges for part in parts):  # as they were named
        return as_chosen(Split.of(*parts[0].key, entries), Choices(mode), snapshot.open)
    return _one_after_another([ranges.part_of(p, split or ALL) for p in parts], mode, snapshot)
