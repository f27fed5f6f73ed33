"""Whatever holds a store, the same files come out."""

import base64
import functools
import http.server
import json
import threading
import uuid
import zipfile

import fsspec
import numpy as np
import pytest
import zarr
from zarr.buffer.cpu import Buffer

import hubzarr
from support.handmade import (
    GROUP,
    assert_same,
    by_zarr,
    pack,
    read_files,
    refusal,
    v2_files,
    write_files,
)
from support.stores import REPO

VALUES = np.arange(12, dtype="<i2").reshape(6, 2)
STORE = GROUP | v2_files(VALUES, (2, 2), folder="v/") | v2_files(VALUES[:, 0], folder="viewer/é/")
STORE["viewer/.zgroup"] = GROUP[".zgroup"]  # a repo has a folder of this name too
SIDE_FILES = {"README.md": b"mine", "OME/METADATA.ome.xml": b"<OME/>", "v/notes.txt": b"notes"}
LITTER = {
    ".gitattributes": b"* -filter",
    ".DS_Store": b"x",
    "v/._0.0": b"x",
    "v/Thumbs.db": b"x",
    f"v/0.{uuid.UUID(int=1).hex}.partial": b"x",
    ".ipynb_checkpoints/a-checkpoint.json": b"x",
}


@pytest.fixture
def folder(tmp_path):
    return write_files(tmp_path / "in/a.zarr", STORE | SIDE_FILES | LITTER)


@pytest.fixture
def assert_packs_like_folder(folder, tmp_path):
    def check(source):
        _, expected = pack(folder, tmp_path / "expected")
        _, actual = pack(source, tmp_path / "actual")
        assert read_files(actual) == read_files(expected)

    return check


def write_zip(path, files, method=zipfile.ZIP_STORED, prefix=""):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, data in files.items():
            archive.writestr(prefix + name, data)
    return path


def names(source, tmp_path):
    return [store.name for store in hubzarr.pack(source, tmp_path / "out", dry_run=True).stores]


def test_side_files_come_along_and_litter_does_not(folder, tmp_path):
    _, path = pack(folder, tmp_path / "out")

    files = read_files(path)
    assert {k: v for k, v in files.items() if not ("/c/" in k or "zarr.json" in k)} == SIDE_FILES
    assert_same(by_zarr(path / "v"), VALUES)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("v/c/0/0", "where a shard will"), ("v/c", "where a shard will"), ("a\nb", "Rename it")],
)
def test_side_file_that_has_no_place_is_refused(folder, tmp_path, name, cause):
    assert cause in refusal("pack", write_files(folder, {name: b"x"}), tmp_path / "out")


def test_empty_attributes_file_gets_a_warning(folder, tmp_path):
    with pytest.warns(hubzarr.HubzarrWarning, match=r"v/\.zattrs is empty"):
        pack(write_files(folder, {"v/.zattrs": b""}), tmp_path / "out")


def test_array_whose_name_resembles_litter_is_kept(tmp_path):
    source = write_files(tmp_path / "a.zarr", GROUP | v2_files(VALUES, folder="pressure.partial/"))

    assert_same(by_zarr(pack(source, tmp_path / "out")[1] / "pressure.partial"), VALUES)


@pytest.mark.parametrize("kind", ["folder", "zip", "web"])
def test_arrays_named_as_litter_is_are_reported(folder, web, tmp_path, kind):
    for name in ("._a", ".git", "viewer/__MACOSX"):
        write_files(folder, v2_files(VALUES, folder=f"{name}/"))
    zipped = write_zip(tmp_path / "a.zip", read_files(folder))
    source = {"folder": folder, "zip": zipped, "web": f"{web}/a.zarr"}[kind]
    named = "'._a', '.git', 'viewer/__MACOSX'"

    with pytest.warns(hubzarr.HubzarrWarning, match=f"{named} in .* is left out"):
        pack(source, tmp_path / "out")
    assert named in refusal("verify", tmp_path / "out", "--source", source)


def test_array_named_as_its_groups_metadata_is_refused(folder, tmp_path):
    write_files(folder, v2_files(VALUES, folder="viewer/zarr.json/"))

    assert "Rename it" in refusal("pack", folder, tmp_path / "out")


