"""`visoc convert`: from any pictures and video to any other."""

from __future__ import annotations

import logging
import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from visoc.base.errors import ArgumentError, FileError, MediaError
from visoc.base.files import PathLike, file_errors
from visoc.base.progress import track
from visoc.base.threads import thread_budget
from visoc.codec.addresses import display_name, is_address, is_live
from visoc.codec.ahead import map_ahead, run_ahead
from visoc.codec.demuxer import DEFAULT_RATE
from visoc.codec.editing import Edit, Reading, Taken
from visoc.codec.encoder import ENCODED_FORMATS
from visoc.codec.picture_formats import WRITTEN_SUFFIXES
from visoc.codec.raw_files import is_raw, with_size_in_name
from visoc.codec.sources import Source, find_sources, output_names, usual_suffix
from visoc.codec.stills import write_image
from visoc.codec.video_writer import CONTAINERS, is_uncompressed, write_video
from visoc.image.convert import convert
from visoc.image.formats import pixel_format
from visoc.image.frame import Frame

_log = logging.getLogger(__name__)

_NUMBER = re.compile(r"%(0\d)?d")
_IN_PICTURE_FILES = ("gray", "gray16le", "rgb24", "rgba")


@dataclass(frozen=True)
class Writing:
    """`suffix` is for the files of a folder. `settings` are those of `write_video`."""

    format: str | None = None
    suffix: str | None = None
    quality: int = 90
    settings: dict[str, Any] = field(default_factory=dict)


@dataclass
class Outcome:
    """`failures` are those of sources, each of which was converted as far as it could be read."""

    frames: int = 0
    files: int = 0
    failures: list[str] = field(default_factory=list)

    def add(self, other: Outcome) -> None:
        self.frames, self.files = self.frames + other.frames, self.files + other.files
        self.failures += other.failures


def _is_picture_name(path: PathLike) -> bool:
    return not is_address(path) and Path(path).suffix.lower() in WRITTEN_SUFFIXES


def _is_video_name(path: PathLike) -> bool:
    return is_address(path) or Path(path).suffix.lower() in CONTAINERS or is_uncompressed(path)


def _identity(path: PathLike) -> tuple[int, int] | None:
    with suppress(OSError, ValueError):
        status = Path(path).stat()
        return status.st_dev, status.st_ino
    return None


def _make_folder(path: Path) -> None:
    with file_errors(path, "make the folder"):
        path.mkdir(parents=True, exist_ok=True)


