import ast
import re
import shutil

import numpy as np
import pytest
import zarr

from hubzarr.card.markdown import size_category
from hubzarr.card.repo_files import has_preview
from hubzarr.errors import DataError
from support.viewer_samples import make_array, make_split, make_store, metadata, numbers, rerun, run

BOM = b"\xef\xbb\xbf"

VIEWER_FILES = ["viewer/arrays.parquet", "viewer/overview.svg", "viewer/preview.parquet"]


def card(result):
    return result.files["README.md"].decode()


def snippets(result):
    return re.findall(r"^```python\n(.*?)^```$", card(result), re.DOTALL | re.MULTILINE)


def test_a_new_card_states_the_true_counts():
    result = run(numbers(58_440))
    assert metadata(result)["tags"] == ["zarr", "timeseries"]
    assert metadata(result)["size_categories"] == ["10K<n<100K"]
    assert "100 of 58,440 rows" in card(result)
    assert "a step of time" in card(result)
    assert 'hubzarr.load("org/repo", streaming=True)' in card(result)


def test_size_categories():
    found = [size_category(rows) for rows in (0, 999, 1000, 10**12 - 1, 10**12)]
    assert found == ["n<1K", "n<1K", "1K<n<10K", "100B<n<1T", "n>1T"]


def test_only_the_readme_depends_on_the_repo():
    hub, folder = run(numbers()).files, run(numbers(), repo_id=None).files
    assert [path for path in hub if hub[path] != folder[path]] == ["README.md"]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("tags:\n  - 'é'  # mine\n", "tags:\n  - 'é'  # mine\n  - zarr\n"),
        ("tags: # mine\n- a\n\n# next\n", "tags: # mine\n- a\n- zarr\n\n# next\n"),
        ('tags: ["a", b]  # mine\n', 'tags: ["a", b, zarr]  # mine\n'),
        ("tags: [\n  a,\n]\n", "tags: [\n  a, zarr,\n]\n"),
        ("tags: [timeseries, zarr]\n", "tags: [timeseries, zarr]\n"),
        ("tags: a\n", "tags:\n- a\n- zarr\n"),
        ("tags: []  # none\n", "tags:\n- zarr\n# none\n"),
    ],
)
def test_the_users_yaml_and_text_survive(before, after, newline):
    def readme(tags):
        text = f"---\n# 😀\nlicense:   'mit'\nsize_categories: [other]\n{tags}note: |\n  x\n"
        return text.replace("\n", newline).encode()

    body = f"---{newline}# Mine{newline}---{newline}no last newline".encode()
    first = run(numbers(), readme=readme(before) + body)
    assert "timeseries" in metadata(first)["tags"]
    # Another kind of data takes our old tag and our configs away again.
    edited = first.files["README.md"] + b"Afterword"
    last = rerun(first, readme=edited).files["README.md"]
    assert last.startswith(readme(after) + f"viewer: false{newline}".encode() + body)
    assert last.endswith(b"Afterword")
    assert b"\n" not in last.replace(newline.encode(), b"")


@pytest.mark.parametrize(
    "text",
    [
        "",
        "# only a comment\n",
        "{a: 1, tags: [x]}\n",
        "  a: 1\n",
        "b: &b [x]\ntags: *b\n",
        "tags:\n",
    ],
)
def test_unusual_yaml_gets_our_configs(text):
    found = metadata(run(numbers(), readme=f"---\n{text}---".encode()))
    assert found["configs"][0]["config_name"] == "arrays"
    assert "zarr" in found["tags"]
    assert found.get("b", ["x"]) == ["x"]


def test_a_bom_stays_unless_it_would_hide_our_configs():
    readme = BOM + b"---\nlicense: mit\n---\nMine\n"
    assert run(numbers(), readme=readme, preview=False).files["README.md"].startswith(BOM + b"---")
    result = run(numbers(), readme=readme)
    assert card(result).startswith("---\nlicense: mit\n")
    assert "byte-order mark" in result.notes[0]


@pytest.mark.parametrize("readme", [b"--- \na: 1\n--- \n", b"---\ra: 1\r---\rMine\r"])
def test_fences_that_would_hide_our_configs_are_tidied(readme):
    assert {"a", "configs"} <= set(metadata(run(numbers(), readme=readme)))


def test_the_preview_is_switched_off_and_on():
    on = run(numbers())
    off = rerun(on, numbers(5000), preview=False)
    assert list(off.files) == ["README.md"]
    assert off.obsolete == VIEWER_FILES
    assert metadata(off)["viewer"] is False
    assert metadata(off)["size_categories"] == ["1K<n<10K"]
    assert "configs" not in metadata(off)
    assert [has_preview(result.files["README.md"]) for result in (on, off)] == [True, False]
    assert has_preview(b"Mine") is has_preview(None) is None
    assert rerun(off, numbers(), preview=True).files == on.files


