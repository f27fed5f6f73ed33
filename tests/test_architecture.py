"""Imports point one way."""

import ast
import graphlib
from pathlib import Path

import hubzarr

PACKAGE = Path(hubzarr.__file__).parent

# Each part may import the parts after it, and the single modules at the top of the package.
PARTS = [
    "cli",
    "verbs",
    "testing",
    "publishing",
    "packing",
    "streaming",
    "viewer",
    "repos",
    "hub",
    "indexing",
    "sources",
    "arrays",
]


def imports():
    """What each module imports from the package, inside functions too."""
    paths = {
        ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): path
        for path in PACKAGE.rglob("*.py")
    }
    graph = {}
    for module, path in paths.items():
        nodes = [n for n in ast.walk(ast.parse(path.read_text())) if isinstance(n, ast.ImportFrom)]
        names = [f"{node.module}.{alias.name}" for node in nodes for alias in node.names]
        ours = [name.removeprefix("hubzarr.") for name in names if name.startswith("hubzarr.")]
        graph[module] = {name if name in paths else name.rpartition(".")[0] for name in ours}
    return {module: found for module, found in graph.items() if not module.startswith("__")}


def rank(module):
    part = module.partition(".")[0]
    return PARTS.index(part) if part in PARTS else len(PARTS)


def test_parts_import_only_those_below_them():
    graph = imports()

    assert {module.partition(".")[0] for module in graph if "." in module} <= set(PARTS)
    assert [(a, b) for a in graph for b in graph[a] if rank(b) < rank(a)] == []


def test_there_are_no_cycles():
    graph = imports()

    assert set(graphlib.TopologicalSorter(graph).static_order()) >= graph.keys()
