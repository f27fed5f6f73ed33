"""The memory, time and bytes of transforms, as the dataset grows."""

import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
import zarr

import hubzarr
from benchmarks import jobs
from benchmarks.jobs import Job, Run
from benchmarks.report import Table
from benchmarks.session import Session

_SAMPLE_MB = 6 * 5 * 13 * 121 * 240 * 8 / 1e6


def _array(group: zarr.Group, name: str, dims: str, attrs: dict, **options) -> zarr.Array:
    attributes = {"_ARRAY_DIMENSIONS": dims.split(), **attrs}
    return group.create_array(name, attributes=attributes, fill_value=None, **options)


def _repeat_first_row(array: Path, rows: int) -> None:
    for chunk in list(array.glob("0.*")):
        for row in range(1, rows):
            os.link(chunk, array / f"{row}{chunk.name[1:]}")


def _series(group: zarr.Group, path: Path, rows: int) -> None:
    layout = {"shape": (rows,), "chunks": (10**6,)}
    units = {"units": "seconds since 2000-01-01"}
    time = _array(group, "time", "time", units, dtype="i8", **layout)
    value = _array(group, "value", "time", {}, dtype="f4", **layout)
    for start in range(0, rows, 10**6):
        seconds = np.arange(start, min(start + 10**6, rows))
        time[start : start + 10**6], value[start : start + 10**6] = seconds, seconds % 128


def _weather(group: zarr.Group, path: Path, rows: int) -> None:
    units = {"units": "hours since 2000-01-01"}
    _array(group, "time", "time", units, data=6 * np.arange(rows))
    layout = {"shape": (rows, 13, 121, 240), "chunks": (1, 13, 121, 240), "dtype": "i2"}
    for name in "tuvzq":
        array = _array(group, name, "time level lat lon", {"scale_factor": 0.5}, **layout)
        array[0] = np.random.default_rng(0).integers(0, 256, array.shape[1:])
        _repeat_first_row(path / name, rows)


def _frames(group: zarr.Group, path: Path, rows: int) -> None:
    layout = {"shape": (rows, 2048, 2048), "chunks": (1, 512, 512), "dtype": "u1"}
    _array(group, "frame", "time y x", {}, **layout)[0] = np.indices((2048, 2048))[1] % 256
    _repeat_first_row(path / "frame", rows)


def _store(session: Session, write: Callable[[zarr.Group, Path, int], None], rows: int) -> Path:
    rows = max(round(rows * session.scale), 12)
    path = session.data / f"queries{write.__name__}-{rows}" / "data.zarr"
    if not (path.parent / "done").exists():
        write(zarr.open_group(path, mode="w", zarr_format=2), path, rows)
        hubzarr.index(path.parent, preview=False)
        (path.parent / "done").touch()
    return path


def run(session: Session) -> list[Table]:
    table = Table(
        "Transforms as the data grows", "One run each, with imports and max_memory=256MB."
    )

    def measure(row: str, column: str, name: str, most_mb: float, **arguments: object) -> Run:
        result = jobs.run(Job(f"queries.{name}", arguments), session.hub)
        remark = f"{result.seconds:.1f} s"
        table.add(row, column, result.megabytes, "MB", remark=remark, at_most=most_mb)
        return result

    for times, column in ((1, "once"), (10, "ten times the rows")):
        series = _store(session, _series, 10**7 * times).parent
        measure("`window(4)[0]`", column, "first_window", 450, target=series)
        measure("`sel` of a minute", column, "first_minute", 450, target=series)
        measure("`sel` of 10,000 times", column, "listed_times", 450, target=series)
        measure("Ten million shuffled rows", column, "shuffled_rows", 450, target=series)
        frames = _store(session, _frames, 256 * times).parent
        measure("32 shuffled patches, stride 1", column, "dense_patches", 450, target=frames)

        weather = _store(session, _weather, 32 * times)
        repo = session.publish("ours.upload", weather, f"levels-{times}", session.hub)
        stored = sum(chunk.stat().st_size for chunk in weather.glob("*/[0-9]*"))
        for call, by_offset in (("window(6)", False), ("window(offsets=range(6))", True)):
            row, most_mb = f"An epoch of `{call}`, shuffled", 2 * 256 + _SAMPLE_MB
            epoch = measure(row, column, "weather_windows", most_mb, repo=repo, by_offset=by_offset)
            table.add(f"{row}: bytes fetched", column, epoch.fetched / stored, "x", at_most=1.5)
    return [table]
