"""Learn a segmentation from crops around nuclei, then apply it in patches and stitch those.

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
    pixels[height // 3 :] //= 10
    image = zarr.open_group(path, mode="w", zarr_format=2)
    write_pyramid(image, pixels)
    labels = image.create_group("labels", attributes={"labels": ["nuclei"]})
    write_pyramid(labels.create_group("nuclei"), (pixels > 3000).astype("uint8"))
    return path


with tempfile.TemporaryDirectory() as scratch, LocalHub():
    small = write_image(Path(scratch, "small.ome.zarr"), 200, 230)
    large = write_image(Path(scratch, "large.ome.zarr"), 500, 400)
    hubzarr.upload([small, large], "me/nuclei")

    images = hubzarr.load("me/nuclei", streaming=True)
    stats, size = images.statistics("image"), {"y": 64, "x": 64}
    print(
        images[0]["image"], "has not been fetched; all pixels have a mean of", stats["image"].mean
    )

    # Most of a slide is empty, so each crop is drawn around a nucleus, elsewhere in each epoch.
    crops = images.crops(size, 16, seed=0, foreground="labels/nuclei").normalize(stats)
    crops, darkest_nucleus, brightest_rest = crops.shuffle(seed=0), np.inf, -np.inf
    for epoch in range(3):
        crops.set_epoch(epoch)
        for batch in crops.iter(batch_size=8):
            is_nucleus = batch["labels/nuclei"] > 0
            darkest_nucleus = min(darkest_nucleus, batch["image"][is_nucleus].min())
            brightest_rest = max(brightest_rest, batch["image"][~is_nucleus].max())
    threshold = (darkest_nucleus + brightest_rest) / 2

    # Padded patches cover the whole image, and each says where it lies.
    slide = images.take(1)
    truth = np.asarray(slide[0]["labels/nuclei"]) > 0
    stitched = np.zeros_like(truth)
    for patch in slide.patches(size, edge="pad", coords=True).normalize(stats):
        place = stitched[patch["origin/y"] :, patch["origin/x"] :][:64, :64]
        place[:] = (patch["image"] > threshold)[: place.shape[0], : place.shape[1]]
    print(f"The stitched mask is right in {(stitched == truth).mean():.0%} of its pixels")
