"""The cases by name. Each takes the session and returns its tables."""

from collections.abc import Callable

from benchmarks.cases import (
    bounded,
    cold_start,
    netcdf,
    pack,
    queries,
    random_rows,
    shuffle,
    stream,
    upload,
)
from benchmarks.report import Table
from benchmarks.session import Session

CASES: dict[str, Callable[[Session], list[Table]]] = {
    "pack": pack.run,
    "netcdf": netcdf.run,
    "stream": stream.run,
    "stream-10x": stream.ten_times,
    "peers": stream.peers,
    "costs": stream.costs,
    "random": random_rows.run,
    "shuffle": shuffle.run,
    "anndata": shuffle.cells,
    "windows": shuffle.windows,
    "queries": queries.run,
    "upload": upload.run,
    "cold-start": cold_start.run,
    "bounded": bounded.run,
}