def test_odd_names_of_arrays_come_through(hub, tmp_path):
    odd = ["T:mean", " a b ", "50%", "a%20b", "a#b", "a?b", "a*", "é", "e\u0301", "温度", ".a", "c"]
    arrays = {name: VALUES + k for k, name in enumerate([*odd, "A", "a"])}
    files = {k: v for name in arrays for k, v in v2_files(arrays[name], folder=f"{name}/").items()}
    source = write_zip(tmp_path / "a.zip", files)
    hubzarr.upload(source, REPO, preview=False)

    readers = [hubzarr.load(REPO, streaming=streaming) for streaming in (True, False)]
    for reader in (*readers, hubzarr.open_zarr(REPO)):
        for name, values in arrays.items():
            assert_same(reader[name][:], values)


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2])
@pytest.mark.parametrize("prefix", ["", "./", "a.zarr/", "data/run 1/", "a.zarr\\"])
def test_zip(folder, tmp_path, assert_packs_like_folder, method, prefix):
    path = write_zip(tmp_path / "a.zarr.zip", read_files(folder), method, prefix)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("__MACOSX/a.zarr/._.zgroup", b"x")
        archive.mkdir("empty")

    assert_packs_like_folder(path)


def test_zip64_after_a_preamble(folder, tmp_path, assert_packs_like_folder, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(zipfile, "ZIP64_LIMIT", 7)
        path = write_zip(tmp_path / "a.zip", read_files(folder))
    path.write_bytes(b"#!/bin/sh" + path.read_bytes())

    assert_packs_like_folder(path)


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_last_of_a_repeated_zip_member_wins(folder, tmp_path, assert_packs_like_folder):
    path = write_zip(tmp_path / "a.zip", read_files(folder) | {"v/0.0": b"outdated"})
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("v/0.0", STORE["v/0.0"])

    assert_packs_like_folder(path)


def test_unusable_zips_are_refused(folder, tmp_path):
    files, path, out = read_files(folder), tmp_path / "a.zarr.zip", tmp_path / "out"

    assert "leaves the archive" in refusal("pack", write_zip(path, files | {"../x": b""}), out)
    assert "zip -0" in refusal("pack", write_zip(path, files, zipfile.ZIP_LZMA), out)
    assert "no Zarr store" in refusal("pack", write_zip(path, {}), out)
    whole = write_zip(path, files).read_bytes()
    for damaged in (whole[:-30], b"", whole.replace(b"PK\1\2", b"PK\1\3")):
        path.write_bytes(damaged)
        assert "not a complete zip" in refusal("pack", path, out)


@pytest.mark.parametrize("zipped", [False, True])
def test_fsspec_url(folder, tmp_path, assert_packs_like_folder, zipped):
    files, url = read_files(folder), f"memory://{tmp_path.name}/a.zarr"
    if zipped:
        files, url = {"": write_zip(tmp_path / "a.zip", files).read_bytes()}, f"{url}.zip"
    fsspec.filesystem("memory").pipe({f"{url}/{k}".rstrip("/"): v for k, v in files.items()})

    assert_packs_like_folder(url)


def test_chained_and_file_urls(folder, tmp_path, assert_packs_like_folder):
    path = write_zip(tmp_path / "a.zip", read_files(folder), prefix="a.zarr/")

    assert_packs_like_folder(f"zip://a.zarr::{path.as_uri()}")
    assert_packs_like_folder(folder.as_uri())


def test_chunks_at_a_url_are_read_concurrently(folder, tmp_path, monkeypatch):
    memory, url = fsspec.filesystem("memory"), f"memory://{tmp_path.name}/a.zarr"
    memory.pipe({f"{url}/{name}": data for name, data in read_files(folder).items()})
    all_three, read = threading.Barrier(3, timeout=20), type(memory).cat_file

    def meet(self, path, **span):
        if path.endswith(("v/0.0", "v/1.0", "v/2.0")):
            all_three.wait()
        return read(self, path, **span)

    monkeypatch.setattr(type(memory), "cat_file", meet)

    assert_same(by_zarr(pack(url, tmp_path / "out")[1] / "v"), VALUES)


def test_watching_many_stores_at_a_url_lists_each_for_itself(folder, tmp_path, monkeypatch):
    memory, url = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    files = read_files(folder)
    memory.pipe({f"{url}/{k}.zarr/{name}": files[name] for k in range(8) for name in files})
    find, sizes = type(memory).find, []

    def counting(self, path, **options):
        sizes.append(len(found := find(self, path, **options)))
        return found

    monkeypatch.setattr(type(memory), "find", counting)
    hubzarr.pack(url, tmp_path / "out")

    assert sum(sizes) == 3 * 8 * len(files)  # to find the stores, and before and after packing


@pytest.fixture
def web(folder):
    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    handler = functools.partial(Handler, directory=folder.parent)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.socket.listen(64)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_web_server(folder, web, assert_packs_like_folder):
    (folder / "v/notes.txt").unlink()  # in an array's folder, only chunks are asked for
    write_zip(folder.parent / "a.zip", read_files(folder))

    assert_packs_like_folder(f"{web}/a.zarr")
    assert_packs_like_folder(f"{web}/a.zip")


def test_store_on_the_hub(hub, folder, assert_packs_like_folder):
    hub.put(REPO, {f"raw/a.zarr/{name}": data for name, data in read_files(folder).items()})

    assert_packs_like_folder(f"hf://datasets/{REPO}/raw/a.zarr")


@pytest.mark.parametrize("kind", ["local", "memory", "zip"])
def test_zarr_objects(folder, tmp_path, assert_packs_like_folder, kind):
    buffers = {k: Buffer.from_bytes(v) for k, v in read_files(folder).items()}
    store = {
        "local": zarr.storage.LocalStore(folder),
        "memory": zarr.storage.MemoryStore(buffers),
        "zip": zarr.storage.ZipStore(write_zip(tmp_path / "a.zip", read_files(folder))),
    }[kind]

    assert_packs_like_folder(store)
    group = zarr.open_group(store, mode="r")
    assert_same(by_zarr(pack(group["v"], tmp_path / "array")[1]), VALUES)
    assert_same(by_zarr(pack(group["viewer"], tmp_path / "group")[1] / "é"), VALUES[:, 0])


def references(tmp_path, target="data.nc"):
    (tmp_path / "data.nc").write_bytes(b"header" + STORE["v/0.0"])
    (tmp_path / "whole.bin").write_bytes(STORE["v/1.0"])
    return GROUP | {
        "v/.zarray": STORE["v/.zarray"].decode(),
        "v/0.0": [target, 6, 8],
        "v/1.0": ["whole.bin"],
        "v/2.0": "base64:" + base64.b64encode(STORE["v/2.0"]).decode(),
    }


@pytest.mark.parametrize("form", ["version 0", "template", "absolute", "file URL"])
def test_references(tmp_path, form):
    target = tmp_path / "data.nc"
    document = {
        "version 0": references(tmp_path),
        "template": {"templates": {"u": "data"}, "refs": references(tmp_path, "{{u}}.nc")},
        "absolute": {"version": 1, "refs": references(tmp_path, str(target))},
        "file URL": {"version": 1, "refs": references(tmp_path, target.as_uri())},
    }[form]
    (tmp_path / "refs.json").write_text(json.dumps(document), "utf-8-sig")

    store, path = pack(tmp_path / "refs.json", tmp_path / "out")

    assert store.name == "refs"
    assert_same(by_zarr(path / "v"), VALUES)


@pytest.mark.parametrize("key", ["", "0", "c", "c/0"])
@pytest.mark.parametrize(("zarr_format", "node"), [(2, ".zarray"), (3, "zarr.json")])
def test_reference_to_a_scalar_by_any_key(tmp_path, zarr_format, node, key):
    zarr.create_array(
        tmp_path / "h", shape=(), dtype="<f8", compressors=None, zarr_format=zarr_format
    )
    (tmp_path / "data.nc").write_bytes(np.float64(2).tobytes())
    refs = {f"g/h/{node}": (tmp_path / "h" / node).read_text(), f"g/h/{key}": ["data.nc", 0, 8]}
    write_files(tmp_path, {"refs.json": {"refs": refs}})

    _, path = pack(tmp_path / "refs.json", tmp_path / "out")

    assert zarr.open_array(path / "g/h")[()] == 2


def test_references_leave_their_folder_only_when_allowed(tmp_path):
    refs = references(tmp_path, "../data.nc") | {"v/1.0": [str(tmp_path / "whole.bin")]}
    source = write_files(tmp_path / "refs", {"a.json": refs}) / "a.json"

    assert "--follow-references" in refusal("pack", source, tmp_path / "out")
    _, path = pack(source, tmp_path / "out", follow_references=True)
    assert_same(by_zarr(path / "v"), VALUES)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"v/0.0": ["gone.nc", 0, 8]}, "no file at"),
        ({"v/0.0": ["data.nc", 7, 8]}, "past the end"),
        ({"v/0.0": ["data.nc", -1, 8]}, "v/0.0 is malformed"),
        ({"v/0.0": None}, "v/0.0 is malformed"),
        ({"v/0.0": "base64:A"}, "v/0.0 is malformed"),
        ({"../v": ""}, "leaves the store"),
    ],
)
def test_broken_references_are_refused(tmp_path, change, cause):
    write_files(tmp_path, {"refs.json": {"refs": references(tmp_path) | change}})

    assert cause in refusal("pack", tmp_path / "refs.json", tmp_path / "out")


