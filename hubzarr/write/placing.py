"""Decide what each draft is to the repo: a new store, a replacement or more rows, and where."""

import hashlib
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from hubzarr import limits
from hubzarr._common.paths import ancestors, as_folder, join, stem
from hubzarr._common.text import listed
from hubzarr.arrays.spec import NODE_FILES
from hubzarr.errors import UsageError, warn
from hubzarr.indexing import grouping
from hubzarr.indexing.agreement.members import Member
from hubzarr.indexing.choices import Choices
from hubzarr.indexing.model import DEFAULT_CONFIG, DEFAULT_SPLIT, Entry
from hubzarr.indexing.snapshot import Snapshot
from hubzarr.storage.repo import Repo
from hubzarr.stores.record import FORMAT_VERSION, SUFFIX, ZIP_FOLDER, Record
from hubzarr.stores.sources import Source
from hubzarr.write.broadcasting import broadcast
from hubzarr.write.drafts import Draft, draft_of, row_dim_of
from hubzarr.write.growing.appending import append
from hubzarr.write.growing.updating import update
from hubzarr.write.options import Options, is_valid_name
from hubzarr.write.replacing import over_unindexed, taken
from hubzarr.write.uploads import StoreUpload

_ROOMY_FOLDER = limits.FOLDER_ENTRIES * 9 // 10


def place(
    drafts: Mapping[Source, Draft], snapshot: Snapshot, options: Options
) -> list[StoreUpload]:
    if any(name in snapshot.sizes for name in NODE_FILES):
        raise UsageError(
            f"{snapshot.repo.label} is itself a Zarr store, so no other can go into it. "
            "Choose another place."
        )
    if options.append:
        uploads = [_append(drafts, snapshot, options)]
    elif options.update:
        uploads = _update(drafts, snapshot, options)
    else:
        uploads = _add(drafts, snapshot, options)
    uploads = _with_paths(uploads, snapshot)
    _require_free(uploads, drafts, snapshot, options)
    return uploads


def _name(given: str) -> str:
    name = given.removesuffix(".zarr")
    if not is_valid_name(name):
        raise UsageError(
            f"{given!r} cannot name a store: no part of a name may be empty or start with '.'. "
            "Pass another --name."
        )
    return name


def _splits(
    drafts: Mapping[Source, Draft], snapshot: Snapshot, options: Options
) -> dict[Source, tuple[str, str]]:
    """Several stores taken from one repo keep the configs and splits that they have there."""
    places = dict.fromkeys(drafts, (DEFAULT_CONFIG, DEFAULT_SPLIT))
    foreign = {
        source: Member.of_store(source.name, draft, draft.schema)
        for source, draft in drafts.items()
        if source.keeps_split and not source.record
    }
    names = {source.name for source in foreign}  # a repeat must find its stores where they are
    versions = (entry.schema.format_version for entry in snapshot.entries if entry.name in names)
    kept = (snapshot.chosen.get(e.key[:2], Choices()) for e in snapshot.entries if e.name in names)
    mode = options.join or next(kept, Choices()).join
    assigned, notes = grouping.assign(foreign, (), min(versions, default=FORMAT_VERSION), mode)
    for note in () if options.config else notes:
        warn(note)
    places |= assigned
    if len(drafts) > 1:
        places |= {s: (s.record.config, s.record.split) for s in drafts if s.record}
    return {
        s: (options.config or config, options.split or split)
        for s, (config, split) in places.items()
    }


def _like(member: Entry | None, source: Source, draft: Draft, options: Options) -> Draft:
    """A store takes the form of the split that it joins, so that a row means the same in both."""
    if member is None or draft.origin is None:
        return draft
    store, version = broadcast(draft.origin, member.schema), member.schema.format_version
    if store is draft.origin and version == draft.format_version:
        return draft
    return draft_of(source, replace(store, format_version=version), options)


def _add(drafts: Mapping[Source, Draft], snapshot: Snapshot, options: Options) -> list[StoreUpload]:
    if options.name is not None and len(drafts) > 1:
        raise UsageError(
            f"--name names one store, but there are {len(drafts):,}. Leave it out, or pass "
            "--append to join them into one."
        )
    existing = {entry.key: entry for entry in snapshot.entries}
    next_position: Counter[tuple[str, str]] = Counter()
    for entry in snapshot.entries:
        split = entry.config, entry.split
        next_position[split] = max(next_position[split], (entry.position or 0) + 1)
    uploads, splits = [], _splits(drafts, snapshot, options)
    replaced = {
        (*split, _name(options.name or s.name)) for s, split in splits.items() if options.overwrite
    }
    staying = {entry.key[:2]: entry for entry in snapshot.entries if entry.key not in replaced}
    for source, split in splits.items():
        name = _name(options.name or source.name)
        old = existing.get((*split, name))
        member = old if old and old.managed and not options.overwrite else staying.get(split)
        draft = _like(member, source, drafts[source], options)
        position = old.position if old and old.position is not None else next_position[split]
        next_position[split] = max(next_position[split], position + 1)
        record = _record(source, draft, split, position, options)
        uploads.append(StoreUpload(draft, record, old, "replace" if old else "add"))
    return uploads


