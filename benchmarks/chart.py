"""The README's chart: streaming and packing, beside the peers."""

from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.cases.pack import MEASURED, PEER, PURE
from benchmarks.cases.stream import HEADLINE
from benchmarks.report import Table, number

_PANELS = {
    "stream": ("An epoch of {} on the far link: seconds", HEADLINE),
    "pack": ("Packing {}: seconds", (PURE, MEASURED, PEER)),
}


def draw(results: dict[str, list[Table]], file: Path) -> None:
    panels = {case: panel for case, panel in _PANELS.items() if case in results}
    heights = [len(names) for _, names in panels.values()]
    size = (9.5, 0.4 + 0.65 * len(heights) + 0.33 * sum(heights))
    figure = Figure(figsize=size, layout="constrained", facecolor="white")
    figure.get_layout_engine().set(h_pad=0.08, w_pad=0.08)
    grid = figure.subplots(len(panels), 2, squeeze=False, height_ratios=heights, sharey="row")
    for pair, (case, (title, names)) in zip(grid, panels.items(), strict=True):
        rows = results[case][0].rows
        for axes, workload in zip(pair, rows["hubzarr"], strict=True):
            _bars(axes, title.format(workload), {n: rows[n][workload].value for n in names})
    figure.supxlabel(
        "Less is better. A loopback stand-in: TLS, 0.65 s to the first byte; tensorstore tuned",
        fontsize=8,
        color="#57606a",
    )
    # No date and fixed ids, so that the same figures give the same file.
    with matplotlib.rc_context({"svg.hashsalt": "hubzarr"}):
        figure.savefig(file, dpi=160, metadata={"Date": None})


def _bars(axes: Axes, title: str, values: dict[str, float]) -> None:
    names = [name.replace("`", "") for name in values]
    colours = ["#f59e0b" if name.startswith("hubzarr") else "#afb8c1" for name in names]
    bars = axes.barh(names, list(values.values()), height=0.68, color=colours)
    axes.bar_label(bars, [number(value) for value in values.values()], padding=4, fontsize=9)
    axes.set_title(title, loc="left", fontsize=10, fontweight="bold")
    axes.set(xticks=[], xlim=(0, 1.18 * max(values.values())), ylim=(len(names) - 0.5, -0.5))
    axes.tick_params(length=0, labelsize=9)
    axes.spines[:].set_visible(False)
