"""Overviews made from arrays in memory, for the viewer's tests."""

import io

import numpy as np
import pyarrow.parquet as pq
import yaml
from huggingface_hub.repocard import REGEX_YAML_BLOCK

from hubzarr.card.overview import ArrayFacts, ColumnFacts, Overview, SplitFacts, StoreFacts
from hubzarr.card.repo_files import viewer_files


class LazyImage:
    dims = ("t", "c", "z", "y", "x")

    def __init__(self, pyramid, reads=None, at=0):
        self.pyramid, self.at, self.reads = pyramid, at, [] if reads is None else reads
        self.shape, self.dtype, self.levels = pyramid[at].shape, pyramid[at].dtype, len(pyramid)
        self.chunks = (1, 1, 1, *(min(side, 512) for side in self.shape[-2:]))

    def level(self, at):
        return LazyImage(self.pyramid, self.reads, at)

    def __getitem__(self, index):
        self.reads.append((self.at, index))
        return self.pyramid[self.at][index]


def make_store(name="data", **changes):
    facts = {"rows": 0, "bytes": 10**8, "zarr_format": 3, "is_array": False, "consolidated": True}
    facts |= {"folder": f"{name}.zarr", "zips": (), "root_in_zip": "", "dask_chunks": None}
    return StoreFacts(name, **facts | changes)


def make_split(data, *, dims=None, about="", chunk_rows=1, **changes):
    """A split whose first rows are ``data``; a list stands for a column of lazy images."""
    rows = changes.get("rows", len(next(iter(data.values()), ())))
    stores = changes.pop("stores", [make_store(rows=rows)])
    columns, arrays = [], []
    for name, values in data.items():
        lazy = isinstance(values, list)
        dtype, shape = (
            (values[0].dtype, values[0].shape) if lazy else (values.dtype, values.shape[1:])
        )
        names = (dims or {}).get(name, tuple(f"dim_{axis + 1}" for axis in range(len(shape))))
        size = 0 if lazy else int(np.prod(shape)) * dtype.itemsize
        encoding = "image" if lazy else "dense"
        columns.append(
            ColumnFacts(name, dtype, shape, names, encoding, "", about, size, chunk_rows)
        )
        layout = (rows, *shape), str(dtype), ("time", *names), (1, *shape), (64, *shape)
        arrays.append(
            ArrayFacts(stores[0].name, name, *layout, (64 * size, 9 * size), rows, "", about)
        )
    facts = {"config": "default", "name": "train", "convention": "plain", "row_dim": "time"}
    facts |= {"rows": rows, "bytes": 10**8, "files": 7, "columns": columns, "arrays": arrays}
    facts |= {
        "stores": stores,
        "head": lambda names, n: {k: data[k][:n] for k in names},
    }
    return SplitFacts(**facts | changes)


def numbers(rows=5, **changes):
    return make_split({"x": np.arange(min(rows, 100))}, rows=rows, **changes)


def run(*splits, readme=None, paths=(), preview=None, repo_id="org/repo"):
    """Call ``viewer_files``, and check that a second run would change nothing."""
    overview = Overview(repo_id, splits)
    result = viewer_files(overview, readme=readme, repo_paths=paths, preview=preview)
    paths = {*paths, *result.files, "hubzarr.json"} - set(result.obsolete)
    again = viewer_files(overview, readme=result.files["README.md"], repo_paths=paths, preview=None)
    assert again.files == result.files
    assert again.obsolete == []
    return result


def rerun(earlier, *splits, paths=(), **options):
    options.setdefault("readme", earlier.files["README.md"])
    return run(*splits, paths=[*earlier.files, "hubzarr.json", *paths], **options)


def metadata(result):
    return yaml.safe_load(REGEX_YAML_BLOCK.search(result.files["README.md"].decode("utf-8-sig"))[2])


def table(result, name="preview"):
    return pq.read_table(io.BytesIO(result.files[f"viewer/{name}.parquet"]))


def write(folder, files):
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content)
