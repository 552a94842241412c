"""From a decoder's picture to the frame that a player would show."""

import math
from fractions import Fraction
from typing import NamedTuple

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from visoc.base.errors import MediaError
from visoc.codec.conform import at_full_chroma
from visoc.codec.tone_mapping import HDR_TRANSFERS, ToneMapper
from visoc.image.frame import Frame
from visoc.image.geometry import mirror, rotate
from visoc.image.pyav import color_of, color_range, from_av, viewable_format
from visoc.image.resize import resize

_MOST_ANAMORPHIC = 4  # a pixel's shape beyond this is a damaged header


class Orientation(NamedTuple):
    """What makes a picture upright: a clockwise turn, and then perhaps a mirror."""

    degrees: int = 0
    mirrored: bool = False

    def apply(self, frame: Frame) -> Frame:
        if not (self.degrees or self.mirrored):
            return frame
        across, down = frame.pixel_format.subsampling
        if frame.size[0] % across or frame.size[1] % down or (self.degrees % 180 and across != down):
            frame = at_full_chroma(frame)  # its chroma would not land on the new grid
        frame = rotate(frame, self.degrees) if self.degrees else frame
        return mirror(frame) if self.mirrored else frame


def _orientation(picture: av.VideoFrame) -> Orientation:
    """The display matrix takes (x, y) to (a x + c y, b x + d y). PyAV's `rotation` overlooks a mirror."""
    matrix = picture.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return Orientation()
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    mirrored = a * d < b * c
    return Orientation(round(math.atan2(b, -a if mirrored else a) / (math.pi / 2)) % 4 * 90, mirrored)


def _nearest_format(picture: av.VideoFrame) -> str:
    """One of ours that loses little. It is never the picture's own, which FFmpeg would hand back unchanged."""
    format = picture.format
    deep = format.components[0].bits > 8
    if format.is_rgb or format.has_palette or format.is_bayer:
        choices = ("rgb24", "bgr24")
    elif len(format.components) < 3:
        choices = ("gray16le", "gray10le") if deep else ("gray", "gray16le")
    else:
        grid = "420" if format.components[1].height < picture.height else "444"
        choices = (f"yuv{grid}p10le", "p410le") if deep else (f"yuv{grid}p", "nv24")
    return choices[choices[0] == format.name.replace("yuvj", "yuv")]


class Presenter:
    """Makes frames upright, with square pixels and in standard dynamic range, unless they are wanted `as_stored`.

    `aspect` is the shape of a pixel according to the container, which overrules the codec.
    """

    def __init__(self, context: av.VideoCodecContext, aspect: Fraction | None, as_stored: bool) -> None:
        self._from_jpeg, self._as_stored = context.name == "mjpeg", as_stored
        self._context, self._aspect = context, aspect if aspect != context.sample_aspect_ratio else None
        self._reformatter, self._tone_mapper = VideoReformatter(), ToneMapper()
        self._form: tuple[object, ...] = ()
        self.corrections: list[str] = []  # what is done to the frames, in words

    def _plan(self, picture: av.VideoFrame) -> None:
        self._color, self._viewable = color_of(picture, self._from_jpeg), viewable_format(picture) is not None
        first = from_av(picture if self._viewable else self._reformat(picture))
        self._like = first.retag(self._color, "center" if self._from_jpeg else "left", None)
        self._layouts = [(plane.shape, plane.strides[1:]) for plane in first.planes]
        self._orientation = Orientation() if self._as_stored else _orientation(picture)
        self._is_hdr = picture.color_trc in HDR_TRANSFERS and not self._as_stored
        self._square_width, aspect = 0, self._aspect or self._context.sample_aspect_ratio
        if aspect and not self._as_stored and 1 / _MOST_ANAMORPHIC <= aspect <= _MOST_ANAMORPHIC:
            width = round(picture.width * float(aspect) / 2) * 2
            self._square_width = width if abs(width - picture.width) > 1 else 0
        done = {
            f"tone-mapped from {HDR_TRANSFERS.get(picture.color_trc)}": self._is_hdr,
            f"stretched from {picture.width}x{picture.height}": self._square_width,
            f"turned {self._orientation.degrees} degrees clockwise": self._orientation.degrees,
            "mirrored": self._orientation.mirrored,
        }
        self.corrections[:] = [words for words, applies in done.items() if applies]

    def _reformat(self, picture: av.VideoFrame) -> av.VideoFrame:
        levels = color_range(self._color)
        try:
            return self._reformatter.reformat(
                picture, format=_nearest_format(picture), src_color_range=levels, dst_color_range=levels, threads=1
            )
        except av.FFmpegError:
            raise MediaError(f"frames in the pixel format {picture.format.name} cannot be converted") from None

    def _view(self, picture: av.VideoFrame, time: float | None) -> Frame:
        """`from_av` for a picture of a known form. It takes a fifth of the time, which shows beside a small frame's."""
        planes = []
        for plane, (shape, steps) in zip(picture.planes, self._layouts, strict=True):
            view = np.ndarray(shape, self._like.pixel_format.dtype, plane, 0, (plane.line_size, *steps))  # type: ignore[arg-type]
            view.setflags(write=False)
            planes.append(view)
        frame = self._like.adopt(tuple(planes), self._like.size)
        frame.time = time
        return frame

    def __call__(self, picture: av.VideoFrame, time: float | None) -> Frame:
        """Unless it needs work, the frame is a read-only view of the picture."""
        transfer = picture.color_trc
        form = picture.format.name, picture.width, picture.height, picture.colorspace, picture.color_range, transfer
        if form != self._form:
            self._plan(picture)
            self._form = form
        frame = self._view(picture if self._viewable else self._reformat(picture), time)
        if not self.corrections:
            return frame
        if self._is_hdr:
            frame = self._tone_mapper(frame, transfer)
        if self._square_width:
            frame = resize(frame, (self._square_width, frame.size[1]), "cubic-aa")
        return self._orientation.apply(frame)
