"""What is recorded about each request."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

KINDS = ("resolve", "resolve-cache", "cdn", "upload", "commit", "batch", "preupload", "tree", "api")


@dataclass(slots=True)
class Request:
    """One request to the Hub or its CDN.

    `path` is decoded and has no query. Byte counts cover bodies only, times come from
    `time.monotonic`, and `status` is 0 if no reply was sent.
    """

    method: str
    path: str
    kind: str
    range: str | None = None
    authorized: bool = False
    status: int = 0
    bytes_in: int = 0
    bytes_out: int = 0
    started: float = 0.0
    finished: float = 0.0


def longest_chain(requests: Iterable[Request]) -> int:
    """Count the most requests that can be picked without any two overlapping in time."""
    length, free_at = 0, -math.inf
    for request in sorted(requests, key=lambda request: request.finished):
        if request.started >= free_at:
            length, free_at = length + 1, request.finished
    return length
