"""Workers of a Dask cluster pack and send the shards, and only the driver publishes."""

import os
import signal
import sys

import netCDF4
import pytest

import hubzarr
from hubzarr import HubzarrError
from hubzarr.testing import Fault, LocalHub
from hubzarr.write import jobs
from hubzarr.write.tasks import ShardTask
from support.files import month, weather, write_hdf5
from support.publishing import (
    SMALL,
    folder_files,
    joined,
    loaded,
    renew_token,
    same,
    snapshot,
    source,
)
from support.series import assert_loads, saved, series
from support.single_cell import cells
from support.stores import REPO, run

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def hub():
    with LocalHub() as hub:
        yield hub


@pytest.fixture(scope="module")
def client(hub):
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    quiet = {"scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"}}
    with (
        distributed.LocalCluster(n_workers=2, **options, **quiet) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def test_the_command_appends_through_a_scheduler(hub, client, tmp_path):
    (first, old), (second, new) = source(tmp_path, 93), source(tmp_path, 40, seed=1)
    options = ["--append", "--shard-size", 1500, "--scheduler", client.scheduler.address]
    for store in (first, second):
        assert run("upload", store, "org/daily", *options).exit_code == 0
    assert same(loaded("org/daily"), joined(old, new))


@pytest.mark.filterwarnings("ignore:.*is stored decoded")
def test_other_formats_on_a_cluster_give_the_same_folder(client, tmp_path):
    cells().write_h5ad(tmp_path / "cells.h5ad")
    months = [month(tmp_path / "1.nc", 1), month(tmp_path / "2.nc", 2, "NETCDF4", zlib=True)]
    robot = write_hdf5(tmp_path / "a.h5", **{f"demo_{n}/v": range(n + 4) for n in range(9)})
    sources = [robot, months, tmp_path / "cells.h5ad", cells(), weather(), weather().chunk(time=5)]
    sources.append(tiles := [month(tmp_path / f"x{n}.nc", 1, scale=(280, n / 100)) for n in (1, 2)])
    with netCDF4.Dataset(tiles[1], "a") as file:
        file["longitude"][:] += 8

    for number, given in enumerate(sources):
        options = {"config": f"c{number}", "chunks": "0=3", "preview": False, **SMALL}
        options["row_dim"] = "step" if given is robot else None
        hubzarr.pack(given, tmp_path / "here", **options)
        hubzarr.pack(given, tmp_path / "there", client=client, **options)

    assert folder_files(tmp_path / "there") == folder_files(tmp_path / "here")


def test_workers_move_the_rows_of_an_update(hub, client, tmp_path):
    first, second = series([0, 2, 4, 6]), series([1, 2], version=1, names=("t2m", "u"))
    for rows in (first, second):
        hubzarr.upload(
            saved(rows, tmp_path / "a.zarr", 2), "org/mended", update=True, client=client
        )
    assert_loads("org/mended", second.combine_first(first))


def test_packing_on_a_cluster_gives_the_same_folder(client, tmp_path):
    store, _ = source(tmp_path)
    hubzarr.pack(store, tmp_path / "here", chunks="0=7", **SMALL)
    hubzarr.pack(store, tmp_path / "there", chunks="0=7", client=client, **SMALL)
    assert folder_files(tmp_path / "there") == folder_files(tmp_path / "here")


def test_a_worker_that_cannot_read_the_source_says_so(client, tmp_path):
    store, _ = source(tmp_path)
    (store / "image/3.0.0").write_bytes(b"damaged" * 9)
    with pytest.raises(HubzarrError, match=r"3\.0\.0"):
        hubzarr.upload(store, "org/damaged", client=client)


def test_workers_are_handed_a_renewed_token(hub, client, tmp_path, monkeypatch):
    (first, old), (second, new) = source(tmp_path, 93), source(tmp_path, 200, seed=1)
    hubzarr.upload(first, "org/secret", private=True, append=True, **SMALL)
    monkeypatch.setattr(jobs, "_JOB_FILES", 1)
    renew_token(hub)  # so the workers' own cannot read the last shards either
    hub.faults.append(Fault(lambda _: renew_token(hub), "preupload", skip=3))
    hubzarr.upload(second, "org/secret", append=True, client=client, **SMALL)
    assert 401 in [request.status for request in hub.requests]
    assert same(loaded("org/secret"), joined(old, new))


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_a_killed_worker_changes_no_byte(hub, client, tmp_path, monkeypatch):
    (store, _), scratch = source(tmp_path, 300), tmp_path / "scratch"
    hubzarr.upload(store, "org/local", **SMALL)
    monkeypatch.setattr(jobs, "_JOB_FILES", 1)
    monkeypatch.delattr(ShardTask, "fill")  # so that the driver cannot pack
    workers = set(client.run(os.getpid).values())
    hub.faults.append(Fault(lambda _: os.kill(min(workers), signal.SIGKILL), "upload", skip=4))
    plan = hubzarr.upload(store, REPO, client=client, scratch_dir=scratch, **SMALL)
    assert min(workers) not in client.run(os.getpid).values()
    assert snapshot(hub) | {"README.md": b""} == snapshot(hub, "org/local") | {"README.md": b""}
    assert (plan.commits, len(hub.commits(REPO)), list(scratch.iterdir())) == (2, 3, [])
