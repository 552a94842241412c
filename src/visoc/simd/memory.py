"""Pointers, small stack arrays, variables and atomics."""

from __future__ import annotations

from typing import Any

from llvmlite import ir

from visoc.base.arrays import CACHE_LINE, DType
from visoc.simd.context import builder
from visoc.simd.vector import Index, Operand, Vec, boolean, const, declare, i32, index, index_type, ir_type, u8

POINTER = ir.PointerType()
MAX_STACK_BYTES = 8192  # for one array: threads may have small stacks, and nothing probes them


class Pointer:
    """An address and the type of what lies there. Offsets count elements; nothing is checked or aligned."""

    __slots__ = ("dtype", "ir")

    def __init__(self, value: Any, dtype: DType = u8) -> None:
        self.ir, self.dtype = value, dtype

    @classmethod
    def at(cls, location: Vec, dtype: DType = u8) -> Pointer:
        return cls(builder().inttoptr(location.ir, POINTER), dtype)

    @property
    def address(self) -> Vec:
        return Vec(builder().ptrtoint(self.ir, ir_type(index_type())), index_type())

    def __add__(self, offset: Index) -> Pointer:
        if isinstance(offset, int) and offset == 0:
            return self
        return Pointer(builder().gep(self.ir, [index(offset).ir], source_etype=ir_type(self.dtype)), self.dtype)

    def view(self, dtype: DType) -> Pointer:
        return Pointer(self.ir, dtype)

    def load(self, offset: Index = 0, lanes: int = 1) -> Vec:
        return Vec(builder().load((self + offset).ir, typ=ir_type(self.dtype, lanes), align=1), self.dtype, lanes)

    def store(self, offset: Index, value: Operand) -> None:
        stored = value if isinstance(value, Vec) else const(value, self.dtype)
        if stored.dtype != self.dtype:
            raise TypeError(f"cannot store {stored.dtype} through a pointer to {self.dtype}")
        builder().store(stored.ir, (self + offset).ir, align=1)

    __getitem__ = load
    __setitem__ = store

    def copy_from(self, source: Pointer, count: Index) -> None:
        size = index(count) * self.dtype.itemsize
        arguments = [self.ir, source.ir, size.ir, const(0, boolean).ir]
        function = declare(f"llvm.memcpy.p0.p0.{size.suffix}", ir.VoidType(), [value.type for value in arguments])
        builder().call(function, arguments)

    def clear(self, count: Index) -> None:
        size = index(count) * self.dtype.itemsize
        arguments = [self.ir, const(0, u8).ir, size.ir, const(0, boolean).ir]
        function = declare(f"llvm.memset.p0.{size.suffix}", ir.VoidType(), [value.type for value in arguments])
        builder().call(function, arguments)

    def prefetch(self, offset: Index = 0) -> None:
        """Ask for a line in the second-level cache. Any address is allowed: nothing is read."""
        read, second_level, data = (const(value, i32).ir for value in (0, 2, 1))
        function = declare("llvm.prefetch.p0", ir.VoidType(), [POINTER, *[ir_type(i32)] * 3])
        builder().call(function, [(self + offset).ir, read, second_level, data])

    def atomic_load(self, offset: Index = 0) -> Vec:
        value = builder().load_atomic((self + offset).ir, "seq_cst", self.dtype.itemsize, typ=ir_type(self.dtype))
        return Vec(value, self.dtype)

    def atomic_add(self, offset: Index, amount: int) -> Vec:
        """Add, and return the value from before."""
        return Vec(builder().atomic_rmw("add", (self + offset).ir, const(amount, self.dtype).ir, "seq_cst"), self.dtype)


def select_pointer(condition: Vec, if_true: Pointer, if_false: Pointer) -> Pointer:
    return Pointer(builder().select(condition.ir, if_true.ir, if_false.ir), if_true.dtype)


def stack_array(dtype: DType, count: int) -> Pointer:
    if count * dtype.itemsize > MAX_STACK_BYTES:
        raise ValueError(f"{count} x {dtype} is too large for the stack: pass scratch as an argument")
    entry = ir.IRBuilder(builder().function.entry_basic_block)
    entry.position_before(entry.block.terminator)
    memory = entry.alloca(ir.ArrayType(ir_type(dtype), count))
    memory.align, memory.type = min(CACHE_LINE, 1 << (count * dtype.itemsize - 1).bit_length()), POINTER
    return Pointer(memory, dtype)


class Var:
    """A value that a machine loop or branch updates. LLVM keeps it in a register."""

    def __init__(self, first: Vec) -> None:
        self._slot, self._lanes = stack_array(first.dtype, first.lanes), first.lanes
        self.value = first

    @property
    def value(self) -> Vec:
        return self._slot.load(0, self._lanes)

    @value.setter
    def value(self, new: Vec) -> None:
        self._slot.store(0, new)
