"""The workloads, generated once and cached."""

import os
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from benchmarks import generators
from benchmarks.digests import Digests

# Raise this when a generator changes, so that no cache outlives it.
_EDITION = 2


@dataclass(frozen=True)
class Kind:
    name: str
    rows: int
    columns: tuple[str, ...]
    batch: int
    write: Callable[[Path, int], Digests]
    frame: Callable[[Path, int], None] | None = None
    key: str = ""


WEATHER = Kind(
    "weather", 4_000, ("t2m", "u10"), 32, generators.weather, generators.weather_frame, "{}.0.0"
)
TILES = Kind("tiles", 50_000, ("image",), 256, generators.tiles, generators.tiles_frame, "{}.0.0.0")
CELLS = Kind("cells", 100_000, ("X", "obs/cell_type"), 512, generators.cells)


@dataclass(frozen=True)
class Workload:
    """With `times` over 1, the rows are that many permutations of the plain workload's.

    Their chunks are hard links, which take no space, and yet no two shards are the same.
    """

    cache: Path
    kind: Kind
    base_rows: int
    times: int = 1

    @property
    def rows(self) -> int:
        return self.base_rows * self.times

    @property
    def name(self) -> str:
        return f"{self.kind.name}-{self.base_rows}x{self.times}"

    @property
    def tiny(self) -> "Workload":
        """The same arrays with a few rows, to warm up on."""
        return Workload(self.cache, self.kind, 16)

    def repeated(self, times: int) -> "Workload":
        return replace(self, times=times)

    @cached_property
    def folder(self) -> Path:
        folder = self.cache / f"{self.name}-v{_EDITION}"
        # The digests come last, so an interrupted run's folder is never trusted.
        if not (folder / "digests.npy").exists():
            print(f"generating {self.name}", file=sys.stderr)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            write = self.kind.write if self.times == 1 else self._link
            np.save(folder / "digests.npy", write(folder / "data.zarr", self.rows))
        return folder

    @property
    def store(self) -> Path:
        return self.folder / "data.zarr"

    @property
    def digests(self) -> Digests:
        return np.load(self.folder / "digests.npy")

    def chunk_bytes(self, rows: list[int] | range) -> int:
        """The stored size of these rows."""
        keys = (f"{name}/{self.kind.key.format(row)}" for name in self.kind.columns for row in rows)
        store = self.store
        return sum(os.stat(f"{store}/{key}").st_size for key in keys)

    def _link(self, store: Path, rows: int) -> Digests:
        assert self.kind.frame
        base, key = self.repeated(1), self.kind.key.format
        rng = np.random.default_rng(4)
        picks = np.concatenate([rng.permutation(base.rows) for _ in range(self.times)])
        self.kind.frame(store, rows)
        for name in self.kind.columns:
            old, new = base.store / name, store / name
            for row, pick in enumerate(picks.tolist()):
                os.link(f"{old}/{key(pick)}", f"{new}/{key(row)}")
        return base.digests[picks]
