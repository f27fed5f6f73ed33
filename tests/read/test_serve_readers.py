"""Other libraries read what `serve` offers. For a browser, see tests/browser/."""

import json
import pickle
import re
import shutil
import zipfile
from urllib.parse import unquote

import anndata
import numpy as np
import pytest
import tensorstore
import xarray
import zarr
from ome_zarr.io import parse_url
from ome_zarr.reader import Reader

import hubzarr
from hubzarr.testing import Fault
from support import single_cell
from support.handmade import assert_same, plate, read_files, write_files
from support.producers import pack, weather, write_ome, write_xarray
from support.serving import ask
from support.stores import REPO, sample_arrays, write_store


def by_tensorstore(url, driver="zarr3"):
    context = {"http_request_retries": {"max_retries": 1, "initial_delay": "1ms"}}
    return tensorstore.open({"driver": driver, "kvstore": url, "context": context}).result()


def ways(server):
    return dict(re.findall(r"^  (\w+)  +(.*)", server.directions(), re.MULTILINE))


def test_tensorstore_reads_a_private_repo_and_sees_its_failures(hub, tmp_path):
    arrays = sample_arrays()
    source = write_store(tmp_path / "a 1%.zarr", arrays)
    hubzarr.upload(source, REPO, private=True, shard_size="2kB", preview=False)
    hub.faults.append(Fault(404, path="label/c", times=None))

    with hubzarr.serve(REPO) as server:
        (url,) = server.stores.values()
        image = by_tensorstore(f"{url}/image")
        assert_same(image[13:27, 2].read().result(), arrays["image"][13:27, 2])
        assert_same(image.read().result(), arrays["image"])
        with pytest.raises(ValueError, match="500"):
            by_tensorstore(f"{url}/label").read().result()


