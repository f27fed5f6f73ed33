"""Ask a place which files it has, for a check that must not hold a reader up."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from hubzarr.storage.hashes import File

PATHS_PER_REQUEST = 990  # the Hub takes 1,000 form fields


class GivenUpError(Exception):
    """No answer could be had without waiting. The user has been told, if that is of use."""


class Found(NamedTuple):
    """Files, and the folders that may hold more than is shown here."""

    files: dict[str, File]
    folders: set[str]


class Survey(ABC):
    """Questions about one version of a place. Each is answered soon, or given up."""

    @abstractmethod
    def look_up(self, paths: Sequence[str]) -> Found:
        """What lies at these paths."""

    @abstractmethod
    def listing(self, folder: str, recursive: bool = False) -> Found:
        """What lies in a folder."""
