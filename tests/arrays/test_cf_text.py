"""Characters and encoded bytes are text wherever rows go."""

import numpy as np
import pytest
import xarray as xr

import hubzarr
from support.cf_variables import Variable, write_variables
from support.producers import open_source, pack, rows_of, write_xarray

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.UnstableSpecificationWarning")


def write_names(path, names, width, characters=True, encoding="utf-8", **attrs):
    stored = np.array([name.encode(encoding) for name in names], f"S{width}")
    stored = stored.view("S1").reshape(-1, width) if characters else stored
    return write_variables(path, {"name": Variable(stored, {"_Encoding": encoding, **attrs})}, 2)


def test_strings_of_any_width_join_and_reach_every_output(tmp_path):
    first = write_names(tmp_path / "a.zarr", ["Mäle", ""], 5)
    dataset = rows_of(tmp_path, first, write_names(tmp_path / "b.zarr", ["a long one"], 12))
    names = ["Mäle", "", "a long one"]

    assert [row["name"] for row in dataset] == names
    assert dataset.schema["name"].shape == ()
    assert dataset.to_arrow().read_all()["name"].to_pylist() == names
    assert dataset.window(2)["name"].tolist() == [names[:2], names[1:]]
    assert dataset.sel(name="Mäle")["name"].tolist() == ["Mäle"]
    assert hubzarr.open_xarray(tmp_path / "packed").name.values.tolist() == names
    with pytest.warns(hubzarr.HubzarrWarning, match="decode=False"):
        assert hubzarr.load(tmp_path / "packed", decode=False)["name"][0] == "Mäle".encode()


@pytest.mark.parametrize("characters", [True, False])
def test_text_is_appended(tmp_path, characters):
    old = write_names(tmp_path / "a.zarr", ["Mäle"], 5, characters)
    new = write_names(
        tmp_path / "b.zarr", ["Möle"], 5, characters, "utf-8" if characters else "cp437"
    )
    pack(tmp_path, old)

    packed = pack(tmp_path, new, name="a", append=True)

    assert hubzarr.load(packed)["name"].tolist() == ["Mäle", "Möle"]
    assert open_source(packed / "a.zarr").name.values.tolist() == ["Mäle", "Möle"]
    longer = write_names(tmp_path / "c.zarr", ["too long"], 8, characters)
    with pytest.raises(hubzarr.HubzarrError, match="Cannot append"):
        pack(tmp_path, longer, name="a", append=True)


@pytest.mark.parametrize("characters", [True, False])
def test_masked_strings_of_another_width_are_appended(tmp_path, characters):
    old = write_names(tmp_path / "a.zarr", ["Mäle", "?"], 5, characters, missing_value="?")
    new = write_names(tmp_path / "b.zarr", ["-", "ab"], 2, characters, missing_value="-")
    pack(tmp_path, old)

    packed = pack(tmp_path, new, name="a", append=True)

    assert hubzarr.load(packed)["name"].tolist() == ["Mäle", None, None, "ab"]


def test_characters_are_joined_only_where_xarray_joins_them(tmp_path):
    letters = np.array(list("abcdef"), "S1").reshape(2, 3)
    data = xr.Dataset(
        {
            "grade": (("time", "station"), letters),
            "rain": (("time", "station"), np.ones((2, 3))),
            "label": (("station", "length"), letters.T),
            "notes": (("station", "time", "length"), np.stack([letters.T] * 2, 1)),
            "title": ("length", letters[:, 0]),
        }
    )
    source = write_xarray(tmp_path / "a.zarr", data)

    dataset, expected = rows_of(tmp_path, source), open_source(source).transpose("time", ...)

    for name in ("grade", "notes"):
        np.testing.assert_array_equal(dataset[name], expected[name].values, strict=True)
    for name in ("label", "title"):
        np.testing.assert_array_equal(dataset.static[name], expected[name].values, strict=True)
    assert dataset.patches({"station": 1})["notes"].ravel().tolist() == [b"ad", b"be", b"cf"] * 2


def test_masked_bytes_stay_bytes(tmp_path):
    variables = {"code": Variable(np.array([b"\xff", b"\xfe", b""]), fill=b"\xff")}
    dataset = rows_of(tmp_path, write_variables(tmp_path / "a.zarr", variables, 2))

    assert dataset.to_arrow().read_all()["code"].to_pylist() == [None, b"\xfe", b""]


def test_a_wrong_encoding_is_named_and_an_unknown_one_leaves_the_bytes(tmp_path):
    stored = np.array([b"\xff"])
    variables = {name: Variable(stored, {"_Encoding": name}) for name in ("ascii", "bytes", "hex")}
    dataset = rows_of(tmp_path, write_variables(tmp_path / "a.zarr", variables, 2))

    with pytest.raises(hubzarr.HubzarrError, match=r"ascii.*Correct its _Encoding"):
        dataset["ascii"]
    for name in ("bytes", "hex"):
        assert dataset[name][0] == hubzarr.open_xarray(tmp_path / "packed")[name].item() == b"\xff"
