"""Shuffled epochs: plain rows, AnnData cells and time windows."""

from collections.abc import Mapping

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from benchmarks import readers
from benchmarks.cdn import NEAR
from benchmarks.generators import CLASSES, labels
from benchmarks.jobs import Run
from benchmarks.report import Table
from benchmarks.session import Runs, Session, add_rates
from benchmarks.workloads import CELLS, TILES, WEATHER, Workload

_MIXING = f"The rows are sorted into {CLASSES} classes, and mixing is the classes in a batch."
_WINDOW = 8


def run(session: Session) -> list[Table]:
    table = Table("How well a shuffle mixes", f"hubzarr, over one epoch. {_MIXING}")
    for kind in (WEATHER, TILES):
        workload = session.workload(kind)
        job = readers.hubzarr(session, workload, NEAR, shuffle=True)
        _add_mixing(table, workload, {"hubzarr": Runs([session.read(job, workload.digests)])})
    return [table]


def cells(session: Session) -> list[Table]:
    workload = session.workload(CELLS)
    table = Table(
        "Shuffled AnnData",
        f"{workload.rows:,} cells as CSR batches with their types; annbatch reads the same repo "
        f"over `hf://`. {_MIXING}",
    )
    contenders = {
        "hubzarr": readers.on_hub(session, "ours.cells", workload, NEAR, batch=CELLS.batch),
        "annbatch": readers.on_hub(session, "annbatch.cells", workload, NEAR, batch=CELLS.batch),
    }
    results = session.race(contenders, workload.digests)
    _add_comparison(table, CELLS.name, results, "cells")
    _add_mixing(table, workload, results)
    return [table]


def windows(session: Session) -> list[Table]:
    workload = session.workload(WEATHER)
    table = Table(
        "Shuffled time windows",
        f"Every window of {_WINDOW} steps. xbatcher reads the same repo over `hf://`, in a true "
        "random order, for 10 s; hubzarr mixes blocks of neighbouring windows.",
    )
    contenders = {
        "hubzarr": readers.on_hub(
            session, "ours.batches", workload, NEAR, batch=4, shuffle=True, window=_WINDOW
        ),
        "xbatcher": readers.on_hub(
            session, "xbatcher.windows", workload, NEAR, window=_WINDOW, limit=10
        ),
    }
    # Digests are sums, so a window's is the sum of its rows'.
    expected = sliding_window_view(workload.digests, _WINDOW).sum(axis=1)
    results = session.race(contenders, expected)
    _add_comparison(table, WEATHER.name, results, "windows")
    return [table]


def _add_comparison(table: Table, column: str, results: Mapping[str, Runs], noun: str) -> None:
    add_rates(table, column, results, noun)
    ours, peer = results
    table.add(f"Against {peer}", column, results[ours].rate / results[peer].rate, "x")
    for name, runs in results.items():
        each = runs.median(lambda run: run.fetched / len(run.digests))
        table.add(f"Fetched for each of the {noun}, {name}", column, each / 1e3, "kB")
    for name, runs in results.items():
        table.add(f"Peak memory, {name}", column, runs.megabytes, "MB")


def _add_mixing(table: Table, workload: Workload, results: Mapping[str, Runs]) -> None:
    orders = {name: _order(workload, runs[0]) for name, runs in results.items()}
    orders["a true shuffle"] = np.random.default_rng(0).permutation(workload.rows)
    size = workload.kind.batch
    for name, order in orders.items():
        classes = labels(workload.rows)[order]
        starts = range(0, max(len(order) - size, 0) + 1, size)
        distinct = np.mean([len(np.unique(classes[at : at + size])) for at in starts])
        table.add(f"Mixing, {name}", workload.kind.name, float(distinct), remark=f"of {size} rows")


def _order(workload: Workload, result: Run) -> NDArray[np.intp]:
    """Which rows were read, told from their digests."""
    digests = workload.digests
    ranks = np.argsort(digests)
    return ranks[np.searchsorted(digests, result.digests, sorter=ranks)]
