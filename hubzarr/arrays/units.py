"""Tell whether two spellings name the same unit. Nothing is ever converted."""

import re
import unicodedata
from collections import Counter
from collections.abc import Hashable, Iterator
from functools import lru_cache

_PREFIXES = {"": "", "kilo": "k", "hecto": "h", "deci": "d", "centi": "c", "milli": "m"} | {
    "micro": "u",
    "nano": "n",
    "mega": "M",
    "giga": "G",
}
_PREFIXED = {
    "m": "meter metre",
    "g": "gram gramme",
    "s": "second sec",
    "Pa": "pascal",
    "bar": "bar",
    "W": "watt",
    "J": "joule",
    "N": "newton",
    "V": "volt",
    "A": "ampere",
    "S": "siemens",
    "Hz": "hertz hz",
    "L": "liter litre",
    "mol": "mole",
}
_UNPREFIXED = {
    "K": "kelvin degk degreek degreekelvin degkelvin",
    "degC": "celsius degc degreec degreecelsius degcelsius degreecentigrade",
    "degF": "fahrenheit degf degreef degreefahrenheit",
    "degree": "degree deg arcdeg arcdegree",
    "degree_north": "degreenorth degreen degn degnorth",
    "degree_east": "degreeeast degreee dege degeast",
    "rad": "radian",
    "sr": "steradian",
    "min": "minute min",
    "h": "hour hr",
    "d": "day",
    "yr": "year yr",
    "%": "percent pct",
    "um": "micron",
    "kt": "knot",
    "hPa": "hpa millibar mbar",
    "psu": "psu",
}
# Names may come in any letter case and in the plural; symbols may not, as mW is no MW.
_SYMBOL_OF_NAME = {
    prefix + name: short + symbol
    for prefix, short in _PREFIXES.items()
    for symbol, names in _PREFIXED.items()
    for name in names.split()
} | {name: symbol for symbol, names in _UNPREFIXED.items() for name in names.split()}
_SAME_SYMBOL = {"mb": "hPa", "l": "L", "ml": "mL", "Kg": "kg", "Km": "km"}
_NO_UNIT = {"", "1", "-", "~", "none", "unitless", "dimensionless", "n/a", "(0 - 1)", "(0-1)"}
_DEGREES = re.compile(
    r"\b(deg)(?:rees?|s)?[ _]*(north|east|celsius|centigrade|fahrenheit|kelvin|[necfk])\b", re.I
)
_TOKEN = re.compile(
    r"[\s.*]*(?:(?P<mark>[/(])|(?P<number>\d+(?:\.\d*)?(?:[eE][+-]?\d+)?)"
    r"|(?P<name>[^\W\d]+|%|\))(?:\s*\^\s*|(?=[+-]?\d))?(?P<power>[+-]?\d+)?)"
)


@lru_cache(maxsize=1024)
def unit_key(text: str) -> Hashable:
    """A key that is equal for ``m s-1``, ``m s**-1`` and ``metres/second``; None for no unit."""
    text = unicodedata.normalize("NFKC", text).strip()
    if text.lower() in _NO_UNIT:
        return None
    for odd, usual in (("**", "^"), ("\N{MINUS SIGN}", "-"), ("μ", "u"), ("°", "deg"), ("·", " ")):
        text = text.replace(odd, usual)
    text = re.sub(r"\^\s*[({]([+-]?\d+)[)}]", r"^\1", re.sub(r"\s+per\s+", "/", text))
    text = _DEGREES.sub(r"degree\2", text)
    tokens = list(_TOKEN.finditer(text))
    balanced = text.count("(") == text.count(")") <= 8
    if not balanced or sum(len(token[0]) for token in tokens) != len(text):
        return " ".join(text.split())
    # Powers above and below the line stay apart, since kg/kg is no mol/mol.
    powers: Counter[tuple[str, bool]] = Counter()
    for symbol, power in _factors(iter(tokens))[0]:
        powers[symbol, power > 0] += power
    return frozenset(item for item in powers.items() if item[0][0] != "1.0") or None


def _factors(tokens: Iterator[re.Match[str]]) -> tuple[list[tuple[str, int]], int]:
    """The symbols up to a closing bracket with their powers, and the power of that bracket."""
    factors: list[tuple[str, int]] = []
    sign = 1
    for token in tokens:
        power = int(token["power"] or 1)
        if token["name"] == ")":
            return factors, power
        if token["mark"] == "(":
            inner, power = _factors(tokens)
            factors += [(symbol, own * power * sign) for symbol, own in inner]
        elif token["mark"] is None:
            symbol = _symbol(token["name"]) if token["name"] else str(float(token["number"]))
            factors.append((symbol, power * sign))
        sign = -1 if token["mark"] == "/" else 1
    return factors, 1


def _symbol(word: str) -> str:
    name = word.lower()
    known = _SYMBOL_OF_NAME.get(name) or _SYMBOL_OF_NAME.get(name.removesuffix("s"))
    return known or _SAME_SYMBOL.get(word, word if len(word) <= 4 else name.removesuffix("s"))
