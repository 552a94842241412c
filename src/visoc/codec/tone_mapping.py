"""High dynamic range (HLG and PQ, in BT.2020's colours) to the BT.709 video that models were trained on.

Each channel goes to display light, with HDR's reference white at 1, and through the shoulder `x / sqrt(1 + x * x)`.
It then changes primaries, is clipped, and is encoded for a display of gamma 2.4.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import Chebyshev

from visoc.base.arrays import Array, address, ceil_div
from visoc.image.color import code_matrix, color_matrix
from visoc.image.convert import convert
from visoc.image.frame import Frame
from visoc.simd import Pointer, Vec, const, f32, i32, link, loop, round_half_even, target, u8, u16
from visoc.simd.functions import sqrt

HDR_TRANSFERS = {16: "PQ", 18: "HLG"}  # by FFmpeg's numbers
_REFERENCE_WHITE, _HLG_PEAK = 203, 1000  # nits, from ITU-R BT.2408
_BT2020_TO_BT709 = ((1.6605, -0.5876, -0.0728), (-0.1246, 1.1329, -0.0083), (-0.0182, -0.1006, 1.1187))
_RESULT_COLOR = "bt709-limited"
_MOST_LANES = 16


def _pq_nits(signal: Array) -> Array:
    power = signal ** (32 / 2523)
    return np.asarray(10_000 * (np.maximum(power - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * power)) ** (8192 / 1305))


def _hlg_nits(signal: Array) -> Array:
    """With the system gamma on each channel, as BT.2100 allows of displays."""
    scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    return np.asarray(_HLG_PEAK * scene**1.2)


def _series(function: Callable[[Array], Array], degree: int) -> list[float]:
    """Powers of `2 x - 1`, highest first, that follow `function` from 0 to 1. Rounded, so that all machines agree."""
    powers = np.polynomial.chebyshev.cheb2poly(Chebyshev.interpolate(function, degree, (0, 1)).coef)
    return [round(float(value), 6) for value in powers[::-1]]


def _evaluate(series: Sequence[float], x: Vec) -> Vec:
    centred = x * 2.0 - 1.0
    total = const(series[0], f32, x.lanes)
    for coefficient in series[1:]:
        total = total * centred + coefficient
    return total


def _transform(matrix: Sequence[Sequence[float]] | Array, values: Sequence[Vec]) -> list[Vec]:
    """A fourth column is the offset."""
    rows = np.round(np.asarray(matrix), 9).tolist()
    sums = [values[0] * row[0] + values[1] * row[1] + values[2] * row[2] for row in rows]
    return [total + row[3] if len(row) > 3 else total for total, row in zip(sums, rows, strict=True)]


@dataclass(frozen=True)
class ToneMap:
    """From three planes of 10-bit YUV to three of 8 bits. Each has `count` samples, a multiple of the lanes."""

    transfer: int
    color: str

    def _root_of_light(self, signal: Array) -> Array:
        """Its square root is what a polynomial can follow into the blacks."""
        light = (_pq_nits if HDR_TRANSFERS[self.transfer] == "PQ" else _hlg_nits)(signal) / _REFERENCE_WHITE
        return np.asarray(np.sqrt(light / np.hypot(1, light)))

    def emit(self, source: Pointer, out: Pointer, count: Vec) -> None:
        lanes = target().lanes
        to_signal = color_matrix("yuv", "rgb", self.color) @ code_matrix("yuv", 10, self.color) / 255
        to_result = color_matrix("rgb", "yuv", _RESULT_COLOR) * (255, 255, 255, 1)
        decoding, encoding = _series(self._root_of_light, 13), _series(lambda root: root ** (2 / 2.4), 7)
        for first in loop(0, count, lanes):
            codes = [source.view(u16).load(count * plane + first, lanes).to(i32).to(f32) for plane in range(3)]
            roots = [_evaluate(decoding, signal.clip(0.0, 1.0)) for signal in _transform(to_signal, codes)]
            lights = _transform(_BT2020_TO_BT709, [root * root for root in roots])
            signals = [_evaluate(encoding, sqrt(light.clip(0.0, 1.0))) for light in lights]
            for plane, level in enumerate(_transform(to_result, signals)):
                out[count * plane + first] = round_half_even(level).to(u8)


class ToneMapper:
    """It keeps its working planes from frame to frame."""

    def __init__(self) -> None:
        self._size = (0, 0)

    def _prepare(self, width: int, height: int) -> None:
        self._size, self._count = (width, height), ceil_div(width * height, _MOST_LANES) * _MOST_LANES
        self._deep, self._mapped = (
            Frame([plane[: width * height].reshape(height, width) for plane in np.zeros((3, self._count), kind)], name)
            for kind, name in ((u16, "yuv444p10le"), (u8, "yuv444p"))
        )

    def __call__(self, frame: Frame, transfer: int) -> Frame:
        if frame.size != self._size:
            self._prepare(*frame.size)
        color = frame.color or "bt2020-full"
        deep = convert(frame, "yuv444p10le", color=color, out=self._deep)
        link(ToneMap(transfer, color)).call(address(deep.planes[0]), address(self._mapped.planes[0]), self._count)
        format = "yuv420p" if frame.pixel_format.subsampling == (2, 2) else "yuv444p"
        return convert(self._mapped.retag(_RESULT_COLOR, frame.siting, frame.time), format)
