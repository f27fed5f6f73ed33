"""Stores written byte by byte, as other producers write them, and stock readers to judge ours."""

import contextlib
import json
import tracemalloc
from unittest import mock

import numcodecs
import numpy as np
import tensorstore
import zarr

import hubzarr
from hubzarr._common import memory
from support.stores import run

GROUP = {".zgroup": {"zarr_format": 2}}


def write_files(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        (root / name).write_bytes(data)
    return root


def read_files(root):
    paths = filter(lambda path: path.is_file(), root.rglob("*"))
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in paths}


def zarray(shape, chunks, dtype="|u1", **fields):
    defaults = {"compressor": None, "filters": None, "fill_value": None, "order": "C"}
    return {"zarr_format": 2, "shape": shape, "chunks": chunks, "dtype": dtype} | defaults | fields


def v2_files(values, chunks=None, *, chain=(), separator=".", folder="", **fields):
    """The files of a v2 array whose chunks went through the codecs of ``chain``, as filters."""
    chunks = values.shape if chunks is None else chunks
    dtype = values.dtype.descr if values.dtype.names else values.dtype.str
    filters = [codec.get_config() for codec in chain] or None
    document = zarray(values.shape, chunks, dtype, filters=filters) | fields
    compressors = [numcodecs.get_codec(c) for c in [document["compressor"]] if c]
    files = {f"{folder}.zarray": json.dumps(document).encode()}
    for cell in np.ndindex(*(-(-n // c) for n, c in zip(values.shape, chunks, strict=True))):
        part = values[(*(slice(k * c, k * c + c) for k, c in zip(cell, chunks, strict=True)), ...)]
        chunk = np.full(chunks, values.flat[0], values.dtype)
        chunk[(*map(slice, part.shape), ...)] = part
        data = chunk.ravel(document["order"])
        data = data.view("u1") if data.dtype.kind in "MmV" else data
        for codec in [*chain, *compressors]:
            data = codec.encode(data)
        name = separator.join(map(str, cell)) or "0"
        files[folder + name] = data.tobytes() if isinstance(data, np.ndarray) else bytes(data)
    return files


def ome_image(folder, **attrs):
    scales = [[{"type": "scale", "scale": [size, size]}] for size in (1.0, 2.0)]
    multiscale = {
        "version": "0.4",
        "name": "image",
        "axes": [{"name": name, "type": "space"} for name in "yx"],
        "datasets": [{"path": str(k), "coordinateTransformations": scales[k]} for k in (0, 1)],
    }
    files = ome_group(folder, multiscales=[multiscale], **attrs)
    for level, size in enumerate((4, 2)):
        values = np.eye(size, dtype="u1")
        files |= v2_files(values, folder=f"{folder}{level}/", fill_value=0, separator="/")
    return files


def ome_group(folder, **attrs):
    return {f"{folder}.zgroup": {"zarr_format": 2}, f"{folder}.zattrs": attrs}


def plate(rows, columns, fields):
    wells = [
        {"path": f"{row}/{column}", "rowIndex": r, "columnIndex": c}
        for r, row in enumerate(rows)
        for c, column in enumerate(columns)
    ]
    names = {"rows": [{"name": r} for r in rows], "columns": [{"name": c} for c in columns]}
    files = ome_group("", plate={"version": "0.4", "wells": wells, **names})
    for well in wells:
        images = [{"path": field} for field in fields]
        files |= ome_group(f"{well['path']}/", well={"version": "0.4", "images": images})
        for field in fields:
            files |= ome_image(f"{well['path']}/{field}/")
    return files


def pack(source, out, **options):
    """Pack without the preview; return the first store's plan and its path."""
    store = hubzarr.pack(source, out, preview=False, **options).stores[0]
    return store, out / store.path


def by_zarr(path):
    return zarr.open_array(path, mode="r")[...]


def by_tensorstore(path, **spec):
    spec |= {"driver": "zarr3", "kvstore": {"driver": "file", "path": str(path)}}
    return tensorstore.open(spec).result().read().result()


def assert_same(actual, expected):
    """Equal to the last bit, in whichever byte order."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    if expected.dtype.kind in "OT":
        assert actual.tolist() == expected.tolist()
    else:
        little = expected.dtype.newbyteorder("<")
        assert actual.dtype.newbyteorder("<") == little
        assert actual.astype(little).tobytes() == expected.astype(little).tobytes()


def refusal(*arguments):
    """The message of a command that must fail cleanly."""
    result = run(*arguments)
    assert result.exit_code == 1, result.output
    assert "Traceback" not in result.output
    return result.stderr


@contextlib.contextmanager
def peak_memory():
    memory.reuse_freed_blocks()  # its one untouched block would count in whichever test came first
    tracemalloc.start()
    try:
        with mock.patch.object(memory, "_MAPPED_BYTES", 2**63):  # a mapping is not traced
            yield lambda: tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
