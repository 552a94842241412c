"""Taking a block of a row apart into channels, and putting channels together.

With shuffles that cross a whole wide register, each result is picked directly. Elsewhere the code keeps to plain
interleavings, for which LLVM knows the best instructions.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from visoc.image.formats import Component
from visoc.simd import Pointer, Vec, concat, const, in_order, interleave, rearrange, target, u32


def _shuffles_freely() -> bool:
    return target().window == 4 * target().lanes > 16


class Block:
    """Some elements, both as one vector and as registers. LLVM drops whichever is not used."""

    def __init__(self, whole: Vec, source: Pointer | None = None) -> None:
        self.whole, size = whole, 4 * target().lanes // whole.dtype.itemsize
        if whole.lanes < size:
            self.registers = [concat([whole] * (size // whole.lanes))]
        else:
            self.registers = (
                [source.load(at, size) for at in range(0, whole.lanes, size)] if source else whole.split(size)
            )

    @cached_property
    def every_fourth(self) -> list[Vec]:
        """Four registers, as the elements from each start. All but the last shuffles stay within 16 bytes."""
        size, words, run = self.registers[0].lanes, target().lanes, 16 // self.whole.dtype.itemsize
        quarters = [at + k for at in range(0, size, run) for first in range(4) for k in range(first, run, 4)]
        # Marking each step keeps LLVM from merging them into something slower.
        lines = [in_order(register.take(quarters).view(u32)) for register in self.registers]
        zips = [[at + half + k // 2 + k % 2 * words for at in range(0, words, 4) for k in range(4)] for half in (0, 2)]
        for _ in range(2):
            lines = [in_order(lines[k].take(order, lines[k + 2])) for k in range(2) for order in zips]
        runs = [4 * k + register for register in range(4) for k in range(words // 4)]
        return [line.take(runs).view(self.whole.dtype) for line in lines]


class Channel(NamedTuple):
    """Some lanes of a block."""

    block: Block
    lanes: Sequence[int]

    def vector(self) -> Vec:
        registers, lanes = self.block.registers, self.lanes
        if target().lanes > 4 and len(registers) == 4 and lanes == range(self.block.whole.lanes)[lanes[0] :: 4]:
            return self.block.every_fourth[lanes[0]]
        if not _shuffles_freely() or len(registers) <= 2:
            return self.block.whole.take(lanes)
        return rearrange(registers, [*lanes, *lanes][: registers[0].lanes])[0][: len(lanes)]


def merge(channels: Mapping[Component, Channel], length: int) -> list[Vec]:
    """A plane's block of `length` bytes. Spare bytes are all ones, as an opaque alpha would be."""
    parts = sorted(channels, key=lambda part: (part.step, part.offset))
    item, blocks = parts[0].dtype.itemsize, dict.fromkeys(channel.block for channel in channels.values())
    size, step = 4 * target().lanes // item, parts[-1].step // item
    if step == 1:
        return [channels[parts[0]].vector()]
    one_source = len(blocks) == 1 and target().lanes > 4 and len(parts) > 2
    if one_source or (_shuffles_freely() and (step < 4 or parts[0].step < step)):
        registers, order = [const(0xFF, parts[0].dtype, size)], [k % size for k in range(length // item)]
        for block in blocks:
            for part in (part for part in parts if channels[part].block is block):
                lanes = [len(registers) * size + lane for lane in channels[part].lanes]
                order[part.offset // item :: part.step // item] = lanes
            registers += block.registers
        return rearrange(registers, order)
    by_offset = {part.offset // item: channels[part].vector() for part in parts}
    if parts[0].step < parts[-1].step:  # luma between Cb and Cr
        by_offset[1 - parts[0].offset], step = interleave([channels[part].vector() for part in parts[1:]]), 2
    spare = by_offset[parts[0].offset // item].like(0xFF)
    return [interleave([by_offset.get(k, spare) for k in range(step)])]
