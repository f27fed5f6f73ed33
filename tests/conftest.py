import os

import pytest

# A test that forgets the `hub` fixture must find nobody home, not the live Hub.
os.environ["HF_ENDPOINT"] = "http://127.0.0.1:9"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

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
