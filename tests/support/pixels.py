"""Every pixel format's bytes, read from its name, and what converting between them means, in NumPy."""

import re

import numpy as np

import visoc
from support.guards import guarded
from support.images import LUMA, to_rgb

_SEMI_PLANAR = {"nv12": "420uv", "nv21": "420vu", "nv16": "422uv", "nv61": "422vu", "nv24": "444uv", "nv42": "444vu"}
_SEMI_PLANAR |= {"p010le": "420uv", "p210le": "422uv", "p410le": "444uv"}
_GRIDS = {"420": (2, 2), "422": (2, 1), "440": (1, 2), "444": (1, 1)}
PAIRS = ["yuyv422", "yvyu422", "uyvy422", "vyuy422"]
WORDS = [f"{o}{w}le" for o in ("rgb", "bgr") for w in (565, 555, 444)]
WORDS += [f"{o}{w}le" for o in ("argb", "abgr") for w in (4444, 1555)]
BYTES = ["rgb24", "bgr24", "rgba", "bgra", "argb", "abgr", "rgb0", "bgr0", "0rgb", "0bgr"]
YUV = [*(f"yuv{grid}p{deep}" for grid in _GRIDS for deep in ("", "10le")), *_SEMI_PLANAR, *PAIRS]
ALL = [*YUV, *BYTES, *WORDS, "gbrp", "gray", "gray10le", "gray16le"]


def grid(format):
    return _GRIDS[re.search(r"4\d\d", _SEMI_PLANAR.get(format, format))[0]] if format in YUV else (1, 1)


def bits(format):
    """Of R, G, B or Y, Cb, Cr, and then alpha."""
    if format in WORDS:
        widths = dict(zip(*re.match(r"(\D+)(\d+)", format).groups(), strict=True))
        return [int(widths[name]) for name in "rgba" if name in widths]
    count = 1 if format.startswith("gray") else 3 + ("a" in format)
    return [16 if format.endswith("16le") else 10 if format.endswith("10le") else 8] * count


