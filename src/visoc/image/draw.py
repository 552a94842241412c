"""Boxes and captions, drawn straight on a frame's planes in its own colours."""

import colorsys
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from visoc.base.arrays import Array, DType
from visoc.image.frame import Frame
from visoc.image.padding import color_codes

Color = tuple[int, int, int]

_INK: Color = (16, 16, 16)
_GOLDEN_RATIO = 0.618033988749895
_LONGEST_CAPTION = 120


@lru_cache(maxsize=1024)
def class_color(number: int) -> Color:
    """A bright colour that differs clearly from its neighbours'."""
    red, green, blue = colorsys.hsv_to_rgb((0.33 + number * _GOLDEN_RATIO) % 1, 0.7, 1)
    return round(red * 255), round(green * 255), round(blue * 255)


@lru_cache(maxsize=16)
def _font(height: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(height * 0.75)


@lru_cache(maxsize=2048)
def _coverage(word: str, height: int) -> Array:
    """How much ink each pixel of a word has. Words repeat from frame to frame, where whole captions do not."""
    font, margin = _font(height), height // 8
    mask = Image.new("L", (int(font.getlength(word)) + 2 * margin + 1, height))
    ImageDraw.Draw(mask).text((margin, height / 2), word, 255, font, anchor="lm")
    return np.asarray(mask)


@lru_cache(maxsize=1024)
def _shades(paper: int, pen: int, shift: int, dtype: DType) -> Array:
    """The sample for each amount of ink."""
    return np.asarray(np.rint(np.linspace(paper, pen, 256)) * 2**shift, dtype)


class Canvas:
    """Draws on a writable frame. Lines and text scale with its size, and all is clipped to it."""

    def __init__(self, frame: Frame) -> None:
        self._frame, self._pens = frame, color_codes(_INK, frame)
        self._parts = list(zip(frame.components(), frame.pixel_format.components, strict=True))
        # Even sizes and corners keep the edges of subsampled chroma sharp.
        self._thickness = max(1, round(min(frame.size) / 540)) * 2
        self.line_height = max(7, round(min(frame.size) / 60)) * 2

    def _fill(self, regions: Sequence[Sequence[int]], color: Color) -> None:
        """Their corners are even."""
        regions = [[edge if edge > 0 else 0 for edge in region] for region in regions]
        for (samples, part), code in zip(self._parts, color_codes(color, self._frame), strict=True):
            across, down, sample = part.across, part.down, code << part.shift
            for x1, y1, x2, y2 in regions:
                samples[y1 // down : y2 // down, x1 // across : x2 // across].fill(sample)

    def caption(self, text: str, x: int, y: int, color: Color) -> None:
        """Dark text on `color`, with its top left corner at (x, y) or as near as fits."""
        ink = np.concatenate([_coverage(word, self.line_height) for word in text[:_LONGEST_CAPTION].split() or [""]], 1)
        (width, height), papers = self._frame.size, color_codes(color, self._frame)
        x, y = max(0, min(x, width - ink.shape[1])) & -2, max(0, min(y, height - ink.shape[0])) & -2
        for (samples, part), paper, pen in zip(self._parts, papers, self._pens, strict=True):
            own = ink[: height - y : part.down, : width - x : part.across]
            area = samples[y // part.down :, x // part.across :][: own.shape[0], : own.shape[1]]
            area[...] = _shades(paper, pen, part.shift, samples.dtype).take(own)

    def box(self, box: Array, color: Color) -> None:
        (x1, y1, x2, y2), line = [round(edge / 2) * 2 for edge in box.tolist()], self._thickness
        self._fill(
            [(x1, y1, x2, y1 + line), (x1, y2 - line, x2, y2), (x1, y1, x1 + line, y2), (x2 - line, y1, x2, y2)], color
        )

    def dot(self, point: Array, color: Color) -> None:
        (x, y), reach = [round(place / 2) * 2 for place in point.tolist()], self._thickness
        self._fill([(x - reach, y - reach, x + reach, y + reach)], color)
