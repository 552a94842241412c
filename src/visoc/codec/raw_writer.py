"""Uncompressed frames out: as a raw file, or as Y4M."""

from fractions import Fraction
from pathlib import Path

from visoc.base.errors import ArgumentError, check_choice
from visoc.base.files import PathLike, file_errors
from visoc.base.limits import Size, check_rate
from visoc.codec.conform import conform
from visoc.codec.demuxer import DEFAULT_RATE
from visoc.codec.raw_files import GENERAL_SUFFIXES, format_in_name, size_in_name
from visoc.image.color import COLORS, default_color
from visoc.image.formats import pixel_format
from visoc.image.frame import Frame

_Y4M_NAMES = {
    "yuv420p": "420mpeg2", "yuv422p": "422", "yuv444p": "444", "gray": "mono",
    "yuv420p10le": "420p10", "yuv422p10le": "422p10", "yuv444p10le": "444p10", "gray16le": "mono16",
}  # fmt: skip


def _raw_format(path: PathLike, format: str | None) -> str:
    named = format_in_name(path)
    if format is None and named is None:
        raise ArgumentError(f"the name {path} gives no pixel format; give --format or format=")
    if format and named != format and Path(path).suffix.lower() not in GENERAL_SUFFIXES:
        pixel_format(format)
        raise ArgumentError(f"{path} would be read back as {named}, not {format}; name it .{format} or .raw")
    return pixel_format(format or named or "").name


class RawWriter:
    """Neither kind of file names a matrix, so YUV is converted to the one that readers assume, or else to `color`."""

    def __init__(
        self,
        path: PathLike,
        place: Path,
        *,
        format: str | None = None,
        color: str | None = None,
        rate: float = DEFAULT_RATE,
        threads: int | None = None,
        **settings: object,
    ) -> None:
        if given := [name for name, value in settings.items() if value not in (None, False)]:
            raise ArgumentError(f"{path} is not compressed, so {', '.join(given)} cannot be set")
        self._path, self._is_y4m = path, Path(path).suffix.lower() == ".y4m"
        if self._is_y4m and format is not None:
            check_choice("Y4M format", format, _Y4M_NAMES)
        if color is not None:
            check_choice("color", color, COLORS)
        self._format = format if self._is_y4m else _raw_format(path, format)
        self._color, self._rate = color, Fraction(check_rate(rate)).limit_denominator(1001)
        self._form: tuple[str, str, Size] | None = None
        with file_errors(path, "write"):
            self._file = place.open("wb")

    def _start(self, first: Frame) -> tuple[str, str, Size]:
        (width, height), color = first.size, self._color or default_color(first.size[1])
        format = self._format or (first.format if first.format in _Y4M_NAMES else "yuv420p")
        if self._is_y4m:
            full = format.startswith("gray") or (self._color or first.color or "").endswith("full")
            color = color.replace("limited", "full") if full else color
            self._file.write(
                f"YUV4MPEG2 W{width} H{height} F{self._rate.numerator}:{self._rate.denominator} Ip A1:1 "
                f"C{_Y4M_NAMES[format]} XCOLORRANGE={'FULL' if full else 'LIMITED'}\n".encode()
            )
        elif size_in_name(self._path) not in (None, first.size):
            raise ArgumentError(f"the frames are {width}x{height}, but the name {self._path} gives another size")
        return format, color, first.size

    def write(self, frame: Frame, keyframe: bool) -> None:
        with file_errors(self._path, "write"):
            self._form = self._form or self._start(frame)
            planes = conform(frame, *self._form).planes
            self._file.write(b"FRAME\n" * self._is_y4m)
            for plane in planes:
                self._file.write(plane.data if plane.flags.c_contiguous else plane.tobytes())
            self._file.flush()

    def finish(self) -> None:
        """Nothing is held back."""

    def close(self) -> None:
        with file_errors(self._path, "write"):
            self._file.close()
