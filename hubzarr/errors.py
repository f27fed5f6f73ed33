"""The errors that hubzarr raises, split by what the caller can do about them."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager


class HubzarrError(Exception):
    """The root of every error that hubzarr raises."""


class UsageError(HubzarrError, ValueError):
    """An argument is wrong: change the call."""


class UnknownNameError(UsageError, KeyError):
    """No column, array, split or store has that name."""

    __str__ = Exception.__str__  # KeyError would wrap the message in quotes


class RowIndexError(HubzarrError, IndexError):
    """An index lies outside the data."""


class MissingExtraError(HubzarrError, ImportError):
    """An optional package is needed: install it."""


class DataError(HubzarrError):
    """Stored data is damaged, unsupported or past a limit: mend the data."""


class StaleIndexError(DataError):
    """The files are not the ones that the index describes: index them again."""


class NewerFormatError(DataError):
    """A later release wrote the data: upgrade."""


class HubError(HubzarrError):
    """A server refused a request or could not be reached."""


class UnreachableError(HubError):
    """A server gave no usable answer, however often it was asked."""


class HubzarrWarning(UserWarning):
    """Something that the caller should know, but that gives no wrong value."""


def warn(message: str) -> None:
    warnings.warn(message, HubzarrWarning, stacklevel=3)


@contextmanager
def needs(feature: str, package: str) -> Iterator[None]:
    """Wrap the imports of an optional package."""
    try:
        yield
    except ImportError as error:
        raise MissingExtraError(
            f"{feature} needs {package} ({error}). Run `pip install {package}`."
        ) from None
