"""Files of bare frames, one after another, with no header."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from visoc.base.errors import ArgumentError, MediaError, check_choice
from visoc.base.files import PathLike, file_errors
from visoc.base.limits import Size, check_rate, check_size
from visoc.codec.addresses import is_address
from visoc.codec.demuxer import DEFAULT_RATE, check_readable
from visoc.codec.selection import Selection
from visoc.image.color import COLORS
from visoc.image.formats import FORMATS, pixel_format
from visoc.image.frame import Frame

_SHORT_NAMES = {
    "yuv": "yuv420p", "i420": "yuv420p", "rgb": "rgb24", "bgr": "bgr24", "yuyv": "yuyv422", "yuy2": "yuyv422",
    "uyvy": "uyvy422", "p010": "p010le", "rgb565": "rgb565le",
}  # fmt: skip
_FORMAT_NAMES = _SHORT_NAMES | {name: name for name in FORMATS}
# Suffixes that stand for many formats, with the colour models of those.
GENERAL_SUFFIXES = {
    ".yuv": ("yuv", "gray"),
    ".rgb": ("rgb",),
    ".raw": ("yuv", "rgb", "gray"),
    ".bin": ("yuv", "rgb", "gray"),
}
RAW_SUFFIXES = {f".{name}" for name in _FORMAT_NAMES}
_SIZE_IN_NAME = re.compile(r"(?<!\d)([1-9]\d{0,5})[xX\u00d7]([1-9]\d{0,5})(?!\d)")


def is_raw(path: PathLike) -> bool:
    return not is_address(path) and Path(path).suffix.lower() in RAW_SUFFIXES


def format_in_name(path: PathLike) -> str | None:
    """The suffix's format. `.yuv` and the like stand for many, so there a word such as `_nv12` comes first."""
    suffix, words = Path(path).suffix.lower(), re.split(r"[^a-z0-9]+", Path(path).stem.lower())
    named = [_FORMAT_NAMES[word] for word in words if word in _FORMAT_NAMES and word != "gray"]
    fitting = [name for name in named if name in FORMATS and FORMATS[name].model in GENERAL_SUFFIXES.get(suffix, ())]
    return fitting[-1] if fitting else _FORMAT_NAMES.get(suffix[1:])


def size_in_name(path: PathLike) -> Size | None:
    sizes = {(int(width), int(height)) for width, height in _SIZE_IN_NAME.findall(Path(path).name)}
    if len(sizes) > 1:
        raise MediaError(f"the name {path} holds more than one size; give the size with --input-size or size=")
    return sizes.pop() if sizes else None


def with_size_in_name(path: Path, size: Size) -> Path:
    stem, count = _SIZE_IN_NAME.subn("{}x{}".format(*size), path.stem)
    return path.with_stem(stem if count else "{}_{}x{}".format(stem, *size))


@dataclass(frozen=True)
class RawLayout:
    size: Size
    format: str
    color: str | None

    @classmethod
    def of(cls, path: PathLike, size: Size | None, format: str | None, color: str | None) -> RawLayout:
        """What the options say, or else the file's name."""
        if is_address(path):
            raise ArgumentError("size and format describe a raw file, not a stream")
        check_readable(path)
        if not (size := size or size_in_name(path)):
            raise MediaError(
                f"cannot read {path}: a raw file does not hold its size; "
                f"give it with --input-size or size=, or in the name, as in a_640x480{Path(path).suffix}"
            )
        if not (format := format or format_in_name(path)):
            raise MediaError(f"cannot read {path}: its name gives no pixel format; give --input-format or format=")
        if color is not None:
            check_choice("color", color, COLORS)
        return cls(check_size(size, f"the size of {path},"), pixel_format(format).name, color)

    @cached_property
    def frame_bytes(self) -> int:
        return sum(plane.nbytes for plane in Frame.empty(self.format, self.size).planes)

    def __str__(self) -> str:
        return "{}x{} {}".format(*self.size, self.format)


class RawVideo:
    live, codec, damaged = False, "raw", 0

    def __init__(self, path: PathLike, layout: RawLayout, rate: float | None = None) -> None:
        self._path, self._layout, self.name = Path(path), layout, str(path)
        self.corrections: list[str] = []
        self.rate, self.seekable = check_rate(DEFAULT_RATE if rate is None else rate), self._path.is_file()
        self.frame_count = self.count() if self.seekable else None
        self.duration = self.frame_count and self.frame_count / self.rate

    def _wrong_length(self, length: int) -> MediaError:
        return MediaError(
            f"cannot read {self.name}: it has {length} bytes, but each frame of {self._layout} takes "
            f"{self._layout.frame_bytes}; check the size and format"
        )

    def count(self) -> int:
        with file_errors(self.name, "read"):
            length = self._path.stat().st_size
        if length % self._layout.frame_bytes:
            raise self._wrong_length(length)
        return length // self._layout.frame_bytes

    def number_at(self, time: float) -> int:
        return round(time * self.rate)

    def read(self, selection: Selection) -> Iterator[tuple[int, Frame]]:
        layout, number = self._layout, 0
        with file_errors(self.name, "read"), self._path.open("rb") as file:
            while number != self.frame_count:
                time = round(number / self.rate, 9)
                wanted = selection.wants(number, time, True)
                if wanted or not self.seekable:
                    if self.seekable:
                        file.seek(number * layout.frame_bytes)
                    data = np.empty(layout.frame_bytes, np.uint8)
                    if (length := file.readinto(data.data)) < len(data):
                        if length or self.seekable or not number:
                            raise self._wrong_length(number * len(data) + length)
                        return
                if wanted:
                    yield number, Frame.from_buffer(data, layout.format, layout.size, color=layout.color, time=time)
                number += 1

    def close(self) -> None:
        """The file is open only while `read` runs."""
