"""JSON that is read leniently and within limits, and written strictly."""

import hashlib
import json
import math
from collections.abc import Callable
from typing import Any

from hubzarr import limits
from hubzarr._common.text import format_size
from hubzarr.errors import DataError, NewerFormatError

Json = dict[str, Any]


def check_size(size: int, label: str, limit: int | None = None) -> None:
    limit = limit or limits.METADATA_BYTES
    if size > limit:
        raise DataError(
            f"{label} holds {format_size(size)} of metadata, past the limit of "
            f"{format_size(limit)}. Move large attributes into arrays."
        )


def loads(data: bytes, label: str, on_constant: Callable[[str], None] | None = None) -> Json:
    """Parse an object. Bare ``NaN`` and ``Infinity``, which JSON lacks, become strings."""

    def constant(name: str) -> str:
        if on_constant:
            on_constant(name)
        return name

    def number(text: str) -> float | str:
        value = float(text)
        return value if math.isfinite(value) else constant("Infinity" if value > 0 else "-Infinity")

    try:
        document = json.loads(data, parse_constant=constant, parse_float=number)
    except RecursionError:
        raise _too_deep(label) from None
    except ValueError as error:
        raise DataError(f"{label} is not valid JSON ({error}). Repair or rewrite it.") from None
    if not isinstance(document, dict):
        raise DataError(f"{label} must hold a JSON object. Repair or rewrite it.")
    return document


def check_depth(document: Json, label: str) -> None:
    level: list[Any] = [document]
    for _ in range(limits.JSON_DEPTH):
        members = (m for node in level for m in (node.values() if type(node) is dict else node))
        if not (level := [member for member in members if type(member) in (dict, list)]):
            return
    raise _too_deep(label)


def _too_deep(label: str) -> DataError:
    return DataError(
        f"{label} is nested deeper than the limit of {limits.JSON_DEPTH} levels. Flatten it."
    )


def dumps(document: object) -> bytes:
    return json.dumps(document, allow_nan=False, separators=(",", ":")).encode()


def fingerprint(document: object) -> str:
    return hashlib.sha256(dumps(document)).hexdigest()[:16]


def page_name(data: bytes) -> str:
    """A page is named by its content, so whoever has the name can check it."""
    return hashlib.sha256(data).hexdigest()[:32]


def check_version(document: Json, label: str, newest: int) -> None:
    version = document.get("format_version")
    if type(version) is not int or version < 1:
        raise DataError(f"{label} was not written by hubzarr. Run `hubzarr index` to replace it.")
    if version > newest:
        raise NewerFormatError(
            f"{label} has format version {version}, but this hubzarr reads up to "
            f"{newest}. Upgrade hubzarr."
        )