def test_bare_arrays_are_one_implicit_group(tmp_path):
    files = v2_files(VALUES, folder="x/") | v2_files(VALUES, folder="deep/y/")

    _, path = pack(write_files(tmp_path / "arrays", files), tmp_path / "out")

    assert_same(zarr.open_group(path, mode="r")["deep/y"][...], VALUES)


@pytest.mark.parametrize("given", ["folder", "glob", "list"])
def test_several_stores_go_in_natural_order(tmp_path, given):
    root = tmp_path / "in"
    paths = [write_files(root / f"part_{n}.zarr", v2_files(np.array([n]))) for n in (10, 2, 1)]
    write_files(root, {"notes.txt": b"", "config.json": {"a": 1}})
    source = {"folder": root, "glob": f"{root}/*", "list": paths}[given]

    hubzarr.pack(source, tmp_path / "out")

    assert hubzarr.load(tmp_path / "out")["data"].tolist() == [1, 2, 10]


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["2/a.zarr", "10/a.zarr", "10/b.zarr"], ["2/a", "10/a", "b"]),
        (["x.zarr/0", "y.zarr/0"], ["x/0", "y/0"]),
        ([".old/a.zarr", "new/a.zarr"], ["old/a", "new/a"]),
        (["a", "a.zarr"], ["a_0", "a_1"]),
    ],
)
def test_shared_base_names_are_told_apart(tmp_path, paths, expected):
    sources = [write_files(tmp_path / "in" / path, STORE) for path in paths]

    assert names(sources, tmp_path) == expected


