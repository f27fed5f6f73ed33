"""Judge an index by the JSON Schema in docs/."""

import hashlib
import json
from pathlib import Path

import jsonschema
import pytest

SCHEMA = json.loads((Path(__file__).parents[2] / "docs" / "index.schema.json").read_text())


def index_files(folder):
    paths = [folder / "hubzarr.json", *folder.glob(".hubzarr/pages/*")]
    return {path.name: path.read_bytes() for path in paths}


def with_checksum(root):
    """The root as a writer that follows docs/index-format.md would store it."""
    content = {key: value for key, value in root.items() if key != "checksum"}
    checksum = hashlib.sha256(json.dumps(content, separators=(",", ":")).encode()).hexdigest()[:16]
    return json.dumps(content | {"checksum": checksum}, separators=(",", ":")).encode() + b"\n"


def assert_valid(folder):
    for data in index_files(folder).values():
        jsonschema.validate(json.loads(data, parse_constant=pytest.fail), SCHEMA)
