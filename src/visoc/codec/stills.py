"""Pictures, in and out."""

import io
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from PIL import ExifTags, Image, JpegImagePlugin

from visoc.base.errors import ArgumentError, Error, MediaError, check_choice
from visoc.base.files import PathLike, file_errors, write_bytes
from visoc.base.limits import Size, check_size
from visoc.codec.ahead import map_ahead
from visoc.codec.jpeg import deep_jpeg, for_jpeg, stored_planes
from visoc.codec.picture_formats import (
    PICTURE_FORMATS,
    PICTURE_SUFFIXES,
    PILLOW_FAILURES,
    WRITTEN_SUFFIXES,
    open_picture,
)
from visoc.codec.presentation import Orientation
from visoc.codec.raw_files import RawLayout, RawVideo, is_raw
from visoc.codec.selection import EVERY_FRAME
from visoc.codec.video_writer import write_video
from visoc.image.convert import convert
from visoc.image.frame import Frame, check_frame

__all__ = ["PICTURE_SUFFIXES", "encode_image", "read_image", "read_images", "write_image"]

PictureSource = PathLike | bytes | IO[bytes]

_QUALITY = 90
_PNG_EFFORT = 2  # of 9: some tenth larger than the usual 6, in a third of the time
_EXIF_ORIENTATIONS = {
    2: Orientation(0, True), 3: Orientation(180), 4: Orientation(180, True), 5: Orientation(90, True),
    6: Orientation(90), 7: Orientation(270, True), 8: Orientation(270),
}  # fmt: skip


def _orientation(image: Image.Image) -> Orientation:
    try:
        return _EXIF_ORIENTATIONS.get(image.getexif().get(ExifTags.Base.Orientation, 1), Orientation())
    except PILLOW_FAILURES:
        return Orientation()  # damaged tags do not spoil the picture


def _read_jpeg(image: JpegImagePlugin.JpegImageFile, file: IO[bytes], at_least: Size | None) -> Frame:
    scan_start, orientation, whole = file.tell(), _orientation(image), image.size
    if at_least:
        image.draft(None, (at_least[1], at_least[0]) if orientation.degrees % 180 else at_least)
    file.seek(0)
    planes = stored_planes(image, file.read(), scan_start) if image.size == whole else None
    return orientation.apply(planes or Frame.from_pillow(image))


def _read_unknown(file: IO[bytes]) -> Frame:
    file.seek(0)
    start = file.read(12)
    if start.startswith(b"\xff\xd8\xff"):
        if frame := deep_jpeg(start + file.read()):
            return frame
        raise MediaError("it is a JPEG that is damaged or cut short")
    if start[4:8] == b"ftyp":
        heic = start[8:] in (b"heic", b"heix", b"mif1", b"msf1")
        raise MediaError("it is HEIC, which is not read; export it as JPEG" if heic else "it is a video")
    raise MediaError("it is not a picture in a known format, or its header is damaged" if start else "it is empty")


def _decode(file: IO[bytes], name: object, at_least: Size | None) -> Frame:
    try:
        if not (image := open_picture(file)):
            return _read_unknown(file)
        check_size(image.size, "its size")
        if isinstance(image, JpegImagePlugin.JpegImageFile):
            return _read_jpeg(image, file, at_least)
        frame = Frame.from_pillow(image)
        return _orientation(image).apply(frame)  # after loading: PNG's tags may come last, and TIFF turns itself
    except (Error, Image.DecompressionBombError) as error:
        cause = str(error)
    except PILLOW_FAILURES as error:
        cause = f"it is damaged or cut short ({error})"
    raise MediaError(f"cannot read {name}: {cause}")


def _read_raw(path: PathLike, layout: RawLayout) -> Frame:
    frames = RawVideo(path, layout).read(EVERY_FRAME)
    frame = next(frames)[1]
    if next(frames, None):
        raise MediaError(f"{path} holds more than one frame of {layout}; use read_video, or check the size and format")
    return frame.retag(frame.color, frame.siting, None)


