"""Warps chroma by the move that luma takes. OpenCV needs twice as long for it, and maps of chroma's own."""

import struct
from dataclasses import dataclass
from functools import reduce

import numpy as np

from visoc.base.arrays import Array, DType, address
from visoc.simd import Pointer, Var, Vec, concat, f32, host_target, i32, index, iota, link, loop, round_half_even, when
from visoc.tensor.tiles import overlapping
from visoc.tensor.transfer import widest
from visoc.vision.planes import Chroma

_FAR = float(1 << 20)  # past every picture, and near enough to round
_NUMBERS = struct.Struct("11f")  # a 3x3 matrix, and the padding of two channels


def _words(size: int) -> DType:
    return np.dtype(f"u{size}")


@dataclass(frozen=True)
class _Warp:
    """Places come from the matrix, or with `mapped` from maps of luma that cover each chroma sample whole.

    The source's memory has at least two rows and two columns.
    """

    dtype: DType
    channels: int
    lanes: int
    grid: tuple[int, int, float, float]
    mapped: bool
    border: str
    nearest: bool

    def emit(
        self,
        source: Pointer,
        source_stride: Vec,
        source_width: Vec,
        source_height: Vec,
        out: Pointer,
        stride: Vec,
        width: Vec,
        height: Vec,
        numbers: Pointer,
        xs: Pointer,
        ys: Pointer,
    ) -> None:
        *matrix, first_pad, second_pad = numbers.view(f32).load(0, 11).split(1)
        pads = [pad.splat(self.lanes) for pad in (first_pad, second_pad)[: self.channels]]
        lengths = source_width.to(f32), source_height.to(f32)
        for row in loop(height):
            for column in overlapping(0, width, width, self.lanes):
                if self.mapped:
                    places = [
                        self._from_map(each.view(f32), axis, column, row, width) for axis, each in enumerate((xs, ys))
                    ]
                else:
                    across = (iota(self.lanes) + column.to(i32)).to(f32)
                    x, y, w = (across * matrix[k] + (row.to(f32) * matrix[k + 1] + matrix[k + 2]) for k in (0, 3, 6))
                    places = [x * (share := 1.0 / w), y * share]
                places = [place.clip(-_FAR, _FAR) for place in places]
                if self.nearest:
                    places = [round_half_even(place).to(f32) for place in places]
                pairs = list(zip(places, lengths, strict=True))
                x, y = (self._inside(*pair) for pair in pairs)
                if self.border == "constant":
                    shares = [(1.0 - abs(place - near)).max(0.0) for place, near in zip(places, (x, y), strict=True)]
                    shown, result = shares[0] * shares[1], Var(self._pack(pads))
                    with when((shown > 0.0).any()):
                        values = self._sample(source, source_stride, x, y, lengths)
                        result.value = self._pack(
                            [pad + (v - pad) * shown for v, pad in zip(values, pads, strict=True)]
                        )
                    packed = result.value
                else:
                    packed = self._pack(self._sample(source, source_stride, x, y, lengths))
                (out + row * stride).view(packed.dtype).store(column, packed)

    def _from_map(self, places: Pointer, axis: int, column: Vec, row: Vec, width: Vec) -> Vec:
        across, down, left, _ = self.grid
        rows = (places.load(((row * down + k) * width + column) * across, self.lanes * across) for k in range(down))
        sums = reduce(Vec.__add__, rows)
        mean = (sums[0::2] + sums[1::2]) * (0.5 / down) if left else sums[::across] * (1 / down)
        return (mean - self.grid[2 + axis]) * (1 / self.grid[axis])

    def _inside(self, place: Vec, length: Vec) -> Vec:
        """The place within the picture that the border repeats."""
        if self.border.startswith("reflect"):
            margin = 0.5 if self.border == "reflect" else 0.0
            period = ((length - 1.0 + 2 * margin) * 2.0).max(1.0)
            place += margin
            place = abs(place - round_half_even(place / period).to(f32) * period) - margin
        return place.clip(0.0, length - 1.0)

    def _sample(self, source: Pointer, stride: Vec, x: Vec, y: Vec, lengths: tuple[Vec, Vec]) -> list[Vec]:
        left, top = (place.min((length - 2.0).max(0.0)).to(i32) for place, length in zip((x, y), lengths, strict=True))
        across, down = x - left.to(f32), y - top.to(f32)
        size, bits = self.channels * self.dtype.itemsize, 8 * self.dtype.itemsize
        offsets = [index(offset) for offset in (top * stride.to(i32) + left * size).split(1)]
        rows = []
        for start in (source, source + stride):
            both = concat([(start + offset).view(_words(2 * size))[0] for offset in offsets])  # two neighbours
            taps = [((both >> bits * k).to(i32) & (1 << bits) - 1).to(f32) for k in range(2 * self.channels)]
            rows.append([a + (b - a) * across for a, b in zip(taps, taps[self.channels :], strict=False)])
        return [upper + (lower - upper) * down for upper, lower in zip(*rows, strict=True)]

    def _pack(self, values: list[Vec]) -> Vec:
        fields = (round_half_even(value) << 8 * self.dtype.itemsize * k for k, value in enumerate(values))
        return reduce(Vec.__add__, fields).to(_words(self.channels * self.dtype.itemsize))


def warp_chroma(
    source: Array,
    out: Array,
    chroma: Chroma,
    move: Array | tuple[Array, Array],
    border: str,
    pads: list[int],
    nearest: bool,
) -> Array:
    """`move` takes the result's pixels to the source's: a 3x3 matrix, or contiguous float32 maps of x and y."""
    height, width = source.shape[:2]
    if min(height, width) < 2 or not source[0].flags.c_contiguous or abs(source.strides[0]) * height >= 1 << 31:
        source = np.ascontiguousarray(np.pad(source, [(0, 1), (0, 1), (0, 0)][: source.ndim]))
    if isinstance(move, tuple):
        spare = [(0, -length % step) for length, step in zip(move[0].shape, (chroma.down, chroma.across), strict=True)]
        if any(after for _, after in spare):
            move = tuple(np.pad(each, spare, "edge") for each in move)  # type: ignore[assignment]
        matrix, maps = np.eye(3), [address(each) for each in move]
    else:
        matrix, maps = np.linalg.solve(chroma.to_pixels(), move @ chroma.to_pixels()), [0, 0]
        matrix /= abs(matrix).max() or 1  # its scale means nothing, and float32 must hold it
    target = host_target()
    lanes = widest(out.shape[1], target.lanes)
    kernel = _Warp(source.dtype, len(pads), lanes, chroma[:4], isinstance(move, tuple), border, nearest)
    planes = address(source), source.strides[0], width, height, address(out), out.strides[0], *out.shape[1::-1]
    link(kernel, target).call(*planes, _NUMBERS.pack(*matrix.flat, pads[0], pads[-1]), *maps)
    return out