@pytest.mark.parametrize("zipping", [None, zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_tensorstore_reads_stores_that_others_wrote(hub, tmp_path, zipping):
    values = np.arange(1, 41) * (np.arange(40) < 15)
    zarr.create_array(tmp_path / "v3.zarr", data=values, chunks=(5,), shards=(20,))
    zarr.create_array(tmp_path / "v2.zarr", data=values, chunks=(5,), zarr_format=2)
    for name in ("v2.zarr", "v3.zarr"):
        files = read_files(tmp_path / name)
        if zipping is None:
            hub.put(REPO, {f"{name}/{key}": data for key, data in files.items()})
            continue
        with zipfile.ZipFile(tmp_path / "zip", "w", zipping) as archive:
            for key, data in files.items():
                archive.writestr(f"inside.zarr/{key}", data)
        hub.put(REPO, {f"{name}.zip": (tmp_path / "zip").read_bytes()})
    hubzarr.index(REPO, preview=False)

    with hubzarr.serve(REPO) as server:
        for url, driver in zip(server.stores.values(), ("zarr", "zarr3"), strict=True):
            assert url.endswith(".zarr")
            array = by_tensorstore(url, driver)
            assert_same(array[6:9].read().result(), values[6:9])
            assert_same(array.read().result(), values)


def test_one_zip_is_a_dataset_whatever_lies_beside_it(tmp_path):
    zarr.create_array(tmp_path / "b.zarr", data=np.arange(5))
    shutil.make_archive(tmp_path / "a.zarr", "zip", tmp_path / "b.zarr")
    hubzarr.index(tmp_path, title="Both")
    target, before = tmp_path / "a.zarr.zip", read_files(tmp_path)

    assert_same(pickle.loads(pickle.dumps(hubzarr.load(target)))["data"], np.arange(5))
    for change in (hubzarr.index, lambda path: hubzarr.remove(path, "a")):
        with pytest.raises(hubzarr.HubzarrError, match="is a file"):
            change(target)
    assert read_files(tmp_path) == before
    assert "Both" not in hubzarr.view(target, tmp_path / "page.html", revision="main").read_text()
    (tmp_path / "broken").symlink_to("nowhere")  # which listing the folder would trip over
    assert hubzarr.index(target, output=tmp_path / "index.json").rows == 5
    with hubzarr.serve(target) as server:
        assert server.stores == {"a.zarr.zip": f"{server.url}/a.zarr"}
        assert_same(by_tensorstore(f"{server.url}/a.zarr", "zarr3").read().result(), np.arange(5))


def test_ome_zarr_reads_an_image_and_its_labels(hub, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 999, (2, 32, 32), "u2")
    source = write_ome(tmp_path / "cell.zarr", pixels, labels=(pixels[0] > 500).astype("u1"))
    write_files(source, {"OME/METADATA.ome.xml": b"<OME/>"})
    hubzarr.upload(source, REPO, private=True, preview=False)

    with hubzarr.serve(REPO) as server:
        url = ways(server)["napari"].split()[-1]
        image, *_, labels = Reader(parse_url(url))()
        assert_same(image.data[0].compute(), pixels)
        assert_same(image.data[1].compute(), pixels[:, ::2, ::2])
        assert_same(labels.data[0].compute(), (pixels[0] > 500).astype("u1"))
        assert ask(f"{url}/OME/METADATA.ome.xml").body == b"<OME/>"
        assert ways(server)["vizarr"].endswith(f"?source={url}")
        state = json.loads(unquote(ways(server)["neuroglancer"].partition("#!")[2]))
        assert state["layers"][0]["source"] == f"zarr://{url}"


@pytest.mark.parametrize(("folder", "name"), [("", "image.zarr"), ("cell", "cell.zarr")])
def test_an_image_has_a_name_that_napari_takes(tmp_path, folder, name):
    pixels = np.arange(2 * 32 * 32, dtype="u2").reshape(2, 32, 32)
    write_ome(tmp_path / folder, pixels)

    with hubzarr.serve(tmp_path) as server:
        url = ways(server)["napari"].split()[-1]
        assert [url] == [*server.stores.values()] == [f"{server.url}/{name}"]
        assert_same(zarr.open_group(url, mode="r")["0"][...], pixels)


def test_neuroglancer_gets_only_an_array_that_it_can_draw(tmp_path):
    arrays = {"double": np.ones((9, 9)), "line": np.ones(50, "f4")}
    with hubzarr.serve(write_store(tmp_path / "a.zarr", arrays)) as server:
        assert "neuroglancer" not in ways(server)
    arrays["small"] = np.ones((3, 3), "i2")
    with hubzarr.serve(write_store(tmp_path / "b.zarr", arrays)) as server:
        assert unquote(ways(server)["neuroglancer"]).endswith('/small"}]}')


def test_ome_zarr_reads_a_plate_from_its_zips(tmp_path):
    source = write_files(tmp_path / "plate.zarr", plate("AB", "123", "0"))
    folder = pack(tmp_path, source, max_files=20)
    assert [*folder.rglob("*.zip")]

    with hubzarr.serve(folder, cache=False) as server:
        wells = next(Reader(parse_url(f"{server.url}/plate.zarr"))())
        assert_same(wells.data[0].compute(), np.tile(np.eye(4, dtype="u1"), (2, 3)))


def test_the_printed_ways_to_open_a_store_work(tmp_path):
    data = weather()
    folder = pack(tmp_path, write_xarray(tmp_path / "w.zarr", data))

    with hubzarr.serve(folder, cache=False) as server:
        printed = ways(server)
        assert_same(eval(printed["zarr"])["t2m"][:], data.t2m.values)
        assert_same(eval(printed["tensorstore"]).read().result(), data.t2m.values)
        xarray.testing.assert_equal(eval(printed["xarray"]).load(), data)


def test_groups_can_be_opened_by_their_own_url(tmp_path):
    source = tmp_path / "cells.zarr"
    single_cell.write(source, cells := single_cell.cells())

    with hubzarr.serve(pack(tmp_path, source), cache=False) as server:
        matrix = zarr.open_group(f"{server.url}/cells.zarr/X", mode="r")
        assert sorted(matrix) == ["data", "indices", "indptr"]
        assert_same(anndata.io.read_elem(matrix).toarray(), cells.X.toarray())
