"""What the C functions share: their checks of the arena, and the tables of names and tensors that they read."""

import hashlib
import math
from collections.abc import Sequence
from enum import IntEnum

import numpy as np

from visoc.base.arrays import CACHE_LINE
from visoc.export.program import Control, Program, Status, word
from visoc.simd import Pointer, Var, Vec, constant_data, i32, index, index_type, leave, loop, repeat_while, select, when
from visoc.simd.driver import Column, State

INTEGER_TYPES = ("uint8", "int8", "int16")  # numbered from 1 in the header; 0 is none


class Field(IntEnum):
    """A tensor's record, in int32. Those from `TYPE` to `ZERO` are copied to the caller's struct as they lie."""

    TYPE = 0
    CHANNELS = 1
    HEIGHT = 2
    WIDTH = 3
    PLANE_STRIDE = 4
    ROW_STRIDE = 5
    PIXEL_STRIDE = 6
    ZERO = 7
    INTEGERS = 8  # an offset in the arena
    SCALES = 9  # the first of its scales among all
    FLOATS = 10  # its number among the float tensors, or -1
    READY = 11
    INTEGERS_LOST = 12


def refuse(condition: Vec, status: Status) -> None:
    with when(condition):
        leave(int(status))


def is_null(pointer: Pointer) -> Vec:
    return pointer.address.equals(0)


def c_int(argument: Vec) -> Vec:
    """An argument that the header declares `int`: the upper half of its register holds anything."""
    return index(argument.to(i32))


class Names:
    """Strings in the object. They are data, so no name can change the meaning of the header."""

    def __init__(self, names: Sequence[str]) -> None:
        encoded = [name.replace("\0", " ").encode(errors="replace") + b"\0" for name in names]
        self.count, self._text = len(names), b"".join(encoded) or b"\0"
        self._starts = np.cumsum([0, *map(len, encoded)], dtype=np.int32).tobytes()

    def __getitem__(self, number: Vec) -> Pointer:
        return constant_data(self._text) + constant_data(self._starts).view(i32)[number]

    def address_or_null(self, number: Vec) -> Vec:
        refuse((number < 0) | (number >= self.count), Status.OK)
        return self[number].address

    def find(self, wanted: Pointer) -> Vec:
        refuse(is_null(wanted), Status.BAD_ARGUMENT)
        found = Var(index(-1))
        for number in loop(self.count):
            name, at = self[number], Var(index(0))
            with repeat_while(lambda: name[at.value].equals(wanted[at.value]) & (name[at.value] > 0)):  # noqa: B023
                at.value += 1
            with when(name[at.value].equals(wanted[at.value]) & (found.value < 0)):
                found.value = number
        refuse(found.value < 0, Status.NO_SUCH_NAME)
        return found.value


class Records:
    """`weights` start with a line that identifies them, so that another model's file is refused."""

    def __init__(self, program: Program) -> None:
        digest = hashlib.sha256(program.weights + repr(program.plan.target).encode()).digest()
        self.weights = digest.ljust(CACHE_LINE, b"\0") + program.weights
        self._program = program
        self.signature = int.from_bytes(digest[:4], "little", signed=True)
        self.tensor_names = Names([entry.name for entry in program.entries])
        table, scales = np.zeros((len(program.entries), len(Field)), np.int32), [np.zeros(1)]
        for row, entry in zip(table, program.entries, strict=True):
            row[Field.CHANNELS : Field.WIDTH + 1] = *(*entry.shape, 1, 1)[:2], math.prod(entry.shape[2:])
            row[Field.FLOATS :] = -1 if entry.floats is None else entry.floats, entry.ready, entry.lost
            if (buffer := entry.buffer) and entry.scales is not None:
                grid = buffer.grid
                row[Field.TYPE] = INTEGER_TYPES.index(grid.dtype.name) + 1
                row[Field.PLANE_STRIDE : Field.FLOATS] = (
                    buffer.plane_bytes // grid.dtype.itemsize,
                    grid.row,
                    grid.pixel,
                    buffer.zero,
                    program.engine + buffer.origin(),
                    sum(map(len, scales)),
                )
                scales.append(entry.scales)
        self._table, self.scales = table.tobytes(), np.concatenate(scales).astype(np.float32).tobytes()

    def record(self, number: Vec) -> Pointer:
        return constant_data(self._table).view(i32) + number * len(Field)

    def seal(self, base: Pointer) -> Vec:
        return base.address ^ self.signature

    def open(self, arena: Pointer, *, initialised: bool = True) -> Pointer:
        """The aligned start of the caller's arena."""
        refuse(is_null(arena), Status.BAD_ARGUMENT)
        base = arena + (-arena.address & (CACHE_LINE - 1))
        if initialised:
            refuse(~word(base, Control.SEAL)[0].equals(self.seal(base)), Status.OUT_OF_ORDER)
        return base

    def steps_before(self, base: Pointer, row: Vec) -> Vec:
        return (base + self._program.table).view(index_type())[row * len(Column) + Column.FIRST_STEP]

    def rows_done(self, base: Pointer) -> Vec:
        """The rows of the last run if it has ended well, or else zero."""
        end, state = word(base, Control.END_ROW)[0], (base + self._program.state).view(i32)
        ended = index(state.atomic_load(State.DONE)).equals(self.steps_before(base, end)) & state[State.STOP].equals(0)
        return select(ended, end, 0)
