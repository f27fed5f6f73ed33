"""A mask is never an image, and its patches lie over the image's or are refused."""

from dataclasses import replace

import numpy as np
import pytest
import zarr

import hubzarr
from hubzarr.stores.sources import Source
from support.producers import pack, rows_of

equal = np.testing.assert_array_equal
MARK = {"image-label": {}}


def numbered(*shape):
    return np.arange(1, np.prod(shape) + 1, dtype="u2").reshape(shape)


def move(scale, translation=None):
    steps = [{"type": "scale", "scale": scale}]
    return steps + ([{"type": "translation", "translation": translation}] if translation else [])


def into(system, kind="identity", **numbers):
    """As SpatialData writes a transformation."""
    return {"type": kind, "output": {"name": system}, **numbers}


def pyramid(root, path, levels, moves=None, axes="yx", outer=None, unit=None, attrs=()):
    group = root.require_group(path) if path else root
    datasets = [{"path": str(k)} for k in range(len(levels))]
    for k, level in enumerate(levels):
        group.create_array(str(k), data=level, chunks=(*[1] * (level.ndim - 2), 64, 64))
        datasets[k] |= {"coordinateTransformations": moves[k]} if moves else {}
    names = [{"name": axis} | ({"unit": unit} if unit else {}) for axis in axes]
    multiscale = {"version": "0.4", "axes": names, "datasets": datasets}
    multiscale |= {"coordinateTransformations": outer} if outer else {}
    group.attrs.update({"multiscales": [multiscale], **dict(attrs)})


@pytest.fixture
def root(tmp_path):
    return zarr.open_group(tmp_path / "a.zarr", mode="w", zarr_format=2)


@pytest.fixture
def load(tmp_path):
    return lambda: rows_of(tmp_path, tmp_path / "a.zarr")


@pytest.mark.parametrize(
    ("path", "attrs", "column"),
    [
        ("labels/cells", MARK, "labels/cells"),
        ("labels/cells", {}, "labels/cells"),
        ("masks/cells", MARK, "labels/masks/cells"),
    ],
)
def test_a_mask_beside_the_only_image_is_its_label(root, load, path, attrs, column):
    pyramid(root, "images/he", [np.ones((3, 8, 8), "u1")], axes="cyx")
    pyramid(root, path, [numbered(8, 8)], attrs=attrs)
    (row,) = load()

    assert (row["name"], row["image"].dtype) == ("a/images/he", np.uint8)
    equal(np.asarray(row[column]), numbered(8, 8))


def test_a_mask_goes_to_the_image_that_it_points_at_or_to_none(root, tmp_path):
    for k in range(3):
        pyramid(root, f"images/{k}", [numbered(8, 8)], outer=[into("global"), into(f"fov {k}")])
    source = {"image-label": {"source": {"image": "../../images/0"}}}
    pyramid(root, "labels/named", [numbered(8, 8)], attrs=source)
    pyramid(root, "labels/placed", [numbered(8, 8)], outer=[into("global"), into("fov 1")])
    pyramid(root, "labels/2", [numbered(8, 8)])
    pyramid(root, "labels/any", [numbered(8, 8)], outer=[into("global")])

    with pytest.warns(UserWarning, match="labels/any' is left out"):
        rows = rows_of(tmp_path, tmp_path / "a.zarr")

    has = [[name for name in row if "/" in name and row[name] is not None] for row in rows]
    assert has == [["labels/named"], ["labels/placed"], ["labels/2"]]
    equal(rows.static["labels/any/0"], numbered(8, 8))


def test_a_store_of_masks_alone_joins_no_images(root, load, tmp_path):
    pyramid(root, "", [numbered(8, 8)], attrs=MARK)
    pyramid(zarr.open_group(tmp_path / "b.zarr", mode="w", zarr_format=2), "", [numbered(8, 8)])
    rows = load()

    assert rows.column_names == ["labels", "name"]
    equal(rows.patches({"y": 4})[1]["labels"], numbered(8, 8)[4:])
    with pytest.raises(hubzarr.HubzarrError, match="cannot be joined"):
        pack(tmp_path, tmp_path / "b.zarr")


TURN = [[0, 1, 0], [-1, 0, 0]]
CROPPED = {
    "translation": ({"moves": [move([1, 1])]}, {"moves": [move([1, 1], [2, 5])]}),
    "of the image": ({"moves": [move([1, 1], [-2, -5])]}, {}),
    "scaled": ({"moves": [move([0.3, 0.3], [9, 9])]}, {"moves": [move([0.3, 0.3], [9.6, 10.5])]}),
    "outer": ({"outer": move([2, 2])}, {"outer": move([2, 2], [4, 10])}),
    "units": (
        {"moves": [move([1, 1])], "unit": "micrometer"},
        {"moves": [move([1000, 1000], [2000, 5000])], "unit": "nanometer"},
    ),
    "both turned": (
        {"outer": [into("global", "affine", affine=TURN)]},
        {
            "outer": [
                into("other"),
                into(
                    "global",
                    "sequence",
                    transformations=[*move([1, 1], [2, 5]), {"type": "affine", "affine": TURN}],
                ),
            ]
        },
    ),
}


