"""The one native loop that runs a table of steps, on any number of threads.

A row of the table is a kernel `(arena, weights, scratch, part, parts)` cut into parts; one part is one step.
Each thread starts at its own share of a row's parts, which keeps its data in its own cache, and then takes what
others have left. So a thread may join late or not at all, and the result is the same.
"""

from dataclasses import dataclass
from enum import IntEnum

from visoc.simd.control import call, leave, loop, pause, repeat_while, when, yield_core
from visoc.simd.memory import Pointer, Var
from visoc.simd.vector import Vec, i32, index, index_type


class Column(IntEnum):
    """A row of the table, in pointer-sized integers."""

    FUNCTION = 0
    WEIGHTS = 1  # the offset of the row's own constants
    PARTS = 2
    FIRST_STEP = 3  # how many steps the earlier rows have
    AFTER = 4  # how many steps must be done before this row starts


class State(IntEnum):
    """A run's progress, in int32. At the start all is zero, but the rows before the first count as done."""

    STOP = 0
    DONE = 16
    CLAIMS = 32  # one for each step


# On a shared core, spinning for longer only delays the thread that is waited for.
_PAUSES_BEFORE_YIELD = 100


@dataclass(frozen=True)
class Driver:
    """Runs rows `first` to `last`. Returns 1 once all are done, or 0 if the stop flag was raised.

    To resume, clear the flag and call again with the same state.
    """

    def emit(
        self,
        table: Pointer,
        first: Vec,
        last: Vec,
        state: Pointer,
        arena: Pointer,
        weights: Pointer,
        scratch: Pointer,
        thread: Vec,
        threads: Vec,
    ) -> Vec:
        table, state = table.view(index_type()), state.view(i32)

        def check_stop() -> None:
            with when(state.atomic_load(State.STOP) > 0):
                leave(0)

        def wait_for(steps: Vec) -> None:
            spins = Var(index(0))
            with repeat_while(lambda: index(state.atomic_load(State.DONE)) < steps):
                check_stop()
                pause()
                spins.value += 1
                with when(spins.value > _PAUSES_BEFORE_YIELD):
                    yield_core()

        for number in loop(first, last):
            row = table + number * len(Column)
            parts = row[Column.PARTS]
            wait_for(row[Column.AFTER])
            for turn in loop(parts):
                part = (thread * parts // threads + turn) % parts
                claim = state + (row[Column.FIRST_STEP] + part + State.CLAIMS)
                with when(claim.atomic_load().equals(0)):
                    check_stop()
                    with when(claim.atomic_add(0, 1).equals(0)):
                        call(
                            Pointer.at(row[Column.FUNCTION]), arena, weights + row[Column.WEIGHTS], scratch, part, parts
                        )
                        state.atomic_add(State.DONE, 1)
        wait_for(table[last * len(Column) + Column.FIRST_STEP])
        return index(1)
