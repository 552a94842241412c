"""What users name as input: pictures, videos, stream addresses, and folders of them."""

import logging
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from visoc.base.errors import MediaError
from visoc.base.files import PathLike, file_errors
from visoc.codec.addresses import display_name, is_address
from visoc.codec.stills import PICTURE_SUFFIXES

_log = logging.getLogger(__name__)

VIDEO_SUFFIXES = {
    ".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".ts", ".mts", ".m2ts", ".flv", ".mpg", ".mpeg", ".wmv", ".3gp",
    ".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg", ".mjpg", ".y4m",
}  # fmt: skip
_SKIPPED_NAMED = 5


@dataclass(frozen=True)
class Source:
    """`folder` is the one that the user named, if this was found inside it."""

    location: PathLike
    is_picture: bool
    folder: Path | None = None

    @property
    def name(self) -> str:
        return display_name(self.location)


def natural_order(path: Path) -> list[list[tuple[int, str]]]:
    """A key that puts `2.jpg` before `10.jpg`."""
    return [
        [(int(run), "") if run.isdecimal() else (-1, run) for run in re.split(r"(\d+)", part.casefold())]
        for part in path.parts
    ]


def _in_folder(folder: Path, quiet: bool) -> list[Source]:
    files: list[Path] = []
    skipped: list[Path] = []
    with file_errors(folder, "read"):
        os.listdir(folder)  # the walk would pass over an unreadable folder in silence  # noqa: PTH208
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        for path in (Path(parent, name) for name in names):
            known = path.suffix.lower() in PICTURE_SUFFIXES or path.suffix.lower() in VIDEO_SUFFIXES
            (files if known and not path.name.startswith(".") else skipped).append(path)
    if not files:
        raise MediaError(f"{folder} holds no pictures or videos")
    if skipped and not quiet:
        named = ", ".join(str(path.relative_to(folder)) for path in sorted(skipped)[:_SKIPPED_NAMED])
        more = f" and {len(skipped) - _SKIPPED_NAMED} more" * (len(skipped) > _SKIPPED_NAMED)
        _log.warning("skipped in %s, as neither picture nor video: %s%s", folder, named, more)
    return [
        Source(path, path.suffix.lower() in PICTURE_SUFFIXES, folder)
        for path in sorted(sorted(files), key=natural_order)
    ]


def find_sources(locations: Iterable[PathLike], *, quiet: bool = False) -> list[Source]:
    """Folders are searched to any depth, in natural order. A missing file is reported before any work starts."""
    sources = []
    for location in locations:
        if is_address(location):
            sources.append(Source(location, is_picture=False))
        elif Path(location).is_dir():
            sources += _in_folder(Path(location), quiet)
        else:
            with file_errors(location, "read"):
                Path(location).stat()
            sources.append(Source(location, Path(location).suffix.lower() in PICTURE_SUFFIXES))
    return sources
