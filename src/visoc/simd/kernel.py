"""From a kernel's Python to an object file for any target."""

import inspect
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any, Protocol

from llvmlite import ir

from visoc.base.arrays import CACHE_LINE
from visoc.simd.context import builder, emitting, target
from visoc.simd.host import llvm
from visoc.simd.memory import POINTER, Pointer
from visoc.simd.targets import Target
from visoc.simd.vector import Vec, f32, index, index_type, ir_type

SYMBOL = "kernel"

# LLVM is entered by one thread at a time. A fork waits for it too, or the child would inherit its locks held.
llvm_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=llvm_lock.acquire, after_in_parent=llvm_lock.release, after_in_child=llvm_lock.release)

Emit = Callable[..., Vec | None]


class Real(Vec):
    """As an annotation: an argument that is a float32."""


class Kernel(Protocol):
    """A frozen dataclass whose fields are all that its code is specialised to.

    `emit` runs once for each target. Its parameters are the run-time arguments, each annotated `Pointer` (to bytes),
    `Vec` (an integer) or `Real`. It may return an integer.
    """

    @property
    def emit(self) -> Emit: ...

    def __hash__(self) -> int: ...


def argument_kinds(emit: Emit) -> list[str]:
    annotations = (parameter.annotation for parameter in inspect.signature(emit).parameters.values())
    return [getattr(annotation, "__name__", str(annotation)) for annotation in annotations]


@cache
def _machine(for_target: Target) -> Any:
    llvm().initialize_all_targets()
    llvm().initialize_all_asmprinters()
    features = [f"+{name}" for name in for_target.features]
    if for_target.family == "x86":
        features.append("+fast-dpwssd")  # or LLVM splits the instruction in two
    return (
        llvm()
        .Target.from_triple(for_target.triple)
        .create_target_machine(for_target.cpu, ",".join(features), opt=2, reloc="pic", codemodel="small")
    )


def _define(module: Any, symbol: str, emit: Emit, for_target: Target) -> Any:
    with emitting(ir.IRBuilder(), for_target):
        numbers, kinds = {"Vec": index_type(), "Real": f32}, argument_kinds(emit)
        types = [POINTER if kind == "Pointer" else ir_type(numbers[kind]) for kind in kinds]
        function = ir.Function(module, ir.FunctionType(ir_type(index_type()), types), symbol)
        function.attributes.add("nounwind")
        variables, body = function.append_basic_block(), function.append_basic_block()
        ir.IRBuilder(variables).branch(body)
        builder().position_at_end(body)
        pairs = zip(function.args, kinds, strict=True)
        result = emit(*(Pointer(value) if kind == "Pointer" else Vec(value, numbers[kind]) for value, kind in pairs))
        builder().ret(index(0 if result is None else result).ir)
    return function


def _as_pointer(symbol: Any) -> Pointer:
    return Pointer(builder().bitcast(symbol, POINTER))


def kernel_address(kernel: Kernel) -> Pointer:
    """Put another kernel into the object that is being emitted, once and out of sight of the linker."""
    module = builder().module
    if kernel not in module.included:
        name = module.get_unique_name(type(kernel).__name__.lower())
        module.included[kernel] = _define(module, name, kernel.emit, target())
        module.included[kernel].linkage = "internal"
    return _as_pointer(module.included[kernel])


def constant_data(data: bytes) -> Pointer:
    """Put read-only bytes into the object that is being emitted, once."""
    module = builder().module
    if data not in module.included:
        array = ir.ArrayType(ir.IntType(8), len(data))
        symbol = module.included[data] = ir.GlobalVariable(module, array, module.get_unique_name("data"))
        symbol.initializer, symbol.global_constant = ir.Constant(array, bytearray(data)), True
        symbol.linkage, symbol.align = "internal", CACHE_LINE
    return _as_pointer(module.included[data])


@contextmanager
def _optimised(functions: Mapping[str, Emit], for_target: Target) -> Iterator[Any]:
    with llvm_lock, llvm().create_context() as context:
        source, machine = ir.Module(), _machine(for_target)
        source.triple, source.data_layout, source.included = for_target.triple, str(machine.target_data), {}
        for symbol, emit in functions.items():
            _define(source, symbol, emit, for_target)
        with llvm().parse_assembly(str(source), context) as module:
            module.verify()
            # Kernels are vectorised and scheduled by their authors, so a short clean-up is all that they need.
            passes = llvm().create_new_module_pass_manager()
            passes.add_sroa_pass()
            passes.add_simplify_cfg_pass()
            passes.add_loop_rotate_pass()
            passes.add_instruction_combine_pass()
            passes.add_simplify_cfg_pass()
            passes.run(module, llvm().create_pass_builder(machine, llvm().create_pipeline_tuning_options(2)))
            yield module


def object_code(functions: Mapping[str, Emit], for_target: Target) -> bytes:
    """A relocatable object with these C functions."""
    with _optimised(functions, for_target) as module:
        return bytes(_machine(for_target).emit_object(module))


def assembly(kernel: Kernel, for_target: Target) -> str:
    with _optimised({SYMBOL: kernel.emit}, for_target) as module:
        return str(_machine(for_target).emit_assembly(module))
