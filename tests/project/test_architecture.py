"""Imports point one way, however they are spelled. The layers are in pyproject.toml."""

import ast
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import hubzarr

ROOT = Path(hubzarr.__file__).parents[1]
LINT = "from importlinter.cli import lint_imports; raise SystemExit(lint_imports(no_cache=True))"


def lint(root):
    return subprocess.run([sys.executable, "-c", LINT], cwd=root, capture_output=True, text=True)


def test_parts_import_only_those_below_them_and_form_no_cycle():
    result = lint(ROOT)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize(
    "code",
    [
        "import hubzarr.cli",
        "from ..cli import main",
        "def late():\n    from hubzarr import cli",
        "from hubzarr import load",
        "from . import spec",  # which imports this module
    ],
)
def test_a_wrong_import_is_seen(tmp_path, code):
    shutil.copytree(ROOT / "hubzarr", tmp_path / "hubzarr", ignore=shutil.ignore_patterns("*.pyc"))
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    with (tmp_path / "hubzarr" / "arrays" / "grid.py").open("a") as module:
        module.write(f"{code}\n")
    assert "BROKEN" in lint(tmp_path).stdout


def test_every_class_says_what_it_is():
    modules = (ast.parse(path.read_text()) for path in (ROOT / "hubzarr").rglob("*.py"))
    classes = [n for module in modules for n in ast.walk(module) if isinstance(n, ast.ClassDef)]
    assert [node.name for node in classes if not ast.get_docstring(node)] == []


def test_each_noun_of_the_glossary_is_defined_where_it_says():
    glossary = (ROOT / "CONTRIBUTING.md").read_text().partition("## Glossary")[2].split("\n## ")[0]
    entries = re.findall(r"^\| (\w+) \|.*\| `(.*)` \|$", glossary, re.MULTILINE)
    sources = {noun: (ROOT / "hubzarr" / path).read_text() for noun, path in entries}

    assert len(entries) == glossary.count("\n|") - 2
    assert [n for n, text in sources.items() if not re.search(rf"class {n}\b", text)] == []


def test_the_files_that_the_guide_names_exist():
    paths = re.findall(r"`((?:\w+/)+(?:\w+\.py)?)`", (ROOT / "CONTRIBUTING.md").read_text())
    roots = ROOT, ROOT / "hubzarr", ROOT / "tests"
    missing = {path for path in paths if not any((root / path).exists() for root in roots)}
    assert missing == {"index/"}  # which it explains the absence of
