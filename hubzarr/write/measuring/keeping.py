"""Decide which stores get statistics, and bring the ledger up to date in a commit."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace

from hubzarr._common.threads import gather
from hubzarr.errors import DataError, warn
from hubzarr.indexing.model import Entry, Index, Lazy, upload_order
from hubzarr.indexing.snapshot import Snapshot
from hubzarr.indexing.statistics.accounts import StoreStatistics
from hubzarr.indexing.statistics.ledger import (
    LEDGER_FILE,
    LEDGER_FOLDER,
    Account,
    ledger_files,
    page_path,
)
from hubzarr.indexing.statistics_keys import key_of
from hubzarr.storage.changes import Change, Delete, Put

Measured = Mapping[str, StoreStatistics]
"""New statistics, by the keys of their stores."""


def are_wanted(stats: bool | None, snapshot: Snapshot) -> bool:
    """Unless the user says, in a new repo and in one that has them."""
    if stats is None:
        return LEDGER_FILE in snapshot.sizes or not any(entry.rows for entry in snapshot.entries)
    return stats


def kept_of(entry: Entry, snapshot: Snapshot) -> StoreStatistics | None:
    """What the repo has for this very content, unless it has lost some of that."""
    try:
        accounts = snapshot.ledger.accounts()
    except DataError as error:
        warn(str(error))
        return None
    if not accounts or (account := accounts.get(key_of(entry))) is None:
        return None
    pages = {item.place.page for items in account.values() for item in items if item.place}
    whole = all(page_path(page) in snapshot.sizes for page in pages)
    return StoreStatistics(account) if whole else None


def is_intact(account: Account) -> bool:
    try:
        gather(lambda item: len(item.load()), [i for items in account.values() for i in items], 4)
    except DataError:
        return False
    return True


def with_statistics(entries: Iterable[Entry], snapshot: Snapshot, new: Measured) -> list[Entry]:
    def found(entry: Entry) -> StoreStatistics | None:
        return (new.get(key_of(entry)) if new else None) or kept_of(entry, snapshot)

    return [replace(entry, statistics=Lazy(found(entry))) for entry in entries]


def ledger_changes(snapshot: Snapshot, index: Index, drop: bool) -> tuple[list[Put], list[Change]]:
    """New pages, which may go early, and what goes with the index.

    Unless it is to be dropped, the ledger stays even if it is empty: it says that they are wanted.
    """
    entries = sorted(index.stores(), key=lambda entry: (entry.key[:2], upload_order(entry)))
    accounts = {key_of(e): kept.account for e in entries if (kept := e.statistics.get())}
    stays = entries and not drop and (accounts or LEDGER_FILE in snapshot.sizes)
    return _changes(snapshot, accounts if stays else None)


def ledger_additions(snapshot: Snapshot, new: Measured) -> tuple[list[Put], list[Change]]:
    """The same with no index. Its stores find only their own accounts, so none is dropped."""
    accounts: dict[str, Account] = {}
    with suppress(DataError):
        accounts |= snapshot.ledger.accounts()
    return _changes(snapshot, accounts | {key: each.account for key, each in new.items()})


def _changes(
    snapshot: Snapshot, accounts: Mapping[str, Account] | None
) -> tuple[list[Put], list[Change]]:
    files: dict[str, bytes | None] = {}
    if accounts is not None:
        try:
            files = ledger_files(accounts)
        except DataError as error:
            warn(str(error))
            files = ledger_files({key: own for key, own in accounts.items() if is_intact(own)})
    made = (Put.of(path, data) for path, data in files.items() if data is not None)
    missing = [put for put in made if not snapshot.holds(put.file)]
    ours = (p for p in snapshot.sizes if p == LEDGER_FILE or p.startswith(f"{LEDGER_FOLDER}/"))
    last: list[Change] = [put for put in missing if put.path == LEDGER_FILE]
    last += [Delete(path) for path in ours if path not in files]
    return [put for put in missing if put.path != LEDGER_FILE], last
