"""Judge an index by the JSON Schema in docs/."""

import hashlib
import json
from pathlib import Path

import jsonschema
import pytest

SCHEMA = json.loads((Path(__file__).parents[2] / "docs" / "index.schema.json").read_text())
KINDS = {
    "hubzarr.json": None,
    ".hubzarr/pages/*": None,
    ".hubzarr/splits.json": "choices",
    ".hubzarr/order.json": "order",
    ".hubzarr/statistics.json": "statistics",
    ".hubzarr/statistics/*": "statisticsPage",
    "**/?*.hubzarr": "record",
}


def index_files(folder):
    paths = [folder / "hubzarr.json", *folder.glob(".hubzarr/pages/*")]
    return {path.name: path.read_bytes() for path in paths}


def with_checksum(root):
    """The root as a writer that follows docs/index-format.md would store it."""
    content = {key: value for key, value in root.items() if key != "checksum"}
    checksum = hashlib.sha256(json.dumps(content, separators=(",", ":")).encode()).hexdigest()[:16]
    return json.dumps(content | {"checksum": checksum}, separators=(",", ":")).encode() + b"\n"


def assert_valid(folder):
    """The index, and the files beside it that it follows from."""
    assert (folder / "hubzarr.json").is_file()
    for pattern, kind in KINDS.items():
        schema = {"$defs": SCHEMA["$defs"], "$ref": f"#/$defs/{kind}"} if kind else SCHEMA
        for path in folder.glob(pattern):
            document = json.loads(path.read_bytes(), parse_constant=pytest.fail)
            jsonschema.Draft202012Validator(schema).validate(document)
