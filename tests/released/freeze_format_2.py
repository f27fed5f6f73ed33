"""Write down what index format 2 adds: ``python -m tests.released.freeze_format_2``.

Like ``freeze.py``, it is run once. The values are first compared with those of xarray or anndata.
"""

import json
import tempfile
from pathlib import Path

import anndata
import numcodecs
import numpy as np
import pandas as pd
import scipy.sparse
import xarray as xr

import hubzarr
from hubzarr.testing import LocalHub

from .contents import FORMAT_2, contents, figures, files, plain
from .freeze import archive, store


def days(first, count=2, level=(500, 850), names=("t",)):
    time = pd.date_range(f"2020-02-{first:02}", periods=count).as_unit("ns")
    values = 100.0 * first + np.arange(count * len(level), dtype="f4").reshape(count, -1)
    values[0, 0] = np.nan
    variables = {name: (("time", "level"), values + k / 4) for k, name in enumerate(names)}
    return xr.Dataset(variables, {"time": time, "level": list(level)})


def columns(dataset):
    return {name: dataset[name].values for name in ("time", *dataset.data_vars)}


def outer_join(pack):
    parts = days(1, names=("t", "u")), days(3, level=(300, 500))
    for name, part in zip("ab", parts, strict=True):
        pack(part, name=name, join="outer")
    return {"train": columns(xr.concat(parts, "time", join="outer"))}


def inner_join(pack):
    parts = []
    for name, genes in [("a", "wxy"), ("b", "zyw")]:
        matrix = scipy.sparse.csr_matrix(np.array([[0, 2, 1], [ord(name), 0, 4]], "f4"))
        names = (pd.Index([*each], dtype=object) for each in ([f"{name}0", f"{name}1"], genes))
        parts.append(anndata.AnnData(matrix, *(pd.DataFrame(index=each) for each in names)))
        with tempfile.TemporaryDirectory() as folder:
            parts[-1].write_zarr(source := Path(folder, f"{name}.zarr"))
            pack(source, join="inner")
    return {"train": {"X": anndata.concat(parts).X.toarray()}}


def position_join(pack):
    parts = days(1), days(1, level=(100, 200)) + 7
    for name, part in zip("ab", parts, strict=True):
        pack(part, name=name, join="position")
    levels = np.repeat([part.level for part in parts], 2, 0)
    return {"train": {"t": np.concatenate([part.t for part in parts]), "level": levels}}


def ranges(pack):
    splits = {"train": slice(None, "2020-02-03"), "test": slice("2020-02-04", None)}
    pack(days(1, 5), name="a", splits=splits)
    pack(days(6), append=True)
    whole = xr.concat([days(1, 5), days(6)], "time")
    parts = {**splits, "all": slice(None)}
    return {name: columns(whole.sel(time=part)) for name, part in parts.items()}


def order(pack):
    """An update that corrects a row, and puts a new store between two others."""
    pack(days(1), name="a", update=True), pack(days(5), name="b")
    pack(days(2, 3), name="late", update=True)
    return {"train": columns(xr.concat([days(1, 1), days(2, 3), days(5)], "time"))}


def steps(pack):
    """Stores that are one row each, with text as characters."""
    whole = days(1).assign(station=("time", np.array([b"ab", b"c"])))
    for k in range(2):
        with tempfile.TemporaryDirectory() as folder:
            whole.isel(time=k).to_netcdf(source := Path(folder, f"{k}.nc"))
            pack(source)
    return {"train": columns(whole)}


def kept_codecs(pack):
    arrays = {"x": np.arange(30, dtype="i4").reshape(5, 6) ** 2}
    with tempfile.TemporaryDirectory() as folder:
        codecs = {"filters": numcodecs.Delta("i4"), "compressors": numcodecs.BZ2()}
        store(source := Path(folder, "a.zarr"), arrays, **codecs)
        pack(source, keep_codecs=True)
    return {"train": arrays}


def pages(pack):
    """The index, the joined labels and the statistics by label all have pages."""
    levels = 10**15 + np.arange(2001)
    parts = [days(1 + k, 1, levels[k : 2000 + k], "tux") % 7 + 1 / 1024 for k in range(2)]
    for k, part in enumerate(parts):
        pack(part.assign_attrs(note=str(k) * 310_000), name=f"p{k}", join="outer")
    return {"train": columns(xr.concat(parts, "time", join="outer"))}


def bucket(pack):
    """Its files go by their Xet hashes."""
    pack(days(1, 3), name="a"), pack(days(3), update=True)
    return {"train": columns(xr.concat([days(1, 3).isel(time=[0, 1]), days(3)], "time"))}


def freeze(case, folder, hub):
    verb, target = hubzarr.pack, folder
    if case is bucket:
        verb, target = hubzarr.upload, "hf://buckets/org/bucket"
    expected = {}
    for split, truth in case(lambda s, **more: verb(s, target, preview=False, **more)).items():
        found = contents(target, name := f"default/{split}")
        for column, values in truth.items():
            assert [row[column][1] for row in found["rows"]] == plain(values), (case, column)
        numbers = {column: values for column, values in truth.items() if column in "tuxX"}
        kept = figures(target, name, [*numbers])
        for column, values in numbers.items():
            there = values[~np.isnan(values)].astype("f8")
            true = [there.size, there.min(), there.max(), there.mean(), there.std()]
            np.testing.assert_allclose(kept[column], true, 1e-12)
        expected[name] = {"contents": found, "figures": kept}
    made = hub.bucket_files("org/bucket") if case is bucket else files(folder)
    members = {f"repo/{path}": data for path, data in made.items() if path != "README.md"}
    archive(FORMAT_2 / f"{case.__name__}.zip", members | {"expected.json": json.dumps(expected)})


if __name__ == "__main__":
    FORMAT_2.mkdir()
    joins = outer_join, inner_join, position_join
    with tempfile.TemporaryDirectory() as scratch, LocalHub() as hub:
        for case in (*joins, ranges, order, steps, kept_codecs, pages, bucket):
            freeze(case, Path(scratch, case.__name__), hub)
