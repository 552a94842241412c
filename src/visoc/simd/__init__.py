"""Typed vectors and loops over llvmlite; targets; the kernel cache; worker threads."""

from visoc.simd.context import target
from visoc.simd.control import call, leave, loop, repeat_while, when
from visoc.simd.jit import link
from visoc.simd.kernel import Kernel, Real, assembly, constant_data, kernel_address, object_code
from visoc.simd.memory import Pointer, Var, select_pointer, stack_array
from visoc.simd.primitives import (
    broadcast_groups,
    dot,
    dot2,
    dot4,
    dot8,
    in_order,
    lookup,
    multiply_high,
    narrow,
    narrow_words,
    quantize_lanes,
    round_half_even,
)
from visoc.simd.targets import TARGETS, Target, host_target, runnable_targets
from visoc.simd.vector import (
    Index,
    Vec,
    concat,
    const,
    f32,
    f64,
    i8,
    i16,
    i32,
    i64,
    index,
    index_type,
    interleave,
    iota,
    select,
    transpose,
    u8,
    u16,
    u32,
)

__all__ = [
    "TARGETS", "Index", "Kernel", "Pointer", "Real", "Target", "Var", "Vec", "assembly", "broadcast_groups", "call",
    "concat", "const", "constant_data", "dot", "dot2", "dot4",
    "dot8", "f32", "f64", "host_target", "i8", "i16", "i32", "i64",
    "in_order", "index", "index_type", "interleave", "iota", "kernel_address", "leave", "link", "lookup", "loop",
    "multiply_high", "narrow", "narrow_words",
    "object_code", "quantize_lanes", "repeat_while", "round_half_even", "runnable_targets", "select",
    "select_pointer", "stack_array", "target", "transpose", "u8", "u16", "u32", "when",
]  # fmt: skip