def _append(drafts: Mapping[Source, Draft], snapshot: Snapshot, options: Options) -> StoreUpload:
    split = options.config or DEFAULT_CONFIG, options.split or DEFAULT_SPLIT
    members, fitting, records = _beside(split, drafts, snapshot, options)
    candidates = [e for e in members if options.name is None or e.name == _name(options.name)]
    if len(candidates) > 1:
        raise UsageError(
            f"The split {split[1]!r} of {snapshot.repo.label} has several stores. Say which to "
            f"extend with --name: {listed(entry.name for entry in members)}. Or pass --update, "
            "which puts each row where its coordinate belongs."
        )
    old = candidates[0] if candidates else replace(records[0], row_dim=options.row_dim)
    return append(fitting, old, snapshot, options)


def _update(
    drafts: Mapping[Source, Draft], snapshot: Snapshot, options: Options
) -> list[StoreUpload]:
    splits: dict[tuple[str, str], dict[Source, Draft]] = {}
    for source, split in _splits(drafts, snapshot, options).items():
        splits.setdefault(split, {})[source] = drafts[source]
    parts = (_beside(split, each, snapshot, options) for split, each in splits.items())
    return [upload for part in parts for upload in update(*part, snapshot, options)]


def _beside(
    split: tuple[str, str], drafts: Mapping[Source, Draft], snapshot: Snapshot, options: Options
) -> tuple[list[Entry], list[Draft], list[Record]]:
    """The stores of a split, the drafts in its format, and their records as its next store."""
    members = [entry for entry in snapshot.entries if entry.key[:2] == split]
    first = next(iter(members), None)
    position = max(((entry.position or 0) + 1 for entry in members), default=0)
    fitting = [_like(first, source, draft, options) for source, draft in drafts.items()]
    records = [
        _record(s, d, split, position, options) for s, d in zip(drafts, fitting, strict=True)
    ]
    return members, fitting, records


def _record(
    source: Source, draft: Draft, split: tuple[str, str], position: int, options: Options
) -> Record:
    name, row_dim = _name(options.name or source.name), row_dim_of(source, options)
    return Record(name, *split, position, row_dim, (), (*draft.side_files,), draft.format_version)


def _folder(record: Record) -> str:
    if record.config != DEFAULT_CONFIG:
        return join(record.config, record.split)
    return "" if record.split == DEFAULT_SPLIT else record.split


def _with_paths(uploads: Sequence[StoreUpload], snapshot: Snapshot) -> list[StoreUpload]:
    """The same command must choose the same paths when it resumes."""

    def is_crowded(folder: str) -> bool:
        prefix = as_folder(folder)
        paths = [path[len(prefix) :] for path in snapshot.sizes if path.startswith(prefix)]
        names = (upload.record.name for upload in uploads if _folder(upload.record) == folder)
        paths += [name + end for name in names for end in (".zarr", SUFFIX, ZIP_FOLDER)]
        return len({path.partition("/")[0] for path in paths}) > _ROOMY_FOLDER

    crowded = set(filter(is_crowded, {_folder(upload.record) for upload in uploads}))
    label, pending = snapshot.repo.label, set(map(stem, snapshot.pending))
    owners = {stem(entry.path): entry.key for entry in snapshot.entries}

    def with_path(upload: StoreUpload) -> StoreUpload:
        folder, name = _folder(upload.record), upload.record.name
        base = join(folder, name)
        if upload.old and upload.old.managed:
            base = stem(upload.old.path)
        elif folder in crowded and base not in pending:
            base = join(folder, "stores", hashlib.sha256(name.encode()).hexdigest()[:2], name)
        if (owner := owners.setdefault(base, upload.key)) != upload.key:
            raise UsageError(
                f"In {label}, the path {base}.zarr belongs to a store of the split {owner[1]!r} "
                f"in the config {owner[0]!r}. Pass another --name."
            )
        occupied = not upload.old and base not in pending and snapshot.zarr_files(f"{base}.zarr")
        upload = replace(upload, base=base)
        return over_unindexed(upload, snapshot) if occupied else upload

    return list(map(with_path, uploads))


def require_outside(sources: Sequence[Source], repo: Repo) -> None:
    """What is written on this machine must not go into a source."""
    folder = repo.tree().on_disk("") or Path(repo.scratch)
    above = {folder.resolve(), *folder.resolve().parents}
    if inside := [path for source in sources for path in source.on_disk() if path in above]:
        raise UsageError(
            f"{folder} lies inside the source {inside[0]}, which is never changed. "
            "Choose another folder."
        )


def _require_free(
    uploads: Sequence[StoreUpload],
    sources: Collection[Source],
    snapshot: Snapshot,
    options: Options,
) -> None:
    """Where a store goes there must be no source, and without --overwrite nothing unindexed."""
    protected = {path for source in sources for path in source.on_disk()}
    label = snapshot.repo.label
    # A repo's history keeps a source that lies in it, and a bucket has none.
    named = {s.tree.label(s.path) for s in sources if s.tree.remote and not snapshot.repo.atomic}
    for upload in uploads:
        old_zips = upload.old.zips if upload.old else ()
        paths = (f"{upload.base}.zarr", f"{upload.base}.zarr.zip", *old_zips)
        for location in map(Path.resolve, filter(None, map(snapshot.tree.on_disk, paths))):
            if protected & {location, *location.parents}:
                raise UsageError(
                    f"Packing into {label} would write over the source {location}, which is "
                    "never changed. Choose another folder, or another --name."
                )
        for path in (join(label, path) for path in paths if named):
            if named.intersection((path, *ancestors(path))):
                raise UsageError(
                    f"Uploading to {label} would write over the source at {path}, which is never "
                    "changed. Choose another prefix, or another --name."
                )
        if upload.action == "replace" and not upload.old and not options.overwrite:
            raise taken(snapshot, upload, uploads)