def read_image(
    source: PictureSource,
    *,
    at_least: Size | None = None,
    size: Size | None = None,
    format: str | None = None,
    color: str | None = None,
) -> Frame:
    """A picture, upright, from a path, its bytes, or a binary file. A JPEG comes as its own YUV planes.

    With `at_least`, a JPEG may be decoded at a half, a quarter or an eighth, as long as it covers that size.
    `size`, `format` and `color` describe a raw file.
    """
    at_least = at_least and check_size(at_least, "at_least")
    if isinstance(source, str | os.PathLike):
        if is_raw(source) or size or format:
            return _read_raw(source, RawLayout.of(source, size, format, color))
        with file_errors(source, "read"), Path(source).open("rb") as file:
            return _decode(file if file.seekable() else io.BytesIO(file.read()), source, at_least)
    if size or format or color:
        raise ArgumentError("size, format and color describe a raw file; for raw bytes, use Frame.from_buffer")
    with file_errors("the picture", "read"):
        data = source.read() if hasattr(source, "read") and not isinstance(source, io.TextIOBase) else source
    if not isinstance(data, bytes | bytearray | memoryview):
        raise ArgumentError(f"a picture comes from a path, bytes or a binary file, not from {type(source).__name__}")
    return _decode(io.BytesIO(data), "the picture", at_least)


def read_images(
    sources: Iterable[PictureSource], *, at_least: Size | None = None, threads: int | None = None
) -> Iterator[Frame]:
    """`read_image` of each, in order, decoded side by side."""
    if isinstance(sources, str | bytes | os.PathLike):
        raise ArgumentError('read_images takes a list of pictures, such as sorted(Path("folder").glob("*.jpg"))')
    return map_ahead(lambda source: read_image(source, at_least=at_least), sources, threads)


def encode_image(frame: Frame, format: str = "jpeg", *, quality: int = _QUALITY) -> bytes:
    """The bytes of a picture file. `format` is its suffix. Alpha and 16-bit grey are kept where it can hold them."""
    check_frame(frame)
    suffix = str(format).lower().removeprefix(".")
    check_choice("picture format", suffix, [known[1:] for known in WRITTEN_SUFFIXES])
    if not isinstance(quality, int) or not 1 <= quality <= 100:
        raise ArgumentError(f"quality must be a whole number from 1 to 100, not {quality!r}")
    name, options = WRITTEN_SUFFIXES[f".{suffix}"], dict[str, object](quality=quality, compress_level=_PNG_EFFORT)
    if name == "JPEG":
        image, options["subsampling"] = for_jpeg(frame)
    else:
        image = (convert(frame, "gray") if suffix == "pgm" and frame.color else frame).to_pillow()
        if image.mode not in PICTURE_FORMATS[name].modes or (suffix == "pgm" and image.mode.startswith("RGB")):
            image = convert(frame, "gray" if image.mode == "I;16" or suffix == "pgm" else "rgb24").to_pillow()
    try:
        image.save(file := io.BytesIO(), name, **({} if name == "TIFF" else options))
    except PILLOW_FAILURES as error:
        raise MediaError(f"cannot encode {frame.size[0]}x{frame.size[1]} as {name}: {error}") from error
    return file.getvalue()


def write_image(path: PathLike, frame: Frame, *, quality: int = _QUALITY) -> None:
    """Write a picture, or one raw frame, in the format that the name's suffix gives."""
    check_frame(frame)
    if is_raw(path):
        with write_video(path, recording=False) as file:
            file.write(frame)
    elif Path(path).suffix.lower() in WRITTEN_SUFFIXES:
        write_bytes(path, encode_image(frame, Path(path).suffix, quality=quality))
    else:
        raise ArgumentError(f"cannot tell a picture format from the name {path}; use .png or .jpg")
