"""HTTP requests that keep a distant link full, outlast a flaky one and never give wrong bytes."""

from hubzarr.storage.transport.engine import pace_of, request, start, wait_for
from hubzarr.storage.transport.exchange import Reply, Span

__all__ = ["Reply", "Span", "pace_of", "request", "start", "wait_for"]
