"""Take one store out of a repo."""

from hubzarr._common.paths import stem
from hubzarr._common.text import listed
from hubzarr.card.presenting import Presenter
from hubzarr.errors import UnknownNameError, UsageError
from hubzarr.indexing.naming import named
from hubzarr.indexing.snapshot import Snapshot
from hubzarr.storage.repo import Repo
from hubzarr.write.committing import StoreChange, commit_stores, explaining_remains


def remove_store(repo: Repo, name: str, config: str | None, split: str | None) -> None:
    repo.require_write_access()
    message = f"Remove {name!r}"
    with explaining_remains(repo), repo.turn():
        snapshot = Snapshot.of(repo)
        for (divided, home), choices in snapshot.chosen.items():
            names = [each.name for each in choices.ranges]
            ours = (e for e in snapshot.entries if e.key[:2] == (divided, home))
            if config in (None, divided) and split in names and named(name, [*ours]):
                raise UsageError(
                    f"The split {split!r} is a range, and a store is removed with its rows in all "
                    f"of {listed(names)}. To do that, leave out --split; give its path if need be."
                )
        entries = [
            e for e in snapshot.entries if config in (None, e.config) and split in (None, e.split)
        ]
    found = named(name, entries)
    unfinished = [path for path in snapshot.pending if name in (path, stem(path))]
    if repo.resumed == message and not found:
        return
    if unfinished and not any(name in (e.name, e.path, stem(e.path)) for e in found):
        change = StoreChange(None, unfinished[0], None, None)
    elif not found:
        hint = "" if snapshot.index else " It has no index yet: run `hubzarr index` first."
        raise UnknownNameError(
            f"{repo.label} has no store {name!r}. It has {listed(e.name for e in entries)}.{hint}"
        )
    elif len(found) > 1:
        raise UsageError(
            f"{repo.label} has several stores named {name!r}. Give its path: "
            f"{listed(e.path for e in found)}."
        )
    elif (entry := found[0]).root_in_zip and entry.path != entry.zips[0]:
        raise UsageError(
            f"{name!r} shares {entry.zips[0]} with other stores, which deleting that file would "
            "lose too. Write the zip again without it, then run `hubzarr index`."
        )
    else:
        change = StoreChange(entry.key, entry.path, entry, None)
    with explaining_remains(repo):
        commit_stores(repo, [change], Presenter(None, {}), message)
