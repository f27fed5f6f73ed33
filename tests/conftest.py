import os

import pytest

# A test that forgets the `hub` fixture must find nobody home, not the live Hub.
os.environ["HF_ENDPOINT"] = "http://127.0.0.1:9"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

from hubzarr.indexing import catalog
from hubzarr.storage import retries
from hubzarr.storage.transport import engine
from hubzarr.testing import LocalHub


@pytest.fixture
def hub():
    with LocalHub() as hub:
        yield hub


@pytest.fixture(autouse=True)
def _short_backoff(monkeypatch):
    monkeypatch.setattr(retries, "FIRST_BACKOFF", 0.0005)
    monkeypatch.setattr(retries, "LONGEST_BACKOFF", 0.01)


@pytest.fixture(autouse=True)
def _no_second_requests(monkeypatch):
    """On a busy machine any request may straggle, and tests count requests and bytes."""
    monkeypatch.setattr(engine, "_MOST_AT_ONCE", 1)


@pytest.fixture(autouse=True)
def _no_advice_given_yet(monkeypatch):
    """A process says only once that a repo has no index, and tests share the names of repos."""
    monkeypatch.setattr(catalog, "_advised", set())


@pytest.fixture(autouse=True)
def _no_pace_learnt_yet():
    """A hub may get the port of an earlier one, whose refusals left it few connections."""
    if loop := engine._engine._loop:
        with engine._outside_fork:  # which the loop holds while it works
            loop._servers = {k: s for k, s in loop._servers.items() if s.flying or s.queue}
