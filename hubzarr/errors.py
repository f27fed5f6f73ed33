"""The errors that hubzarr raises, split by what the caller can do about them."""

import warnings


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

    def __init__(self, feature: str, package: str = "") -> None:
        hint = f" needs {package}: run `pip install {package}`." if package else ""
        super().__init__(feature + hint)


class DataError(HubzarrError):
    """Stored data is damaged, unsupported or past a limit: mend the data."""


class StaleIndexError(DataError):
    """The files are not the ones that the index describes: index them again."""


class HubError(HubzarrError):
    """A server refused a request or could not be reached."""


class HubzarrWarning(UserWarning):
    """Something that the caller should know, but that gives no wrong value."""


def warn(message: str) -> None:
    warnings.warn(message, HubzarrWarning, stacklevel=3)
