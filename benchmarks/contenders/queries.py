"""Transforms on stores whose size should not matter. Each checks what it reads."""

import numpy as np

import hubzarr


def first_window(target: str) -> None:
    assert hubzarr.load(target).window(4)[0]["value"].tolist() == [0, 1, 2, 3]


def first_minute(target: str) -> None:
    assert len(hubzarr.load(target).sel(time="2000-01-01T00:00")) == 60


def listed_times(target: str) -> None:
    dataset = hubzarr.load(target)
    seconds = np.arange(10_000) * (len(dataset) // 10_000)
    assert len(dataset.sel(time=np.datetime64("2000", "s") + seconds)) == 10_000


def shuffled_rows(target: str) -> None:
    for batch in hubzarr.load(target).shuffle(0).take(10**7).iter(4096):
        assert np.array_equal(batch["time"].astype("M8[s]").view("i8") % 128, batch["value"])


def weather_windows(repo: str, by_offset: bool) -> None:
    rows = hubzarr.load(repo, streaming=True)
    windows = rows.window(offsets=range(6)) if by_offset else rows.window(6)
    steps = [np.diff(row["time"]) for row in windows.shuffle(0)]
    assert len(steps) == len(rows) - 5
    assert (np.array(steps) == np.timedelta64(6, "h")).all()


def dense_patches(target: str) -> None:
    patches = hubzarr.load(target).patches({"y": 64, "x": 64}, stride=1, coords=True)
    batch = next(patches.shuffle(0).iter(32))
    assert np.array_equal(batch["frame"][:, 0, 0], batch["origin/x"] % 256)
