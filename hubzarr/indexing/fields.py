"""Single values of an index, each of which raises ``ValueError`` unless it is of its kind."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from hubzarr._common.paths import is_safe
from hubzarr.errors import DataError, HubzarrError

T = TypeVar("T")

_HASH = re.compile("[0-9a-f]{32,64}")
_MALFORMED = (
    ArithmeticError,
    AttributeError,
    LookupError,
    RecursionError,
    SyntaxError,
    TypeError,
    ValueError,
)


@contextmanager
def checked(label: str, way_out: str = "Run `hubzarr index` to write it anew") -> Iterator[None]:
    """Turn whatever a malformed document causes into a clear error."""
    try:
        yield
    except HubzarrError:
        raise
    except _MALFORMED as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise DataError(f"{label} is damaged: {cause}. {way_out}.") from None


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise ValueError(otherwise)


def _unlike(value: Any, kind: str) -> ValueError:
    return ValueError(f"{value!r:.80} is not {kind}")


def _typed(value: Any, kind: type[T], name: str) -> T:
    if type(value) is not kind:
        raise _unlike(value, name)
    return value


def text(value: Any) -> str:
    return _typed(value, str, "a string")


def flag(value: Any) -> bool:
    return _typed(value, bool, "true or false")


def mapping(value: Any) -> dict[str, Any]:
    return _typed(value, dict, "an object")


def items(value: Any) -> list[Any]:
    return _typed(value, list, "a list")


def each(kind: Callable[[Any], T], value: Any) -> list[T]:
    return [kind(item) for item in items(value)]


def optional(kind: Callable[[Any], T], value: Any) -> T | None:
    return None if value is None else kind(value)


def count(value: Any) -> int:
    if type(value) is not int or not 0 <= value < 2**63:
        raise _unlike(value, "a count")
    return value


def number(value: Any) -> float:
    return value if type(value) is int else _typed(value, float, "a number")


def extent(value: Any) -> tuple[float, float]:
    ends = each(number, value)
    if len(ends) != 2 or ends[0] > ends[1]:
        raise _unlike(value, "a range")
    return ends[0], ends[1]


def digest(value: Any) -> str:
    if not _HASH.fullmatch(text(value)):
        raise _unlike(value, "a hash")
    return str(value)


def path(value: Any) -> str:
    if not is_safe(text(value)):
        raise ValueError(f"the path {value!r} leaves the repo")
    return str(value)


def path_or_root(value: Any) -> str:
    return text(value) and path(value)
