"""From a kernel's Python to an object file for any target."""

import inspect
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, Protocol

from llvmlite import binding as llvm
from llvmlite import ir

from visoc.simd.context import emitting
from visoc.simd.memory import POINTER, Pointer
from visoc.simd.targets import Target
from visoc.simd.vector import Vec, index, index_type, ir_type

SYMBOL = "kernel"

# LLVM is entered by one thread at a time. A fork waits for it too, or the child would inherit its locks held.
llvm_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=llvm_lock.acquire, after_in_parent=llvm_lock.release, after_in_child=llvm_lock.release)


class Kernel(Protocol):
    """A frozen dataclass whose fields are all that its code is specialised to.

    `emit` runs once for each target. Its parameters, each annotated `Pointer` or `Vec`, are the run-time
    arguments: addresses of bytes, and integers. It may return an integer.
    """

    @property
    def emit(self) -> Callable[..., Vec | None]: ...

    def __hash__(self) -> int: ...


def takes_pointers(kernel: Kernel) -> list[bool]:
    """For each run-time argument, whether it is an address."""
    return [part.annotation in (Pointer, "Pointer") for part in inspect.signature(kernel.emit).parameters.values()]


@cache
def _machine(target: Target) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    features = [f"+{name}" for name in target.features]
    if target.family == "x86":
        features.append("+fast-dpwssd")  # or LLVM splits the instruction in two
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, ",".join(features), opt=2, reloc="pic", codemodel="small"
    )


def _emit_module(kernel: Kernel, target: Target, symbol: str) -> str:
    module = ir.Module()
    module.triple, module.data_layout = target.triple, str(_machine(target).target_data)
    builder = ir.IRBuilder()
    with emitting(builder, target):
        integer, pointers = ir_type(index_type()), takes_pointers(kernel)
        signature = ir.FunctionType(integer, [POINTER if pointer else integer for pointer in pointers])
        function = ir.Function(module, signature, symbol)
        function.attributes.add("nounwind")
        variables, body = function.append_basic_block(), function.append_basic_block()
        ir.IRBuilder(variables).branch(body)
        builder.position_at_end(body)
        arguments = zip(function.args, pointers, strict=True)
        result = kernel.emit(*(Pointer(value) if pointer else Vec(value, index_type()) for value, pointer in arguments))
        builder.ret(index(0 if result is None else result).ir)
    return str(module)


@contextmanager
def _optimised(kernel: Kernel, target: Target, symbol: str) -> Iterator[Any]:
    with (
        llvm_lock,
        llvm.create_context() as context,
        llvm.parse_assembly(_emit_module(kernel, target, symbol), context) as module,
    ):
        module.verify()
        # Kernels are vectorised and scheduled by their authors, so a short clean-up is all that they need.
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.add_loop_rotate_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, llvm.create_pass_builder(_machine(target), llvm.create_pipeline_tuning_options(2)))
        yield module


def object_code(kernel: Kernel, target: Target, symbol: str = SYMBOL) -> bytes:
    """A relocatable object with one C function."""
    with _optimised(kernel, target, symbol) as module:
        return bytes(_machine(target).emit_object(module))


def assembly(kernel: Kernel, target: Target) -> str:
    with _optimised(kernel, target, SYMBOL) as module:
        return str(_machine(target).emit_assembly(module))
