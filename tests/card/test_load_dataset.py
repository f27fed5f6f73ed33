"""What `datasets.load_dataset` makes of a folder once our files are in it."""

import numpy as np
import pytest

from hubzarr.card.inference import FORMATS
from hubzarr.card.png import encode_pngs
from support.viewer_samples import make_split, make_store, metadata, numbers, rerun, run, write

datasets = pytest.importorskip("datasets")
pytest.importorskip("PIL")

PNG = encode_pngs(np.zeros((1, 2, 2, 1), np.uint8))[0]


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")

    def load(files, *arguments):
        write(tmp_path / "repo", files)
        return datasets.load_dataset(
            str(tmp_path / "repo"), *arguments, cache_dir=tmp_path / "cache"
        )

    return load


def store_files(name):
    paths = [
        "hubzarr.json",
        f"{name}.hubzarr",
        f"{name}.zarr/zarr.json",
        f"{name}.zarr/x/zarr.json",
    ]
    return dict.fromkeys(paths, b'{"zarr_format": 3}')


def test_the_tables_load(load):
    data = {"field": np.ones((3, 16, 32)), "vector": np.ones((3, 50)), "t": np.zeros(3, "M8[s]")}
    result = run(
        make_split(data),
        make_split(data, name="val-1"),
        numbers(0, name="empty"),
        make_split({}, rows=3, name="bare"),
        numbers(config="a/b"),
        make_split(data, config="a/b", name="test"),
    )
    assert list(load(result.files | store_files("data"))) == ["arrays"]
    preview = load({}, "preview_default")
    assert list(preview) == ["preview_train", "preview_val_1"]
    assert preview["preview_train"][2]["field"].size == (32, 16)
    assert preview["preview_train"][2]["vector"]["mean"] == 1
    assert load({}, "preview_a_b_train")["preview"].column_names == ["row", "x"]
    assert load({}, "preview_a_b_test")["preview"].column_names == ["row", *data]


@pytest.mark.parametrize(
    ("paths", "store", "pinned"),
    [
        ("a.csv", "data", True),
        ("a.csv b.csv c.csv d/e.csv notes.txt", "data", False),
        ("train.csv test.csv", "data", False),
        ("train.csv test.csv", "train", True),
        ("data/train-00000-of-00001.csv", "train", False),
        ("val/a.csv val/val-1/b.csv train/c.csv other.csv", "test", True),
        ("a[1].json more/b.json", "data", True),
        ("cat/1.png dog/1.png", "data", True),
        ("a.png metadata.csv z.png", "data", True),
    ],
)
def test_the_users_data_loads_as_before(paths, store, pinned, load):
    def content(path):
        if path == "metadata.csv":
            return b"file_name,note\na.png,one\nz.png,two\n"
        forms = {"png": PNG, "json": f'{{"path": "{path}"}}'.encode()}
        return forms.get(path.rpartition(".")[2], f"path\n{path}\n".encode())

    def rows(files):
        return [(name, split.to_dict()) for name, split in load(files).items()]

    files = {path: content(path) for path in paths.split()}
    before = rows(files)
    split = numbers(stores=[make_store(store)])
    result = run(split, paths=files)
    assert list(result.files) == ["README.md"]
    assert "viewer" not in metadata(result)
    assert ("configs" in metadata(result)) == pinned
    assert "already reads" in result.notes[0]
    assert rows(result.files | store_files(store)) == before
    assert rerun(result, split, paths=files | store_files(store)).files == result.files


def test_a_pin_is_withdrawn_with_its_data_unless_the_user_has_edited_it():
    pinned = run(numbers(), paths=["a.csv"])
    assert metadata(rerun(pinned, numbers())) == metadata(run(numbers()))
    edited = pinned.files["README.md"].replace(b"**/*.csv", b"b.csv")
    (config,) = metadata(rerun(pinned, numbers(), readme=edited))["configs"]
    assert config["data_files"] == [{"split": "train", "path": ["b.csv"]}]


@pytest.mark.parametrize(
    "paths",
    [
        "LICENSE docs/usage.md make.py .hubzarr/0.json config.json",
        "data.zarr/zarr.json data.zarr/table.csv old.zarr.zip",
        "data.zarr/zarr.json figure.png",  # load_dataset fails on this already
    ],
)
def test_files_that_are_no_data_leave_room_for_the_preview(paths):
    assert "viewer/preview.parquet" in run(numbers(), paths=paths.split()).files


def test_a_file_added_later_does_not_unseat_the_preview():
    first = run(numbers())
    assert rerun(first, numbers(), paths=["figure.png"]).files == first.files


def test_a_users_file_in_viewer_is_never_touched():
    result = run(numbers(), paths=["viewer/preview.parquet"])
    assert (list(result.files), result.obsolete) == (["README.md"], [])


def test_own_configs_that_would_take_in_the_index_get_a_warning():
    readme = b"---\nconfigs:\n- config_name: mine\n  data_files: '*.json'\n---\n"
    assert "narrower" in run(numbers(), readme=readme).notes[1]


def test_we_know_the_formats_that_datasets_knows():
    known = {suffix.lower()[1:] for suffix in datasets.packaged_modules._EXTENSION_TO_MODULE}
    assert known <= set(FORMATS)
