"""What the tests of publishing share."""

import os
from contextlib import contextmanager, suppress

import numpy as np
import pytest
import zarr
from zarr.core.buffer.cpu import Buffer
from zarr.storage import MemoryStore

import hubzarr
from hubzarr.storage.hub.repo import HubRepo
from hubzarr.testing import Fault
from support.stores import REPO, requests_of, sample_arrays, write_store

SMALL = {"shard_size": 1500, "preview": False}  # a shard of images holds 20 rows


def source(folder, rows=100, seed=0, first=0, name="a"):
    """A new store and its arrays."""
    arrays = sample_arrays(rows, seed, first)
    return write_store(folder / f"{seed}-{rows}-{first}" / f"{name}.zarr", arrays), arrays


def joined(*parts):
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def same(found, expected):
    return found.keys() == expected.keys() and all(
        np.array_equal(found[name], values) for name, values in expected.items()
    )


def loaded(target=REPO, **options):
    return hubzarr.load(target, streaming=True, **options)[:]


def stock_store(files, folder="a.zarr"):
    """The files of a repo, for readers that know nothing of hubzarr."""
    inside = (path for path in files if path.startswith(f"{folder}/"))
    contents = {path[len(folder) + 1 :]: Buffer.from_bytes(files[path]) for path in inside}
    return MemoryStore(contents, read_only=True)


def stock_views(files, names=("image", "label"), folder="a.zarr"):
    """What zarr reads by each way in that does not fail."""
    store, views = stock_store(files, folder), []
    for consolidated in (True, False):
        with ignoring_absence():
            group = zarr.open_group(store, mode="r", use_consolidated=consolidated)
            views.append({name: array[...] for name, array in group.arrays()})
    arrays = {}
    for name in names:
        with ignoring_absence():
            arrays[name] = zarr.open_array(store, path=name, mode="r")[...]
    return views, arrays


def ignoring_absence():
    return suppress(FileNotFoundError, zarr.errors.NodeNotFoundError)


def snapshot(hub, repo=REPO, revision="main"):
    return dict(hub.files(repo, revision))


def folder_files(root):
    found = (path for path in root.rglob("*") if path.is_file())
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in found}


def shards(files):
    return {path: files[path] for path in files if "/c/" in path}


def writes(hub):
    return requests_of(hub, "upload", "commit")


class Stopped(BaseException):
    """Stands for a kill: nothing catches it."""


@contextmanager
def stopping_after(commits):
    """Let that many commits land, and stop whatever tries another."""
    commit, allowed = HubRepo.commit, iter(range(commits))

    def counted(*arguments):
        if next(allowed, None) is None:
            raise Stopped
        return commit(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(HubRepo, "commit", counted)
        yield


def finishes_within(commits, action):
    with stopping_after(commits), suppress(Stopped):
        action()
        return True
    return False


def before_commit(hub, action, skip=0):
    """Have ``action`` run just before the Hub takes up a commit."""
    hub.faults.append(Fault(lambda _: action(), "commit", skip=skip))


def renew_token(hub):
    """End this machine's token and give it another, as the Hub's client does for a login."""
    os.environ["HF_TOKEN"] = hub._state.renew_token()  # the hub restores it as it closes
