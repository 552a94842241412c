"""Kernels that move a plane's samples without changing them. A sample is `size` bytes."""

from dataclasses import dataclass

from visoc.image.blocks import Span, fill_row
from visoc.image.job import Planes
from visoc.simd import Pointer, Vec, i32, index, leave, loop, select, target, u8, u16, u32, when
from visoc.tensor.tiles import overlapping

BORDERS = ("constant", "replicate", "reflect", "reflect-101")
_STRIP = 64  # columns that are transposed together, so that every cache line is used up while it is near


@dataclass(frozen=True)
class Mirror:
    size: int

    def emit(self, planes: Pointer, width: Vec, height: Vec) -> None:
        rows, size = Planes(planes), self.size
        for side in (4 * target().lanes, 1):
            with when(width >= side):
                order = [sample * size + k for sample in reversed(range(side)) for k in range(size)]
                for y in loop(height):
                    source, destination = rows.row(0, y), rows.row(1, y)
                    for x in overlapping(0, width, width, side):
                        block = source.load((width - side - x) * size, side * size)
                        destination[x * size] = block.take(order)
                leave()


@dataclass(frozen=True)
class Transpose:
    """`width` and `height` are the source's."""

    size: int

    def _turn(self, lines: list[Vec]) -> list[Vec]:
        side, size = len(lines), self.size
        if size == 3:  # by way of four bytes
            lines = [line.take(min(k // 4 * 3 + k % 4, 3 * side - 1) for k in range(4 * side)) for line in lines]
        lines = [line.view({1: u8, 2: u16}.get(size, u32)) for line in lines]
        halves = [[start + k // 2 + k % 2 * side for k in range(side)] for start in (0, side // 2)]
        for _ in range(side.bit_length() - 1):  # that many perfect shuffles are a transposition
            lines = [lines[k].take(half, lines[k + side // 2]) for k in range(side // 2) for half in halves]
        lines = [line.view(u8) for line in lines]
        return [line.take(k for k in range(4 * side) if k % 4 < 3) for line in lines] if size == 3 else lines

    def emit(self, planes: Pointer, width: Vec, height: Vec) -> None:
        rows, size = Planes(planes), self.size
        (source, stride), (destination, new_stride) = ((rows.row(k, 0), rows.stride(k)) for k in (0, 1))
        for side in (16 if size == 1 else 8, 1):
            with when(width.min(height) >= side):
                for strip in loop(0, width, _STRIP):
                    for y in overlapping(0, height, height, side):
                        for x in overlapping(strip, (strip + _STRIP).min(width), width, side):
                            lines = [source.load((y + k) * stride + x * size, side * size) for k in range(side)]
                            for k, line in enumerate(self._turn(lines) if side > 1 else lines):
                                destination[(x + k) * new_stride + y * size] = line
                leave()


@dataclass(frozen=True)
class Border:
    """Copies a plane to (`left`, `top`) of a larger one, and fills the rest."""

    size: int
    mode: str

    def _inside(self, position: Vec, length: Vec) -> Vec:
        if self.mode == "replicate":
            return position.clip(0, length - 1)
        repeats = int(self.mode == "reflect")  # whether the edge itself is seen in the mirror
        period = ((length - 1 + repeats) * 2).max(1)
        phase = index(select(position < 0, -position - repeats, position).to(i32) % period.to(i32))
        return phase.min(period - repeats - phase)

    def emit(
        self,
        planes: Pointer,
        width: Vec,
        height: Vec,
        left: Vec,
        top: Vec,
        new_width: Vec,
        new_height: Vec,
        pad: Pointer,
    ) -> None:
        rows, size = Planes(planes), self.size
        for y in loop(new_height):
            row, sides = rows.row(1, y), [(index(0), left), (left + width, new_width)]
            if self.mode == "constant":
                shown = (y >= top) & (y < top + height)
                with when(shown):
                    (row + left * size).copy_from(rows.row(0, y - top), width * size)
                for start, end in ((index(0), select(shown, left, left + width)), sides[1]):
                    fill_row(Span(row + start * size, size), end - start, pad)
                continue
            source = rows.row(0, self._inside(y - top, height))
            (row + left * size).copy_from(source, width * size)
            for start, end in sides:
                for x in loop(start, end):
                    row[x * size] = source.load(self._inside(x - left, width) * size, size)
