"""What users name as input: pictures, videos, stream addresses, and folders of them."""

import logging
import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from visoc.base.errors import Error, MediaError
from visoc.base.files import PathLike, file_errors
from visoc.codec.addresses import display_name, is_address
from visoc.codec.picture_formats import PICTURE_SUFFIXES, PILLOW_FAILURES, WRITTEN_SUFFIXES, open_picture
from visoc.codec.raw_files import RAW_SUFFIXES, RawLayout, is_raw

_log = logging.getLogger(__name__)

VIDEO_SUFFIXES = {
    ".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".ts", ".mts", ".m2ts", ".flv", ".mpg", ".mpeg", ".wmv", ".3gp",
    ".3g2", ".f4v", ".vob", ".mxf", ".ogv", ".asf", ".dav", ".nut", ".dv", ".ivf", ".y4m",
    ".h264", ".264", ".avc", ".jsv", ".jvt", ".h265", ".265", ".hevc", ".266", ".m2v", ".obu", ".mjpeg", ".mjpg",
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


def has_known_suffix(path: PathLike) -> bool:
    suffix = Path(path).suffix.lower()
    return suffix in PICTURE_SUFFIXES or suffix in VIDEO_SUFFIXES or suffix in RAW_SUFFIXES


def _is_picture(path: Path) -> bool:
    """By its suffix, or by its content where that leaves it open."""
    suffix = path.suffix.lower()
    with suppress(Error, *PILLOW_FAILURES):  # reading it will say why
        if suffix in RAW_SUFFIXES:
            return path.stat().st_size == RawLayout.of(path, None, None, None).frame_bytes
        if (suffix == ".gif" or not has_known_suffix(path)) and path.is_file():
            with path.open("rb") as file:
                image = open_picture(file)
                if image and image.format != "TGA":  # which has no signature
                    return not (image.format == "GIF" and getattr(image, "is_animated", False))
    return suffix in PICTURE_SUFFIXES


def _in_folder(folder: Path, quiet: bool) -> list[Source]:
    files: list[Path] = []
    skipped: list[Path] = []
    with file_errors(folder, "read"):
        os.listdir(folder)  # the walk would pass over an unreadable folder in silence  # noqa: PTH208
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        for path in (Path(parent, name) for name in names):
            (files if has_known_suffix(path) and not path.name.startswith(".") else skipped).append(path)
    if not files:
        raise MediaError(f"{folder} holds no pictures or videos")
    if skipped and not quiet:
        named = ", ".join(str(path.relative_to(folder)) for path in sorted(skipped)[:_SKIPPED_NAMED])
        more = f" and {len(skipped) - _SKIPPED_NAMED} more" * (len(skipped) > _SKIPPED_NAMED)
        _log.warning("skipped in %s, as neither picture nor video: %s%s", folder, named, more)
    return [Source(path, _is_picture(path), folder) for path in sorted(sorted(files), key=natural_order)]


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
            sources.append(Source(location, _is_picture(Path(location))))
    return sources


def usual_suffix(source: Source) -> str:
    """For a file that is made from the source."""
    if not source.is_picture:
        return ".mp4"
    own = Path(source.location).suffix
    return own if own.lower() in WRITTEN_SUFFIXES or is_raw(source.location) else ".png"


def output_names(sources: Sequence[Source], suffix: Callable[[Source], str] = usual_suffix) -> dict[Source, Path]:
    """A relative path for each source, which keeps its place in its folder and differs from the others."""
    names: dict[Source, Path] = {}
    copies: dict[str, int] = {}  # folded, as some disks ignore case
    for source in sources:
        own = Path("stream" if is_address(source.location) else source.location)
        unique = name = (own.relative_to(source.folder) if source.folder else Path(own.name)).with_suffix(
            suffix(source)
        )
        while str(unique).casefold() in copies:
            copies[str(name).casefold()] += 1
            unique = name.with_name(f"{own.stem}-{copies[str(name).casefold()]}{suffix(source)}")
        copies[str(unique).casefold()], names[source] = 1, unique
    return names
