"""The plan says what will happen, and bad options are refused before anything does."""

import json

import numcodecs
import numpy as np
import pytest

import hubzarr
from support.handmade import GROUP, read_files, refusal, v2_files, write_files, zarray
from support.stores import REPO, run

VALUES = np.arange(40).reshape(20, 2)


@pytest.fixture
def source(tmp_path):
    files = v2_files(VALUES, (2, 2), folder="a/")
    files |= v2_files(VALUES, (5, 2), folder="b/", chain=[numcodecs.Zlib()])
    return write_files(tmp_path / "s.zarr", GROUP | files)


def test_dry_run_prints_the_plan_and_writes_nothing(hub, source, tmp_path):
    text = " ".join(run("upload", source, REPO, "--dry-run").stdout.split())
    run("pack", source, tmp_path / "out", "--dry-run")

    for part in (
        "add s.zarr",
        "20 rows; row dimension 'dim_0'",
        "a int64 20 x 2 2 x 2 20 x 2 1 524 B copy",
        "re-encode: the zlib codec is not standard in v3",
        "files 17 before",
        "fullest folder (root)",
        "commits 2",
        "scratch space",
    ):
        assert part in text
    assert hub.repos == []
    assert not (tmp_path / "out").exists()


def test_plan_in_json_foretells_the_upload(hub, source):
    plan = json.loads(run("upload", source, REPO, "--dry-run", "--json").stdout)
    done = json.loads(run("upload", source, REPO, "--json").stdout)

    assert (plan["dry_run"], done["dry_run"]) == (True, False)
    assert plan["stores"] == done["stores"]
    assert plan["files_after"] == len(hub.files(REPO))
    assert plan["commits"] == done["commits"] == len(hub.commits(REPO)) - 1
    assert plan["stores"][0]["arrays"][0]["bytes"] == len(hub.files(REPO)["s.zarr/a/c/0/0"])


def test_upload_ends_with_the_url_and_a_line_that_loads_it(hub, source):
    result = run("upload", source, REPO, "--config", "small", "--split", "test")

    url, line = result.stdout.splitlines()[-2:]
    assert url == f"{hub.endpoint}/datasets/{REPO}"
    assert len(eval(line)) == 20
    assert result.stderr == ""


def test_pack_writes_what_upload_does(hub, source, tmp_path):
    hubzarr.upload(source, REPO)
    hubzarr.pack(source, tmp_path / "out")

    packed, uploaded = read_files(tmp_path / "out"), hub.files(REPO)
    assert packed.keys() == uploaded.keys()
    assert all(packed[path] == uploaded[path] for path in packed if path.startswith("s."))


def test_plan_says_add_unchanged_replace_or_append(source, tmp_path):
    def action(**options):
        return hubzarr.pack(source, tmp_path / "out", **options).stores[0].action

    assert [action(), action()] == ["add", "unchanged"]
    (source / "a/0.0").write_bytes(bytes(32))
    assert "--overwrite" in refusal("pack", source, tmp_path / "out")
    assert [action(overwrite=True), action(append=True, force=True)] == ["replace", "append"]


def test_costly_row_gets_a_warning_that_suggests_chunks(tmp_path):
    files = {"v/.zarray": zarray([100, 700_000], [100, 700_000]), "v/0.0": b""}
    source = write_files(tmp_path / "a.zarr", files | {"v/.zattrs": {"_ARRAY_DIMENSIONS": [*"tx"]}})
    with (source / "v/0.0").open("ab") as chunk:
        chunk.truncate(70 * 10**6)

    warning = run("pack", source, tmp_path / "out", "--dry-run", "--row-dim", "t").stderr

    assert "will download 70 MB" in warning
    assert "--chunks t=1" in warning
    assert (
        hubzarr.pack(source, tmp_path / "out", dry_run=True, row_dim="t", chunks="t=1").warnings
        == []
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--chunks", "time"], "such as time=1"),
        (["--chunks", "0=0"], "such as time=1"),
        (["--chunks", "depth=1"], "'depth', which no array has"),
        (["--row-dim", "depth"], "no dimension 'depth'"),
        (["--row-dim", "2"], "no dimension 2"),
        (["--shard-size", "big"], "positive size"),
        (["--shard-size", "51GB"], "50 GB at most"),
        (["--max-files", "0"], "positive integer"),
        (["--split", "a b"], "no valid split"),
        (["--config", "../x"], "no valid config"),
        (["--name", "../x"], "cannot name a store"),
        (["--append", "--overwrite"], "contradict"),
        (["--force"], "only repeats an --append"),
    ],
)
def test_bad_option_gets_one_message_and_leaves_no_repo(hub, source, arguments, message):
    assert message in refusal("upload", source, REPO, *arguments)
    assert hub.repos == []


@pytest.mark.parametrize("repo_id", ["a/b/c", "org/a b", "./out", ""])
def test_bad_repo_id(hub, source, repo_id):
    assert "ORG/REPO" in refusal("upload", source, repo_id).upper()
    assert hub.repos == []


def test_upload_needs_a_token_that_writes_but_a_dry_run_does_not(hub, source, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", hub.read_token)
    assert "write" in refusal("upload", source, REPO)
    monkeypatch.delenv("HF_TOKEN")
    assert "token" in refusal("upload", source, REPO)

    assert hubzarr.upload(source, REPO, dry_run=True).files_before == 17
    assert hub.repos == []


@pytest.mark.parametrize(
    "options", [{"chunks": (1, 2)}, {"chunks": 5}, {"split": 1}, {"name": 7}, {"row_dim": 1.5}]
)
def test_option_of_the_wrong_type_is_our_error(source, tmp_path, options):
    with pytest.raises(hubzarr.HubzarrError, match=next(iter(options)).replace("_", "-")):
        hubzarr.pack(source, tmp_path / "out", **options)
