"""The still formats, and opening them with Pillow."""

import struct
import warnings
from importlib import import_module
from typing import IO, NamedTuple

from PIL import Image, ImageFile

warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.TiffImagePlugin")  # of each odd EXIF tag


class _Format(NamedTuple):
    plugin: str
    suffixes: tuple[str, ...]
    modes: tuple[str, ...] = ()  # Pillow's, in which it is written


_PLAIN, _ALPHA, _DEEP = ("L", "RGB"), ("L", "RGB", "RGBA"), ("L", "I;16", "RGB", "RGBA")
# Formats that Pillow decodes itself. It would hand others, such as EPS, to outside programs.
PICTURE_FORMATS = {
    "JPEG": _Format("Jpeg", (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"), _PLAIN),
    "PNG": _Format("Png", (".png", ".apng"), _DEEP),
    "BMP": _Format("Bmp", (".bmp",), _PLAIN),
    "WEBP": _Format("WebP", (".webp",), _ALPHA),
    "TIFF": _Format("Tiff", (".tif", ".tiff"), _DEEP),
    "PPM": _Format("Ppm", (".ppm", ".pgm", ".pbm", ".pnm"), ("L", "I;16", "RGB")),
    "AVIF": _Format("Avif", (".avif",), _ALPHA),
    "JPEG2000": _Format("Jpeg2K", (".jp2", ".j2k"), _DEEP),
    "GIF": _Format("Gif", (".gif",), _ALPHA),
    "QOI": _Format("Qoi", (".qoi",)),
    "PSD": _Format("Psd", (".psd",)),
    "DDS": _Format("Dds", (".dds",)),
    "PCX": _Format("Pcx", (".pcx",)),
    "SGI": _Format("Sgi", (".sgi",)),
    "SUN": _Format("Sun", (".ras",)),
    "XBM": _Format("Xbm", (".xbm",)),
    "XPM": _Format("Xpm", (".xpm",)),
    "ICO": _Format("Ico", (".ico",)),
    "TGA": _Format("Tga", (".tga",), _ALPHA),  # last, as it has no signature
}
# As video, a phone's HEIC photo would open as one of its tiles.
PICTURE_SUFFIXES = {".heic": "HEIC", ".heif": "HEIC"} | {
    suffix: name for name, format in PICTURE_FORMATS.items() for suffix in format.suffixes
}


WRITTEN_SUFFIXES = {
    suffix: name for name, format in PICTURE_FORMATS.items() if format.modes for suffix in format.suffixes
}


PILLOW_FAILURES = (OSError, SyntaxError, ValueError, EOFError, RuntimeError, LookupError, TypeError, struct.error)


def open_picture(file: IO[bytes]) -> ImageFile.ImageFile | None:
    """Read the header. `Image.open` would refuse a 200-megapixel photo, by a limit that is the whole process's."""
    signature = file.read(16)
    for name, format in PICTURE_FORMATS.items():
        try:
            import_module(f"PIL.{format.plugin}ImagePlugin")
            factory, accepts = Image.OPEN[name]
            if accepts is None or accepts(signature) is True:
                file.seek(0)
                return factory(file, "")
        except (
            ImportError,
            SyntaxError,
            IndexError,
            TypeError,
            struct.error,
        ):  # "not this format", as Image.open has it
            continue
    return None
