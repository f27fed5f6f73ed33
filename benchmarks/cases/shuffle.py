"""Shuffled epochs: plain rows, AnnData cells and time windows."""

from collections.abc import Mapping

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from benchmarks import readers
from benchmarks.generators import CLASSES, labels
from benchmarks.jobs import Run
from benchmarks.report import Table
from benchmarks.session import Runs, Session, add_rates
from benchmarks.workloads import CELLS, TILES, WEATHER, Workload

_MIXING = f"The rows are sorted into {CLASSES} classes, and mixing is the classes in a batch."
_WINDOW = 8


def run(session: Session) -> list[Table]:
    table = Table("Shuffling", f"hubzarr, over one epoch. {_MIXING}")
    for kind in (WEATHER, TILES):
        workload = session.workload(kind)
        contenders = {
            "In order": readers.hubzarr(session, workload),
            "Shuffled": readers.hubzarr(session, workload, shuffle=True),
        }
        results = session.race(contenders, workload.digests, ordered=False)
        add_rates(table, kind.name, results)
        ordered, shuffled = results.values()
        share = 100 * shuffled.rate / ordered.rate
        table.add("Share of the speed in order", kind.name, share, "%", at_least=70)
        needed = workload.chunk_bytes(range(workload.rows))
        fetched = shuffled.median(lambda run: run.fetched)
        table.add("Fetched, over the chunks' bytes", kind.name, fetched / needed, "x")
        table.add("Peak memory", kind.name, shuffled.megabytes, "MB")
        _add_mixing(table, workload, {name.lower(): runs for name, runs in results.items()})
    return [table]


def cells(session: Session) -> list[Table]:
    workload = session.workload(CELLS)
    table = Table(
        "Shuffled AnnData",
        f"{workload.rows:,} cells as CSR batches with their types; annbatch reads the same repo "
        f"over `hf://`. {_MIXING}",
    )
    contenders = {
        "hubzarr": readers.on_hub(session, "ours.cells", workload, batch=CELLS.batch),
        "annbatch": readers.on_hub(session, "annbatch.cells", workload, batch=CELLS.batch),
    }
    results = session.race(contenders, workload.digests, ordered=False)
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
            session, "ours.batches", workload, batch=4, shuffle=True, window=_WINDOW
        ),
        "xbatcher": readers.on_hub(session, "xbatcher.windows", workload, window=_WINDOW, limit=10),
    }
    # Digests are sums, so a window's is the sum of its rows'.
    expected = sliding_window_view(workload.digests, _WINDOW).sum(axis=1)
    results = session.race(contenders, expected, ordered=False)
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