def test_store_named_by_its_metadata_file_or_from_inside(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(folder)

    assert names(".", tmp_path) == names(".zgroup", tmp_path) == names(f"{folder}/", tmp_path)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_real_tree_wins_over_stale_consolidated_metadata(tmp_path, zarr_format):
    source = tmp_path / "a.zarr"
    group = zarr.open_group(source, zarr_format=zarr_format)
    grown = group.create_array("grown", data=VALUES[:3])
    zarr.consolidate_metadata(source)
    assert hubzarr.pack(source, tmp_path / "out", dry_run=True).warnings == []
    grown.append(VALUES[3:])
    group.create_array("new", data=VALUES)

    with pytest.warns(hubzarr.HubzarrWarning, match="stale for 'grown', 'new'"):
        hubzarr.pack(source, tmp_path / "out")

    assert_same(hubzarr.load(tmp_path / "out")["grown"], VALUES)
    assert_same(hubzarr.load(tmp_path / "out")["new"], VALUES)


def test_chunk_that_is_a_dangling_link_is_an_error_not_fill(folder, tmp_path):
    (folder / "v/1.0").unlink()
    (folder / "v/1.0").symlink_to("annex/not-fetched")

    assert "v/1.0" in refusal("pack", folder, tmp_path / "out")


@pytest.mark.parametrize(
    "source", ["nowhere", "empty", "data.nc", "other.json", "*.zarr", "memory://none", "odd://x"]
)
def test_no_store_gets_one_message_and_leaves_no_repo(hub, tmp_path, monkeypatch, source):
    monkeypatch.chdir(write_files(tmp_path, {"empty/x": b"", "data.nc": b"CDF", "other.json": {}}))

    message = refusal("upload", source, REPO)

    assert source in message
    assert message.count("\n") == 1
    assert hub.repos == []


def test_other_python_objects_are_no_source(tmp_path):
    with pytest.raises(hubzarr.HubzarrError, match="Write other data to Zarr first"):
        hubzarr.pack(VALUES, tmp_path)


def test_output_may_not_lie_in_the_source(folder):
    assert "inside the source" in refusal("pack", folder, folder / "out")


@pytest.mark.parametrize("pattern", ["*/", "*/./", "./*/./v.zarr"])
def test_glob_with_a_closing_slash_or_a_dot_means_what_it_does_in_a_shell(tmp_path, pattern):
    write_files(tmp_path / "in/day/v.zarr", STORE)
    with zipfile.ZipFile(tmp_path / "in/old.zip", "w") as archive:
        for name, data in read_files(tmp_path / "in/day/v.zarr").items():
            archive.writestr(name, data)

    plan = hubzarr.pack(f"{tmp_path}/in/{pattern}", tmp_path / "out", dry_run=True)

    assert [store.name for store in plan.stores] == ["v"]


@pytest.mark.parametrize("pattern", ["**/*.zarr", "**"])
@pytest.mark.parametrize("on_hub", [False, True])
def test_glob_finds_stores_at_any_depth_and_not_their_groups(hub, tmp_path, pattern, on_hub):
    for path in ("a.zarr", "x/y/b.zarr", "x/y/b.zarr/raw.zarr", "a.zarr/raw.zarr"):
        write_files(tmp_path / "in" / path, GROUP | v2_files(VALUES, folder="v/"))
    hub.put(REPO, read_files(tmp_path / "in"))
    top = f"hf://datasets/{REPO}" if on_hub else tmp_path / "in"

    assert names(f"{top}/{pattern}", tmp_path) == ["a", "b"]
