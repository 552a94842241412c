"""Every error derives from `Error` and from the built-in that callers already catch."""

from collections.abc import Collection
from difflib import get_close_matches


class Error(Exception):
    """The base of all errors that visoc raises on purpose."""


class ArgumentError(Error, ValueError):
    """An argument has a value that cannot be used."""


class MediaError(Error, ValueError):
    """A picture or video cannot be read or written."""


class ModelError(Error, ValueError):
    """A model is damaged, inconsistent, or does not fit its recipe."""


class CalibrationError(Error, ValueError):
    """The calibration data cannot give a trustworthy model."""


class ExportError(Error, RuntimeError):
    """An exported library could not be built, run, or shown to agree with Python."""


class FileError(Error, OSError):
    """The system refused to read or write a file."""


class MissingFileError(FileError, FileNotFoundError):
    """A file or folder does not exist."""


class HubError(Error, ConnectionError):
    """A model cannot be fetched from the hub."""


class MissingExtraError(Error, ImportError):
    """A feature needs an optional dependency."""


def check_choice(what: str, value: object, choices: Collection[str]) -> None:
    """Refuse a name that is not among `choices`, and suggest the nearest one."""
    if not isinstance(value, str) or value not in choices:
        nearest = get_close_matches(str(value), list(choices), n=1)
        hint = f"did you mean {nearest[0]!r}? " if nearest else ""
        raise ArgumentError(f"unknown {what} {value!r}; {hint}choose from {', '.join(choices)}")
