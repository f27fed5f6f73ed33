"""The steps that ``upload`` and ``pack`` share: plan, send, publish."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from hubzarr._common import jsonio
from hubzarr._common.paths import stem
from hubzarr._common.progress import log
from hubzarr._common.text import counted, listed
from hubzarr.card.presenting import Presenter
from hubzarr.card.repo_files import has_preview
from hubzarr.errors import warn
from hubzarr.storage.changes import Put, puts
from hubzarr.storage.hashes import File
from hubzarr.storage.repo import BlobsLostError, Destination, State
from hubzarr.stores.inputs import Source
from hubzarr.write import sizing
from hubzarr.write.committing import Holdings, StoreChange, publish
from hubzarr.write.options import Options
from hubzarr.write.placing import Intent, decide, draft_sources, taken
from hubzarr.write.plan import Plan
from hubzarr.write.sending import Sender
from hubzarr.write.uploads import StoreUpload

_RESENDS = 3


def transfer(
    sources: Sequence[Source],
    destination: Destination,
    options: Options,
    *,
    preview: bool | None,
    dry_run: bool,
    scratch_dir: str | None = None,
    cluster: Any = None,
) -> Plan:
    notes = [warning for source in sources for warning in source.store.warnings][:10]
    drafts = draft_sources(sources, options)
    with contextlib.nullcontext() if dry_run else destination.turn():
        state = destination.look_if_reachable(notes) if dry_run else destination.look()
        had_preview = has_preview(state.readme)  # fails now on a card that we could not merge into
        intents = decide(destination, state, sources, drafts, options, notes)
    shows_preview = had_preview is not False if preview is None else preview
    stores, paths = sizing.lay_out(state, intents, options, shows_preview)

    with Sender(destination, scratch_dir, cluster) as sender:
        if not options.overwrite:
            _recognise_repeats(sender, state, intents, stores)
        plan = sizing.summarize(destination, state, sources, intents, stores, paths, notes)
        for warning in plan.warnings:
            warn(warning)
        if dry_run:
            return plan
        moving = [(i, s) for i, s in zip(intents, stores, strict=True) if i.action != "unchanged"]
        if moving:
            log.info(
                "%s %s: %s.",
                "Uploading to" if destination.url else "Packing into",
                plan.target,
                plan.summary(),
            )
        # The same command must find again what an earlier run of it put aside.
        name = jsonio.fingerprint([destination.revision, sorted(i.base for i in intents)])[:12]
        commits = destination.commits
        for attempt in range(_RESENDS):
            try:
                _send_and_publish(sender, state, sources, moving, [*paths], name, preview)
                break
            except BlobsLostError:
                if attempt == _RESENDS - 1:
                    raise
                state = destination.look()
        destination.unstage(name)

    config, split, _ = intents[0].key
    return replace(
        plan,
        dry_run=False,
        url=destination.url,
        load=sizing.load_line(
            plan.target, config, split, destination.revision, plan.url is not None
        ),
        commits=destination.commits - commits,
        sent_files=sender.sent_files,
        sent_bytes=sender.sent_bytes,
    )


def _recognise_repeats(
    sender: Sender, state: State, intents: Sequence[Intent], stores: Sequence[StoreUpload]
) -> None:
    """Without --overwrite, a name that exists must hold this very content."""
    repeats = [
        (intent, store, intent.old.all_files())
        for intent, store in zip(intents, stores, strict=True)
        if intent.action == "replace" and intent.old
    ]
    expected = {
        path: (intent.choices.name, file)
        for intent, _, old in repeats
        for path, file in old.items()
    }

    def require_same(new: File) -> None:
        name, old = expected[new.path]
        if not new.matches(old):
            raise taken(sender.destination.label, name)

    for intent, store, old in repeats:
        if old.keys() != {*store.documents, *(task.path for task in store.tasks)}:
            raise taken(sender.destination.label, intent.choices.name)
        for put in puts(store.documents):
            require_same(put.file)
    tasks = [task for _, store, _ in repeats for task in store.tasks]
    with contextlib.closing(sender.hashes(tasks)) as hashes:
        for written in hashes:
            require_same(written.file)

    pending, holdings = {stem(path) for path in state.pending}, Holdings(state)
    for intent, _, old in repeats:
        strays = set(holdings.zarr_files(f"{intent.base}.zarr")) - old.keys()
        intact = not strays and all(map(state.holds, old.values()))
        if intact and intent.base not in pending:  # otherwise this upload repairs it
            intent.action = "unchanged"


def _send_and_publish(
    sender: Sender,
    state: State,
    sources: Sequence[Source],
    moving: Sequence[tuple[Intent, StoreUpload]],
    paths: Sequence[str],
    name: str,
    preview: bool | None,
) -> None:
    destination = sender.destination
    staged = destination.staged(name)

    def found(file: File, commit: str | None) -> Put:
        there = state.survey.sizes.get(file.path) == file.size and state.survey.identify(file.path)
        return Put(file, found_at=commit, in_git=bool(there and not there.sha256))

    def known(path: str) -> list[Put]:
        held = [staged[path]] if path in staged else []
        if path in state.survey.sizes:
            held.insert(0, found(state.survey.identify(path), state.repo.commit))
        return held

    tasks = [task for _, store in moving for task in store.tasks]
    written, delivered = sender.send(tasks, known, paths, name)
    for source in sources if moving else ():
        source.require_unchanged()
    changes = []
    for intent, store in moving:
        old_commit = (intent.old and intent.old.commit) or state.repo.commit
        files = [
            *(found(file, old_commit) for file in store.kept.values()),
            *(delivered[task.path] for task in store.tasks),
            *puts(store.documents),
        ]
        after = store.entry(written)
        changes.append(
            StoreChange(intent.key, after.path, intent.old, after, {p.path: p for p in files})
        )
    if moving:
        sender.prepare(paths)
    presenter = Presenter(preview, {intent.key: intent.draft for intent, _ in moving})
    publish(destination, changes, presenter, _message([intent for intent, _ in moving]))


def _message(intents: Sequence[Intent]) -> str:
    if len(intents) != 1:
        return f"Upload {counted(len(intents), 'store')}" if intents else "Update the card"
    verb = {"add": "Add", "replace": "Replace", "append": "Append to"}[intents[0].action]
    return f"{verb} {listed([intents[0].choices.name])}"
