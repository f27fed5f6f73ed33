"""``map``, labels as numbers, statistics and normalising."""

import functools

import numpy as np
import pytest

import hubzarr
from hubzarr.arrays.statistics import Tally
from support import single_cell
from support.producers import pack, rows_of, weather, write_ome, write_xarray

pytestmark = pytest.mark.filterwarnings("error::hubzarr.HubzarrWarning")

WEATHER = weather().where(lambda data: data.t2m < 290)
DONORS = [single_cell.cells(("T", None, "B")), single_cell.cells(("NK", "T", "T"), seed=1)]


@pytest.fixture(scope="module")
def fields(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fields")
    return rows_of(folder, write_xarray(folder / "a.zarr", WEATHER))


@pytest.fixture(scope="module")
def cells(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cells")
    return pack(folder, *(single_cell.write(folder / f"{k}.zarr", d) for k, d in enumerate(DONORS)))


@pytest.mark.parametrize("batched", [False, True])
def test_map_is_lazy_and_every_reader_sees_its_columns(fields, batched):
    calls = []

    def warmest(row):
        calls.append(1)
        return {"peak": np.nanmax(row["t2m"], axis=(-2, -1))}

    mapped = fields.map(warmest, batched, remove_columns="t2m").shuffle(0)
    assert not calls
    expected = np.nanmax(fields.shuffle(0)["t2m"], axis=(1, 2)).tolist()

    assert mapped.column_names == ["time", "peak"]
    assert mapped.schema["peak"][:2] == (np.float32, ())
    assert [row["peak"] for row in mapped] == mapped["peak"].tolist() == expected
    assert mapped.to_arrow().read_all()["peak"].to_pylist() == expected
    assert sorted(row["peak"] for row in mapped.to_datasets()) == sorted(expected)


def test_a_random_function_runs_once_for_all_that_is_cut_from_its_result(fields):
    def noise(row):
        values = np.random.default_rng().random(row["t2m"].shape)
        return {"a": values, "b": values.copy()}

    batch = fields.map(noise).window(offsets={"a": [0, 1], "b": [0]}).patches({"lon": 2})[:]

    assert np.array_equal(batch["a"][:, :1], batch["b"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ds: ds.map(lambda row: 1)[0], "Return a dict"),
        (lambda ds: ds.map(lambda batch: {"a": [1]}, batched=True)[:], "one for each row"),
        (lambda ds: [*ds.map(lambda row: {str(row["time"]): 1})], "only for some rows"),
        (lambda ds: ds.patches({"lat": 2}).isel(time=[0]), "many patches"),
        (lambda ds: ds.filter(lambda row: row["t2m"] > 0), "any"),
        (lambda ds: ds.normalize(ds.statistics("time")), "nothing to normalise"),
        (lambda ds: ds.normalize(ds.isel(lat=[0]).statistics(per="lat")), "lack 50.0"),
        (lambda ds: ds.statistics(per="level"), "No column has"),
        (lambda ds: ds.to_anndata(), "Use to_xarray"),
    ],
)
def test_a_wrong_call_says_what_to_change(fields, call, message):
    with pytest.raises(hubzarr.HubzarrError, match=message):
        call(fields)


def test_labels_have_one_vocabulary_in_all_stores_and_parts(cells):
    dataset = hubzarr.load(cells)
    encoded = dataset.take(3).class_encode_column("obs/kind")

    assert dataset.schema["obs/kind"].categories == ["B", "NK", "T"]
    assert encoded.window(2).schema["obs/kind"].categories == ["B", "NK", "T"]
    assert encoded["obs/kind"].tolist() == [2, -1, 0]
    assert encoded.select_columns("obs/kind").to_datasets().features["obs/kind"].names[1] == "NK"
    assert encoded.to_anndata().obs["kind"].tolist()[::2] == ["T", "B"]
    assert dataset.schema["X"].categories is None
    assert len(dataset.train_test_split(1, seed=0, by="store")["test"]) == 30


def test_what_a_function_changes_is_read_and_the_rest_is_looked_up(cells):
    calls = []

    def merge(row):
        calls.append(1)
        return {"obs/kind": "T" if row["obs/kind"] == "T" else "other", "n": row["X"].sum()}

    merged = hubzarr.load(cells).map(merge)
    encoded = merged.sel(var=["a"]).take(1).class_encode_column("obs/cluster")
    assert encoded.schema["obs/cluster"].categories == [5, 7, 9]
    assert len(encoded.sel({"obs/age": 1})) == 1
    assert len(merged.filter(lambda age: age == 3, "obs/age")) == 20
    assert len(merged.train_test_split(1, seed=0, by="obs/cluster")["test"]) == 20
    assert len(calls) < 5

    assert merged.sel({"obs/kind": "other"})["obs/kind"].tolist() == ["other"] * 30
    assert len(merged.window(2).sel(n=slice(1, None))) == np.sum(
        (merged["n"][1:] > 0) & (merged["n"][:-1] > 0)
    )
    assert merged.schema["obs/kind"].categories == ["T", "other"]
    assert merged.to_anndata().obs["kind"].tolist() == merged["obs/kind"].tolist()


@pytest.mark.parametrize("sparse", [False, True])
def test_a_row_that_comes_twice_may_be_changed_in_place(cells, sparse):
    def double(row):
        row["X"] *= 2
        row["obsm/X_umap"] *= 2
        return row

    rows = list(hubzarr.load(cells, sparse=sparse).select([1, 1, 1]).map(double))

    assert [row["X"].sum() for row in rows] == [2 * DONORS[0].X[1].sum()] * 3
    assert np.array_equal(rows[2]["obsm/X_umap"], 2 * DONORS[0].obsm["X_umap"][1])


def test_axes_that_a_function_moves_keep_their_names(fields):
    turned = fields.map(lambda row: {"t2m": row["t2m"].T})

    np.testing.assert_array_equal(turned.sel(lat=50)["t2m"], WEATHER.t2m.sel(lat=50))


def test_statistics_leave_out_what_is_missing(fields):
    stats = fields.skip(1).statistics(per="lat")
    values, figures = WEATHER.t2m[1:].astype("f8"), stats["t2m"]

    for name in ("count", "min", "max", "mean", "std"):
        np.testing.assert_allclose(getattr(figures, name), getattr(values, name)(["time", "lon"]))
    assert figures.missing.sum() == values.isnull().sum()
    assert (stats["time"].min, stats["time"].mean) == (WEATHER.time[1].values, None)
    assert np.array_equal(fields.skip(1).statistics("t2m", per=0)["t2m"].mean, figures.mean)


def test_normalize_finds_its_figures_by_label(fields):
    stats, values = fields.statistics("t2m", per="lat"), WEATHER.t2m.astype("f8")
    expected = (values - values.mean(["time", "lon"])) / values.std(["time", "lon"])

    for key in ([40.0, 60.0], 50.0):
        for found in (fields.normalize(stats).sel(lat=key), fields.sel(lat=key).normalize(stats)):
            assert found["t2m"].dtype == np.float32
            np.testing.assert_allclose(found["t2m"], expected.sel(lat=key), atol=1e-5)


def test_statistics_of_sparse_nullable_and_label_columns(cells):
    stats = hubzarr.load(cells, sparse=True).statistics(per="var")
    counts = np.concatenate([donor.X.toarray() for donor in DONORS])

    for name in ("min", "max", "mean", "std"):
        np.testing.assert_allclose(getattr(stats["X"], name), getattr(counts, name)(0), rtol=1e-5)
    assert (stats["obs/kind"].counts, stats["obs/kind"].missing) == (
        {"T": 30, "B": 10, "NK": 10},
        10,
    )
    assert (stats["obs/age"].count, stats["obs/age"].missing, stats["obs/age"].mean) == (40, 20, 2)


def test_images_are_measured_in_boxes_and_normalised_in_patches(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 999, (2, 40, 48), "u2")
    source = write_ome(tmp_path / "a.ome.zarr", pixels, (pixels[0] > 500).astype("u1"))
    images = rows_of(tmp_path, source, max_memory="40kB")
    stats = images.statistics(per="c")
    scores = (pixels - pixels.mean((1, 2), keepdims=True)) / pixels.std((1, 2), keepdims=True)
    size = {"y": 16, "x": 16}

    assert stats["labels/cells"].counts[1] == (pixels[0] > 500).sum()
    for patches in (images.patches(size).normalize(stats), images.normalize(stats).patches(size)):
        np.testing.assert_allclose(patches[1]["image"], scores[:, :16, 16:32], atol=1e-5)
        assert patches[1]["labels/cells"].dtype == np.uint8


def test_tallies_merge_accurately_far_from_zero():
    values = 1e9 + np.random.default_rng(0).normal(size=1000)
    parts = [Tally.of(part) for part in np.split(values, [0, 1, 400, 400])]
    figures = functools.reduce(Tally.merged, parts).statistics()

    assert figures.std == pytest.approx(values.std(), rel=1e-6)
    assert (figures.count, figures.min) == (1000, values.min())
    assert np.isnan(parts[0].statistics().mean)
