"""Write down what a release stores and how it shuffles: ``python -m tests.released.freeze``.

It is run once, with a release's own code, and its output is never rewritten: a test that fails on
it means that the code has broken a promise. It needs xarray, anndata, torch and datasets.
"""

import itertools
import json
import shutil
import tempfile
import zipfile
from pathlib import Path

import anndata
import numcodecs
import numpy as np
import pandas as pd
import scipy.sparse
import xarray as xr
import zarr

import hubzarr

from . import orders
from .contents import contents, files, plain, send

OUTPUT = Path(__file__).parent / hubzarr.__version__
PACKED = {"dtype": "i2", "scale_factor": 0.25, "add_offset": 280.0, "_FillValue": -999}


def archive(path, members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "x") as out:
        for name, data in members.items():
            out.writestr(zipfile.ZipInfo(name), data, method, 9)


def store(path, arrays, rows=2, version=2, attributes=None, **options):
    root = zarr.open_group(path, mode="w", zarr_format=version, attributes=attributes)
    for name, data in arrays.items():
        root.create_array(name, data=data, chunks=(rows, *data.shape[1:]), **options)
    return root


def table(path, first=0, count=5, **options):
    n = np.arange(first, first + count)
    arrays = {"id": n, "deep/x": np.outer(n, [0.5, 1.5, 2]).astype("f4"), "odd": n % 2 == 1}
    store(path, arrays | {"scale": np.array([7], "u1")}, **options)


def weather(path, day=1, calendar="standard", version=2, **encoding):
    time = xr.date_range(f"2020-02-{day:02}", periods=4, freq="12h", calendar=calendar)
    t = 280 + day + np.arange(24, dtype="f4").reshape(4, 2, 3) / 4
    t[1, 0, 0] = np.nan
    rain = (("lat", "time"), np.array([[0, 1, np.nan, 3], [4, 5, 6, day]], "f4"))
    data = xr.Dataset(
        {"t": (("time", "lat", "lon"), t, {"units": "K"}), "rain": rain},
        {"time": time, "lat": [60.0, 30.0], "lon": [0, 1, 2]},
    )
    encoding = {"t": {"chunks": (2, 2, 3), **encoding}, "rain": {"_FillValue": -1.0}}
    data.to_zarr(path, zarr_format=version, encoding=encoding, consolidated=False)


def cells(path, kinds):
    obs = {
        "kind": pd.Categorical(kinds),
        "age": pd.array([None, 7, 8], "Int32"),
        "alive": pd.array([True, None, False], "boolean"),
    }
    names = [pd.Index(n, dtype=object) for n in ([path.stem + k for k in "abc"], ["g0", "g1"])]
    obs["kind"] = obs["kind"].set_categories(obs["kind"].categories.astype(object))
    matrix = np.array([[0, 2], [0, 0], [3, 4]], "f4")
    parts = {"layers": {"dense": matrix + 1}, "obsm": {"pca": matrix / 2}}
    frames = pd.DataFrame(obs, names[0]), pd.DataFrame(index=names[1])
    data = anndata.AnnData(scipy.sparse.csr_matrix(matrix), *frames, **parts)
    data.raw = data
    data.write_zarr(path)


def pyramid(group, pixels, chunk=4):
    for level in range(2):
        data = pixels[..., :: 2**level, :: 2**level]
        group.create_array(str(level), data=data, chunks=(1, chunk, chunk)[-data.ndim :])
    axes = [{"name": axis} for axis in "cyx"[-pixels.ndim :]]
    datasets = [{"path": "0"}, {"path": "1"}]
    group.attrs["multiscales"] = [{"version": "0.4", "axes": axes, "datasets": datasets}]


def robot(path, ends, **options):
    steps = np.arange(ends[-1])
    arrays = {"data/action": np.outer(steps, [1, 0.5]), "id": steps}
    store(path, arrays | {"meta/episode_ends": np.array(ends)}, **options)


def step(*names, **options):
    return {"sources": [f"{name}.zarr" for name in names], "options": {"preview": False} | options}