@pytest.mark.parametrize("viewer", [True, False])
def test_the_users_viewer_setting_stays(viewer):
    result = run(numbers(), readme=f"---\nviewer: {viewer}\n---\n".encode(), preview=not viewer)
    assert "itself" in result.notes[0]
    assert metadata(rerun(result, numbers(), preview=viewer))["viewer"] is viewer


def test_a_config_of_the_users_replaces_ours():
    first = run(numbers())
    mine = "- config_name: preview_mine  # mine\n  data_files: viewer/preview_mine.parquet\n"
    readme = card(first).replace("configs:\n", "configs:\n" + mine).encode()
    second = rerun(first, numbers(), readme=readme, paths=["viewer/preview_mine.parquet"])
    assert f"configs:\n{mine}---" in card(second)
    assert second.obsolete == VIEWER_FILES
    assert "configs of its own" in second.notes[0]


def test_our_tables_are_recognised_after_the_readme_is_replaced():
    first = run(numbers())
    assert metadata(rerun(first, numbers(), readme=b"Mine")) == metadata(first)


@pytest.mark.parametrize(
    ("readme", "cause"),
    [
        (b"---\na: 1\nb: c: d\n---\n", "line 3"),
        (b"---\n- a\n---\n", "key: value"),
        (b"---\nday: 2024-13-45\n---\n", "invalid YAML"),
        (b"---\ntags: {a: 1}\n---\n", "must be a list"),
        ("Caf\xe9".encode("latin-1"), "UTF-8"),
        ("Mine".encode("utf-16-le"), "UTF-8"),
        (b"<!-- hubzarr:begin {} -->\nMine\n", "hubzarr:end"),
    ],
)
def test_a_card_that_cannot_be_merged_is_refused(readme, cause):
    with pytest.raises(DataError, match=f"README.md.*{cause}"):
        has_preview(readme)


def test_names_and_attributes_stay_text():
    odd = "a|b `'\"\\\n<!-- hubzarr:end -->\n```\n<img src=x> [a](b) **c** $$ \ud800"
    names = {"about": odd, "name": odd, "config": odd, "row_dim": odd}
    split = make_split({odd: np.arange(3)}, stores=[make_store(odd)], **names)
    result = run(split, numbers(config=odd), numbers())
    text = card(result)
    assert text.count("<!-- hubzarr:end -->") == 1
    assert text.count("```") == 4
    assert not re.search(r"<img|\[a\]|\*\*c|\$\$|a\|b", re.sub(r"(?s)```.*?```", "", text))
    literals = [
        node.value for node in ast.walk(ast.parse(snippets(result)[0])) if hasattr(node, "kind")
    ]
    assert odd in literals


def test_the_card_stays_short():
    static = {f"static/{at}": make_array([2], [1], ["x"]) for at in range(10_000)}
    wide = make_split({f"group/{at}": np.arange(2) for at in range(10_000)}, static=static)
    splits = [numbers(config=f"c{at}") for at in range(50)]
    assert len(card(run(wide, *splits, preview=False))) < 8000


@pytest.mark.parametrize("convention", ["plain", "xarray"])
@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"consolidated": False},
        {"folder": None, "zips": ("bare.zip",)},
        {"zips": ("nested.zip", "bare.zip"), "root_in_zip": "data.zarr"},
    ],
)
def test_the_stock_snippet_runs(convention, layout, tmp_path, monkeypatch):
    pytest.importorskip("xarray")
    pytest.importorskip("dask")
    if "zips" in layout:
        pytest.importorskip("fsspec", "2026.9")  # with an older one, zarr finds nothing in a zip
    monkeypatch.chdir(tmp_path)
    zarr.create_group("data.zarr").create_array(
        "x", data=np.arange(4), chunks=(1,), dimension_names=["time"]
    )
    zarr.consolidate_metadata("data.zarr")
    shutil.make_archive("bare", "zip", "data.zarr")
    shutil.make_archive("nested", "zip", ".", "data.zarr")
    result = run(numbers(convention=convention, stores=[make_store(**layout)]), repo_id=None)
    scope = {}
    exec(snippets(result)[1], scope)
    opened = [scope[name] for name in ("ds", "group", "part") if name in scope]
    assert len(opened) == (2 if "root_in_zip" in layout else 1)
    assert all(np.asarray(store["x"][:]).tolist() == [0, 1, 2, 3] for store in opened)
