"""The only code that names instructions. Each primitive ends with the portable form that defines it."""

from collections.abc import Iterator, Sequence

import numpy as np
from llvmlite import ir

from visoc.base.arrays import DType
from visoc.simd.context import builder, target
from visoc.simd.memory import Pointer, stack_array
from visoc.simd.vector import Vec, concat, const, f32, i8, i16, i32, i64, index, intrinsic, select, u8, u16

# Adding 1.5 * 2**23 leaves a float no fractional bits, so the hardware's own rounding does the work.
_ROUNDING_OFFSET = 12582912.0
_ROUNDING_OFFSET_BITS = 0x4B400000
_ROUNDING_LIMIT = float(2**22 - 1)


def _x86_bits(value: Vec) -> int:
    """The width of `value` if it fills an x86 register of this target, or else zero."""
    bits = value.lanes * value.dtype.itemsize * 8
    return bits if target().family == "x86" and bits in (128, 256, 512) and bits <= target().lanes * 32 else 0


def _x86_name(stem: str, bits: int) -> str:
    return {128: f"llvm.x86.sse2.{stem}.128", 256: f"llvm.x86.avx2.{stem}", 512: f"llvm.x86.avx512.{stem}.512"}[bits]


def dot2(total: Vec, a: Vec, b: Vec) -> Vec:
    """`total` plus the sums of neighbouring int16 products."""
    bits = _x86_bits(total)
    if bits >= 256 and target().byte_dot:
        return intrinsic(f"llvm.x86.avx512.vpdpwssd.{bits}", i32, total.lanes, total, a, b)
    if bits >= 256:
        name = "llvm.x86.avx2.pmadd.wd" if bits == 256 else "llvm.x86.avx512.pmaddw.d.512"
        return total + intrinsic(name, i32, total.lanes, a, b)
    products = a.to(i32) * b.to(i32)
    if target().family == "aarch64" and total.lanes == 4:
        return total + intrinsic("llvm.aarch64.neon.addp.v4i32", i32, 4, *products.split(4))
    return total + (products[0::2] + products[1::2])


def dot4(total: Vec, a: Vec, b: Vec) -> Vec:
    """`total` plus the sums of four neighbouring byte products. `b` is signed; nothing saturates."""
    if target().byte_dot == a.dtype.name:
        if bits := _x86_bits(total):
            return intrinsic(f"llvm.x86.avx512.vpdpbusd.{bits}", i32, total.lanes, total, a, b)
        if target().family == "aarch64" and total.lanes == 4:
            return intrinsic("llvm.aarch64.neon.sdot.v4i32.v16i8", i32, 4, total, b, a)
    left, right = a.view(u16 if a.dtype == u8 else i16), b.view(i16)
    total = dot2(total, (left << 8 >> 8).view(i16), right << 8 >> 8)
    return dot2(total, (left >> 8).view(i16), right >> 8)


