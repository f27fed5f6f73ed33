"""A sound array whose codec is not here is never called damaged."""

import json
from importlib.util import find_spec

import numcodecs
import numpy as np
import pytest
import tensorstore

import hubzarr
from support.handmade import refusal, v2_files, write_files, zarray
from support.stores import counted_warnings, run, write_store

VALUES = np.arange(12, dtype="u2")
BYTES = {"name": "bytes", "configuration": {"endian": "little"}}


def v2(name):
    def write(folder):
        write_files(folder, v2_files(VALUES, folder="v/") | v2_files(VALUES, folder="w/"))
        write_files(folder, {"v/.zarray": zarray([12], [12], "<u2", filters=[{"id": name}])})

    return write


def v3(*codecs):
    def write(folder):
        write_store(folder, {"v": VALUES, "w": VALUES}, 12, zarr_format=3, compressors=None)
        document = json.loads((folder / "v/zarr.json").read_text())
        write_files(folder, {"v/zarr.json": document | {"codecs": codecs}})

    return write


def codec(name, **configuration):
    return {"name": name, "configuration": configuration}


@pytest.mark.parametrize(
    ("write", "name", "module", "advice"),
    [
        (v2("gribberish"), "gribberish", "gribberish", "pip install gribberish"),
        (v3(codec("gribberish")), "gribberish", "gribberish", "pip install gribberish"),
        (v3(codec("numcodecs.pcodec")), "pcodec", "pcodec", "pip install pcodec"),
        (v3(codec("cast_value", data_type="uint16"), BYTES), "cast_value", "cast_value_rs", "-rs"),
        (v2("gribscan.rawgrib"), "gribscan.rawgrib", "gribscan", "the package that provides"),
        (v2("msgpack"), "msgpack", "none", "the package that provides"),
        (v3(BYTES, codec("imagecodecs_lzw")), "imagecodecs_lzw", "imagecodecs", "that provides"),
    ],
)
def test_the_codec_is_named_by_every_command(tmp_path, write, name, module, advice):
    if find_spec(module):
        pytest.skip(f"{module} is installed")
    write(source := tmp_path / "in/a.zarr")
    hubzarr.pack(write_store(tmp_path / "a.zarr", {"v": VALUES, "w": VALUES}), tmp_path / "sound")

    assert run("index", source.parent).exit_code == 0
    with counted_warnings() as warned:
        assert hubzarr.load(source.parent)[:].keys() == {"w"}
    messages = [str(warned[0].message), refusal("pack", source, tmp_path / "out")]
    messages.append(refusal("verify", tmp_path / "sound", "--source", source))
    for message in messages:
        assert f"{name}' is not installed" in message
        assert advice in message
        assert "damaged" not in message


class Lazy(numcodecs.abc.Codec):
    """Imports its package only when it is used, as kerchunk's GRIB codec does."""

    codec_id = "lazy"

    def encode(self, buf):
        return buf

    def decode(self, buf, out=None):
        raise ModuleNotFoundError("No module named 'eccodes'")


def test_a_codec_that_imports_late_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(numcodecs.registry.codec_registry, "lazy", Lazy)
    v2("lazy")(tmp_path / "a.zarr")

    message = refusal("pack", tmp_path / "a.zarr", tmp_path / "out")

    assert "'lazy' is not installed (No module named 'eccodes')" in message
    assert "damaged" not in message


@pytest.mark.skipif("snappy" in numcodecs.blosc.list_compressors(), reason="it is built in")
def test_blosc_with_snappy_is_named(tmp_path):
    metadata = {"shape": [999], "dtype": "<u2", "compressor": {"id": "blosc", "cname": "snappy"}}
    spec = {"driver": "zarr", "kvstore": f"file://{tmp_path}/a.zarr", "metadata": metadata}
    tensorstore.open(spec, create=True).result().write(1).result()

    with pytest.raises(hubzarr.HubzarrError, match=r"Cannot read the array.*snappy"):
        hubzarr.load(tmp_path)[0]


@pytest.mark.filterwarnings("ignore::hubzarr.HubzarrWarning")
def test_a_load_with_no_column_left_is_an_error(tmp_path):
    array = zarray([12], [12], "<u2", filters=[{"id": "absent"}])
    write_files(tmp_path / "a.zarr", {"v/.zarray": array, "w/.zarray": array})

    with pytest.raises(hubzarr.HubzarrError, match="'absent' is not installed"):
        hubzarr.load(tmp_path)
