"""Boxes and captions, drawn straight on a frame's planes in its own colours."""

import colorsys
from functools import lru_cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from visoc.base.arrays import Array, ceil_div
from visoc.image.frame import Frame
from visoc.image.padding import color_codes

Color = tuple[int, int, int]

_INK: Color = (16, 16, 16)
_GOLDEN_RATIO = 0.618033988749895
_LONGEST_CAPTION = 120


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


class Canvas:
    """Draws on a writable frame. Lines and text scale with its size, and all is clipped to it."""

    def __init__(self, frame: Frame) -> None:
        self._frame, self._components = frame, frame.components()
        # Even sizes and corners keep the edges of subsampled chroma sharp.
        self._thickness = max(1, round(min(frame.size) / 540)) * 2
        self.line_height = max(7, round(min(frame.size) / 60)) * 2

    def _paint(self, x1: int, y1: int, x2: int, y2: int, color: Color, ink: Array | None = None) -> None:
        frame = self._frame
        parts = self._components, frame.pixel_format.components, color_codes(color, frame), color_codes(_INK, frame)
        for samples, part, paper, pen in zip(*parts, strict=True):
            rows = slice(max(y1, 0) // part.down, ceil_div(max(y2, 0), part.down))
            area = samples[rows, max(x1, 0) // part.across : ceil_div(max(x2, 0), part.across)]
            if ink is None:
                area[...] = paper << part.shift
            else:
                shades = np.rint(np.linspace(paper, pen, 256)).astype(samples.dtype) << part.shift
                area[...] = shades[ink[:: part.down, :: part.across][: area.shape[0], : area.shape[1]]]

    def caption(self, text: str, x: int, y: int, color: Color) -> None:
        """Dark text on `color`, with its top left corner at (x, y) or as near as fits."""
        ink = np.hstack([_coverage(word, self.line_height) for word in text[:_LONGEST_CAPTION].split() or [""]])
        x = max(0, min(x, self._frame.size[0] - ink.shape[1])) & -2
        y = max(0, min(y, self._frame.size[1] - ink.shape[0])) & -2
        self._paint(x, y, x + ink.shape[1], y + ink.shape[0], color, ink)

    def box(self, box: Array, color: Color) -> None:
        x1, y1, x2, y2 = (round(float(edge) / 2) * 2 for edge in box)
        line = self._thickness
        for side in (
            (x1, y1, x2, y1 + line),
            (x1, y2 - line, x2, y2),
            (x1, y1, x1 + line, y2),
            (x2 - line, y1, x2, y2),
        ):
            self._paint(*side, color)

    def dot(self, point: Array, color: Color) -> None:
        x, y = (round(float(place) / 2) * 2 for place in point)
        self._paint(x - self._thickness, y - self._thickness, x + self._thickness, y + self._thickness, color)
