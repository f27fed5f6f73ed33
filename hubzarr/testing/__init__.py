"""A loopback stand-in for the Hugging Face Hub, for tests, demos and benchmarks."""

from hubzarr.testing._faults import Fault
from hubzarr.testing._hub import LocalHub
from hubzarr.testing._log import Request

__all__ = ["Fault", "LocalHub", "Request"]