def cases(at):
    """Write a case's sources; yield its name, its steps, and an append that it must take."""
    table(at("a"), count=9), table(at("more"), 9)
    yield "plain", [step("a", shard_size=200, preview=True)], step("more", append=True)

    records = np.array([(1, 0.5), (2, 1.5), (3, 2.5)], [("line", ">i4"), ("x", ">f8")])
    arrays = {
        "headers": records,
        "text": np.array(["a", "βγ", ""]),
        "big": np.arange(3, dtype=">u2"),
    }
    store(at("a"), arrays, compressors=numcodecs.Zlib())
    yield "reencoded", [step("a")], None

    weather(at("a"), **PACKED), weather(at("more"), 3, **PACKED)
    yield "xarray", [step("a", preview=True)], step("more", append=True)

    weather(at("a"), 27, "360_day", 3), weather(at("more"), 29, "360_day", 3)
    yield "calendar", [step("a")], step("more", append=True)

    weather(at("a")), weather(at("b"), 3, **PACKED)
    yield "plain_then_packed", [step("a", "b")], None

    weather(at("a"), **PACKED), weather(at("b"), 3)
    yield "packed_then_plain", [step("a", "b")], None

    cells(at("a"), ["B", None, "T"]), cells(at("b"), ["T", "NK", "T"])
    yield "anndata", [step("a", "b")], None

    pixels = np.arange(48, dtype="u2").reshape(2, 4, 6)
    pyramid(root := store(at("a"), {}), pixels), pyramid(store(at("b"), {}), pixels[..., :4] + 99)
    labels = root.create_group("labels", attributes={"labels": ["cells"]})
    pyramid(labels.create_group("cells"), pixels[0] % 3)
    (at("a") / "OME").mkdir(), (at("a") / "OME/METADATA.ome.xml").write_text("<OME/>")
    yield "ome", [step("a", "b")], None

    root = store(at("a"), {}, attributes={"plate": {"wells": [{"path": "A/2"}, {"path": "B/1"}]}})
    for k, well in enumerate(["A/2", "B/1"]):
        group = root.create_group(
            well, attributes={"well": {"images": [{"path": f} for f in "01"]}}
        )
        for field in range(2):
            pyramid(group.create_group(str(field)), pixels[:1] + 100 * k + 50 * field)
    yield "plate_in_one_zip", [step("a", max_files=8)], None

    robot(at("a"), [2, 5]), robot(at("more"), [1, 3])
    yield "replay", [step("a")], step("more", append=True)

    arrays = {f"g{k // 3}/a{k}": np.arange(20).reshape(4, 5) + k for k in range(12)}
    noise = np.random.default_rng(0).integers(0, 256, (4, 300), "u1")
    store(at("a"), arrays | {"large": noise}, compressors=None)
    yield "zips_and_folder", [step("a", max_files=20, shard_size=1000)], None

    table(at("z")), table(at("a"), 5, version=3), table(at("b"), 10), table(at("more"), 15)
    robot(at("r1"), [1, 3]), robot(at("r2"), [1, 3])
    steps = [step("z"), step("a"), step("b", split="test")]
    steps.append(step("r1", "r2", config="robot", split="validation"))
    yield "splits_and_configs", steps, step("more", split="test", append=True)

    for name, first, count in [("a", 0, 5), ("b", 5, 4), ("more", 9, 3)]:
        table(at(name), first, count, compressors=None)
    yield "appended", [step("a", append=True), step("b", append=True)], step("more", append=True)

    for k in range(3):
        table(at(f"p{k}"), 2 * k, 2, attributes={"note": str(k) * 150_000})
    yield "pages", [step("p0", "p1", "p2")], None

    weather(at("a"), **PACKED)
    yield "foreign_v2", [], None

    store(at("a"), {"id": np.arange(1, 611, dtype="u2")}, 1, compressors=None)
    archive(at("a").with_suffix(".zarr.zip"), files(at("a")), zipfile.ZIP_STORED)
    yield "foreign_zip_with_pages", [], None


def independent(path, name, static):
    """A column or a static array of a source, as the field's own library reads it."""
    root = zarr.open_group(path, mode="r")
    if "time" in root:
        values = xr.open_zarr(path, consolidated=False, chunks=None)[name]
        return (values if static else values.transpose("time", ...)).values
    if "obs" in root:
        data, (kind, _, key) = anndata.read_zarr(path), name.partition("/")
        if kind == "raw":
            data, (kind, _, key) = data.raw, key.partition("/")
        if kind not in ("obs", "var"):
            return getattr(data, kind)[key] if key else data.X.toarray()
        frame = getattr(data, kind)
        return [None if pd.isna(v) else v for v in (frame.index if key == "_index" else frame[key])]
    if "multiscales" in root.attrs or "plate" in root.attrs:
        wells = [well["path"] for well in root.attrs.get("plate", {}).get("wells", [])]
        images = [root[f"{well}/{field}"] for well in wells for field in "01"] or [root]
        if name in ("name", "well", "field"):
            return None
        groups = [image if name == "image" else image.get(name) for image in images]
        return [None if g is None else [plain(g[level][:]) for level in "01"] for g in groups]
    return root[name][...] if name in root else None


def checked(repo, sources, steps):
    """What each split holds, once the values agree with those of an independent reader."""
    paths = {} if steps else {"default/train": [sources / "a.zarr"]}
    for each in steps:
        split = "{config}/{split}".format(
            **{"config": "default", "split": "train"} | each["options"]
        )
        paths.setdefault(split, []).extend(sources / name for name in each["sources"])
    splits = {split: contents(repo, split) for split in paths}
    for split, found in splits.items():
        for name, *_ in found["schema"]:
            parts = [independent(path, name, False) for path in paths[split]]
            if parts[0] is not None:  # else hubzarr makes the column up, as it does `episode`
                truth = [plain(value) for part in parts for value in part]
                assert [row[name][1] for row in found["rows"]] == truth, (split, name)
        for name, (_, values) in found["static"].items():
            if name != "meta/episode_ends":
                assert values == [*map(plain, independent(paths[split][0], name, True))], name
    return splits