class _Job:
    def __init__(self, sources: Sequence[Source], reading: Reading, edit: Edit, writing: Writing) -> None:
        self._sources, self._reading, self._edit, self._writing = sources, reading, edit, writing
        self._inputs = {_identity(source.location) for source in sources} - {None}
        self._live = any(is_live(source.location) for source in sources)

    def _check(self, output: PathLike) -> None:
        """Some names are known only once their frames are, so each is checked as it comes."""
        if _identity(output) in self._inputs:
            raise ArgumentError(f"{output} is also an input; choose another name for the output")

    def _frames(self, source: Source, outcome: Outcome, threads: int | None) -> Generator[Taken]:
        """A file's are decoded and scaled while earlier ones are encoded."""
        frames = self._edited(source, outcome, threads)
        overlaps = not source.is_picture and thread_budget(threads) > 1 and Path(source.location).is_file()
        return run_ahead(frames) if overlaps else frames

    def _edited(self, source: Source, outcome: Outcome, threads: int | None) -> Generator[Taken]:
        try:
            with suppress(*[KeyboardInterrupt] * self._live):  # which is how a live source ends well
                for frame, rate in self._reading.frames(source, self._edit.needed_size, threads):
                    yield Taken(self._edit(frame), rate)
        except (MediaError, FileError, ArgumentError) as error:  # the last where a crop misses a small picture
            message = str(error) if source.name in str(error) else f"{source.name}: {error}"
            outcome.failures.append(message)
            if source.folder:
                _log.error("%s", message)

    def _write_picture(self, path: Path, frame: Frame) -> None:
        self._check(path)
        format = self._writing.format
        if is_raw(path):
            self._write_video(path, iter([Taken(frame)]), 1)
        else:
            write_image(path, convert(frame, format) if format else frame, quality=self._writing.quality)

    def _write_video(self, path: PathLike, frames: Iterator[Taken], threads: int | None) -> int:
        if not (first := next(frames, None)):
            return 0
        self._check(path)
        format, count = self._writing.format, 0
        stored = format if is_uncompressed(path) or format in ENCODED_FORMATS else None
        settings: dict[str, Any] = {"rate": first.rate or DEFAULT_RATE, "format": stored} | self._writing.settings
        writer = write_video(path, recording=self._live, threads=threads, **settings)
        with writer, suppress(*[KeyboardInterrupt] * self._live):
            for frame, _ in chain([first], frames):
                writer.write(convert(frame, format) if format and not stored else frame)
                count += 1
        return count

    def _write_numbered(self, folder: Path, pattern: str, frames: Iterator[Taken], threads: int | None) -> int:
        def write(numbered: tuple[int, Taken]) -> None:
            number, (frame, _) = numbered
            _make_folder(folder)
            self._write_picture(folder / _NUMBER.sub(lambda mark: mark[0] % number, pattern), frame)

        return sum(1 for _ in map_ahead(write, enumerate(frames), threads))

    def _all_frames(self, outcome: Outcome, threads: int | None) -> Generator[Taken]:
        if all(map(self._reading.is_picture, self._sources)):
            for frames in map_ahead(lambda source: list(self._frames(source, outcome, 1)), self._sources, threads):
                yield from frames
        else:
            for source in self._sources:
                yield from self._frames(source, outcome, threads)

    def to_file(self, destination: str, threads: int | None) -> Outcome:
        """All sources' frames, one after another."""
        outcome, path = Outcome(), Path(destination)
        self._check(destination)
        with closing(self._all_frames(outcome, threads)) as everything:
            frames = iter(track(everything, "Converting"))
            if _NUMBER.search(path.name) and (_is_picture_name(destination) or is_raw(destination)):
                outcome.frames = outcome.files = self._write_numbered(path.parent, path.name, frames, threads)
            elif _is_video_name(destination):
                outcome.frames = self._write_video(destination, frames, threads)
                outcome.files = min(outcome.frames, 1)
            elif first := next(frames, None):
                if next(frames, None):
                    raise ArgumentError(
                        f"{destination} holds one picture, but the input has many; "
                        f"give --frames 1, a folder, or a name such as {path.stem}%04d{path.suffix}"
                    )
                self._write_picture(path, first.frame)
                outcome.frames = outcome.files = 1
        return outcome

    def _suffix(self, source: Source) -> str:
        """Nothing for a video that becomes a folder of pictures."""
        suffix, format = self._writing.suffix, self._writing.format
        if suffix:
            return "" if suffix in WRITTEN_SUFFIXES and not source.is_picture else suffix
        if format and source.is_picture:
            if format not in _IN_PICTURE_FILES:
                return f".{format}"
            return ".png" if is_raw(source.location) or format in ("gray16le", "rgba") else usual_suffix(source)
        return f".{format}" if format and format not in ENCODED_FORMATS else usual_suffix(source)

    def _one_of_folder(self, source: Source, path: Path, threads: int | None) -> Outcome:
        outcome = Outcome()
        with closing(self._frames(source, outcome, threads)) as rest:
            if not (first := next(rest, None)):
                return outcome
            _make_folder(path.parent)
            frames = chain([first], rest)
            if not self._suffix(source):
                outcome.frames = outcome.files = self._write_numbered(
                    path, f"%06d{self._writing.suffix}", frames, threads
                )
            elif _is_picture_name(path):
                self._write_picture(path, first.frame)
                outcome.frames = outcome.files = 1
            else:
                path = with_size_in_name(path, first.frame.size) if is_uncompressed(path) else path
                outcome.frames, outcome.files = self._write_video(path, frames, threads), 1
        return outcome

    def to_folder(self, folder: Path, threads: int | None) -> Outcome:
        """A file for each source. Pictures go side by side, and each video has all threads."""
        paths = {source: folder / name for source, name in output_names(self._sources, self._suffix).items()}
        for path in paths.values():
            self._check(path)
        pictures, videos = ([each for each in paths if each.is_picture == kind] for kind in (True, False))
        done = chain(
            map_ahead(lambda source: self._one_of_folder(source, paths[source], 1), pictures, threads),
            (self._one_of_folder(source, paths[source], threads) for source in videos),
        )
        outcome = Outcome()
        for each in track(done, "Converting", len(paths)):
            outcome.add(each)
        return outcome


def transcode(
    source: str, destination: str, reading: Reading, edit: Edit, writing: Writing, threads: int | None = None
) -> Outcome:
    """`destination` is a file, a numbered name such as `frame%04d.jpg`, a stream address, or a folder."""
    path, sources = Path(destination), find_sources([source])
    if writing.format:
        pixel_format(writing.format)
    if (reading.size or reading.format or reading.color) and not any(map(reading.is_raw, sources)):
        raise ArgumentError(f"the --input options describe raw files, and {display_name(source)} has none")
    if not is_address(destination) and (path.is_dir() or not path.suffix or destination.endswith(("/", "\\"))):
        if writing.suffix and not (_is_picture_name(name := f"a{writing.suffix}") or _is_video_name(name)):
            raise ArgumentError(f"cannot write {writing.suffix} files; use jpg, png, mp4, nv12 or the like")
        if not is_address(source) and Path(source).resolve() in path.resolve().parents:  # leave out an earlier run's
            sources = [each for each in sources if path.resolve() not in Path(each.location).resolve().parents]
        return _Job(sources, reading, edit, writing).to_folder(path, threads)
    if not (_is_picture_name(destination) or _is_video_name(destination)):
        raise ArgumentError(f"cannot tell what to write from the name {path}; use .jpg, .png, .mp4, .nv12 or a folder")
    if writing.suffix:
        raise ArgumentError(f"--to is for a folder, and {display_name(destination)} names its own format")
    return _Job(sources, reading, edit, writing).to_file(destination, threads)
