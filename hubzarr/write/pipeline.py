"""What ``upload`` and ``pack`` do, from top to bottom."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

from hubzarr._common.progress import log
from hubzarr._common.threads import gather
from hubzarr.errors import DataError, warn
from hubzarr.indexing.choices import Choices, SplitKey
from hubzarr.indexing.snapshot import Snapshot
from hubzarr.storage.hub.address import UnansweredError
from hubzarr.storage.repo import Repo
from hubzarr.storage.tree import MemoryTree
from hubzarr.stores.inputs import Sources, find_sources
from hubzarr.stores.scanning import Scanner
from hubzarr.stores.sources import Source, width_for
from hubzarr.write import splits, statistics
from hubzarr.write.committing import explaining_remains
from hubzarr.write.drafts import draft_sources
from hubzarr.write.growing.updating import require_same_splits
from hubzarr.write.jobs import Workers
from hubzarr.write.options import MAX_FILES, Options
from hubzarr.write.placing import place, require_outside
from hubzarr.write.plan import Plan
from hubzarr.write.reporting import carried_out, make_plan
from hubzarr.write.sending import Sender, recognise_repeats
from hubzarr.write.sizing import lay_out

_BUCKET_FILES = 1_000_000  # the Hub has no limit, but each thousand costs a request to list


def transfer(given: Sources, repo: Repo, options: Options) -> Plan:
    if not options.dry_run:
        repo.require_write_access()
    if options.max_files is MAX_FILES and not repo.git_like:
        options = replace(options, max_files=_BUCKET_FILES)
    scanner = Scanner()
    sources = find_sources(scanner, given, options.token, options.follow_references)
    require_outside(sources, repo)
    require_unchanged = _watch([] if options.dry_run else sources, skim=not repo.remote)
    drafts = draft_sources(scanner, sources, options)
    copied = splits.at_origin(sources)
    with nullcontext() if options.dry_run else repo.turn():
        snapshot = _look(repo, options.dry_run)
        if repo.resumed:  # that may have been this very append
            options = replace(options, force=False)
        options = splits.aimed(options, drafts.values(), snapshot)
        if len(drafts) < len(sources) and splits.keeps_tiles_apart(options, snapshot):
            drafts = draft_sources(scanner, sources, replace(options, join="position"))
        uploads = place(drafts, snapshot, options)
        outcome = splits.settle(uploads, snapshot, options, copied)
    if not options.dry_run:
        uploads = statistics.with_gauges(uploads, snapshot, outcome.chosen, options)
    uploads, paths = lay_out(uploads, snapshot, options, outcome.chosen)

    with (
        explaining_remains(repo),
        Workers(repo, paths, options.scheduler, options.client) as workers,
    ):
        if not options.overwrite:
            uploads = recognise_repeats(uploads, snapshot, workers)
        plan = make_plan(drafts.values(), uploads, paths, snapshot, options, outcome)
        for warning in plan.warnings:
            warn(warning)
        if options.dry_run:
            return plan
        if any(upload.moves for upload in uploads):
            doing = "Uploading to" if repo.remote else "Packing into"
            log.info("%s %s: %s.", doing, repo.label, plan.summary())

        def choose(now: Snapshot) -> Mapping[SplitKey, Choices]:
            if (now.entries, now.chosen) == (snapshot.entries, snapshot.chosen):
                return outcome.chosen
            require_same_splits(uploads, snapshot.entries, now)  # another upload has landed
            return splits.settle(uploads, now, options, copied).chosen

        measure = partial(
            statistics.after_sending, uploads, snapshot, outcome.chosen, options.stats
        )
        sender = Sender(uploads, workers, measure)
        sent = sender.publish(snapshot, options.preview, options.about, require_unchanged, choose)
    return carried_out(plan, repo, uploads, sender.entries, sent)


def _look(repo: Repo, dry_run: bool) -> Snapshot:
    try:
        return Snapshot.of(repo)
    except UnansweredError:
        if not dry_run:  # which should also work offline
            raise
        return Snapshot(repo, MemoryTree({}), assumed=True)


def _watch(sources: Sequence[Source], skim: bool) -> Callable[[], None]:
    """Note how the sources are before they are read, and return a check that they still are."""
    stamps = partial(gather, lambda source: source.stamp(skim), sources, width_for(sources))
    before = stamps()

    def require_unchanged() -> None:
        for source, old, new in zip(sources, before, stamps(), strict=True):
            if new != old:
                raise DataError(
                    f"{source.location} changed during the upload, so nothing was published. Run "
                    "the same command again once nothing writes to it; what is unchanged is not "
                    "sent twice."
                )

    return require_unchanged
