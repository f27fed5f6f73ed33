"""``remove``: take one store out."""

from hubzarr._common.paths import stem
from hubzarr._common.text import listed
from hubzarr.card.presenting import Presenter
from hubzarr.errors import UnknownNameError, UsageError
from hubzarr.indexing.snapshot import Target
from hubzarr.storage.hub.address import Token
from hubzarr.storage.targets import open_destination
from hubzarr.write.committing import StoreChange, publish


def remove(
    target: Target,
    name: str,
    *,
    config: str | None = None,
    split: str | None = None,
    create_pr: bool = False,
    revision: str | None = None,
    token: Token = None,
) -> str | None:
    """Delete the store of this name or path from a folder or a repo, and update the index.

    Other files in its folder stay. ``config`` and ``split`` tell stores of one name apart.
    Returns the URL of the pull request, if one was opened.
    """
    destination = open_destination(target, revision, token, create_pr)
    label = destination.label
    with destination.turn():
        state = destination.look()
        stores = [
            s for s in state.stores if config in (None, s.config) and split in (None, s.split)
        ]
    found = (
        [store for store in stores if store.path == name.rstrip("/")]
        or [store for store in stores if store.name == name]
        or [store for store in stores if stem(store.path) == name]
    )
    unfinished = [path for path in state.pending if name in (path, stem(path))]
    if len(found) > 1:
        raise UsageError(
            f"{label} has several stores named {name!r}. Give its path: "
            f"{listed(s.path for s in found)}."
        )
    if found:
        (store,) = found
        if store.path != (store.zips or [store.path])[0] and store.root_in_zip:
            raise UsageError(
                f"{name!r} shares {store.zips[0]} with other stores. Delete that file instead."
            )
        change = StoreChange(store.key, store.path, store, None)
    elif unfinished:
        change = StoreChange(None, unfinished[0], None, None)
    else:
        hint = "" if state.index else " It has no index yet: run `hubzarr index` first."
        raise UnknownNameError(
            f"{label} has no store {name!r}. It has {listed(s.name for s in stores)}.{hint}"
        )
    publish(destination, [change], Presenter(None), f"Remove {name!r}")
    return destination.url if create_pr else None
