"""Whoever reads a random CF variable, from the source or from its copy, gets the same values."""

import os
import random
import warnings

import pandas as pd
import pytest
import xarray as xr

import hubzarr
from support.cf_variables import random_variable, write_variables
from support.producers import pack

SEEDS = int(os.environ.get("HUBZARR_SEEDS", "4"))

pytestmark = pytest.mark.filterwarnings("ignore")


def comparable(values, missing=None):
    """A list with None for what is missing, and dates as text, whichever type they have."""
    absent = pd.isnull(values) | (False if missing is None else missing)
    if values.dtype.kind in "Mm":
        values = values.astype(f"{values.dtype.kind}8[us]")
    return [
        None if gone else value.isoformat() if hasattr(value, "isoformat") else value
        for value, gone in zip(values.tolist(), absent, strict=True)
    ]


def by_stock_xarray(store, name):
    """One variable, since another could keep the store from opening. None if xarray fails."""
    try:
        return xr.decode_cf(xr.Dataset({name: store.open_store_variable(name)}))[name].values
    except (OverflowError, TypeError, ValueError):
        return None


def check(variable, loaded, joined, stock, of_source, is_noted):
    if variable.may_stay_numbers and loaded.dtype.kind in "iuf":
        assert is_noted
        if of_source is not None:
            assert comparable(stock) == comparable(joined.values) == comparable(of_source)
        return
    expected = comparable(
        loaded if variable.meaning is None else variable.meaning, variable.missing
    )
    if loaded.dtype.kind in "iuf":
        rel = 1e-6 if variable.stored.dtype == "f4" else 1e-15
        expected = [value and pytest.approx(value, rel=rel) for value in expected]
    assert comparable(loaded) == expected
    assert comparable(joined.values) == expected
    assert stock is not None or of_source is None
    if stock is not None:
        # Stock xarray masks no bytes in v3, and in cftime it takes a missing time for the epoch.
        timed = "since" in variable.attrs.get("units", "")
        in_cftime = timed and (of_source is None or not pd.isnull(of_source).any())
        blind = in_cftime or not variable.masked_by_stock_xarray
        assert comparable(stock, variable.missing if blind else None) == expected


@pytest.mark.parametrize("seed", range(SEEDS))
def test_all_readers_agree(tmp_path, seed):
    draw = random.Random(seed)
    variables = {f"v{number:02}": random_variable(draw) for number in range(20)}
    zarr_format = 2 + seed % 2
    source = write_variables(tmp_path / "all.zarr", variables, zarr_format)
    packed = pack(tmp_path, source)
    with warnings.catch_warnings(record=True, action="always") as caught:
        dataset = hubzarr.load(packed)
    notes, joined = (
        " ".join(str(w.message) for w in caught),
        hubzarr.open_xarray(packed, chunks=None),
    )
    hubzarr.verify(packed, source=source)

    paths, failures = (packed / "all.zarr", source), []
    stores = [
        xr.backends.ZarrStore.open_group(path, mode="r", consolidated=False) for path in paths
    ]
    for name, variable in variables.items():
        try:
            stock, of_source = (by_stock_xarray(store, name) for store in stores)
            is_noted = f"{name} is left as numbers" in notes
            check(variable, dataset[name], joined[name], stock, of_source, is_noted)
        except Exception as error:
            failures.append(f"{variable.stored!r} {variable.fill} {variable.attrs}: {error!r}")
    assert not failures, "\n".join(failures)
