"""When two units, two grids or two numbers are the same."""

import itertools

import numpy as np
import pytest

from hubzarr.arrays.comparing import differing, misplaced
from hubzarr.arrays.units import unit_key

SPELLINGS = [
    ["m s-1", "m s**-1", "m/s", "m.s^-1", "meters per second", "Metres/Sec", "m s⁻¹", "s-1 m"],
    ["ms-1"],
    ["m s-2", "m/s2", "m/s/s", "m/s^2", "m s^(-2)"],
    ["kg m-2 s-1", "kg/m2/s", "kg/(m^2 s)", "kg m**-2 s**-1", "kg (m2 s)-1"],
    ["degrees_north", "degree_N", "degreesN", "Degrees North", "°N"],
    ["degrees_east", "degree_E"],
    ["K", "kelvin", "Kelvin", "degK", "degrees_K"],
    ["degC", "degree_Celsius", "°C", "celsius", "deg C"],
    ["hPa", "mbar", "millibars", "hectopascal"],
    ["Pa"],
    ["m", "metre", "meters", " m "],
    ["km", "kilometers"],
    ["mm"],
    ["Mm"],
    ["s", "seconds"],
    ["S"],
    ["1/s", "s-1"],
    ["kg kg-1", "kg/kg"],
    ["mol/mol"],
    ["1", "", "dimensionless"],
    ["1e-3", "0.001"],
    ["%", "percent"],
    ["m of water equivalent"],
    ["((((("],
]


def test_units_are_equal_in_all_their_spellings_and_no_others():
    keys = [{unit_key(text) for text in texts} for texts in SPELLINGS]

    assert [texts for texts, found in zip(SPELLINGS, keys, strict=True) if len(found) > 1] == []
    assert len(set().union(*keys)) == len(SPELLINGS)


LON = np.linspace(-180, 179.9, 3600)
CURVED = np.hypot(*np.meshgrid(np.linspace(40, 41, 50), np.linspace(0, 1, 50)))
SECONDS = 1.7e9 + 3840 * np.arange(4)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (LON, np.arange(-180, 180, 0.1)),
        (LON, LON.astype("f4")),
        (LON, LON.astype("f4").astype("f8")),
        (LON.astype("f4"), np.nextafter(LON.astype("f4"), 999)),
        (CURVED, CURVED.astype("f4")),
        (np.array([0.1]), np.float32([0.1])),
        (np.array([0.0, np.nan]), np.array([-0.0, -np.nan])),
        (np.arange(3), np.arange(3.0)),
        (np.array([1], "M8[s]"), np.array([10**9], "M8[ns]")),
    ],
)
def test_rounding_moves_no_grid(first, second):
    assert not misplaced(first, second).any()
    assert not misplaced(second, first).any()


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (LON, LON + 0.05),
        (LON, LON + 1e-6),
        (5e6 + np.arange(9) / 10, 5e6 + 0.05 + np.arange(9) / 10),
        (5e6 + np.arange(9) / 10, (5e6 + np.arange(9) / 10).astype("f4")),
        (np.float32(5e6 + np.arange(9)), np.float32(5e6 + 0.5 + np.arange(9))),
        (SECONDS, SECONDS + 1),
        (SECONDS.astype("f4"), SECONDS + 1),
        (SECONDS[:1], SECONDS[:1] + 0.25),
        (SECONDS.astype("M8[s]"), SECONDS.astype("M8[s]") + 1),
        (np.float32([1e-6, 1, 1000]), np.float32([2e-6, 1, 1000])),
        (np.array([1.0, np.nan]), np.array([1.0, 2.0])),
        (np.array([2**53 + 1]), np.array([2.0**53])),
        (np.array(["1"]), np.array([1])),
        (np.array(["ä"]), np.array([b"\xe4"])),
    ],
)
def test_a_shift_is_no_rounding(first, second):
    assert misplaced(first, second).any()
    assert misplaced(second, first).any()


def test_numbers_of_any_dtypes_differ_as_python_s_do():
    numbers = [0, -1, 2**24 + 1, 2**53, 2**53 + 1, 2**63 - 1, -(2**63), 2**63, 2**64 - 1]
    arrays = [np.array([n], dtype) for n in numbers for dtype in ("f4", "f8")]
    arrays += [np.array([n], "i8" if n < 2**63 else "u8") for n in numbers]

    for first, second in itertools.product(arrays, repeat=2):
        assert differing(first, second)[0] == (first.item() != second.item()), (first, second)
