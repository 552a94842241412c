"""Horizon's and D-Robotics' mapper files. Inputs are separated by semicolons, and channels by spaces."""

import math
import re
from collections.abc import Iterator
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, create_model, model_validator

from visoc.base.arrays import Array
from visoc.base.errors import CalibrationError
from visoc.base.files import file_errors
from visoc.base.settings import Document, Settings, resolve_path
from visoc.codec.sources import natural_order
from visoc.codec.stills import PICTURE_SUFFIXES
from visoc.compiler.recipes.vendors import list_ignored, std_of, weighted_pins
from visoc.compiler.request import Request
from visoc.compiler.samples import MOST_SAMPLES, Calibration, spread
from visoc.graph.ir import Graph
from visoc.graph.loading import picture_layout
from visoc.image.frame import Frame


def _split(separators: str) -> BeforeValidator:
    def split(given: Any) -> Any:
        return given if isinstance(given, list) else [part for part in re.split(separators, str(given).strip()) if part]

    return BeforeValidator(split)


_EACH = _split(r"\s*;\s*")
_Kind = Literal["rgb", "bgr", "yuv444", "gray", "featuremap"]
_Norm = Literal["no_preprocess", "data_mean", "data_scale", "data_mean_and_scale", "data_mean_and_std"]
_Names: Any = Annotated[list[str], _EACH], []
_Numbers: Any = Annotated[list[float], _split(r"[\s,;\[\]]+")], []

# The keys that are honoured, with their types and defaults; and those that are ignored.
_SECTIONS: dict[str, tuple[dict[str, Any], str]] = {
    "model_parameters": (
        dict.fromkeys(("onnx_model", "prototxt", "caffe_model"), (str, ""))
        | {"output_nodes": _Names, "node_info": (dict[str, dict[str, Any]] | str, "")},
        "march output_model_file_prefix working_dir layer_out_dump remove_node_type remove_node_name debug_mode "
        "log_level",
    ),
    "input_parameters": (
        {
            "input_name": _Names,
            "input_shape": _Names,
            "input_type_train": (Annotated[list[_Kind], _EACH], []),
            "input_type_rt": (Annotated[list[Literal[_Kind, "nv12"]], _EACH], []),
            "input_layout_train": (Annotated[list[Literal["NCHW", "NHWC"]], _EACH], []),
            "input_space_and_range": (Annotated[list[Literal["regular", "bt601_video"]], _EACH], []),
            "norm_type": (Annotated[list[_Norm], _EACH], []),
        }
        | dict.fromkeys(("mean_value", "scale_value", "std_value"), _Numbers),
        "input_batch input_layout_rt separate_batch separate_name",
    ),
    "calibration_parameters": (
        {
            "cal_data_dir": _Names,
            "cal_data_type": (Annotated[list[Literal["float32", "uint8"]], _EACH], []),
            "calibration_type": (Literal["default", "mix", "kl", "max", "load", "skip"], "default"),
            "max_percentile": (float, 1),
            "run_on_cpu": _Names,
            "optimization": _Names,
        },
        "preprocess_on per_channel run_on_bpu",
    ),
    "compiler_parameters": (
        {},
        "compile_mode balance_factor optimize_level core_num input_source max_time_per_fc debug jobs advice",
    ),
    "custom_op": ({}, "custom_op_method op_register_files custom_op_dir"),
}


class _Section(Settings):
    @model_validator(mode="before")
    @classmethod
    def _drop_empty_values(cls, given: Any) -> Any:
        """The vendor's templates leave keys empty."""
        if not isinstance(given, dict):
            return given
        return {key: value for key, value in given.items() if value not in (None, "") or key not in cls.model_fields}


def _section(name: str, keys: dict[str, Any], ignored: str = "") -> Any:
    fields: dict[str, Any] = keys | dict.fromkeys(ignored.split(), (Any, None))
    return create_model(name, __base__=_Section, **fields)


_MODELS = {name: _section(name, *keys) for name, keys in _SECTIONS.items()}
_File = _section("file", {name: (model, model()) for name, model in _MODELS.items()})


def _preprocess(document: Document, inputs: Any) -> dict[str, Any] | None:
    """None if the model takes ready tensors."""
    kinds, norm = inputs.input_type_train, " ".join(inputs.norm_type)
    if set(kinds) <= {"featuremap"}:
        if "data" in norm:
            raise document.error(("input_parameters", "norm_type"), "only pictures can be normalised")
        return None
    if len(kinds) > 1:
        raise document.error(("input_parameters", "input_type_train"), "only a model's one input can take pictures")
    # Newer files have no norm_type: the values that are there count.
    values = {key: getattr(inputs, f"{key}_value") for key in ("mean", "scale", "std") if key in norm or not norm}
    for key, numbers in values.items():
        if (norm or numbers) and (
            len(numbers) not in (1, 1 if kinds == ["gray"] else 3) or not (key == "mean" or all(numbers))
        ):
            raise document.error(
                ("input_parameters", f"{key}_value"), f"{key}_value needs one number, or one for each channel"
            )
    from_yuv = not {"nv12", "yuv444"}.isdisjoint(kinds + inputs.input_type_rt)
    return {
        "order": kinds[0].removesuffix("444"),
        "mean": values.get("mean") or 0,
        "std": values.get("std") or [std_of(scale) for scale in values.get("scale") or [1]],
        "color": ("bt601-limited" if "bt601_video" in inputs.input_space_and_range else "bt601-full")
        if from_yuv
        else None,
    } | ({"layout": inputs.input_layout_train[0].lower()} if inputs.input_layout_train else {})