@pytest.mark.parametrize("size", [{"y": 4, "x": 4}, {"y": 4}])
@pytest.mark.parametrize("case", CROPPED)
def test_a_shifted_label_is_aligned(root, load, case, size):
    image = numbered(12, 12)
    pyramid(root, "", [image], **CROPPED[case][0])
    pyramid(root, "labels/cells", [image[2:7, 5:]], **CROPPED[case][1])
    batch = load().patches(size)[:]

    covered = np.isin(batch["image"], image[2:7, 5:])
    equal(batch["labels/cells"], np.where(covered, batch["image"], 0), strict=True)


@pytest.mark.parametrize(
    ("image", "label"),
    [
        ({}, {"moves": [move([2, 2])]}),
        ({}, {"moves": [move([1.1, 1])]}),
        ({"moves": [move([0.5, 0.5])]}, {"moves": [move([1, 1])]}),
        ({}, {"moves": [move([1, 1], [100, 0])]}),
        ({}, {"moves": [move([0, 0])]}),
        ({}, {"moves": [move([1])]}),
        ({}, {"moves": [[{"type": "scale", "path": "scales"}]]}),
        ({}, {"outer": [into("global", "affine", affine=TURN)]}),
        ({"outer": [into("slide")]}, {"outer": [into("section")]}),
    ],
)
def test_a_label_that_lies_otherwise_is_refused(root, load, image, label):
    pyramid(root, "", [numbered(8, 8)], **image)
    pyramid(root, "labels/cells", [numbered(8, 8)], **label)
    rows = load()

    with pytest.raises(hubzarr.HubzarrError, match=r"Cannot cut .*labels/cells"):
        rows.patches({"y": 4, "x": 4})
    assert len(rows.select_columns("image").patches({"y": 4, "x": 4})) == 4


def test_a_label_with_no_unit_and_no_scale_counts_in_pixels(root, load):
    pyramid(root, "", [numbered(8, 8)], [move([0.65, 0.65], [70, 70])], unit="micrometer")
    pyramid(root, "labels/cells", [numbered(8, 8)], [move([1, 1])])
    batch = load().patches({"y": 4, "x": 4})[:]

    equal(batch["labels/cells"], batch["image"])


def test_the_first_format_still_matches_such_a_label_by_size(root, load, monkeypatch):
    pyramid(root, "", [numbered(8, 8)], [move([0.65, 0.65])])
    pyramid(root, "labels/cells", [numbered(8, 8)])
    pyramid(root, "masks/0", [numbered(8, 8)], attrs=MARK)
    scan = Source.open
    monkeypatch.setattr(Source, "open", lambda *given: replace(scan(*given), format_version=1))
    rows = load()

    assert len(rows) == 2
    with pytest.warns(UserWarning, match="matched by size"):
        equal(rows.patches({"y": 4})[1]["labels/cells"], numbered(8, 8)[4:])


@pytest.mark.parametrize("scales", [None, (1, 2, 2), (0.5, 1, 1), (0.5, 128.5 / 129, 128.5 / 128)])
def test_levels_may_be_rounded_the_other_way(root, load, scales):
    image = numbered(257, 4)
    moves = [[move([scales[0], 1]), move([scale, 1])] for scale in scales[1:]] if scales else [0, 0]
    pyramid(root, "", [image, image[::2]], moves[0])
    pyramid(root, "labels/cells", [image, image[:-1:2]], moves[1])
    patches = load().patches({"y": 43}, level=1)

    equal(np.concatenate(patches["image"]), image[::2])
    equal(np.concatenate(patches["labels/cells"]), [*image[:-1:2], [0] * 4])


@pytest.mark.parametrize("scale", [1, 0.5])
def test_one_channel_and_one_plane_of_a_label_hold_for_all(root, load, scale):
    moves = [move([1, scale, scale, scale])]
    pyramid(root, "", [numbered(3, 2, 4, 4)], moves, axes="czyx")
    pyramid(root, "labels/cells", [numbered(1, 1, 4, 4)], moves, axes="czyx")
    batch = load().patches({"c": 1, "z": 1})[:]

    equal(batch["image"], numbered(6, 1, 1, 4, 4))
    equal(batch["labels/cells"], [numbered(1, 1, 4, 4)] * 6)


def test_a_label_may_begin_at_a_coarser_level(root, load):
    image = numbered(8, 8)
    pyramid(root, "", [image, image[::2, ::2]], [move([1, 1]), move([2, 2], [0.5, 0.5])])
    pyramid(root, "labels/cells", [image[::2, ::2]], [move([2, 2])])
    batch = load().patches({"y": 2, "x": 2}, level=-1)[:]

    equal(batch["labels/cells"], batch["image"])
