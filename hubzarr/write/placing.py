"""Decide what each source is to the destination: a new store, a replacement or an append."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from hubzarr import limits
from hubzarr._common.paths import as_folder, join, stem
from hubzarr._common.text import listed
from hubzarr._common.threads import gather
from hubzarr.errors import DataError, UsageError
from hubzarr.indexing import grouping
from hubzarr.indexing.joining import join_columns
from hubzarr.indexing.model import DEFAULT_CONFIG, DEFAULT_SPLIT, Entry
from hubzarr.indexing.opening import IndexedStore
from hubzarr.indexing.schema import Schema
from hubzarr.storage.blobs import Blob, read_blob
from hubzarr.storage.hashes import File
from hubzarr.storage.repo import Destination, State
from hubzarr.stores import record
from hubzarr.stores.inputs import Source
from hubzarr.stores.record import Record
from hubzarr.stores.scanning import NODE_FILES
from hubzarr.write import appending
from hubzarr.write.committing import Holdings
from hubzarr.write.drafts import Draft, draft_of, require_known_dims
from hubzarr.write.options import Options, is_valid_name

_ROOMY_FOLDER = limits.FOLDER_ENTRIES * 9 // 10


@dataclass
class Intent:
    draft: Draft
    choices: Record
    old: Entry | None = None
    action: str = "add"  # or replace, append, unchanged
    base: str = ""  # its path in the repo, without an extension
    kept: dict[str, File] = field(default_factory=dict)

    @property
    def key(self) -> tuple[str, str, str]:
        return self.choices.config, self.choices.split, self.choices.name


def taken(label: str, name: str) -> UsageError:
    return UsageError(
        f"{label} already has other content under the name {name!r}. Pass --overwrite to replace "
        "it, --append to extend it, or --name to add this beside it."
    )


def _row_dim(source: Source, options: Options) -> str | int | None:
    """The user's choice now, or else the one recorded with a store that hubzarr wrote."""
    choices = source.origin.record
    return choices.row_dim if options.row_dim is None and choices else options.row_dim


def draft_sources(sources: Sequence[Source], options: Options) -> list[Draft]:
    def draft(source: Source) -> Draft:
        return draft_of(source.store, options.chunks, _row_dim(source, options))

    drafts = gather(draft, sources, 16 if sources[0].store.tree.files.remote else 1)
    require_known_dims(drafts, options.chunks)
    return drafts


def decide(
    destination: Destination,
    state: State,
    sources: Sequence[Source],
    drafts: Sequence[Draft],
    options: Options,
    notes: list[str],
) -> list[Intent]:
    label = destination.label
    if any(name in state.survey.sizes for name in NODE_FILES):
        raise UsageError(
            f"{label} is itself a Zarr store, so no other can go into it. Choose another place."
        )
    if options.append:
        intents = [_append(label, state, sources, drafts, options, notes)]
    else:
        intents = _add(state, sources, drafts, options, notes)
    _place(destination, state, intents, options)
    _require_joinable(state, intents)
    return intents


def _name(given: str) -> str:
    name = given.removesuffix(".zarr")
    if not is_valid_name(name):
        raise UsageError(
            f"{given!r} cannot name a store: no part of a name may be empty or start with '.'. "
            "Pass another --name."
        )
    return name


def _splits(
    sources: Sequence[Source], drafts: Sequence[Draft], options: Options
) -> list[tuple[str, str]]:
    """Several stores taken from one repo keep the configs and splits that they have there."""
    places = [(DEFAULT_CONFIG, DEFAULT_SPLIT)] * len(sources)
    origins = [source.origin for source in sources]
    loose = [
        k for k, origin in enumerate(origins) if origin.in_repo is not None and not origin.record
    ]
    unplaced = [
        grouping.Unplaced(sources[k].name, origins[k].in_repo or "", drafts[k].schema)
        for k in loose
    ]
    for number, place in zip(loose, grouping.assign(unplaced), strict=True):
        places[number] = place
    for number, origin in enumerate(origins):
        if origin.record and len(sources) > 1:
            places[number] = origin.record.config, origin.record.split
    return [(options.config or config, options.split or split) for config, split in places]


