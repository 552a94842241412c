"""Reading with clear errors, and writing so that a file is either whole or absent."""

import os
import secrets
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from visoc.base.errors import ArgumentError, Error, FileError, MissingFileError

PathLike = str | os.PathLike[str]


@contextmanager
def file_errors(path: PathLike, action: str) -> Iterator[None]:
    """Report the system's errors as ours, under the name that the user gave."""
    try:
        yield
    except Error:
        raise
    except OSError as error:
        kind = MissingFileError if isinstance(error, FileNotFoundError) else FileError
        raise kind(f"cannot {action} {path}: {error.strerror or error}") from error


def read_text(path: PathLike) -> str:
    """A UTF-8 text file, with or without a byte-order mark."""
    try:
        with file_errors(path, "read"):
            return Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ArgumentError(f"{path} is not UTF-8 text; save it as UTF-8") from None


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """A temporary path that replaces `path` if the block ends well, and is removed if not."""
    final = Path(os.path.realpath(path))
    if final.is_dir():
        raise FileError(f"cannot write {path}: it is a folder")
    if Path(path).exists() and not Path(path).is_file():
        yield Path(path)  # a pipe or device must not be replaced by a file
        return
    temporary = final.with_name(f".{secrets.token_hex(6)}.partial")
    with file_errors(path, "write"):
        temporary.touch(exist_ok=False)
    try:
        yield temporary
        with file_errors(path, "write"):
            temporary.replace(final)
    finally:
        temporary.unlink(missing_ok=True)


def check_writable(path: PathLike) -> None:
    """Fail now, and not after a long job, if the file could not be made."""
    with file_errors(path, "write"):
        tempfile.TemporaryFile(dir=Path(path).parent).close()


def write_bytes(path: PathLike, data: bytes) -> None:
    with atomic_path(path) as temporary, file_errors(path, "write"):
        temporary.write_bytes(data)


def _identity(path: PathLike) -> object:
    try:
        status = Path(path).stat()
    except (OSError, ValueError):
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


def check_outputs(outputs: Iterable[PathLike], inputs: Iterable[PathLike]) -> None:
    """Refuse outputs that would replace an input or each other, whatever links lead to them."""
    taken = {_identity(path): "an input" for path in inputs}
    for path in outputs:
        identity = _identity(path)
        if identity in taken:
            raise ArgumentError(f"{path} is also {taken[identity]}; choose another name for the output")
        taken[identity] = "another output"