def _read_samples(folder: Path, shape: tuple[int, ...], dtypes: list[str]) -> Iterator[Array]:
    """Files of bare values, or `.npy` files, each of one input before it is normalised."""
    with file_errors(folder, "read the calibration data in"):
        files = sorted((file for file in folder.iterdir() if file.is_file() and file.name[0] != "."), key=natural_order)
        for file in spread(files, MOST_SAMPLES):
            sizes = {math.prod(shape) * np.dtype(dtype).itemsize: dtype for dtype in dtypes}
            try:
                values = np.load(file) if file.suffix == ".npy" else np.fromfile(file, sizes[file.stat().st_size])
                yield values.reshape(shape)
            except (KeyError, ValueError, EOFError):
                raise CalibrationError(f"{file} does not hold {' or '.join(dtypes)} values of shape {shape}") from None


def _as_frame(sample: Array, kind: str, layout: str | None) -> Frame:
    if not -1 < sample.min() <= sample.max() < 256:
        raise CalibrationError(
            "cal_data_dir must hold pixels from 0 to 255, as they are before mean_value and scale_value"
        )
    pixels = np.rint(sample if layout == "nhwc" else sample.transpose(1, 2, 0)).clip(0, 255).astype(np.uint8)
    if kind == "yuv444":
        return Frame.from_buffer(
            pixels.transpose(2, 0, 1).tobytes(), "yuv444p", pixels.shape[1::-1], color="bt601-full"
        )
    return Frame.from_array(
        np.ascontiguousarray(pixels[..., 0] if kind == "gray" else pixels), kind if kind == "gray" else f"{kind}24"
    )


def _calibration(file: Any, folders: list[Path], graph: Graph) -> Calibration:
    inputs, dtypes = file.input_parameters, file.calibration_parameters.cal_data_type
    if any(path.suffix.lower() in PICTURE_SUFFIXES for path in folders[0].glob("*")):
        return folders[0]
    names = inputs.input_name if sorted(inputs.input_name) == sorted(graph.inputs) else graph.inputs
    samples = {
        name: _read_samples(folder, graph.shape(name)[1:], dtypes[k : k + 1] or ["float32", "uint8"])
        for k, (name, folder) in enumerate(zip(names, folders, strict=False))
    }
    if set(inputs.input_type_train) <= {"featuremap"}:
        return [np.array(list(samples[name])) for name in graph.inputs if name in samples]
    return [_as_frame(sample, inputs.input_type_train[0], picture_layout(graph)) for sample in samples[names[0]]]


def _pins(file: Any) -> dict[str, str]:
    options, nodes = file.calibration_parameters, file.model_parameters.node_info
    pins = {"*": "int16"} if "set_all_nodes_int16" in options.optimization else {}
    if isinstance(nodes, str):
        nodes = {
            name.strip(): {"": kind} for name, _, kind in (part.rpartition(":") for part in nodes.split(";")) if name
        }
    for name, settings in nodes.items():
        words = " ".join(map(str, settings.values())).lower()
        if "cpu" in words or "int16" in words:
            pins[name] = "float" if "cpu" in words else "int16"
    return pins | dict.fromkeys(options.run_on_cpu, "float")


def _for_graph(document: Document, file: Any, folder: Path, graph: Graph) -> Request:
    pins, inputs = _pins(file), file.input_parameters
    if set(inputs.input_name) - set(graph.inputs):
        raise document.error(("input_parameters", "input_name"), f"the model's inputs are {', '.join(graph.inputs)}")
    layers = [node.label for node in graph.nodes]
    for name in sorted(pins.keys() - {"*", *layers}):
        hint = "".join(f"; did you mean {near!r}?" for near in get_close_matches(name, layers, n=1))
        raise document.error((), f"the model has no layer {name!r}{hint}")
    folders = [resolve_path(name, folder) for name in file.calibration_parameters.cal_data_dir]
    return Request(
        calibration=partial(_calibration, file, folders, graph) if folders else None,
        precision=weighted_pins(document.path, graph, pins),
    )


def _size(document: Document, inputs: Any) -> tuple[int, int] | None:
    if len(inputs.input_shape) != 1:
        return None
    if not re.fullmatch(r"\d{1,9}([xX]\d{1,9})*", inputs.input_shape[0]):
        raise document.error(("input_parameters", "input_shape"), "it should look like 1x3x224x224")
    shape = [int(length) for length in inputs.input_shape[0].lower().split("x")]
    if len(shape) != 4 or {1, 3}.isdisjoint(shape[1::2]):
        return None
    return (shape[3], shape[2]) if shape[1] in (1, 3) else (shape[2], shape[1])


def read_horizon(document: Document, folder: Path) -> Request:
    file = document.validate(_File)
    models, options = file.model_parameters, file.calibration_parameters
    preprocess = _preprocess(document, file.input_parameters)
    ignored = [
        key
        for name, (_, keys) in _SECTIONS.items()
        for key in keys.split()
        if key in getattr(file, name).model_fields_set
    ]
    ignored += [f"optimization {name}" for name in options.optimization if name != "set_all_nodes_int16"]
    list_ignored(
        document.path,
        ignored + [f"calibration_type {options.calibration_type}"] * (options.calibration_type in ("load", "skip")),
    )
    source = models.onnx_model or models.prototxt
    return Request(
        model=resolve_path(source, folder) if source else None,
        weights=resolve_path(models.caffe_model, folder) if models.caffe_model and not models.onnx_model else None,
        size=_size(document, file.input_parameters),
        preprocess=preprocess,
        outputs=models.output_nodes or None,
        ranges={"kl": "kl", "max": "percentile" if options.max_percentile < 1 else "min-max"}.get(
            options.calibration_type
        ),
        for_graph=partial(_for_graph, document, file, folder),
    )
