"""Overviews made from arrays in memory, for the viewer's tests."""

import io
from collections.abc import Callable
from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
import pyarrow.parquet as pq
import yaml
from huggingface_hub.repocard import REGEX_YAML_BLOCK

from hubzarr.card.overview import Overview
from hubzarr.card.repo_files import viewer_files
from hubzarr.indexing.model import ArrayEntry, Detail, Entry, Index, Lazy, Piece, Split, StorePage
from hubzarr.indexing.recipes import Recipe
from hubzarr.indexing.schema import Schema
from hubzarr.storage.tree import Blob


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


@dataclass(frozen=True)
class SampleSplit(Split):
    batch: Callable


class SampleOverview(Overview):
    """Takes rows from the splits themselves, so that no store is opened."""

    def __init__(self, splits, repo_id="org/repo"):
        uri = f"hf://datasets/{repo_id}"
        repo = SimpleNamespace(
            label=repo_id, remote=bool(repo_id), uri=uri, git_like=True, revision=None
        )
        super().__init__(repo, Index(splits), None)

    def batch(self, split, names, rows):
        return split.batch(names, rows)


def make_array(shape, chunks, dims, about="", file_sizes=()):
    """An array of bytes, in shards of 64 chunks along its first axis."""
    sharding = {"chunk_shape": chunks, "codecs": ["bytes"]}
    shards = [64 * chunks[0], *chunks[1:]]
    metadata = {
        "zarr_format": 3,
        "shape": shape,
        "data_type": "uint8",
        "fill_value": 0,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": shards}},
        "chunk_key_encoding": "default",
        "codecs": [{"name": "sharding_indexed", "configuration": sharding}],
        "dimension_names": dims,
        "attributes": {"long_name": about},
    }
    pieces = [Piece(Blob("", 0, size), None, None) for size in file_sizes]
    return ArrayEntry(metadata, Lazy(dict(enumerate(pieces))))


def make_store(name="data", *, consolidated=True, **changes):
    detail = Detail(Schema("plain", "time", 0, {}), {}, {}, (), consolidated)
    fields = {"config": "default", "split": "train", "path": f"{name}.zarr", "position": 0}
    fields |= {"folder": f"{name}.zarr", "zips": (), "root_in_zip": "", "commit": None}
    fields |= {"rows": 0, "bytes": 10**8, "files": 7, "episodes": 0, "extent": None, "digest": ""}
    return Entry(name, **fields | changes, detail=Lazy(detail))


def make_split(data, *, dims=None, about="", chunk_rows=None, static=None, stores=None, **changes):
    """A split whose rows are ``data``; a list stands for a column of lazy images.

    The first of the ``stores`` gets the arrays of the columns, and the ``static`` ones.
    """
    rows = changes.pop("rows", len(next(iter(data.values()), ())))
    columns, arrays = {}, dict(static or {})
    for name, values in data.items():
        lazy = isinstance(values, list)
        dtype, shape = (
            (values[0].dtype, values[0].shape) if lazy else (values.dtype, values.shape[1:])
        )
        names = (dims or {}).get(name, tuple(f"dim_{axis + 1}" for axis in range(len(shape))))
        size = 0 if lazy else int(np.prod(shape)) * dtype.itemsize
        encoding = "image" if lazy else "dense"
        columns[name] = Recipe(encoding, dtype, shape, names, paths={"array": name}, axis=0)
        chunks = [(chunk_rows or {}).get(name, 1), *(1 for _ in shape)]
        layout = (rows, *shape), chunks, ("time", *names)
        arrays[name] = make_array(*layout, about, (64 * size, 9 * size))
    fields = {"config": "default", "name": "train", "convention": "plain", "row_dim": "time"}
    fields |= {"coordinate": None, "bytes": 10**8, "files": 7, "digest": ""}
    fields |= {"batch": lambda names, at: {k: _rows(data[k], at) for k in names}} | changes
    first, *others = stores or [make_store()]
    schema = Schema(fields["convention"], fields["row_dim"], rows, columns)
    detail = Lazy(replace(first.detail.get(), schema=schema, arrays=arrays))
    first = replace(first, config=fields["config"], split=fields["name"], rows=rows, detail=detail)
    return SampleSplit(**fields, columns=Lazy(columns), pages=[StorePage.of([first, *others])])


def _rows(values, at):
    return [values[k] for k in at] if isinstance(values, list) else values[at]


def numbers(rows=5, **changes):
    return make_split({"x": np.arange(rows)}, **changes)


def run(*splits, readme=None, paths=(), preview=None, repo_id="org/repo"):
    """Call ``viewer_files``, and check that a second run would change nothing."""
    overview = SampleOverview(splits, repo_id)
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
