"""Scripted failures, and the choice of which requests suffer them."""

import random
import re
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil

from hubzarr.testing._http import Refusal
from hubzarr.testing._log import KINDS, Request

_RANGE_ACTIONS = ("ignore-range", "wrong-range")
_ACTIONS = ("reset", "short", "stall", "lost-reply", "partial", *_RANGE_ACTIONS)


@dataclass(eq=False)
class Fault:
    """A failure to inject into the requests that match `kind` and `path` (a regex, searched).

    The first `skip` matches pass. Each later one is hit with the given `probability` until
    `times` have been (None: for ever). `action` is one of:

    - a status code, sent instead of doing the work; a 429 asks for a pause of `wait` seconds
    - `"reset"`: drop the connection without doing the work
    - `"short"`: announce the whole body, send half of it and hang up
    - `"stall"`: stay silent for `wait` seconds, then serve the request
    - `"ignore-range"`: answer a ranged download with 200 and the whole file
    - `"wrong-range"`: answer it with 206, other bytes and their `Content-Range`
    - `"lost-reply"`: do the work, then answer 504
    - `"partial"`: fail every other operation of a bucket's batch
    - a callable, given the `Request` before it is served normally

    Faults are tried in order. One that hits hides the request from those after it, unless its
    action is a callable.
    """

    action: int | str | Callable[[Request], object]
    kind: str | None = None
    path: str | None = None
    skip: int = 0
    times: int | None = 1
    probability: float = 1.0
    wait: float = 0

    def __post_init__(self) -> None:
        if isinstance(self.action, str) and self.action not in _ACTIONS:
            raise ValueError(f"action is {self.action!r}, expected one of {', '.join(_ACTIONS)}")
        if self.kind is not None and self.kind not in KINDS:
            raise ValueError(f"kind is {self.kind!r}, expected one of {', '.join(KINDS)}")
        if self.path is not None:
            re.compile(self.path)


class Schedule:
    """Counts matches and hits apart from the faults, so that hubs can share a `Fault`."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._random = random.Random(0)
        self._matches: Counter[Fault] = Counter()
        self._hits: Counter[Fault] = Counter()

    def draw(self, faults: Sequence[Fault], request: Request) -> list[Fault]:
        """Return the faults that hit `request`."""
        drawn = []
        with self._lock:
            for fault in faults:
                if _matches(fault, request) and self._is_due(fault):
                    drawn.append(fault)
                    if not callable(fault.action):
                        break
        return drawn

    def _is_due(self, fault: Fault) -> bool:
        self._matches[fault] += 1
        if self._matches[fault] <= fault.skip:
            return False
        if fault.times is not None and self._hits[fault] >= fault.times:
            return False
        if fault.probability < 1 and self._random.random() >= fault.probability:
            return False
        self._hits[fault] += 1
        return True


def _matches(fault: Fault, request: Request) -> bool:
    if fault.action in _RANGE_ACTIONS and not (
        request.range and request.kind in ("cdn", "resolve-cache")
    ):
        return False
    if fault.action == "partial" and request.kind != "batch":
        return False
    return fault.kind in (None, request.kind) and (
        fault.path is None or re.search(fault.path, request.path) is not None
    )


def refusal(status: int, wait: float, kind: str) -> Refusal:
    """Dress a status in the headers that the Hub sends with it."""
    resolving = kind in ("resolve", "resolve-cache")
    if status == 429:
        bucket, quota = ("resolvers", 5000) if resolving else ("api", 1000)
        headers = {
            "RateLimit": f'"{bucket}";r=0;t={ceil(wait)}',
            "RateLimit-Policy": f'"fixed window";"{bucket}";q={quota};w=300',
        }
        return Refusal(429, "You have been rate-limited", headers=headers)
    if status == 402:
        return Refusal(402, "Your download allowance is used up", "EgressLimitReached")
    if status == 404 and resolving:
        return Refusal(404, "Entry not found", "EntryNotFound")
    return Refusal(status, "Injected fault")
