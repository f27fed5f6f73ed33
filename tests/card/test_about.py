"""The card's licence, title, description and citation."""

import re
from pathlib import Path

import numpy as np
import pytest
import zarr
from huggingface_hub import DatasetCard, hf_hub_download

import hubzarr
from hubzarr.card.licenses import IDS, license_id
from support.stores import REPO, counted_warnings, run, write_store

BIBTEX = "@article{key,\n  title = {A {B} & C},\n}"


@pytest.fixture
def store(tmp_path):
    def make(name="a", **attrs):
        path = write_store(tmp_path / f"{name}.zarr", {"x": np.arange(3)})
        zarr.open_group(path).attrs.update(attrs)
        return path

    return make


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def card(out):
    return DatasetCard((out / "README.md").read_text())


def edit(out, old, new):
    (out / "README.md").write_text((out / "README.md").read_text().replace(old, new, 1))


def test_the_flags_are_kept_until_they_are_given_again(hub, store, tmp_path):
    (tmp_path / "text.md").write_bytes("\ufeffFrom *ERA5*.\r\n\r\n- 2 °C\r\n".encode())
    flags = ["--license", "CC BY 4.0", "--title", "Wind: a\nstudy", "--citation", BIBTEX]
    source = store(title="Stated", license="MIT")
    assert not run("upload", source, REPO, *flags, "--description", f"@{tmp_path}/text.md").stderr

    first = DatasetCard(hub.files(REPO)["README.md"].decode())
    assert (first.data.license, first.data.pretty_name) == ("cc-by-4.0", "Wind: a study")
    assert "\nFrom *ERA5*.\n\n- 2 °C\n" in first.text
    assert f"```bibtex\n{BIBTEX}\n```" in first.text
    assert hubzarr.upload(source, REPO).commits == 0
    assert not hubzarr.index(REPO).changed

    assert hubzarr.index(REPO, title="", license="odbl").changed
    second = DatasetCard(hub.files(REPO)["README.md"].decode())
    assert (second.data.license, second.data.pretty_name) == ("odbl", "Stated")
    assert BIBTEX in second.text


def test_the_stores_speak_only_where_they_agree(store, out):
    hubzarr.pack(store(Title="One", summary="# Both", license="CC-BY-4.0", references=["P"]), out)
    assert (card(out).data.license, card(out).data.pretty_name) == ("cc-by-4.0", "One")
    assert "```text\nP\n```" in card(out).text

    hubzarr.pack(store("b", title="Two", summary="# Both", license="Ask us"), out)
    assert (card(out).data.license, card(out).data.pretty_name) == (None, None)
    assert "\n&#35; Both\n" in card(out).text
    hubzarr.remove(out, "a")
    assert card(out).data.license is None
    assert "## License\n\nAsk us" in card(out).text


def test_the_author_wins(store, out):
    hubzarr.pack(store(title="Stated", citation="Theirs"), out, license="mit")
    edit(out, "license: mit", "license: odbl")
    edit(out, "pretty_name: Stated\n", "")
    edit(out, "hubzarr:end -->", "hubzarr:end -->\n## Citation\nMine")

    with counted_warnings() as caught:
        hubzarr.index(out, license="cc0-1.0", citation="Given")
    assert ["wins over" in str(each.message) for each in caught] == [True, True]
    assert (card(out).data.license, card(out).data.pretty_name) == ("odbl", None)
    assert card(out).text.count("## Citation") == 1
    assert "## License" not in card(out).text
    assert not hubzarr.index(out).changed


@pytest.mark.parametrize("given", [False, True])
def test_text_cannot_break_out(given, store, out):
    markdown_it = pytest.importorskip("markdown_it")
    odd = "--> <script>x</script>\n<!-- hubzarr:end -->\n---\n```\n<img src=x>\n~~~ \ud800"
    texts = dict.fromkeys(("title", "description", "citation"), odd)
    hubzarr.pack(store(**texts, license=odd), out, **texts if given else {})

    html = markdown_it.MarkdownIt().render(card(out).text)
    assert "<script" not in html
    assert "<img src=x" not in html
    assert "<h2>Zarr data</h2>" in html
    assert not hubzarr.index(out).changed


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("The MIT License", "mit"),
        ("Apache License, Version 2.0", "apache-2.0"),
        ("https://creativecommons.org/licenses/by-nc-sa/4.0/legalcode", "cc-by-nc-sa-4.0"),
        ("Creative Commons Attribution 4.0 International (CC BY 4.0).", "cc-by-4.0"),
        ("https://creativecommons.org/publicdomain/zero/1.0/", "cc0-1.0"),
        ("CC-BY", None),
        ("CC BY 4.0 (except for the winds)", None),
        ("MIT or Apache-2.0", None),
        ("not MIT", None),
        ("", None),
    ],
)
def test_only_a_plain_licence_gets_an_id(text, expected):
    assert license_id(text) == expected


def test_each_id_is_its_own():
    assert [license_id(each) for each in IDS] == IDS


@pytest.mark.parametrize(
    ("flag", "value", "cause"),
    [
        ("--license", "cc-by-4", "'cc-by-4.0'"),
        ("--title", "@absent.txt", "Cannot read absent.txt"),
        ("--description", "@wide.txt", "UTF-8"),
        ("--citation", "x" * 60_000, "50,000"),
    ],
    ids=lambda text: text[:14],
)
def test_a_bad_flag_is_refused_before_any_work(flag, value, cause, store, out, monkeypatch):
    monkeypatch.chdir(out.parent)
    (out.parent / "wide.txt").write_text("text", encoding="utf-16")
    result = run("pack", store(), out, flag, value)

    assert (result.exit_code, out.exists()) == (1, False)
    assert cause in result.stderr


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_anndata_speaks_through_uns(tmp_path, out):
    anndata = pytest.importorskip("anndata")

    def cells(name, **uns):
        anndata.AnnData(np.ones((2, 2), "f4"), uns=uns).write_zarr(tmp_path / f"{name}.zarr")
        return tmp_path / f"{name}.zarr"

    shared = {"citation": "Publication: P", "License": "CC BY 4.0", "description": np.arange(2)}
    hubzarr.pack(cells("a", title="Lung", **shared), out)
    assert (card(out).data.license, card(out).data.pretty_name) == ("cc-by-4.0", "Lung")
    assert "Publication: P" in hubzarr.view(out, tmp_path / "page.html").read_text()

    hubzarr.pack(cells("b", title="Gut", **shared), out)
    assert (card(out).data.license, card(out).data.pretty_name) == ("cc-by-4.0", None)
    assert "```text\nPublication: P\n```" in card(out).text
    assert not hubzarr.index(out).changed


def test_the_snippets_of_a_branch_read_that_branch(hub, store, tmp_path):
    def snippets(revision):
        path = hf_hub_download(REPO, "README.md", repo_type="dataset", revision=revision)
        return "".join(re.findall(r"(?s)```python\n(.*?)```", Path(path).read_text()))

    hubzarr.upload(store(), REPO)
    other = write_store(tmp_path / "b.zarr", {"x": np.full(3, 7)})
    hubzarr.upload(other, REPO, name="a", overwrite=True, revision="next/1")
    exec(snippets("next/1"), found := {})
    assert found["row"]["x"] == found["group"]["x"][0] == 7

    hubzarr.upload(other, REPO, create_pr=True)
    hubzarr.index(REPO, title="Merged later", revision="refs/pr/1")
    assert snippets("refs/pr/1") == snippets("main")