def dot_pairs(a: Vec, b: Vec) -> Vec:
    """The sums of neighbouring products of uint8 and int8, which must fit in int16."""
    if bits := _x86_bits(a):
        name = "llvm.x86.avx2.pmadd.ub.sw" if bits == 256 else "llvm.x86.avx512.pmaddubs.w.512"
        return intrinsic(name, i16, a.lanes // 2, a, b)
    x, w = a.view(u16), b.view(i16)
    return (x & 0xFF).view(i16) * (w << 8 >> 8) + (x >> 8).view(i16) * (w >> 8)


def dot8(total: Vec, a: Sequence[Vec], b: Sequence[Vec]) -> Vec:
    """Two `dot4` of uint8 and int8. Each half of a lane adds its four products in 16 bits, so they must fit."""
    first, second = map(dot_pairs, a, b)
    return dot2(total, first + second, first.like(1))


def dot(total: Vec, a: Vec, b: Vec) -> Vec:
    """`total` plus the products of `a` and `b`, as many to a lane as their length implies."""
    depth = a.lanes // total.lanes
    return total + a.to(i32) * b.to(i32) if depth == 1 else {2: dot2, 4: dot4}[depth](total, a, b)


def in_order(value: Vec) -> Vec:
    """`value`, which is to be computed before any later one that is marked so. This costs no instruction.

    Left alone, LLVM finishes one sum of a tile before it starts the next, and spills the operands that they share.
    """
    constraint = {"x86": "=v,0", "aarch64": "=w,0", "arm": "=w,0"}.get(target().family)
    if not constraint:
        return value
    signature = ir.FunctionType(value.ir.type, [value.ir.type])
    return Vec(builder().asm(signature, "", constraint, [value.ir], side_effect=True), value.dtype, value.lanes)


def broadcast_groups(source: Pointer, count: int, depth: int) -> Iterator[Vec]:
    """`count` groups of `depth` elements, each repeated for every lane of a `dot`, loaded as they are asked for."""
    groups = source.view({2: i16, 4: i32}[depth * source.dtype.itemsize])
    # NEON multiplies by one lane of a register, where x86 broadcasts as it loads.
    per_load = 16 // groups.dtype.itemsize if target().family in ("aarch64", "arm") else 1
    for first in range(0, count, per_load):
        loaded = groups.load(first, 1 << (min(per_load, count - first) - 1).bit_length())
        for lane in range(min(per_load, count - first)):
            yield loaded[lane].splat(target().lanes).view(source.dtype)


def lookup(tables: Sequence[Vec], picks: Vec) -> Vec:
    """Bytes picked from one or two table registers, as uint16.

    Each run of `target().window` bytes of `picks` sees only the same run of each table. A pick below the
    window's size reads the first table, and the next ones the second. Picks are uint16 too: 0x8000 + index.
    """
    window, lanes, family = target().window, picks.lanes * 2, target().family
    indices = picks.view(u8)
    if family == "x86" and window == 64:
        if len(tables) == 1:
            picked = intrinsic("llvm.x86.avx512.permvar.qi.512", u8, 64, tables[0], indices)
        else:
            picked = intrinsic("llvm.x86.avx512.vpermi2var.qi.512", u8, 64, tables[0], indices, tables[1])
        return picked.view(u16) & 0xFF
    if family == "x86":
        name = _x86_name("pshuf.b", lanes * 8)
        if len(tables) == 1:
            return intrinsic(name, u8, lanes, tables[0], indices).view(u16)
        # An index with its top bit set gives zero, so each table answers only for its own half.
        first = intrinsic(name, u8, lanes, tables[0], (picks + 0x70).view(u8))
        return (first | intrinsic(name, u8, lanes, tables[1], ((picks + 0x70) ^ 0x80).view(u8))).view(u16)
    if family == "aarch64":
        return intrinsic(f"llvm.aarch64.neon.tbl{len(tables)}.v16i8", u8, 16, *tables, indices).view(u16)
    if family == "arm":
        halves = [half for table in tables for half in table.split(8)]
        name = f"llvm.arm.neon.vtbl{len(halves)}"
        return concat([intrinsic(name, u8, 8, *halves, part) for part in indices.split(8)]).view(u16)
    memory = stack_array(u8, lanes * len(tables))
    runs = [run for group in zip(*(table.split(window) for table in tables), strict=True) for run in group]
    memory.store(0, concat(runs))
    starts = [lane * 2 // window * window * len(tables) for lane in range(picks.lanes)]
    return concat([memory[index(picks[lane] & 0xFF) + start].to(u16) for lane, start in enumerate(starts)])


def round_half_even(value: Vec) -> Vec:
    """The nearest int32. The value must be below 2**22; from -2**22 down, the result is just as low or lower."""
    bits = _x86_bits(value)
    if bits == 512:
        everywhere, current_mode = const(-1, i16), const(4, i32)
        name = "llvm.x86.avx512.mask.cvtps2dq.512"
        return intrinsic(name, i32, 16, value, const(0, i32, 16), everywhere, current_mode)
    if bits:
        return intrinsic(
            "llvm.x86.avx.cvt.ps2dq.256" if bits == 256 else "llvm.x86.sse2.cvtps2dq", i32, value.lanes, value
        )
    if target().family == "aarch64" and value.lanes == 4:
        return intrinsic("llvm.aarch64.neon.fcvtns.v4i32.v4f32", i32, 4, value)
    return (value.max(-_ROUNDING_LIMIT) + _ROUNDING_OFFSET).view(i32) - _ROUNDING_OFFSET_BITS


def saturate(value: Vec, dtype: DType) -> Vec:
    """Narrow to `dtype`, clipping to its range."""
    limits = np.iinfo(dtype)
    return value.clip(int(limits.min), int(limits.max)).to(dtype)


def narrow(parts: Sequence[Vec], zero: Vec, dtype: DType) -> Vec:
    """`saturate(parts + zero)` as one vector. For a byte type, `zero` must lie in that type's range."""
    bits = _x86_bits(parts[0])
    if dtype.itemsize == 2:
        parts = [part + zero for part in parts]
    if not bits or dtype == u16 or len(parts) not in (2, 4) or (len(parts) == 4 and dtype == i16):
        whole = concat(parts)
        if dtype.itemsize == 2:
            return saturate(whole, dtype)
        return saturate(_add_saturating(saturate(whole, i16), zero.to(i16)), dtype)
    # x86 packs within each 128 bits, so one shuffle at the end restores the order.
    pairs = zip(parts[0::2], parts[1::2], strict=True)
    words = [intrinsic(_x86_name("packssdw", bits), i16, bits // 16, a, b) for a, b in pairs]
    if dtype == i16:
        packed, unit, sources = words[0], i64, 2
    else:
        words = [_add_saturating(word, zero.to(i16)) for word in words]
        name = _x86_name("packsswb" if dtype == i8 else "packuswb", bits)
        packed, unit, sources = intrinsic(name, dtype, bits // 8, words[0], words[-1]), i32, 4
    return (
        packed.view(unit).take(k * sources + part for part in range(len(parts)) for k in range(bits // 128)).view(dtype)
    )


def narrow_words(first: Vec, second: Vec) -> Vec:
    """Two vectors of int16 as one of uint8, clipped."""
    if bits := _x86_bits(first):
        packed = intrinsic(_x86_name("packuswb", bits), u8, bits // 8, first, second)
        return packed.take(run + 8 * part + k for part in range(2) for run in range(0, bits // 8, 16) for k in range(8))
    return concat([saturate(first, u8), saturate(second, u8)])


def multiply_high(a: Vec, b: Vec | int) -> Vec:
    """`(a * b + 2**14) >> 15` for int16, of which one must be above -2**15."""
    b = a.like(b)
    if bits := _x86_bits(a):
        name = _x86_name("pmul.hr.sw", bits).replace("sse2", "ssse3")
        return intrinsic(name, i16, a.lanes, a, b)
    if target().family in ("aarch64", "arm") and a.lanes == 8:
        stem = "aarch64.neon.sqrdmulh" if target().family == "aarch64" else "arm.neon.vqrdmulh"
        return intrinsic(f"llvm.{stem}.v8i16", i16, 8, a, b)
    return ((a.to(i32) * b.to(i32) + 2**14) >> 15).to(i16)


def _add_saturating(a: Vec, b: Vec) -> Vec:
    return intrinsic(f"llvm.sadd.sat.{a.suffix}", a.dtype, a.lanes, a, a.like(b))


def quantize_lanes(real: Vec, scale: Vec, zero: Vec, low: Vec, high: Vec) -> Vec:
    """ONNX's `saturate(round_half_even(real / scale) + zero)` as int32. NaN gives `zero`."""
    steps = real / scale
    steps = select(steps.equals(steps), steps, 0.0).clip((low - zero).to(f32), (high - zero).to(f32))
    return round_half_even(steps) + zero
