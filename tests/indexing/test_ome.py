"""A row of OME-Zarr is an image, whose pixels are read only when asked for."""

import pickle

import numpy as np
import pytest
import zarr

import hubzarr
from support.producers import fetched, rows_of, write_image, write_ome
from support.stores import REPO

equal = np.testing.assert_array_equal


def pixels(*shape):
    return np.random.default_rng(shape).integers(0, 2**16, shape, "u2")


IMAGES = [pixels(2, 32, 48), pixels(2, 64, 32), pixels(2, 8, 8)]


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ome")
    paths = [write_ome(folder / f"{k}.zarr", image, image[0] % 5) for k, image in enumerate(IMAGES)]
    return rows_of(folder, *paths)


def test_images_may_differ_in_size(images):
    assert images.schema["image"].shape == (2, None, None)
    assert [image.shape for image in images[:]["image"]] == [image.shape for image in IMAGES]
    for row, expected in zip(images, IMAGES, strict=True):
        equal(np.asarray(row["image"]), expected)
        equal(row["image"].level(1)[1, ::-1, [3, 0]], expected[1, ::2, ::2][::-1, [3, 0]])
        equal(np.asarray(row["labels/cells"]), expected[0] % 5)


@pytest.mark.parametrize("level", [0, 1])
def test_patches_tile_every_image_with_its_labels(images, level):
    patches = images.patches({"y": 8, "x": 16}, stride={"x": 8}, level=level)
    expected = [
        image[:, y : y + 8, x : x + 16]
        for image in (image[:, :: 2**level, :: 2**level] for image in IMAGES)
        for y in range(0, image.shape[1] - 7, 8)
        for x in range(0, image.shape[2] - 15, 8)
    ]

    equal(patches["image"], expected)
    shuffled = pickle.loads(pickle.dumps(patches.shuffle(seed=0)))
    batch = next(shuffled.iter(1000))
    assert sorted(map(bytes, batch["image"])) == sorted(map(bytes, expected))
    equal(batch["labels/cells"], batch["image"][:, 0] % 5)


def test_an_image_without_labels_has_none(tmp_path):
    first = write_ome(tmp_path / "a.zarr", IMAGES[0])
    dataset = rows_of(tmp_path, first, write_ome(tmp_path / "b.zarr", IMAGES[0], IMAGES[0][0]))
    patches = dataset.patches({"y": 32, "x": 48})

    assert dataset[0]["labels/cells"] is None
    assert patches[0]["labels/cells"] is None
    equal(patches[1]["labels/cells"], IMAGES[0][0])
    assert dataset.to_arrow().read_all()["labels/cells"].null_count == 1


def test_a_field_of_a_plate_knows_its_well(tmp_path):
    plate = zarr.open_group(tmp_path / "plate.zarr", mode="w", zarr_format=2)
    wells = ["A/2", "A/10", "B/1"]
    plate.attrs["plate"] = {"wells": [{"path": well} for well in wells]}
    for number, well in enumerate(wells):
        group = plate.create_group(well)
        group.attrs["well"] = {"images": [{"path": "0"}, {"path": "1"}]}
        for field in range(2):
            write_image(group.create_group(str(field)), np.full((1, 4, 4), 10 * number + field), 1)

    dataset = rows_of(tmp_path, tmp_path / "plate.zarr")

    assert [(row["well"], row["field"], row["image"][0, 0, 0]) for row in dataset] == [
        (well, field, 10 * number + field) for number, well in enumerate(wells) for field in (0, 1)
    ]
    assert dataset.sel(well="A/10")["field"].tolist() == [0, 1]


def test_only_the_chunks_of_a_patch_are_fetched(hub, tmp_path):
    image = pixels(1, 256, 256)
    hubzarr.upload(write_ome(tmp_path / "a.zarr", image), REPO, preview=False)
    dataset = hubzarr.load(REPO, streaming=True)
    hub.requests.clear()

    assert next(iter(dataset))["image"].shape == image.shape
    assert fetched(hub) == 0
    equal(dataset.patches({"y": 32, "x": 32})[9]["image"], image[:, 32:64, 32:64])
    assert 0 < fetched(hub) < image.nbytes / 10


@pytest.mark.parametrize(("stride", "most"), [(8, 1.1), (6, 1.4)], ids=["aligned", "straddling"])
def test_shuffled_patches_mix_large_images_and_fetch_them_about_once(hub, tmp_path, stride, most):
    images = [pixels(1, 512, 64) // 8 * 8 + k for k in range(6)]
    sources = [write_ome(tmp_path / f"{k}.zarr", image) for k, image in enumerate(images)]
    hubzarr.upload(sources, REPO, preview=False)
    dataset = hubzarr.load(REPO, streaming=True, columns="image", max_memory="1MB")
    patches = dataset.patches({"y": 8, "x": 8}, stride=stride)
    size = sum(len(data) for path, data in hub.files(REPO).items() if "/0/c/" in path)
    hub.requests.clear()

    batches = [batch["image"][:, 0, 0, 0] % 8 for batch in patches.shuffle(seed=0).iter(64)]

    assert np.mean([len(set(batch)) for batch in batches]) > 3.5
    assert 0.9 < fetched(hub) / size < most
    assert patches.num_shards > len(images)
