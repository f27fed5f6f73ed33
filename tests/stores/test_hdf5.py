"""HDF5 as a source, judged by h5py."""

import json
import signal
import subprocess
import sys
import threading

import h5py
import hdf5plugin
import numpy as np
import pytest

import hubzarr
from support.files import arrays_of, packed, serving, write_hdf5
from support.handmade import refusal

VALUES = np.random.default_rng(0).integers(0, 50, (23, 7, 5)).astype("f4")


def left_out(source, folder, **options):
    with pytest.warns(hubzarr.HubzarrWarning) as warned:
        group = packed(source, folder, **options)
    return group, "\n".join(str(each.message) for each in warned)


@pytest.mark.parametrize("options", [{}, {"libver": "latest"}, {"userblock_size": 512}])
def test_layouts_and_filters(tmp_path, options):
    hdf5plugin.register()  # over those that netCDF4 brings for its own copy of HDF5
    chunked = {
        "plain": {},
        "gzip": {"compression": "gzip", "shuffle": True, "fletcher32": True},
        "big": {"compression": "gzip", "dtype": ">i2"},
        "grows": {"compression": "gzip", "maxshape": (23, None, 5)},
        "lzf": {"compression": "lzf"},
        "scaled": {"scaleoffset": 2},
        "blosc": hdf5plugin.Blosc("zstd"),
        "zstd": {**hdf5plugin.Zstd(), "dtype": ">f8"},
        "bz2": hdf5plugin.BZip2(),
        "bitshuffle": hdf5plugin.Bitshuffle(),
    }
    with h5py.File(path := tmp_path / "a.h5", "w", **options) as file:
        file["contiguous"] = VALUES.astype(">f4")
        for name, storage in chunked.items():
            file.create_dataset(name, data=VALUES, chunks=(10, 4, 5), **storage)
        noise = np.random.default_rng(0).integers(0, 256, (23, 900), "u1")  # skips the filter
        file.create_dataset("noise", data=noise, chunks=(10, 900), **hdf5plugin.Blosc())
        file.create_dataset("holes", (23, 10), "i2", chunks=(5, 5), fillvalue=-3)[7, 7] = 1
        file.create_dataset("never", (23, 10), "f4", fillvalue=2.5)

    group = packed(path, tmp_path / "out")

    with h5py.File(path) as file:
        for name, dataset in file.items():
            np.testing.assert_array_equal(group[name], dataset, name)
    arrays = arrays_of(hubzarr.pack(path, tmp_path / "out", dry_run=True))
    assert arrays["never"].files == 0
    if "userblock_size" not in options:
        assert {name for name in arrays if arrays[name].mode == "copy"} == {"blosc", "zstd"}


def test_types(tmp_path):
    text = h5py.string_dtype()
    aligned = np.dtype([("a", "u1"), ("b", ">f8"), ("in", [("c", "S2")])], align=True)
    with h5py.File(path := tmp_path / "a.hdf5", "w") as file:
        file["flag"], file["wave"] = [True, False], np.array([1j, 2], "c8")
        file["half"], file["fixed"] = np.array([1, 2], "f2"), np.array([b"a", b"\xff"])
        file["text"], file["scalar"], file["word"] = np.array(["é", ""], text), 3.5, "hello"
        file["undeclared"], file["binary"] = ["é".encode(), b"x"], [b"\xff\xfe", b"x"]
        file["records"] = np.array([(1, 2.5, (b"x",)), (3, 4.5, (b"yz",))], aligned)
        file["named"] = np.array([("Zoë", 1), ("", 2)], [("name", text), ("n", "i4")])
        file.create_dataset("triples", (2,), np.dtype(("f4", (3,))))[:] = np.eye(2, 3)
        frames = file.create_dataset("frames", (2,), h5py.vlen_dtype("u1"))
        frames[0] = np.frombuffer(b"\xff\xd8\0\1", "u1")
        file["none"], file["no_rows"] = h5py.Empty("f4"), np.empty((0, 3))
        file.attrs.update(
            number=np.float32(0.5), grid=np.eye(2, dtype=int), latin=np.bytes_(b"\xb0C"),
            names=np.array([b"a", b"b"]), pair=np.array((1, 2.0), "i2,f4"), flag=True,
        )  # fmt: skip

    group = packed(path, tmp_path / "out")

    rows = hubzarr.load(tmp_path / "out")[:]
    with h5py.File(path) as file:
        for name in ("flag", "wave", "half", "fixed", "binary", "records", "triples"):
            assert rows[name].tolist() == file[name][:].tolist()
        for name in ("text", "undeclared"):
            assert group[name][:].tolist() == file[name].asstr("utf-8")[:].tolist()
    assert rows["named"].tolist() == [("Zoë", 1), ("", 2)]
    assert rows["frames"].tolist() == [b"\xff\xd8\0\1", b""]
    assert (group["scalar"][()], group["word"][()], group["no_rows"].shape) == (
        3.5,
        "hello",
        (0, 3),
    )
    assert dict(group.attrs) == {
        "number": 0.5, "grid": [[1, 0], [0, 1]], "latin": "\ufffdC", "names": ["a", "b"],
        "pair": {"f0": 1, "f1": 2.0}, "flag": True,
    }  # fmt: skip


