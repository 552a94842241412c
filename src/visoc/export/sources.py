"""The header, the example and the build files, from their templates."""

import re
from collections.abc import Iterator
from importlib.resources import files
from string import Template

from visoc.export.boards import Board
from visoc.export.frames import FRAME_FORMATS, ROOMY_SIDE
from visoc.export.functions import Functions
from visoc.export.program import MAX_THREADS, Program
from visoc.export.vector import THRESHOLD
from visoc.heads.kernels import POINTS
from visoc.image.color import COLORS

# A part of a template that applies to only some models. These do not nest deeper than the innermost match.
_OPTIONAL = re.compile(r"^#if ([01])\n((?:(?!#if [01]\n).*\n)*?)#endif\n", re.MULTILINE)


def _commented(text: str) -> str:
    """A model's own names, such that none can end a C comment or form a trigraph."""
    return re.sub(r"[^ -~]|[*?\\]", "_", text)


def _tensor_lines(program: Program) -> Iterator[str]:
    graph = program.model.graph

    def described(name: str) -> str:
        dtype = graph.constants[name].dtype if name in graph.constants else "float32"
        return f'"{name}" {"x".join(map(str, graph.shape(name)))}' + f" {dtype}" * (dtype != "float32")

    yield from (f"Input {number}: {described(name)}" for number, name in enumerate(graph.inputs))
    yield from (f"Output {number}: {described(name)}" for number, name in enumerate(program.outputs))
    for node in program.layers:
        plain = {
            name: value for name, value in node.attributes.items() if isinstance(value, int | float | bytes | list)
        }
        yield f'Layer "{node.label}": {node.kind} {plain or ""}'.rstrip()
        yield from (f"    in {described(name)}" for name in node.reads())
        yield from (f"    out {described(name)}" for name in node.outputs if name)


def render_sources(
    name: str, target: str, board: Board, program: Program, functions: Functions, weights_file: bool
) -> dict[str, bytes]:
    model, upper = program.model, name.upper()
    head = model.direct_head[0] if model.direct_head else None
    points = (head.record_length - POINTS) // 2 if head else 0
    colors = [f"{upper}_{color.upper().replace('-', '_')}" for color in COLORS]
    values = {
        "name": name,
        "NAME": upper,
        "target": target,
        "max_threads": MAX_THREADS,
        "base_bytes": functions.base_bytes,
        "bytes_per_thread": functions.bytes_per_thread,
        "weights_file_bytes": len(functions.records.weights) * weights_file,
        "input_count": len(model.inputs),
        "output_count": len(program.outputs),
        "layer_count": len(program.layers),
        "tensors": "\n * ".join(map(_commented, _tensor_lines(program))),
        "formats": ", ".join(f"{upper}_{format.upper()}" for format in FRAME_FORMATS),
        "colors": ",\n    ".join(colors),
        "roomy_side": ROOMY_SIDE,
        "max_results": head.most if head else 0,
        "points": f"\n    float points[{points}][2];" * (points > 0),
        "vector_threshold": THRESHOLD,
        "has_frames": int(bool(model.preprocess)),
        "has_tensors": int(not model.preprocess),
        "has_results": int(bool(head)),
        "has_layers": int(bool(program.layers)),
        "has_weights_file": int(weights_file),
        "compiler": "cc" if board.is_native else board.cross_compiler,
        "emulator": "" if board.is_native else " ".join(board.emulator),
        "linking": "" if board.is_native else "-static",
    }
    sources = {}
    for template in ("header.h", "example.c", "Makefile", "CMakeLists.txt"):
        text, changes = Template((files("visoc.export") / "templates" / template).read_text()).substitute(values), 1
        while changes:
            text, changes = _OPTIONAL.subn(lambda part: part[2] * int(part[1]), text)
        sources[template.replace("header", name)] = text.encode()
    return sources