def noise(random, format, size):
    (width, height), (across, down) = size, grid(format)
    shapes = [(height, width)] + [(-(-height // down), -(-width // across))] * 3
    # The extremes are likelier than the rest, since they overflow first.
    return [
        random.integers(-(2**n) // 8, 2**n * 9 // 8 + 1, shape).clip(0, 2**n - 1)
        for n, shape in zip(bits(format), shapes, strict=False)
    ]


def planes_of(format, channels):
    named = dict(zip("yuv" if format in YUV else "rgba", channels, strict=False))
    if format in WORDS:
        word = 0
        for name, width in zip(*re.match(r"(\D+)(\d+)", format).groups(), strict=True):
            word = word << int(width) | named[name]
        planes = [word]
    elif format in BYTES:
        planes = [np.stack([named.get(name, np.full_like(channels[0], 255)) for name in format.removesuffix("24")], -1)]
    elif format in PAIRS:
        luma = np.pad(channels[0], ((0, 0), (0, channels[0].shape[1] % 2)), "edge")
        lumas = iter([luma[:, 0::2], luma[:, 1::2]])
        planes = [
            np.stack([next(lumas) if name == "y" else named[name] for name in format[:4]], -1).reshape(len(luma), -1, 2)
        ]
    elif format in _SEMI_PLANAR:
        planes = [named["y"], np.stack([named[name] for name in _SEMI_PLANAR[format][3:]], -1)]
    else:
        planes = [named[name] for name in "gbr"] if format == "gbrp" else channels
    return [
        (plane << 6 * format.startswith("p")).astype(np.uint16 if format.endswith("le") else np.uint8)
        for plane in planes
    ]


def frame_of(format, channels, side="end", **tags):
    """Between guard pages."""
    planes = [guarded(plane, side) for plane in planes_of(format, channels)]
    return visoc.Frame(planes, format, width=channels[0].shape[1], **tags)


def blank(format, size, side="end"):
    return frame_of(format, noise(np.random.default_rng(1), format, size), side)


def channels_of(frame):
    """The inverse of `frame_of`."""
    format, planes = frame.format, [plane.astype(int) >> 6 * frame.format.startswith("p") for plane in frame.planes]
    if format in WORDS:
        named, word = {}, planes[0]
        for name, width in reversed(list(zip(*re.match(r"(\D+)(\d+)", format).groups(), strict=True))):
            named[name], word = word % 2 ** int(width), word >> int(width)
        return [named[name] for name in "rgba" if name in named]
    if format in BYTES:
        return [planes[0][..., format.index(name)] for name in "rgba" if name in format]
    if format in PAIRS:
        row = planes[0].reshape(len(planes[0]), -1)
        return [row[:, format.index("y") :: 2][:, : frame.size[0]], *(row[:, format.index(c) :: 4] for c in "uv")]
    if format in _SEMI_PLANAR:
        return [planes[0], *(planes[1][..., _SEMI_PLANAR[format][3:].index(name)] for name in "uv")]
    return [planes[k] for k in (2, 0, 1)] if format == "gbrp" else planes


def repeated(value, old, new):
    """`old` bits, repeated to fill `new`."""
    return sum(value << old * k for k in range(16)[: -(-new // old)]) >> -new % old


def _code_scale(format, channel, color):
    """`level = code * gain + offset`, for levels of 0 to 255."""
    depth = max(bits(format)[channel], 8)
    gain = 2 ** (8 - depth) if format in YUV and color.endswith("limited") else 255 / (2**depth - 1)
    return gain, 128 - gain * 2 ** (depth - 1) if format in YUV and channel else 0


def unpacked(format, channels):
    return [repeated(channel, n, max(n, 8)) for channel, n in zip(channels, bits(format), strict=True)]


def levels(format, codes, color):
    return [code * gain + offset for k, code in enumerate(codes) for gain, offset in [_code_scale(format, k, color)]]


def _resited(values, old, new, length, centered):
    """Along the first axis, from samples that cover `old` pixels to those that cover `new`."""
    if old == new:
        return values
    if old == 2:
        position = ((np.arange(length) - 0.5 * centered) / 2).clip(0, len(values) - 1)
        share = (position % 1)[:, None]
        return values[position.astype(int)] * (1 - share) + values[np.ceil(position).astype(int)] * share
    before, own, after = (values[(np.arange(0, length, 2) + k).clip(0, length - 1)] for k in (-1, 0, 1))
    return (own + after) / 2 if centered else (before + 2 * own + after) / 4


def to_yuv(rgb, color):
    matrix, span = color.split("-")
    kr, kb = LUMA[matrix]
    luma = rgb @ (kr, 1 - kr - kb, kb)
    black, luma_span, chroma_span = (16, 219, 224) if span == "limited" else (0, 255, 255)
    cb, cr = (rgb[..., 2] - luma) / (2 - 2 * kb), (rgb[..., 0] - luma) / (2 - 2 * kr)
    return np.stack([luma * luma_span / 255 + black, cb * chroma_span / 255 + 128, cr * chroma_span / 255 + 128], -1)


def real_conversion(source, channels, format, color, new_color, siting="left"):
    """Each channel of `format`, in its own integers but not rounded."""
    (height, width), result = channels[0].shape, []
    known = levels(source, unpacked(source, channels), color)
    for number, depth in enumerate(bits(format)):
        new_grid, parts = grid(format) if number else (1, 1), []
        for k, values in enumerate(known):
            across, down = grid(source) if k else (1, 1)
            values = _resited(values, down, new_grid[1], height, True)
            parts.append(_resited(values.T, across, new_grid[0], width, siting == "center").T)
        rgb = np.stack((parts * 3)[:3], -1)
        rgb = to_rgb(rgb, color) if source in YUV else rgb
        if number == 3:
            level = parts[3] if len(parts) == 4 else np.full((height, width), 255)
        elif format.startswith("gray"):
            level = to_yuv(rgb, f"{color.split('-')[0] if source in YUV else 'bt601'}-full")[..., 0]
        else:
            level = (to_yuv(rgb, new_color) if format in YUV else rgb)[..., number]
        gain, offset = _code_scale(format, number, new_color) if depth >= 8 else (255 / (2**depth - 1), 0)
        result.append(((level - offset) / gain).clip(0, 2**depth - 1))
    return result
