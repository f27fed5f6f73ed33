"""Run one contender and write down what it took: `python -m benchmarks.child FOLDER`.

Only the standard library is imported up here, so that a cold start pays for everything else.
"""

import json
import os
import resource
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any


def _call(contender: str, arguments: dict[str, Any]) -> Any:
    module, function = contender.split(".")
    return getattr(import_module(f"benchmarks.contenders.{module}"), function)(**arguments)


def _consume(batches: Any, deadline: float) -> tuple[list[Any], bool]:
    """Return the digests of what a reader yields, and whether it came to the end in time."""
    if not isinstance(batches, Iterator):
        return [], True
    from benchmarks.digests import digest

    digests = []
    for batch in batches:
        digests.append(digest(batch))
        if time.monotonic() > deadline:
            return digests, False
    return digests, True


def _peak_memory() -> int:
    # Linux carries the parent's peak over into ru_maxrss, but not into VmHWM.
    with suppress(OSError):
        status = Path("/proc/self/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


def main(folder: Path) -> None:
    job = json.loads((folder / "job.json").read_text())
    for module in job["imports"]:
        import_module(module)
    if job["warm_up"] is not None:
        _consume(_call(job["contender"], job["arguments"] | job["warm_up"]), float("inf"))
    started = time.monotonic()
    batches = _call(job["contender"], job["arguments"])
    digests, whole = _consume(batches, started + job["limit"])
    ended = time.monotonic()
    result = {"started": started, "ended": ended, "whole": whole, "memory": _peak_memory()}

    import numpy as np

    np.save(folder / "digests.npy", np.concatenate([np.empty(0, np.uint64), *digests]))
    (folder / "result.json").write_text(json.dumps(result))
    # A reader stopped at its limit still has requests in flight; don't wait for them.
    os._exit(0)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
