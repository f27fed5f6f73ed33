"""Read OME-Zarr images of unequal size lazily, and tile them together with their labels.

``LocalHub`` stands in for the Hub: leave it out to publish for real.
"""

import tempfile
from pathlib import Path

import numpy as np
import zarr

import hubzarr
from hubzarr.testing import LocalHub


def write_pyramid(group: zarr.Group, pixels: np.ndarray) -> None:
    datasets = []
    for level, step in enumerate((1, 2)):
        group.create_array(str(level), data=pixels[::step, ::step], chunks=(64, 64))
        scale = {"type": "scale", "scale": [step, step]}
        datasets.append({"path": str(level), "coordinateTransformations": [scale]})
    axes = [{"name": name, "type": "space"} for name in "yx"]
    group.attrs["multiscales"] = [{"version": "0.4", "axes": axes, "datasets": datasets}]


def write_image(path: Path, height: int, width: int) -> Path:
    y, x = np.ogrid[:height, :width]
    pixels = (2000 * (1 + np.sin(y / 9) * np.sin(x / 9))).astype("uint16")
    image = zarr.open_group(path, mode="w", zarr_format=2)
    write_pyramid(image, pixels)
    labels = image.create_group("labels", attributes={"labels": ["nuclei"]})
    write_pyramid(labels.create_group("nuclei"), (pixels > 3000).astype("uint8"))
    return path


with tempfile.TemporaryDirectory() as scratch, LocalHub():
    small = write_image(Path(scratch, "small.ome.zarr"), 256, 256)
    large = write_image(Path(scratch, "large.ome.zarr"), 512, 512)
    hubzarr.upload([small, large], "me/nuclei")

    images = hubzarr.load("me/nuclei", streaming=True)
    for row in images:
        image = row["image"]  # no pixel has been fetched yet
        print(row["name"], image, "has a corner of mean", image.level(-1)[:8, :8].mean())

    patches = images.patches({"y": 64, "x": 64}, level=1).shuffle(seed=0)
    batch = next(patches.iter(batch_size=4))
    print(
        f"{len(patches)} patches; a batch has", batch["image"].shape, batch["labels/nuclei"].shape
    )
