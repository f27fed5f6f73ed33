"""Take a repo from whatever state it is in to the wanted one, atomically for readers.

Nothing is remembered between runs: each attempt looks at the repo and works out what
is still to do. That one loop covers resuming, lost races and commits that went unanswered.
docs/guarantees.md describes the order of writes.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

from hubzarr._common.paths import stem
from hubzarr.card.overview import Overview
from hubzarr.card.presenting import Presenter
from hubzarr.card.repo_files import viewer_files
from hubzarr.errors import HubError, HubzarrError
from hubzarr.indexing.agreement.refusing import require_splits_agree
from hubzarr.indexing.assembling import with_choices
from hubzarr.indexing.choices import CHOICES_FILE, Choices, SplitKey
from hubzarr.indexing.model import PAGE_FOLDER, Entry, Index
from hubzarr.indexing.ordering import ORDER_FILE, in_place, order_file
from hubzarr.indexing.snapshot import Snapshot
from hubzarr.indexing.writing import index_files
from hubzarr.storage.changes import Change, Delete, Put, is_metadata, puts, top_down
from hubzarr.storage.repo import INDEX_FILE, Repo, retried
from hubzarr.write.measuring.keeping import Measured, ledger_changes, with_statistics

Steps = tuple[Sequence[Change], Sequence[Change]]
"""Changes in an order that is safe to stop in, and those that go last, together if they can."""

Choose = Callable[[Snapshot], Mapping[SplitKey, Choices]]
"""The choices for the splits of the repo as an attempt finds it. It may refuse."""

_CARD = "README.md"


@dataclass(frozen=True)
class StoreChange:
    """One store to add, replace or remove."""

    key: tuple[str, str, str] | None  # None for one that was never finished
    path: str
    before: Entry | None  # as it was when this change was planned
    after: Entry | None
    files: dict[str, Put] = field(default_factory=dict)
    sorts: bool = False  # it goes to its place in time, and not to the end of its split


def index_changes(snapshot: Snapshot, index: Index) -> tuple[list[Put], list[Put], list[Delete]]:
    """The pages and the root that the repo lacks, and the pages that it has too many."""
    files = index_files(index)
    missing = [put for put in puts(files) if not snapshot.holds(put.file)]
    stale = [p for p in snapshot.sizes if p.startswith(f"{PAGE_FOLDER}/") and p not in files]
    stale += {CHOICES_FILE} & snapshot.sizes.keys() - files.keys()
    pages = [put for put in missing if put.path.startswith(PAGE_FOLDER)]
    root = [put for put in missing if not put.path.startswith(PAGE_FOLDER)]
    return pages, root, [Delete(path) for path in stale]


def front_changes(
    snapshot: Snapshot, index: Index, present: Presenter, drop_statistics: bool = False
) -> tuple[list[Put], list[Change]]:
    """New pages, which may go early, and then what must change together with the index."""
    pages, root, stale = index_changes(snapshot, index)
    ledger_pages, ledger = ledger_changes(snapshot, index, drop_statistics)
    files, obsolete = present(snapshot, index, bool(root or ledger))
    if order := order_file(index):
        files = {**files, ORDER_FILE: order}
    elif ORDER_FILE in snapshot.sizes:
        obsolete = [*obsolete, ORDER_FILE]
    shown = [put for put in puts(files) if not snapshot.holds(put.file)]
    return [*pages, *ledger_pages], [*shown, *ledger, *root, *map(Delete, obsolete), *stale]


def require_valid_card(snapshot: Snapshot) -> None:
    """The card goes last, so ask before any work whether its owner's part will be accepted."""
    empty = Overview(snapshot.repo, Index(), snapshot.open)
    made = viewer_files(empty, readme=snapshot.readme, repo_paths=(), preview=False)
    snapshot.repo.require_valid_card(made.files[_CARD])


@contextmanager
def explaining_remains(repo: Repo) -> Iterator[None]:
    """Have an error also say what is left in the repo."""
    try:
        yield
    except HubzarrError as error:
        if remains := repo.remains():
            error.args = (f"{error} {remains}",)
        raise


def with_retries(
    repo: Repo,
    attempt: Callable[[Snapshot], Steps],
    message: str,
    landed: Callable[[Sequence[Change], str | None], None] = lambda *_: None,
    more: Callable[[], bool] = lambda: False,
) -> None:
    """Make the changes that ``attempt`` asks for, starting over whenever the ground has moved.

    If there is then ``more`` to do, it is asked a second time.
    """

    def once() -> None:
        with repo.turn():
            snapshot = Snapshot.of(repo)
            version, (early, last) = snapshot.version, attempt(snapshot)
            if not (whole := [*early, *last]):
                return
            card = next((c.data for c in last if isinstance(c, Put) and c.path == _CARD), None)
            if card and not repo.commit_size.fits(whole):  # its refusal would come halfway
                repo.require_valid_card(card)
            # A folder has no limit, and journals it all.
            for changes in repo.commit_size.cut(early, last) if repo.atomic else [whole]:
                version = repo.commit(changes, version, message)
                landed(changes, version)

    retried(once, lambda: repo.commits)
    if more():
        retried(once, lambda: repo.commits)
    repo.finish()


