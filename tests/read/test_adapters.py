"""``to_arrow`` and ``to_datasets``."""

import datasets
import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import hubzarr
from support.producers import rows_of, weather, write_ome, write_xarray
from support.single_cell import cells, write
from support.stores import REPO, sample_arrays, write_store

equal = np.testing.assert_array_equal

ARRAYS = sample_arrays(30) | {
    "vector": np.arange(60, dtype="f2").reshape(30, 2),
    "flags": np.arange(120).reshape(30, 2, 2) % 3 == 0,
    "header": np.array([(k, k / 2) for k in range(30)], [("inline", "i4"), ("x", "f8")]),
    "wave": np.arange(30) * 1j,
    "day": np.arange(30).astype("M8[D]"),
    "name": np.array([f"row {k}" for k in range(30)]),
}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapters")
    return rows_of(folder, write_store(folder / "a.zarr", ARRAYS))


def test_arrow_has_tensors_and_structs(dataset):
    table = dataset.to_arrow().read_all()

    assert table["image"].type == pa.fixed_shape_tensor(pa.uint8(), (8, 8))
    equal(table["image"].combine_chunks().to_numpy_ndarray(), ARRAYS["image"])
    assert table["header"][3].as_py() == {"inline": 3, "x": 1.5}
    assert table["wave"][3].as_py() == {"real": 0, "imag": 3}
    equal(table["day"], ARRAYS["day"])


def test_duckdb_queries_the_rows(dataset):
    query = "select name, header.x, list_sum(image) from rows where day = '1970-01-04'"

    found = duckdb.from_arrow(dataset.to_arrow()).query("rows", query).fetchall()

    assert found == [("row 3", 1.5, ARRAYS["image"][3].sum())]


@pytest.mark.filterwarnings("ignore:Extension type")
def test_polars_reads_the_rows(dataset):
    frame = pl.DataFrame(dataset.skip(28).to_arrow())

    assert frame.select("name", pl.col("header").struct.field("x")).rows() == [
        ("row 28", 14.0),
        ("row 29", 14.5),
    ]


@pytest.mark.filterwarnings("ignore::UserWarning:anndata")
def test_missing_values_are_nulls(tmp_path):
    data = cells()
    dataset = rows_of(tmp_path, write(tmp_path / "a.zarr", data), sparse=True)

    for rows in (dataset.to_arrow().read_all().to_pylist(), list(dataset.to_datasets())):
        found = [[row[f"obs/{name}"] for name in ("kind", "age", "cluster")] for row in rows[:2]]
        assert found == [["B", 1, 5], [None, None, 7]]
        equal([row["X"] for row in rows], data.X.toarray())


@pytest.mark.filterwarnings("ignore::UserWarning:anndata")
def test_categories_of_mixed_types_are_text(tmp_path):
    parts = cells(kinds=(1, 2, 3)), cells(seed=1)
    dataset = rows_of(tmp_path, *(write(tmp_path / f"{k}.zarr", p) for k, p in enumerate(parts)))

    assert dataset.to_arrow().read_all()["obs/kind"][29:32].to_pylist() == ["3", "B", None]


def test_images_of_unequal_size_must_be_tiled(tmp_path):
    images = [np.ones((1, size, 8), "u1") for size in (8, 16)]
    dataset = rows_of(tmp_path, *(write_ome(tmp_path / f"{k}.zarr", images[k]) for k in (0, 1)))

    with pytest.raises(hubzarr.HubzarrError, match=r"patches\(\)"):
        dataset.to_arrow()
    assert dataset.patches({"y": 8}).to_arrow().read_all().num_rows == 3


def test_datasets_has_features_shards_map_and_filter(dataset):
    rows = dataset.to_datasets()
    odd = rows.filter(lambda row: row["label"] % 2).map(lambda row: {"twice": 2 * row["label"]})

    assert rows.features["image"] == datasets.Array2D((8, 8), "uint8")
    assert rows.num_shards == 3
    assert [row["twice"] for row in odd] == list(range(2, 60, 4))
    for name in ("image", "vector", "flags", "name"):
        equal([row[name] for row in rows], ARRAYS[name])
    images = rows.select_columns(["image"]).with_format("numpy")
    equal([row["image"] for row in images], ARRAYS["image"])


def test_datasets_streams_windows_of_times_from_the_hub(hub, tmp_path):
    data = weather()
    hubzarr.upload(write_xarray(tmp_path / "a.zarr", data), REPO, preview=False)

    last = list(hubzarr.load(REPO, streaming=True).window(2).to_datasets())[-1]

    equal(last["t2m"], data.t2m[-2:])
    equal(np.array(last["time"], "M8[ns]"), data.time[-2:])


def test_datasets_keeps_a_shuffle_mixed(tmp_path):
    source = write_store(tmp_path / "a.zarr", {"label": np.arange(640)})
    rows = rows_of(tmp_path, source).shuffle(seed=0).to_datasets()

    labels = [row["label"] for row in rows]

    assert rows.num_shards > 1
    assert sorted(labels) == list(range(640))
    assert len({label // 10 for label in labels[:20]}) >= 6
