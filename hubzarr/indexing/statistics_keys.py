"""Tie statistics to the content of their store, so that those of other content are never found."""

import json
from dataclasses import replace
from functools import partial

from hubzarr._common import jsonio
from hubzarr.indexing.model import Entry, Lazy
from hubzarr.indexing.statistics.accounts import StoreStatistics
from hubzarr.indexing.statistics.ledger import Ledger


def key_of(entry: Entry) -> str:
    """The same files may be read by other rules, and one zip may hold several stores."""
    columns = entry.schema.columns
    recipes = {name: recipe.to_json(name) for name, recipe in columns.items()}
    metadata = {path: entry.arrays[path].metadata for r in columns.values() for path in r.arrays}
    facts = [entry.digest, entry.path, entry.name, recipes, metadata]
    return jsonio.fingerprint(json.dumps(facts, sort_keys=True))


def attached(entry: Entry, ledger: Ledger) -> Entry:
    """The entry with what the ledger has of it, which is looked up when it is first asked for."""
    return replace(entry, statistics=Lazy(load=partial(_find, entry, ledger), paged=True))


def _find(entry: Entry, ledger: Ledger) -> StoreStatistics | None:
    accounts = ledger.accounts()
    account = accounts.get(key_of(entry)) if accounts else None
    return None if account is None else StoreStatistics(account)
