"""The index as files: its schema, its pages, and what happens when it is wrong."""

import json
import shutil

import pytest

import hubzarr
from hubzarr import HubzarrError
from hubzarr.indexing import parsing, writing
from support.index_schema import assert_valid, index_files, with_checksum
from support.stores import REPO, run, sample_arrays, write_store


@pytest.fixture
def packed(tmp_path):
    hubzarr.pack(write_store(tmp_path / "a.zarr", sample_arrays()), tmp_path / "packed")
    return tmp_path / "packed"


def edit(folder, old, new):
    text = (folder / "hubzarr.json").read_text()
    assert old in text
    (folder / "hubzarr.json").write_text(text.replace(old, new))


def test_choices_survive_deleting_the_index(tmp_path, monkeypatch):
    folder = tmp_path / "packed"
    for name, options in {
        "z": {},
        "a": {},
        "b": {"split": "test"},
        "c": {"config": "turned", "row_dim": 1},
    }.items():
        hubzarr.pack(write_store(tmp_path / f"{name}.zarr", sample_arrays()), folder, **options)
    before = index_files(folder)
    (folder / "hubzarr.json").unlink()
    monkeypatch.chdir(folder)

    assert run("index", "--check").exit_code == 1
    assert run("index").exit_code == 0
    assert run("index", "--check").exit_code == 0
    assert index_files(folder) == before
    assert [store["name"] for store in hubzarr.info(".")["splits"][0]["stores"]] == ["z", "a"]
    assert len(hubzarr.load(".", "turned")) == 8
    assert_valid(folder)


@pytest.mark.parametrize("honour_gitattributes", [True, False])
def test_the_hub_gets_the_same_index_as_a_folder(packed, tmp_path, honour_gitattributes):
    with hubzarr.testing.LocalHub(honour_gitattributes=honour_gitattributes) as hub:
        hubzarr.upload(tmp_path / "a.zarr", REPO)
        assert hub.files(REPO)["hubzarr.json"] == (packed / "hubzarr.json").read_bytes()
        hub.put(REPO, {"hubzarr.json": None})

        hubzarr.index(REPO)

        assert hub.files(REPO)["hubzarr.json"] == (packed / "hubzarr.json").read_bytes()


@pytest.mark.parametrize("root_bytes", [20_000, 2_000, 200])
def test_every_part_can_move_to_a_page(tmp_path, monkeypatch, root_bytes):
    monkeypatch.setattr(writing, "ROOT_BYTES", root_bytes)
    monkeypatch.setattr(writing, "PAGE_BYTES", 30_000)
    monkeypatch.setattr(writing, "_PIECES_AT_HAND", 10)
    monkeypatch.setattr(writing, "_PIECES_IN_PAGE", 7)
    for k in range(6):
        write_store(tmp_path / f"part_{k}.zarr", sample_arrays(40, k, 40 * k), chunk_rows=1)

    hubzarr.index(tmp_path)

    assert len(index_files(tmp_path)) > 10
    assert_valid(tmp_path)
    assert [row["label"] for row in hubzarr.load(tmp_path)] == list(range(240))
    assert not hubzarr.index(tmp_path).changed
    shutil.rmtree(tmp_path / "part_5.zarr")
    before = index_files(tmp_path)
    hubzarr.index(tmp_path)
    assert len(index_files(tmp_path)) < len(before)

    for page in tmp_path.glob(".hubzarr/pages/*"):
        page.write_bytes(page.read_bytes() + b" ")
    with pytest.raises(HubzarrError, match=r"page .* altered.*`hubzarr index`"):
        list(hubzarr.load(tmp_path))
    hubzarr.index(tmp_path)
    assert len(list(hubzarr.load(tmp_path))) == 200


def test_a_newer_format_says_to_upgrade(packed, tmp_path):
    edit(packed, '"format_version":2', '"format_version":3')
    before = index_files(packed)

    for command in (["info", packed], ["index", packed], ["pack", tmp_path / "a.zarr", packed]):
        result = run(*command)
        assert (result.exit_code, "Upgrade hubzarr" in result.stderr) == (1, True)
    assert index_files(packed) == before


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"path":"a.zarr/label/c/0"', '"path":"../a.zarr/label/0"'),
        ('"path":"a.zarr/label/c/0"', '"path":"/etc/hostname"'),
        ('"folder":"a.zarr"', '"folder":"../a.zarr"'),
        ('"rows":100', '"rows":-1'),
        ('"rows":100', '"rows":120'),
        ('"splits"', '"spilts"'),
        ('"dtype":"<i8"', '"dtype":"nonsense"'),
        ('"axis":0', '"axis":7'),
        ("}]", "}"),
    ],
)
def test_a_damaged_index_is_refused_and_can_be_rebuilt(packed, old, new):
    before = index_files(packed)
    edit(packed, old, new)

    with pytest.raises(HubzarrError, match="hubzarr index"):
        list(hubzarr.load(packed))

    hubzarr.index(packed)
    assert index_files(packed) == before


def test_an_unknown_encoding_fails_only_its_column_and_is_kept(packed):
    known, unknown = '"encoding":"dense","dtype":"<i8"', '"encoding":"new","key":1,"dtype":"<i8"'
    edit(packed, known, unknown)
    root = json.loads((packed / "hubzarr.json").read_text())
    (packed / "hubzarr.json").write_bytes(with_checksum(root))

    assert len(hubzarr.load(packed, columns=["image"])["image"]) == 100
    with pytest.raises(HubzarrError, match=r"encoding 'new'\. Upgrade"):
        hubzarr.load(packed)["label"]
    data = (packed / "hubzarr.json").read_bytes()
    assert writing.single_file(parsing.parse_index(data, "index", lambda _: None)) == data


def test_info(packed):
    text, facts = run("info", packed).stdout, json.loads(run("info", packed, "--json").stdout)

    assert "split train: 100 rows" in text
    assert "image   uint8 (dim_1=8, dim_2=8)" in text
    assert facts["splits"][0]["columns"]["label"]["dtype"] == "<i8"
    assert facts["splits"][0]["stores"][0]["path"] == "a.zarr"


def test_indexing_says_when_it_writes_off_a_lost_shard(packed):
    (packed / "a.zarr/label/c/0").unlink()

    with pytest.warns(hubzarr.HubzarrWarning, match="count as empty: 'a.zarr/label/c/0'"):
        hubzarr.index(packed)
