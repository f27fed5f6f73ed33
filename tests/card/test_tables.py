import io
import json
import subprocess
import sys
from datetime import datetime, timedelta
from pathlib import Path

import cftime
import numpy as np
import pytest

from hubzarr.errors import DataError, HubError
from support.viewer_samples import LazyImage, make_split, metadata, numbers, run, table

Image = pytest.importorskip("PIL.Image")


def pixels(cell):
    return np.asarray(Image.open(io.BytesIO(cell["bytes"])).convert("RGBA"))


def preview(data, **changes):
    return table(run(make_split(data, **changes))).to_pydict()


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (np.array([1.5, np.inf], "f2"), [1.5, np.inf]),
        (np.array([1, 2**64 - 1], ">u8"), [1, 2**64 - 1]),
        (np.ma.array([True, False], mask=[0, 1]), [True, None]),
        (np.ma.array([[1, 2]], mask=[[0, 1]]), [[1, None]]),
        (np.array(["2020-03", "NaT"], ">M8[M]"), [datetime(2020, 3, 1), None]),
        (np.array(["12020", "NaT"], "M8[Y]"), ["12020", None]),
        (np.array([2, "NaT"], "m8[6h]"), [timedelta(hours=12), None]),
        (np.array([2], "m8[M]"), ["2 months"]),
        (np.array([cftime.Datetime360Day(2000, 2, 30)]), ["2000-02-30 00:00:00"]),
        (np.array([b"ab", b"\xff"]), ["ab", "0xff"]),
        (np.array(["é", None], object), ["é", None]),
        (np.array(["x" * 999], np.dtypes.StringDType()), ["x" * 199 + "…"]),
        (np.array([["a", "b"]]), ["[a, b]"]),
        (np.zeros(1, "V2"), ["0x0000"]),
        (np.zeros((1, 0)), [[]]),
        (np.zeros((1, 9, 0)), [{"shape": [9, 0], "min": None, "mean": None, "max": None}]),
        (np.r_[np.nan, 0:21][None], [{"shape": [22], "min": 0, "mean": 10, "max": 20}]),
    ],
)
def test_values_keep_their_meaning(values, expected):
    assert preview({"x": values}) == {"row": list(range(len(values))), "x": expected}


def test_structs_are_flattened_and_names_never_collide():
    nested = np.ones(1, [("a", [("z", "c8")]), ("v", "i2", 2)])
    found = preview({"s": nested, "s.v": np.array([7]), "row": np.array([9])})
    assert found == {
        "row_2": [0],
        "s.a.z.real": [1],
        "s.a.z.imag": [0],
        "s.v": [[1, 1]],
        "s.v_2": [7],
        "row": [9],
    }


def test_a_field_is_colour_mapped_and_missing_values_are_transparent():
    field = np.tile(np.arange(192.0), (2, 96, 1))
    field[0, :48], field[1] = np.nan, np.inf
    first, second = map(pixels, preview({"x": field})["x"])
    assert first.shape == (48, 96, 4)
    assert not first[:24, :, 3].any()
    assert not second[..., 3].any()
    assert first[-1, [0, -1]].tolist() == [[68, 1, 84, 255], [253, 231, 37, 255]]


def test_pictures_find_their_axes():
    rgb = np.random.default_rng(0).integers(0, 256, (1, 16, 24, 3), np.uint8)
    data = {"last": rgb, "first": rgb.transpose(0, 3, 1, 2), "video": rgb[:, None]}
    data |= {"grey": rgb[..., :1], "turned": rgb[..., 0].transpose(0, 2, 1), "flat": rgb * 0.0}
    found = preview(data, dims={"turned": ("lon", "lat")})
    for name in ("last", "first", "video"):
        assert (pixels(found[name][0])[..., :3] == rgb[0]).all()
    for name in ("grey", "turned"):
        assert (pixels(found[name][0])[..., 1] == rgb[0, ..., 0]).all()
    assert pixels(found["flat"][0]).shape == (16, 24, 4)


def test_lazy_images_read_little():
    def level(side):
        return np.broadcast_to(np.arange(side, dtype="u2"), (4, 2, 5, side, side))

    pyramid, flat = LazyImage([level(side) for side in (4096, 128, 32)]), LazyImage([level(50_000)])
    found = preview({"image": [pyramid, flat], "labels/cells": [pyramid, None]})
    assert {at for at, _ in pyramid.reads} == {1}
    assert flat.reads[0][1][:4] == (slice(0, 1), slice(0, 2), slice(2, 3), slice(24488, 25512, 11))
    assert pixels(found["labels/cells"][0])[0, :2, 3].tolist() == [0, 255]
    assert found["labels/cells"][1] is None
    assert 1 < len(preview({"image": [flat] * 100})["row"]) < 30


def test_reading_is_bounded():
    big = np.broadcast_to(np.uint8(0), (100, 10**7))
    data = {"a": np.arange(100), "big": big, "huge": np.arange(100)}
    result = run(make_split(data, chunk_rows={"big": 5, "huge": 10**9}))
    assert table(result).shape == (10, 3)
    assert "'huge'" in result.notes[0]


def test_an_unreadable_column_is_left_out_but_a_network_error_is_raised():
    def split(error):
        def batch(names, rows):
            if "bad" in names:
                raise error
            return {"good": rows}

        return make_split({"good": np.arange(3), "bad": np.arange(3)}, batch=batch)

    result = run(split(DataError("No such codec.")))
    assert table(result).column_names == ["row", "good"]
    assert result.notes == ["The preview of default/train leaves out 'bad': No such codec."]
    with pytest.raises(HubError):
        run(split(HubError("offline")))


@pytest.mark.parametrize(
    "values", [np.full(100, 1 / 3), np.full(100, "é" * 500), np.ones((100, 99))]
)
def test_the_first_page_fits(values):
    result = run(make_split({f"column/{at}": values for at in range(1200)}))
    found = table(result)
    assert found.num_rows >= 10
    assert 10 < found.num_columns <= 1000
    assert len(json.dumps(found.to_pylist())) < 200_000
    assert result.notes


def test_the_viewers_limits_on_splits_and_configs():
    splits = [numbers(name=f"s{at}") for at in range(35)]
    result = run(*splits, *(numbers(config=f"c{at}") for at in range(80)))
    configs = metadata(result)["configs"]
    assert len(configs) <= 100
    assert max(len(config["data_files"]) for config in configs) == 30
    assert table(result, "arrays").num_rows == 115
    assert "16 splits" in result.notes[0]


def test_the_arrays_table_has_the_true_counts():
    (row,) = table(run(numbers(5000)), "arrays").to_pylist()
    assert (row["path"], row["rows"], row["shape"], row["shards"]) == ("x", 5000, [5000], [64])
    assert (row["dims"], row["files"], row["bytes"]) == (["time"], 2, 73 * 8)


def test_pandas_is_never_imported():
    code = "import sys, support.viewer_samples as s; s.run(s.numbers())"
    code += "; sys.exit('pandas' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[1], check=True)
