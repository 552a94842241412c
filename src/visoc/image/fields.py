"""Unpacking and packing the samples that are fields of 16-bit words."""

from visoc.image.formats import Component
from visoc.simd import Vec, i16, multiply_high, u16


def change_depth(value: Vec, bits: int, new_bits: int) -> Vec:
    """For uint16 at full range. Fewer bits widen by repeating, and more round to nearest."""
    if new_bits < bits:
        halved = int(bits == 16)  # to stay positive as int16
        gain = round((2**new_bits - 1) / (2**bits - 1) * 2 ** (15 + halved))
        rounded = multiply_high((value >> halved).view(i16), gain).view(u16)
        return rounded.min(2**new_bits - 1) if halved else rounded
    whole, rest = divmod(new_bits, bits)
    if rest and (whole + 1) * bits <= 16:
        return value * sum(1 << bits * k for k in range(whole + 1)) >> bits - rest
    repeated = value * (sum(1 << bits * k for k in range(whole)) << rest)
    return repeated | (value >> bits - rest) if rest else repeated


def unpack(words: Vec, part: Component) -> Vec:
    """The component at its `depth`, from uint16 that hold it."""
    return change_depth(words >> part.shift & 2**part.bits - 1, part.bits, part.depth)


def pack(value: Vec, part: Component) -> Vec:
    return change_depth(value, part.depth, part.bits) << part.shift