def commit_stores(
    repo: Repo,
    stores: Sequence[StoreChange],
    present: Presenter,
    message: str,
    choose: Choose = lambda snapshot: snapshot.chosen,
    measured: Measured | None = None,
) -> None:
    stores = [replace(store, files=dict(store.files)) for store in stores]  # `landed` updates these
    owners = {path: store for store in stores for path in store.files}

    def landed(changes: Sequence[Change], version: str | None) -> None:
        for change in changes:
            if isinstance(change, Put) and change.data is None and change.path in owners:
                owners[change.path].files[change.path] = change.landed(version)

    def steps(snapshot: Snapshot) -> Steps:
        return _steps(snapshot, stores, present, choose(snapshot), measured or {})

    with_retries(repo, steps, message, landed)


@dataclass(frozen=True)
class _Gap:
    """How the files that lie where a store belongs differ from those that should."""

    store: StoreChange
    there: set[str]
    missing: list[Put]
    surplus: list[str]

    @classmethod
    def of(cls, store: StoreChange, old: Entry | None, snapshot: Snapshot) -> "_Gap":
        there = set(old.all_files() if old else ())
        if not old or old.managed or store.after:
            there.update(snapshot.zarr_files(store.path))
        there &= snapshot.sizes.keys()
        missing = [put for put in store.files.values() if not snapshot.holds(put.file)]
        return cls(store, there, missing, sorted(there - store.files.keys()))

    @property
    def hidden(self) -> set[str]:
        """What to take down meanwhile: the ways in that stock readers have."""
        replaced = {put.path for put in self.missing} & self.there
        only_metadata = all(is_metadata(put.path) for put in self.missing)
        if only_metadata and not replaced and not self.surplus:
            return set()  # an earlier run was already putting it back
        zips = {path for path in replaced if path.endswith(".zarr.zip")}
        return zips | set(filter(is_metadata, self.there))


def _steps(
    snapshot: Snapshot,
    stores: Sequence[StoreChange],
    present: Presenter,
    chosen: Mapping[SplitKey, Choices],
    measured: Measured,
) -> Steps:
    current = {store.key: store for store in snapshot.entries}
    _require_no_conflict(snapshot.repo, current, stores)
    gaps = [_Gap.of(s, current.get(s.key) if s.key else None, snapshot) for s in stores]
    gaps = [gap for gap in gaps if gap.missing or gap.surplus]

    keys, bases = {store.key for store in stores}, {stem(store.path) for store in stores}
    others = [store for key, store in current.items() if key not in keys]
    if snapshot.index is None:
        require_splits_agree(snapshot.repo.label, others, chosen, snapshot.open)
    pending = [path for path in snapshot.pending if stem(path) not in bases]
    entries = [*others, *(store.after for store in stores if store.after)]
    entries = with_statistics(entries, snapshot, measured)
    index = Index.of(entries, pending, snapshot.order)
    if new := {store.key for store in stores if store.key and store.sorts}:
        order = (entry.key for split in index.splits for entry in in_place(split.stores(), new))
        index = Index.of(entries, pending, order)
    index = with_choices(index, chosen, partial(present.open_store, snapshot), snapshot.index)
    pages, front = front_changes(snapshot, index, present)
    at_once: list[Change] = [Delete(path) for gap in gaps for path in gap.surplus]
    at_once += [*(put for gap in gaps for put in gap.missing), *pages]
    if not gaps or (snapshot.repo.atomic and snapshot.repo.commit_size.fits([*at_once, *front])):
        return at_once, front

    claim_pages, claim_root, _ = index_changes(snapshot, _claim(snapshot, gaps))
    final = index_files(index)
    if not any(change.path == INDEX_FILE for change in front):
        front.append(Put.of(INDEX_FILE, final[INDEX_FILE]))
    front += [Delete(page.path) for page in claim_pages if page.path not in final]
    pages = [page for page in pages if page not in claim_pages]
    return [*claim_pages, *claim_root, *pages, *_swap(gaps)], front


def _claim(snapshot: Snapshot, gaps: Sequence[_Gap]) -> Index:
    """An index whose readers go on reading the old stores, from a commit that has them whole."""
    moving = {gap.store.key for gap in gaps}
    stores = [
        replace(store, commit=store.commit or snapshot.tree.commit)
        if store.key in moving
        else store
        for store in snapshot.entries
    ]
    pending = [*snapshot.pending, *(gap.store.path for gap in gaps)]
    index = Index.of(stores, pending, snapshot.order)
    return with_choices(index, snapshot.chosen, snapshot.open, snapshot.index)


def _swap(gaps: Sequence[_Gap]) -> list[Change]:
    """Stock readers find no metadata, and so fail, for as long as the shards are a mix."""
    hidden = {path for gap in gaps for path in gap.hidden}
    missing = [put for gap in gaps for put in gap.missing]
    due = hidden | {put.path for put in missing if is_metadata(put.path)}
    restored = [put for gap in gaps for put in gap.store.files.values() if put.path in due]
    return [
        *map(Delete, sorted(hidden, key=top_down)),
        *(Delete(path) for gap in gaps for path in gap.surplus if path not in hidden),
        *(put for put in missing if put.path not in due),
        *sorted(restored, key=lambda put: top_down(put.path), reverse=True),
    ]


def _require_no_conflict(
    repo: Repo,
    current: Mapping[tuple[str, str, str], Entry],
    stores: Iterable[StoreChange],
) -> None:
    by_base = {stem(entry.path): entry for entry in current.values()}
    for store in stores:
        found = current.get(store.key) if store.key else None
        if found is None and store.before is None:
            found = by_base.get(stem(store.path))
        expected = [entry and entry.digest for entry in (store.before, store.after)]
        if (found and found.digest) not in expected:
            raise HubError(
                f"Another upload changed {store.path} in {repo.label} while this one was "
                "running, so this one was not published. Look at the repo, then run it again."
            )
