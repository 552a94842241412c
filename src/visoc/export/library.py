"""Writes a model's C library, and proves it against Python."""

import logging
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from visoc.base.errors import ArgumentError, ExportError, ModelError
from visoc.base.files import PathLike, check_outputs, file_errors, write_bytes
from visoc.codec.stills import read_image
from visoc.export.boards import Board, board_named
from visoc.export.functions import Functions
from visoc.export.program import Program
from visoc.export.sources import render_sources
from visoc.export.vector import make_vector
from visoc.graph.ir import Graph
from visoc.runtime.model import Model
from visoc.runtime.session import Session
from visoc.simd import object_code, runnable_targets

_log = logging.getLogger(__name__)

_LARGEST_INPUT_SIDE = 16_000  # so that fitting a frame needs no more than 32 bits
_MOST_INPUTS = 30
_LAYERS_LISTED = 12
_YOURS_TO_EDIT = ("example.c", "Makefile", "CMakeLists.txt")


def _refuse_float_layers(model: Model) -> None:
    network = model.network
    parts: list[Graph] = [
        part.graph
        for part in network.segments[: network.body_length if model.decoder else None]
        if isinstance(part, Session)
    ]
    if not parts:
        return
    layers = [f"{node.label} ({node.kind})" for part in parts for node in part.nodes]
    listed = ", ".join(layers[:_LAYERS_LISTED]) + f" and {len(layers) - _LAYERS_LISTED} more" * (
        len(layers) > _LAYERS_LISTED
    )
    cuts = " ".join(f"--cut {shlex.quote(name)}" for name in parts[0].inputs if name not in model.graph.inputs)
    advice = f"end the model before them with {cuts}, or " * bool(cuts) + "supply them in C with --callbacks"
    raise ModelError(f"only ONNX Runtime can run these layers: {listed}; {advice}")


def _prefix(model: Model, name: str | None) -> str:
    if name is None:
        stem = Path(model.made_from[0]).name.split(".")[0] if model.made_from else ""
        name = re.sub(r"\W", "_", stem, flags=re.ASCII).strip("_")
        return name if name[:1].isalpha() and name != "example" else f"model_{name}".rstrip("_")
    if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) or name == "example":
        raise ArgumentError(f"the name must be a C identifier other than 'example', not {name!r}")
    return name


def _verify(files: Mapping[str, bytes], name: str, board: Board) -> str:
    runs_here = board.is_native and board.target.name in runnable_targets()
    compiler = shlex.split(os.environ.get("CC", "cc")) if board.is_native else [board.cross_compiler]
    commands = [
        [*compiler, "-std=c99", "-O2", "example.c", f"{name}.o", *["-static"] * (not runs_here), "-o", "example"],
        [*(() if runs_here else board.emulator), "./example", "--check", f"{name}.vector"],
    ]
    with tempfile.TemporaryDirectory(prefix="visoc-") as folder:
        for file, data in files.items():
            write_bytes(Path(folder, file), data)
        for command in commands:
            if command[0] != "./example" and not shutil.which(command[0]):
                raise ExportError(f"--verify needs {command[0]}, which is not installed; exporting alone does not")
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace", check=False)
            if done.returncode:
                raise ExportError(f"`{shlex.join(command)}` ended with status {done.returncode}: {done.stderr.strip()}")
    return f"{done.stdout.strip()}, {'on this machine' if runs_here else 'under ' + ' '.join(board.emulator)}"


def export(
    model: Model,
    folder: PathLike,
    target: str,
    *,
    name: str | None = None,
    weights_file: bool = False,
    cut: Sequence[str] = (),
    callbacks: bool = False,
    verify: PathLike | None = None,
) -> dict[str, str]:
    """Write the library into `folder`, and return facts about it. Nothing is written unless all went well."""
    board, name, picture = board_named(target), _prefix(model, name), read_image(verify) if verify else None
    model = model.until(*cut) if cut else model
    shapes = [model.graph.shape(port.name) for port in model.inputs]
    if not model.network.plan:
        raise ModelError("no layer of this model runs on the engine; quantise it with `visoc compile` first")
    if len(shapes) > _MOST_INPUTS or any(shape[:1] != (1,) for shape in shapes):
        raise ModelError(f"a C library takes up to {_MOST_INPUTS} inputs with a batch of 1, not {shapes}")
    if model.preprocess and max(model.preprocess.size) / model.preprocess.crop_fraction > _LARGEST_INPUT_SIDE:
        raise ModelError(f"a C library's input is at most {_LARGEST_INPUT_SIDE} pixels a side")
    if not callbacks:
        _refuse_float_layers(model)
    program = Program(Model(model.graph, model.recipe, threads=1, target=board.target))
    if verify and program.layers:
        raise ArgumentError("--verify cannot run your callbacks; add them to example.c and run `make check`")
    functions = Functions(program, weights_inside=not weights_file)
    files = render_sources(name, target, board, program, functions, weights_file)
    files[f"{name}.o"] = object_code(
        {f"{name}_{suffix}": emit for suffix, emit in functions.named().items()}, board.target
    )
    files[f"{name}.vector"] = make_vector(model, program.outputs, picture)
    if weights_file:
        files[f"{name}.weights"] = functions.records.weights
    check_outputs([Path(folder, file) for file in files], [*model.made_from, *([verify] if verify else [])])
    facts = {"verified": _verify(files, name, board)} if verify else {}
    with file_errors(folder, "make the folder"):
        Path(folder).mkdir(parents=True, exist_ok=True)
    for file in list(files):
        path = Path(folder, file)
        with file_errors(path, "read"):
            edited = file in _YOURS_TO_EDIT and path.exists() and path.read_bytes() != files[file]
        if edited:
            _log.warning("kept %s, which differs from what would be written; remove it to get a new one", path)
            del files[file]
        else:
            write_bytes(path, files[file])
    weights = len(functions.records.weights)
    return {
        "wrote": f"{', '.join(sorted(files))} in {folder}",
        "code": f"{(len(files[f'{name}.o']) - weights * (not weights_file)) / 1e6:.2f} MB",
        "weights": f"{weights / 1e6:.2f} MB",
        "arena": f"{(functions.base_bytes + functions.bytes_per_thread) / 1e6:.2f} MB for one thread",
        **facts,
    }
