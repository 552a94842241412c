"""Pictures, through Pillow."""

import io
import os
import warnings
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from visoc.base.errors import ArgumentError, Error, MediaError
from visoc.base.files import PathLike, atomic_path, file_errors
from visoc.base.limits import check_size
from visoc.image.frame import Frame, check_frame

# Formats that Pillow decodes itself. It would hand others, such as EPS, to outside programs.
_FORMATS = {
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif"),
    "PNG": (".png",),
    "BMP": (".bmp",),
    "WEBP": (".webp",),
    "TIFF": (".tif", ".tiff"),
    "PPM": (".ppm", ".pgm", ".pbm", ".pnm"),
    "AVIF": (".avif",),
    "JPEG2000": (".jp2",),
    "GIF": (".gif",),
}
PICTURE_SUFFIXES = {suffix: name for name, suffixes in _FORMATS.items() for suffix in suffixes}
_QUALITY = 90


def _pixels(image: Image.Image) -> Frame:
    """Grey stays grey, and all else becomes RGB. Alpha is dropped, as the loaders that models are trained with do."""
    if image.mode.startswith("I"):
        return Frame.from_array(((np.asarray(image, np.int64).clip(0, 65535) + 128) // 257).astype(np.uint8), "gray")
    if image.mode == "F":
        raise MediaError("its pixels are floating point, whose range is unknown")
    image.info.pop("transparency", None)
    mode, format = ("L", "gray") if image.mode in ("1", "L", "LA") else ("RGB", "rgb24")
    return Frame.from_array(np.asarray(image if image.mode == mode else image.convert(mode)), format)


def _decode(file: IO[bytes], name: object) -> Frame:
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(file, formats=list(_FORMATS)) as image:
            check_size(image.size, "its size")
            ImageOps.exif_transpose(image, in_place=True)
            return _pixels(image)
    except UnidentifiedImageError:
        cause = (
            "it is not a picture in a known format" if file.seekable() and file.seek(0, os.SEEK_END) else "it is empty"
        )
    except (Error, Image.DecompressionBombError) as error:
        cause = str(error)
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        cause = f"it is damaged or cut short ({error})"
    raise MediaError(f"cannot read {name}: {cause}")


def read_image(source: PathLike | bytes | IO[bytes]) -> Frame:
    """A picture, upright, from a path, its bytes, or a binary file."""
    if isinstance(source, bytes | bytearray | memoryview):
        return _decode(io.BytesIO(source), "the picture")
    if isinstance(source, str | os.PathLike):
        with file_errors(source, "read"), Path(source).open("rb") as file:
            return _decode(file, source)
    if not hasattr(source, "read"):
        raise ArgumentError(f"a picture comes from a path, bytes or a binary file, not from {type(source).__name__}")
    return _decode(source, "the picture")


def encode_image(frame: Frame, format: str = "jpeg", *, quality: int = _QUALITY) -> bytes:
    """The bytes of a picture file."""
    check_frame(frame)
    image = Image.fromarray(frame.to_array("gray" if frame.format == "gray" else "rgb24"))
    image.save(file := io.BytesIO(), format.upper(), quality=quality)
    return file.getvalue()


def write_image(path: PathLike, frame: Frame) -> None:
    """Write a picture in the format that the name's suffix gives."""
    check_frame(frame)
    format = PICTURE_SUFFIXES.get(Path(path).suffix.lower())
    if not format:
        raise ArgumentError(f"cannot tell a picture format from the name {path}; use .png or .jpg")
    image = Image.fromarray(frame.to_array("gray" if frame.format == "gray" else "rgb24"))
    with atomic_path(path) as temporary, file_errors(path, "write"):
        image.save(temporary, format, **({"quality": _QUALITY} if format in ("JPEG", "WEBP", "AVIF") else {}))
