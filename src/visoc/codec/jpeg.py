"""JPEG without a detour through RGB.

FFmpeg gives the planes as they are stored. Pillow's libjpeg is the quicker at a reduced size and at encoding.
"""

from fractions import Fraction

import av
import numpy as np
from PIL import Image, JpegImagePlugin

from visoc.base.limits import MAX_PIXELS
from visoc.codec.decoder import padded_packet
from visoc.codec.presentation import Presenter
from visoc.image.convert import convert
from visoc.image.frame import Frame
from visoc.image.pyav import from_av

_COLOR = "bt601-full"
_FORMATS = {(1, 1): "yuvj444p", (2, 1): "yuvj422p", (1, 2): "yuvj440p", (2, 2): "yuvj420p"}
_END = b"\xff\xd9"
_FLIPPED_BY_FFMPEG = (b"Intel(R) JPEG Library", b"Metasoft MJPEG Codec")  # comments that it takes for a camera's quirk


def _decode(data: bytes) -> tuple[av.VideoCodecContext, av.VideoFrame | None]:
    context = av.CodecContext.create("mjpeg", "r")
    context.thread_count, context.options = 1, {"err_detect": "explode", "max_pixels": str(MAX_PIXELS)}
    try:
        return context, next(iter(context.decode(padded_packet(data))), None)
    except av.FFmpegError:
        return context, None


def stored_planes(header: JpegImagePlugin.JpegImageFile, data: bytes, scan_start: int) -> Frame | None:
    """None for all that is unusual or damaged, which Pillow then reads or explains."""
    grids = [(across, down) for _, across, down, _ in header.layer]
    if grids[1:] != [(1, 1)] * 2 or grids[0] not in _FORMATS or data.rfind(_END) < scan_start:
        return None
    if header.info.get("adobe_transform") == 0 or header.info.get("comment", b"").startswith(_FLIPPED_BY_FFMPEG):
        return None
    picture = _decode(data)[1]
    if not picture or (picture.format.name, picture.width, picture.height) != (_FORMATS[grids[0]], *header.size):
        return None
    return from_av(picture).retag(_COLOR, "center", None)


def deep_jpeg(data: bytes) -> Frame | None:
    """A JPEG of more than 8 bits, which Pillow does not read."""
    context, picture = _decode(data)
    if not picture or picture.format.components[0].bits <= 8:
        return None
    context.sample_aspect_ratio = Fraction(1)  # a photo's densities are about printing
    return Presenter(context, None, as_stored=False)(picture, None)


def for_jpeg(frame: Frame) -> tuple[Image.Image, str]:
    """A picture for Pillow's encoder, and the subsampling to store it with."""
    layout = frame.pixel_format
    if layout.model == "gray":
        return Image.fromarray(frame.to_array("gray")), "4:2:0"
    if layout.model == "rgb":  # Pillow views four bytes to a pixel, and would copy three
        pixels = np.ascontiguousarray(frame.to_array("rgb0"))
        return Image.frombuffer("RGBX", frame.size, pixels, "raw", "RGBX", 0, 1), "4:2:0"
    planes = convert(frame, "yuv444p", color=_COLOR).planes
    subsampling = {(2, 2): "4:2:0", (2, 1): "4:2:2"}.get(layout.subsampling, "4:4:4")
    return Image.merge("YCbCr", [Image.fromarray(plane) for plane in planes]), subsampling
