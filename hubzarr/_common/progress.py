"""Progress bars and countdowns on stderr, drawn only when that is a terminal."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from hubzarr._common.threads import waiting

log = logging.getLogger("hubzarr")

_counting = threading.Lock()


@contextmanager
def byte_bar(description: str, total: int, delay: float = 0) -> Iterator[Callable[[int], object]]:
    """Show bytes, rate and time left. Call what this yields with each number of bytes done."""
    from tqdm import tqdm

    with tqdm(
        desc=description, total=total, unit="B", unit_scale=True, disable=None, delay=delay
    ) as bar:
        yield bar.update


@contextmanager
def count_bar(description: str, total: int, unit: str) -> Iterator[Callable[[int], object]]:
    """The same for items. It shows only for work that takes a while."""
    from tqdm import tqdm

    with tqdm(desc=description, total=total, unit=unit, disable=None, delay=0.5) as bar:
        yield bar.update


@waiting()
def wait(seconds: float, reason: str) -> None:
    """Sleep, and say why."""
    if not count_down(seconds, reason):
        time.sleep(seconds)


@waiting()
def count_down(seconds: float, reason: str) -> bool:
    """Show a wait to its end, unless it is short or another thread is showing one."""
    if seconds < 1 or not _counting.acquire(blocking=False):
        return False
    try:
        from tqdm import tqdm

        log.warning("%s; waiting %d s.", reason, seconds)
        ticks = math.ceil(seconds)
        with tqdm(total=ticks, bar_format="{desc}", leave=False, disable=None) as bar:
            for left in range(ticks, 0, -1):
                bar.set_description_str(f"Trying again in {left // 60}:{left % 60:02}")
                time.sleep(seconds / ticks)
    finally:
        _counting.release()
    return True
