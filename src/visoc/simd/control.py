"""Machine loops and branches. Python's own `for` and `if` run while emitting: they unroll and specialise."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from llvmlite import ir

from visoc.simd.context import builder, target
from visoc.simd.memory import POINTER, Pointer, Var
from visoc.simd.vector import Index, Vec, const, declare, i32, index, index_type, ir_type


@contextmanager
def repeat_while(condition: Callable[[], Vec]) -> Iterator[None]:
    emit = builder()
    test, body, done = (emit.append_basic_block() for _ in range(3))
    emit.branch(test)
    emit.position_at_end(test)
    emit.cbranch(condition().ir, body, done)
    emit.position_at_end(body)
    yield
    emit.branch(test)
    emit.position_at_end(done)


def loop(start: Index, stop: Index | None = None, step: Index = 1) -> Iterator[Vec]:
    """Like `range` with a positive step, but the body is emitted once and repeats on the machine."""
    if stop is None:
        start, stop = 0, start
    if isinstance(start, int) and isinstance(stop, int) and isinstance(step, int) and stop - start <= step:
        yield from (index(only) for only in range(start, stop, step))
        return
    counter, end = Var(index(start)), index(stop)
    with repeat_while(lambda: counter.value < end):
        current = counter.value
        yield current
        counter.value = current + index(step)


@contextmanager
def when(condition: Vec) -> Iterator[None]:
    with builder().if_then(condition.ir):
        yield


def leave(result: Index = 0) -> None:
    """Return from the kernel. This must be the last statement of a `when` block."""
    builder().ret(index(result).ir)


def call(function: Pointer, *arguments: Pointer | Vec) -> Vec:
    """Call a kernel or a C function through its address."""
    result = ir_type(index_type())
    signature = ir.FunctionType(
        result, [POINTER if isinstance(value, Pointer) else value.ir.type for value in arguments]
    )
    callee = builder().bitcast(function.ir, signature.as_pointer())
    callee.type = signature.as_pointer()
    return Vec(builder().call(callee, [value.ir for value in arguments]), index_type())


def pause() -> None:
    """Tell the core that this is a spin loop."""
    family = target().family
    if family == "x86":
        builder().call(declare("llvm.x86.sse2.pause", ir.VoidType(), []), [])
    elif family != "portable":
        builder().call(declare(f"llvm.{family}.hint", ir.VoidType(), [ir_type(i32)]), [const(1, i32).ir])


def yield_core() -> None:
    """Let another thread have this core."""
    name = "SwitchToThread" if "windows" in target().triple else "sched_yield"
    builder().call(declare(name, ir_type(i32), []), [])