def _add(
    state: State,
    sources: Sequence[Source],
    drafts: Sequence[Draft],
    options: Options,
    notes: list[str],
) -> list[Intent]:
    if options.name is not None and len(sources) > 1:
        raise UsageError(
            f"--name names one store, but there are {len(sources):,}. Leave it out, or pass "
            "--append to join them into one."
        )
    existing = {store.key: store for store in state.stores}
    next_position: dict[tuple[str, str], int] = {}
    for store in state.stores:
        place = store.config, store.split
        next_position[place] = max(next_position.get(place, 0), (store.position or 0) + 1)

    intents, astray = [], []
    for source, draft, place in zip(
        sources, drafts, _splits(sources, drafts, options), strict=True
    ):
        name = _name(options.name or source.name)
        old = existing.get((*place, name))
        position = old.position if old and old.position is not None else next_position.get(place, 0)
        next_position[place] = max(next_position.get(place, 0), position + 1)
        row_dim = _row_dim(source, options)
        choices = Record(name, *place, position, row_dim, side_files=tuple(draft.side_files))
        intents.append(Intent(draft, choices, old, "replace" if old else "add"))
        if options.split is None and grouping.split_in(name) not in (None, place[1]):
            astray.append(name)
    if astray:
        notes.append(
            f"{listed(astray, 3)} goes into the split 'train'. Pass --split to choose another."
        )
    return intents


def _append(
    label: str,
    state: State,
    sources: Sequence[Source],
    drafts: Sequence[Draft],
    options: Options,
    notes: list[str],
) -> Intent:
    config, split = options.config or DEFAULT_CONFIG, options.split or DEFAULT_SPLIT
    members = [store for store in state.stores if (store.config, store.split) == (config, split)]
    candidates = [
        store for store in members if options.name is None or store.name == _name(options.name)
    ]
    if len(candidates) > 1:
        raise UsageError(
            f"The split {split!r} of {label} has several stores. Say which to extend with --name: "
            f"{listed(store.name for store in members)}."
        )
    old, draft = next(iter(candidates), None), None
    if old is not None:
        draft, choices = _reopen(label, state, old)
    else:
        position = max(((store.position or 0) + 1 for store in members), default=0)
        name = _name(options.name or sources[0].name)
        choices = Record(
            name, config, split, position, options.row_dim, (), tuple(drafts[0].side_files)
        )

    before = choices.appended
    for source, new in zip(sources, drafts, strict=True):
        _require_appendable(new.schema, source.store.label)
        if draft is not None and new.schema.dim != draft.schema.dim and options.row_dim is None:
            new = draft_of(
                source.store,
                options.chunks,
                draft.schema.dim if draft.schema.dim in _dims(new) else None,
            )
        digest = appending.content_digest(new)
        if digest in choices.appended and not options.force:
            hint = "" if appending.is_timed(new.schema) else " Pass --force to add its rows again."
            notes.append(
                f"{source.store.label} has been appended already, so nothing is added.{hint}"
            )
            continue
        if draft is not None and choices.row_dim is None and draft.schema.convention == "xarray":
            choices = replace(choices, row_dim=draft.schema.dim)  # or growth might change the guess
        if draft is not None and new.side_files:
            notes.append(
                f"An append adds rows only, not {listed(new.side_files, 3)} from "
                f"{source.store.label}."
            )
        draft = new if draft is None else appending.extend(draft, new, choices.row_dim)
        choices = replace(choices, appended=(*choices.appended, digest))
    assert draft is not None
    if old is None:
        return Intent(draft, choices)
    action = "unchanged" if choices.appended == before else "append"
    return Intent(draft, choices, old, action, kept=appending.unchanged_files(old, draft))


