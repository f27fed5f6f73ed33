"""The one policy for trying again: how often, and after how long."""

import random
import re
import time
from collections.abc import Mapping

from hubzarr._common.progress import wait
from hubzarr._common.threads import waiting

ATTEMPTS = 10
FIRST_BACKOFF = 0.05
LONGEST_BACKOFF = 4.0
LONGEST_RATE_LIMIT = 2 * 3600

_jitter = random.SystemRandom()  # the global generator is the user's, and may be seeded


class Retries:
    """The failures of one operation. With a ``pace`` of 2, pauses grow twice as fast."""

    def __init__(self, attempts: int = ATTEMPTS, pace: int = 1) -> None:
        self.attempts, self.failures, self._pace, self._waited = attempts, 0, pace, 0.0

    def pause(self) -> float | None:
        """Count a failure, and give the seconds until the next attempt if there is one left."""
        self.failures += 1
        if self.failures >= self.attempts:
            return None
        longest = min(FIRST_BACKOFF * 2 ** (self._pace * self.failures - 1), LONGEST_BACKOFF)
        return float(longest * _jitter.uniform(0.5, 1))

    def again(self) -> bool:
        """Count a failure, and pause if there is an attempt left."""
        if (seconds := self.pause()) is not None:
            with waiting():
                time.sleep(seconds)
        return seconds is not None

    def may_wait(self, seconds: float) -> bool:
        """A rate limit is no failure, unless it has gone on for too long."""
        self._waited += seconds + 1
        return self._waited < LONGEST_RATE_LIMIT

    def wait_out(self, seconds: float | None, whose: str) -> bool:
        if seconds is None:  # the server did not say
            seconds = min(self._waited + 2, 300)
        if allowed := self.may_wait(seconds):
            wait(seconds, f"{whose} rate limit is reached")
        return allowed


def asked_wait(headers: Mapping[str, str], message: str = "") -> float | None:
    """The seconds that a 429 reply asks us to wait, if it says."""
    window = re.search(r"\br=0\s*;\s*t=(\d+)", headers.get("RateLimit", ""))
    if window:
        return int(window[1]) + 0.25
    if (after := headers.get("Retry-After", "")).isdigit():
        return float(after)
    if spoken := re.search(r"\bin (?:about )?(\d+) (second|minute|hour)", message):
        return int(spoken[1]) * {"second": 1.0, "minute": 60.0, "hour": 3600.0}[spoken[2]]
    return None
