"""One thing that a store's metadata says, and when two stores say the same."""

import math
import operator
import re
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

Kind = Literal[
    "rows", "column", "shape", "attribute", "names", "crs", "transform", "bbox", "labels", "dtype"
]


class Claim(NamedTuple):
    """A value that must agree between stores."""

    kind: Kind
    value: Any
    shown: str  # as the store has it
    required: bool = True  # whether a store that is silent on it disagrees
    agree: Callable[[Any, Any], bool] = operator.eq
    path: str | None = None  # of the column or static array that it is about
    attribute: str | None = None  # that holds the names


Claims = dict[str, Claim]
"""By what a message calls them."""


def items(value: Any) -> list[Any]:
    """An attribute as a list, with numbers as numbers, however it was written."""
    if isinstance(value, str):
        value = re.split(r"[\s,]+", value.strip("[]() \t\n"))
    return [_number(item) for item in (value if isinstance(value, list) else [value])]


def _number(item: Any) -> Any:
    for parse in (int, float) if isinstance(item, str) else ():
        try:
            return parse(item)
        except ValueError:
            continue
    return item


def same_numbers(first: Any, second: Any) -> bool:
    """Whether two ``items`` are equal, but for the rounding of fractions to float32 or to text."""
    return len(first) == len(second) and all(map(_same_number, first, second))


def _same_number(first: Any, second: Any) -> bool:
    if {type(first), type(second)} != {float} or first.is_integer() or second.is_integer():
        return bool(first == second)
    with np.errstate(over="ignore"):
        narrowed = float(np.float32(first)) == second or float(np.float32(second)) == first
    return narrowed or math.isclose(first, second) or (math.isnan(first) and math.isnan(second))