def test_dimension_scales_and_labels_name_the_axes(tmp_path):
    with h5py.File(path := write_hdf5(tmp_path / "a.h5", v=VALUES, t=np.arange(23)), "a") as file:
        file["t"].make_scale("Time")
        file["v"].dims[0].attach_scale(file["t"])
        file["v"].dims[2].label = "channel"

    group = packed(path, tmp_path / "out")

    assert group["v"].metadata.dimension_names == ("t", None, "channel")
    assert dict(group["v"].attrs) == dict(group["t"].attrs) == {}


def test_what_is_left_out_is_named(tmp_path):
    (tmp_path / "raw.bin").write_bytes(b"private!")
    with h5py.File(path := write_hdf5(tmp_path / "a.h5", v=VALUES), "a") as file:
        file.create_dataset("pointers", (1,), h5py.ref_dtype)[0] = file["v"].ref
        file.create_dataset("raw", (8,), "u1", external=[(tmp_path / "raw.bin", 0, 8)])
        file["zarr.json"], file["dangling"] = 1, h5py.SoftLink("/nowhere")
        file["gone"], file["circle"] = h5py.ExternalLink("gone.h5", "/"), h5py.SoftLink("circle")
        file["g/up"], file["g/alias"] = file["/"], h5py.SoftLink("/v")
        file["v"].attrs.update(blob=np.void(b"\x80\x04"), top=np.inf)

    group, warnings = left_out(path, tmp_path / "out")

    for name in (
        "pointers",
        "raw",
        "zarr.json",
        "dangling",
        "gone",
        "circle",
        "g/up",
        "v@blob",
        "v@top",
    ):
        assert repr(name) in warnings
    assert sorted(name for name, _ in group.members(max_depth=None)) == ["g", "g/alias", "v"]
    np.testing.assert_array_equal(group["g/alias"], VALUES)


def virtual(path, *sources):
    layout = h5py.VirtualLayout((len(sources), *VALUES.shape), "f4")
    for number, source in enumerate(sources):
        layout[number] = h5py.VirtualSource(source, "v", VALUES.shape)
    with h5py.File(write_hdf5(path, other=[1, 2]), "a") as file:
        file.create_virtual_dataset("all", layout)
    return path


def test_links_to_files_in_the_same_folder_are_followed(tmp_path):
    write_hdf5(tmp_path / "in/parts/one.h5", v=VALUES, next=h5py.ExternalLink("two.h5", "v"))
    write_hdf5(tmp_path / "in/parts/two.h5", v=VALUES + 1)
    linked = write_hdf5(tmp_path / "in/a.h5", part=h5py.ExternalLink("parts/one.h5", "/"))

    with serving(tmp_path) as (web, _):
        for number, source in enumerate((linked, f"{web}/in/a.h5")):
            group = packed(source, tmp_path / str(number))
            np.testing.assert_array_equal(group["part/next"][:] - 1, group["part/v"])
    whole = packed(virtual(tmp_path / "in/b.h5", "parts/one.h5", "parts/two.h5"), tmp_path / "b")
    np.testing.assert_array_equal(whole["all"], [VALUES, VALUES + 1])
    partial = virtual(tmp_path / "in/c.h5", "parts/one.h5", "parts/three.h5")
    assert "three.h5:v is not there" in left_out(partial, tmp_path / "c")[1]


def test_links_lead_outside_only_when_asked(tmp_path):
    outside = write_hdf5(tmp_path / "private.h5", v=VALUES)
    relative = write_hdf5(tmp_path / "in/a.h5", v=h5py.ExternalLink("../private.h5", "v"))
    soft = {"a": h5py.SoftLink("/z/v"), "z": h5py.ExternalLink(str(outside), "/")}
    others = [
        write_hdf5(tmp_path / "in/b.h5", **soft),
        virtual(tmp_path / "in/c.h5", "../private.h5"),
        virtual(tmp_path / "in/d.h5", "a.h5"),
    ]

    for source in (relative, *others):
        assert "--follow-references" in refusal("pack", source, tmp_path / "out")
    np.testing.assert_array_equal(
        packed(relative, tmp_path / "out", follow_references=True)["v"], VALUES
    )