def freeze_repos(folder):
    sources, repo, made = folder / "sources", folder / "repo", {}
    for name, steps, append in cases(lambda name: sources / f"{name}.zarr"):
        plans = [send(hubzarr.pack, sources, each, repo) for each in steps]
        if not steps:
            shutil.copytree(sources, repo)
            if (repo / "a.zarr.zip").exists():
                shutil.rmtree(repo / "a.zarr")
            hubzarr.index(repo, preview=False)
        members = {p: data for p, data in files(folder).items() if steps or p.startswith("repo/")}
        expected = {"splits": checked(repo, sources, steps), "undecoded": {}}
        if name in ("xarray", "calendar", "foreign_v2"):
            expected["undecoded"]["default/train"] = contents(repo, "default/train", decode=False)
        if append:
            send(hubzarr.pack, sources, append, repo)
            expected["appended"] = checked(repo, sources, [*steps, append])
        archive(OUTPUT / f"{name}.zip", members | {"expected.json": json.dumps(expected)})
        modes = {array.mode for plan in plans for each in plan.stores for array in each.arrays}
        made[name] = {"steps": steps, "append": append, "copied": modes == {"copy"}}
        shutil.rmtree(sources), shutil.rmtree(repo)
    return made


def shuffling_repo(folder):
    """Stores whose values number their elements. The bulky columns are empty."""
    tight = numcodecs.Blosc("zstd", 9)
    for name, first, stop, rows in [("rows_1", 0, 1203, 10), ("rows_2", 1203, 2003, 16)]:
        root = store(folder / name, {"id": np.arange(first, stop)}, rows, compressors=None)
        root.create_array("bulk", shape=(stop - first, 6), chunks=(rows, 6), dtype="f4")
    robot(folder / "episodes", [2, 50, 51, 170, 300], rows=8, compressors=None)
    frames = np.arange(20 * 256, dtype="u2").reshape(20, 16, 16)
    store(folder / "frames", {}, version=3).create_array(
        "id", data=frames, chunks=(2, 8, 8), dimension_names=["sample", "y", "x"], compressors=None
    )
    for k, (y, x) in enumerate([(64, 96), (80, 48)]):
        pixels = np.arange(y * x, dtype="u2").reshape(1, y, x) + 10_000 * k
        pyramid(store(folder / f"images_{k}", {}), pixels, 16)
    root = store(folder / "wide", {"id": np.arange(300_000, dtype="i4")}, 8192, compressors=tight)
    root.create_array("bulk", shape=(300_000, 1000), chunks=(4, 1000), dtype="u1")
    root = store(folder / "long", {"id": np.arange(2_300_000, dtype="i4")}, 4096, compressors=tight)
    root.create_array("bulk", shape=(2_300_000, 32), chunks=(1, 32), dtype="u1")
    for config in ("rows", "episodes", "frames", "images", "wide", "long"):
        sources = sorted(folder.glob(f"{config}*"))
        hubzarr.pack(sources, folder / "repo", config=config, preview=False)
    archive(OUTPUT / "shuffling.zip", files(folder / "repo"))
    return folder / "repo"


def interrupted(dataset, count, ids):
    """The state after ``count`` items, and the ids that the same iteration goes on to give."""
    items = iter(dataset)
    assert len(list(itertools.islice(items, count))) == count
    return {"state": dataset.state_dict(), "rest": orders.brief(ids(items))}


def freeze_states(repo):
    states = {"dataset": {}, "torch": {}}
    for k, name in enumerate(orders.DATASETS):
        dataset = orders.dataset(repo, name, epoch=k % 3)
        states["dataset"][name] = interrupted(dataset, len(dataset) * 3 // 5, orders.ids)
    for case in orders.TORCH:

        def save(worker, case=case):
            name, _, _, size, even = case
            adapter = orders.dataset(repo, name, epoch=1).to_torch(size, even)
            return interrupted(adapter, 3 if size else 150, lambda i: orders.torch_ids(i, size))

        with orders.as_rank(case[1] - 1, case[1]):
            states["torch"][orders.label(case)] = orders.in_workers(case[2], save)
    return states


if __name__ == "__main__":
    OUTPUT.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        found = {"repos": freeze_repos(Path(scratch))}
        repo = shuffling_repo(Path(scratch))
        found["orders"] = {name: order(repo) for name, order in orders.ORDERS.items()}
        found["states"] = freeze_states(repo)
    for name, value in found.items():
        (OUTPUT / f"{name}.json").write_text(json.dumps(value, indent=1) + "\n")
