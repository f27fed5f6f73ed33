"""Seeded v2 stores. Each function writes one and returns the digests of its rows."""

from pathlib import Path
from typing import Any

import numcodecs
import numpy as np
import zarr
from numpy.typing import NDArray

from benchmarks.digests import Digests, digest

CLASSES = 100
_BLOSC = numcodecs.Blosc("lz4", 5, numcodecs.Blosc.SHUFFLE)
_FIELD, _TILE = (128, 256), (32, 32, 3)


def labels(rows: int) -> NDArray[np.int32]:
    """Sorted, which is the worst case for a shuffle that reads in blocks."""
    return (np.arange(rows) * CLASSES // rows).astype(np.int32)


def weather_frame(store: Path, rows: int) -> None:
    """Everything but the chunks of the two fields."""
    group = zarr.open_group(store, mode="w", zarr_format=2)
    coordinates = {
        "time": np.arange(rows),
        "lat": np.linspace(-90, 90, _FIELD[0]),
        "lon": np.linspace(0, 360, _FIELD[1], endpoint=False),
    }
    for name, values in coordinates.items():
        units = {"units": "hours since 2000-01-01"} if name == "time" else {}
        _whole(group, name, values, {"_ARRAY_DIMENSIONS": [name], **units})
    for name in ("t2m", "u10"):
        _by_row(group, name, (rows, *_FIELD), "f4", {"_ARRAY_DIMENSIONS": list(coordinates)})
    zarr.consolidate_metadata(store)


def weather(store: Path, rows: int) -> Digests:
    """Travelling waves plus noise, rounded as archives do, so that they compress to a third."""
    weather_frame(store, rows)
    rng = np.random.default_rng(1)
    lat = np.cos(np.linspace(-1.57, 1.57, _FIELD[0], dtype=np.float32))[:, None]
    lon = np.linspace(0, 6.28, _FIELD[1], dtype=np.float32)
    digests = []
    for row in range(rows):
        noise = rng.standard_normal((2, *_FIELD), np.float32)
        t2m = 250 + lat * (45 + 5 * np.sin(lon + row / 4)) + 0.3 * noise[0]
        u10 = 8 * lat * np.sin(3 * lon - row / 20) + 0.5 * noise[1]
        t2m, u10 = np.round(t2m * 32) / 32, np.round(u10 * 32) / 32
        for name, values in (("t2m", t2m), ("u10", u10)):
            (store / name / f"{row}.0.0").write_bytes(_BLOSC.encode(values))
        digests.append(digest([t2m[None], u10[None]]))
    return np.concatenate(digests)


def tiles_frame(store: Path, rows: int) -> None:
    """Everything but the chunks of the images."""
    group = zarr.open_group(store, mode="w", zarr_format=2)
    _by_row(group, "image", (rows, *_TILE), "u1", {})
    _whole(group, "label", labels(rows), {})


def tiles(store: Path, rows: int) -> Digests:
    """Noisy patches of colour, on which LZ4 gains as little as it does on small photographs."""
    tiles_frame(store, rows)
    rng = np.random.default_rng(2)
    digests = []
    for start in range(0, rows, 1000):
        count = min(1000, rows - start)
        patches = rng.integers(0, 240, (count, 4, 4, 3), np.uint8).repeat(8, 1).repeat(8, 2)
        images = patches + rng.integers(0, 16, patches.shape, np.uint8)
        for row, image in enumerate(images, start):
            (store / "image" / f"{row}.0.0.0").write_bytes(_BLOSC.encode(image))
        digests.append(digest([images]))
    return np.concatenate(digests)


def cells(store: Path, rows: int) -> Digests:
    """AnnData with CSR counts: 20,000 genes, 300 to 900 of them in a cell, sorted by cell type."""
    import anndata
    import pandas as pd
    from scipy.sparse import csr_matrix

    rng = np.random.default_rng(3)
    genes, counts = 20_000, rng.integers(300, 900, rows)
    indices = np.concatenate([rng.integers(1, genes // n, n, np.int16).cumsum() for n in counts])
    values = rng.geometric(0.4, len(indices)).astype(np.float32)
    matrix = csr_matrix((values, indices, np.r_[0, counts.cumsum()]), shape=(rows, genes))
    types = pd.Categorical.from_codes(labels(rows), [f"type {n}" for n in range(CLASSES)])
    obs = pd.DataFrame({"cell_type": types}, index=[f"cell {n}" for n in range(rows)])
    # Small chunks, as annbatch writes them, so that it need not read more than it asks for.
    group = zarr.open_group(store, mode="w", zarr_format=2)
    anndata.io.write_elem(group, "/", anndata.AnnData(obs=obs, shape=matrix.shape))
    options = {"chunks": (32_768,), "compressor": _BLOSC}
    anndata.io.write_elem(group, "X", matrix, dataset_kwargs=options)
    return digest([matrix])


def _by_row(
    group: zarr.Group, name: str, shape: tuple[int, ...], dtype: str, attributes: dict[str, Any]
) -> None:
    # Only the metadata: writing the chunk files directly is many times faster than zarr.
    chunks = (1, *shape[1:])
    options: dict[str, Any] = {"compressors": _BLOSC, "fill_value": None, "attributes": attributes}
    group.create_array(name, shape=shape, chunks=chunks, dtype=dtype, **options)


def _whole(group: zarr.Group, name: str, values: NDArray[Any], attributes: dict[str, Any]) -> None:
    options: dict[str, Any] = {"compressors": _BLOSC, "fill_value": None, "attributes": attributes}
    group.create_array(name, data=values, chunks=values.shape, **options)