def test_a_group_for_each_episode(tmp_path):
    lengths = [3, 5, 2, 4, 1, 2, 3, 1, 2, 6, 3]
    with h5py.File(
        path := write_hdf5(tmp_path / "demo.hdf5", **{"mask/train": [b"demo_0"]}), "a"
    ) as file:
        for number, length in enumerate(lengths):
            demo = file.create_group(f"data/demo_{number}")
            demo.attrs["num_samples"] = length
            demo.update({"actions": VALUES[:length, 0] + number, "rewards": np.arange(length)})
            demo.create_dataset("obs/image", data=VALUES[-length:], compression="gzip")
        demo["note"], file["data"].attrs["env"] = "only here", "Lift"
        demos = [file[f"data/demo_{number}"] for number in range(11)]
        expected = {
            n: np.concatenate([demo[n] for demo in demos]) for n in ("actions", "obs/image")
        }

    tree, warnings = left_out(path, tmp_path / "tree")
    steps = packed(path, tmp_path / "steps", row_dim="step")

    assert "Pass --row-dim step" in warnings
    np.testing.assert_array_equal(tree["data/demo_10/actions"], expected["actions"][-3:])
    rows = hubzarr.load(tmp_path / "steps")[:]
    for name, values in expected.items():
        np.testing.assert_array_equal(rows[f"data/{name}"], values)
    assert np.bincount(rows["episode"]).tolist() == lengths
    assert steps["meta/episode_names"][:].tolist()[-2:] == ["demo_9", "demo_10"]
    assert json.loads(steps["meta/episode_attributes"][:][1]) == {"": {"num_samples": 5}}
    assert (steps["data/demo_10/note"][()], steps["data"].attrs["env"]) == ("only here", "Lift")
    assert steps["mask/train"][:].tolist() == ["demo_0"]


def test_a_damaged_chunk_is_named(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        for name in ("gzip", "szip"):
            file.create_dataset(
                name, data=VALUES, chunks=(10, 7, 5), compression=name, fletcher32=True
            )
        offsets = {name: file[name].id.get_chunk_info(2).byte_offset for name in file}
    whole = path.read_bytes()

    for name, offset in offsets.items():
        path.write_bytes(whole[: offset + 9] + b"\xaa\x55" + whole[offset + 11 :])
        message = refusal("pack", path, tmp_path / "out")
        assert f"a.h5/{name}" in message
        assert "damaged" in message


def test_a_vast_dataset_is_taken_or_refused_at_once(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.create_dataset("v", (10**12,), "f4", chunks=(100,))[5] = 1

    assert packed(path, tmp_path / "out")["v"][4:6].tolist() == [0, 1]
    with h5py.File(path, "a") as file:
        file.create_dataset("text", (10**12,), h5py.string_dtype("ascii"), chunks=(100,))
    assert "past the limit" in refusal("pack", path, tmp_path / "other")


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_ends_the_process_while_h5py_waits_for_a_server(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        noise = np.random.default_rng(0).random((8, 10**5))
        file.create_dataset("v", data=noise, chunks=(1, 10**5), compression="lzf")
    code = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
        "from hubzarr.cli import main; main()"
    )
    ended = threading.Event()

    def stall(size):
        if size == noise[0].nbytes and len(sent) > 4:  # past the plan
            process.send_signal(signal.SIGINT)
            ended.wait(60)

    with serving(tmp_path, stall) as (web, sent):
        command = [sys.executable, "-c", code, "pack", f"{web}/a.h5", tmp_path / "out"]
        with subprocess.Popen(command) as process:
            try:
                assert process.wait(30) == 130
            finally:
                process.kill()
                ended.set()


def test_a_filter_that_is_not_installed_is_named(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.create_dataset("v", data=VALUES, **hdf5plugin.Bitshuffle())
    code = "import sys; sys.modules['hdf5plugin'] = None; from hubzarr.cli import main; main()"

    command = [sys.executable, "-c", code, "pack", path, tmp_path / "out"]
    result = subprocess.run(command, capture_output=True, text=True)

    assert result.returncode == 1
    assert "bitshuffle" in result.stderr
    assert "pip install hdf5plugin" in result.stderr