def _dims(draft: Draft) -> set[str]:
    return {dim for array in draft.arrays.values() for dim in array.spec.dim_names}


def _require_appendable(rows: Schema, label: str) -> None:
    if rows.convention not in appending.APPENDABLE:
        raise UsageError(
            f"--append extends plain, xarray and replay stores, but {label} is {rows.convention}. "
            f"{appending.WAY_OUT}: it then joins the split."
        )


def _reopen(label: str, state: State, old: Entry) -> tuple[Draft, Record]:
    _require_appendable(old.schema, f"{old.name!r} in {label}")
    if not old.managed or old.zips:
        kind = "is kept in zips" if old.managed else "was not written by hubzarr"
        raise UsageError(
            f"The store {old.name!r} in {label} {kind}, so it cannot be extended. "
            f"{appending.WAY_OUT}."
        )
    store = IndexedStore(state.repo, old)
    file = old.all_files().get(stem(old.path) + record.SUFFIX)
    if file is None:
        raise DataError(
            f"The index of {label} lacks the record of {old.name!r}. Run `hubzarr index`."
        )
    choices = Record.loads(read_blob(store.files, Blob(file.path, 0, file.size)), file.path)
    return appending.draft_of_packed(store), choices


def _folder(choices: Record) -> str:
    if choices.config != DEFAULT_CONFIG:
        return join(choices.config, choices.split)
    return "" if choices.split == DEFAULT_SPLIT else choices.split


def _place(
    destination: Destination, state: State, intents: Sequence[Intent], options: Options
) -> None:
    """Give each store its path. The same command must choose the same ones when it resumes."""
    label, crowded = destination.label, set()
    for folder in {_folder(intent.choices) for intent in intents}:
        prefix = as_folder(folder)
        paths = [path for path in state.survey.sizes if path.startswith(prefix)]
        names = [intent.choices.name for intent in intents if _folder(intent.choices) == folder]
        paths += [
            prefix + name + end
            for name in names
            for end in (".zarr", record.SUFFIX, record.ZIP_FOLDER)
        ]
        if len({path[len(prefix) :].partition("/")[0] for path in paths}) > _ROOMY_FOLDER:
            crowded.add(folder)

    holdings, pending = Holdings(state), {stem(path) for path in state.pending}
    owners = {stem(store.path): store.key for store in state.stores}
    for intent in intents:
        folder, name = _folder(intent.choices), intent.choices.name
        fanned = join(folder, "stores", hashlib.sha256(name.encode()).hexdigest()[:2], name)
        intent.base = (
            fanned
            if folder in crowded and join(folder, name) not in pending
            else join(folder, name)
        )
        if intent.old and intent.old.managed:
            intent.base = stem(intent.old.path)
        for path in {
            f"{intent.base}.zarr",
            f"{intent.base}.zarr.zip",
            *(intent.old.zips if intent.old else ()),
        }:
            destination.require_writable(path)
        if owners.setdefault(intent.base, intent.key) != intent.key:
            raise UsageError(
                f"In {label}, the path {intent.base}.zarr belongs to a store of the split "
                f"{owners[intent.base][1]!r} in the config {owners[intent.base][0]!r}. "
                "Pass another --name."
            )
        if (
            intent.old is None
            and intent.base not in pending
            and holdings.zarr_files(f"{intent.base}.zarr")
        ):
            if not options.overwrite:
                raise taken(label, name)
            intent.action = "replace"


def _require_joinable(state: State, intents: Sequence[Intent]) -> None:
    ours = {intent.key for intent in intents}
    splits: dict[tuple[str, str], list[tuple[str, Schema]]] = {}
    for store in state.stores:
        if store.key not in ours and (store.config, store.split) not in splits:
            splits[store.config, store.split] = [(store.name, store.schema)]
    for intent in intents:
        splits.setdefault(intent.key[:2], []).append((intent.choices.name, intent.draft.schema))
    for members in splits.values():
        join_columns(members)
