"""OME-Zarr: the sizes of images and their voxels, their channels, and the wells of plates."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from hubzarr._common.text import clip, counted, format_range, natural_key
from hubzarr.card.figures import HALF, LINE, Figure
from hubzarr.card.omero import Channel, Display
from hubzarr.card.overview import Overview, first_columns, images_of
from hubzarr.card.portraits.common import Fact, Findings, some_of
from hubzarr.indexing.conventions import ome
from hubzarr.indexing.model import Entry, Split
from hubzarr.indexing.recipes import Image
from hubzarr.read.placement import Placement
from hubzarr.stores.reading import Readable
from hubzarr.stores.store import Store

_MAX_PLATES, _MAX_CHANNELS, _MAX_SIDE = 4, 12, 72


def describe(overview: Overview, split: Split) -> Findings:
    if split.convention != "ome":
        return
    stores, (column,) = split.stores(), first_columns(split, 1)
    if not (images := images_of(stores, column.name)):
        return
    yield Fact("Images", f"{len(images):,}, of {column.kind.dtype}")
    sizes = zip(column.kind.dims, column.shape, strict=True)
    yield Fact("Image size", ", ".join(f"{dim} {length}" for dim, length in sizes))
    levels = [len(image.levels) for _, image in images]
    yield Fact("Resolution levels", format_range(min(levels), max(levels)))
    if voxel := _voxel(images):
        yield Fact("Voxel size", voxel)
    displays = [Display.of(store, image).channels for store, image in images]
    channels = [*{c.label: c for each in displays for c in each}.values()]
    if channels:
        yield Fact("Channels", some_of([each.label for each in channels], _MAX_CHANNELS))
    if masks := [n.removeprefix("labels/") for n in split.columns.get() if n.startswith("labels/")]:
        yield Fact("Label images", some_of(masks))
    if plates := [store for store in stores if "well" in store.schema.columns]:
        fields = [n for store in plates for n in _wells(store).values()]
        each = f"{format_range(min(fields), max(fields))} field{'s' * (max(fields) > 1)} each"
        yield Fact("Wells", f"{len(fields):,} on {counted(len(plates), 'plate')}, with {each}")
        yield from filter(None, map(_plate, plates[:_MAX_PLATES]))
    if channels:
        yield _legend(channels[:_MAX_CHANNELS], alike=len(set(displays)) == 1)


def _voxel(images: Sequence[tuple[Entry, Image]]) -> str:
    """The pitch of the finest level, along the axes that state one."""
    found = defaultdict(list)
    for entry, image in images:
        if placement := Placement.of(Store[Readable](entry.name, entry.groups, {}), image):
            with suppress(ValueError):
                pitches = np.linalg.norm(placement.matrix(0, None, image.dims)[:-1, :-1], axis=0)
                units = placement.axes("unit")
                for dim, pitch in zip(image.dims, pitches.tolist(), strict=True):
                    if dim in units or pitch != 1:
                        found[dim, units.get(dim, "")].append(pitch)
    return some_of(
        [f"{dim} {format_range(min(p), max(p))} {unit}".strip() for (dim, unit), p in found.items()]
    )


def _wells(store: Entry) -> Counter[str]:
    return Counter(store.schema.columns["well"].values)


def _plate(store: Entry) -> Figure | None:
    wells = _wells(store)
    plate = ome.metadata(store.groups.get("", {}).get("attributes") or {}).get("plate")

    def names(key: str, part: int) -> list[str]:
        stated = plate.get(key) if isinstance(plate, dict) else None
        listed = stated if isinstance(stated, list) else []
        named = [str(each.get("name")) for each in listed if isinstance(each, dict)]
        used = {well.partition("/")[part] for well in wells}
        return named if used <= {*named} else sorted(used, key=natural_key)

    rows, columns = names("rows", 0), names("columns", 2)
    if max(len(rows), len(columns)) > _MAX_SIDE:
        return None
    pitch = min((HALF - 24) / len(columns), 28.0)
    every = 1 + int(12 // pitch)  # of the rows and columns, each so many has a label
    note = f"{len(wells):,} of {len(rows) * len(columns):,} wells"
    figure = Figure(f"Plate {store.name}", note, height=int(LINE + pitch * len(rows)))
    for at in range(0, len(columns), every):
        figure.text(24 + pitch * (at + 0.5), 11, clip(columns[at], 3), "faint middle")
    for down, row in enumerate(rows):
        y = LINE + pitch * (down + 0.5)
        if down % every == 0:
            figure.text(0, y + 4, clip(row, 3), "faint")
        for across, column in enumerate(columns):
            fields = wells[f"{row}/{column}"]
            tip = f"{row}/{column}: {counted(fields, 'field')}" if fields else ""
            x = 24 + pitch * (across + 0.5)
            figure.add("circle", "bar" if fields else "rule", tip=tip, cx=x, cy=y, r=pitch * 0.4)
    return figure


def _legend(channels: Sequence[Channel], alike: bool) -> Figure:
    note = "colours and windows" if alike else "they differ between images"
    figure = Figure("Channels", note, height=LINE * len(channels))
    for at, channel in enumerate(channels):
        y = at * LINE
        if channel.colour:
            figure.add(
                "rect", "swatch", x=1, y=y + 2, width=12, height=12, fill=f"#{channel.colour}"
            )
        figure.text(20, y + 12, clip(channel.label, 26))
        window = format_range(*channel.window) if channel.window and alike else ""
        figure.text(200, y + 12, window if channel.active else "switched off", "faint")
    return figure
