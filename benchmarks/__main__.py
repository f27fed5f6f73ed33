"""Measure hubzarr beside its peers and print Markdown tables."""

import argparse
import json
import math
import signal
import sys
import tempfile
import traceback
from dataclasses import asdict
from pathlib import Path

from benchmarks import machine
from benchmarks.cases import CASES
from benchmarks.report import Table
from benchmarks.session import Session


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    cache = Path(tempfile.gettempdir()) / "hubzarr-benchmark-data"
    add("--only", nargs="+", choices=CASES, metavar="NAME", help=f"cases: {', '.join(CASES)}")
    add("--scale", type=float, default=1.0, help="multiplies every row count (default: 1)")
    add("--repeats", type=int, default=3, help="runs to take the median of (default: 3)")
    add("--data", type=Path, default=cache, metavar="DIR", help="cache of generated workloads")
    add("--json", type=Path, metavar="FILE", help="also write the figures as JSON")
    add("--chart", type=Path, metavar="FILE", help="draw stream and pack, as .svg or .png")
    options = parser.parse_args()
    options.only = list(dict.fromkeys(options.only or CASES))
    if not 0 < options.scale < math.inf or options.repeats < 1:
        parser.error("--scale and --repeats must be positive")
    if options.chart and options.chart.suffix not in (".svg", ".png"):
        parser.error("--chart must end in .svg or .png")
    if options.chart and not {"pack", "stream"} & set(options.only):
        parser.error("--chart needs the case pack or stream")
    for file in (options.json, options.chart):
        if file and not file.parent.is_dir():
            parser.error(f"there is no folder {file.parent}")
    return options


def main() -> int:
    options = _parse()
    # Unwind on SIGTERM too, or gigabytes of scratch would stay behind.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    setup = machine.describe(options.scale, options.repeats)
    print("".join(f"- **{key}:** {value}\n" for key, value in setup.items()), flush=True)
    results: dict[str, list[Table]] = {}
    with Session(options.data.resolve(), options.scale, options.repeats) as session:
        for name in options.only:
            try:
                results[name] = CASES[name](session)
            except Exception:
                # One broken case should not cost the minutes spent on the others.
                traceback.print_exc()
                print(f"### {name}\n\nFailed: see the error output.\n", flush=True)
            else:
                print("\n".join(table.markdown() for table in results[name]), flush=True)

    failed = [name for name in options.only if name not in results]
    if options.json:
        cases = {name: [asdict(table) for table in tables] for name, tables in results.items()}
        document = {"setup": setup, "cases": cases, "failed": failed}
        options.json.write_text(json.dumps(document, indent=1) + "\n")
    if options.chart and {"pack", "stream"} & results.keys():
        from benchmarks.chart import draw

        draw(results, options.chart)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
