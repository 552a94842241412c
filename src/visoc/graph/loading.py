"""From an ONNX file, as users export it, to a graph in float32 at our opset."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, numpy_helper

from visoc.base.errors import ArgumentError, ModelError
from visoc.base.files import PathLike, file_errors
from visoc.base.limits import MAX_MODEL_BYTES, Size, check_size
from visoc.graph.integrity import CHECKSUM_KEY, check_weights
from visoc.graph.ir import OPSET, Graph
from visoc.graph.newest_opset import leave_newest_opset

_VENDOR_SUFFIXES = {
    ".hbm": "Horizon", ".bin": "Horizon", ".om": "Ascend", ".wk": "HiSilicon", ".tsmodel": "TsingMicro",
    ".weight": "TsingMicro", ".rknn": "Rockchip",
}  # fmt: skip
_VENDOR_SIGNATURES = {b"IMOD": "Ascend", b"RKNN": "Rockchip"}


def _refuse_vendor_binary(source: PathLike | bytes, data: bytes) -> None:
    """For a file that is no ONNX model."""
    suffix = "" if isinstance(source, bytes) else Path(source).suffix.lower()
    if vendor := _VENDOR_SIGNATURES.get(data[:4]) or _VENDOR_SUFFIXES.get(suffix):
        raise ModelError(
            f"{'the model' if isinstance(source, bytes) else source} looks like a closed binary for {vendor}'s chips, "
            "which only they can run; bring the ONNX or Caffe model that it was compiled from"
        )


def read_model_file(source: PathLike | bytes) -> bytes:
    name = "the model" if isinstance(source, bytes) else source
    if isinstance(source, bytes):
        data = source
    else:
        with file_errors(source, "read"):
            if Path(source).stat().st_size > MAX_MODEL_BYTES:
                raise ModelError(f"{name} is past the limit of 2 GiB for a model")
            data = Path(source).read_bytes()
    if not data:
        raise ModelError(f"{name} is empty")
    if data.startswith(b"version https://git-lfs"):
        raise ModelError(f"{name} is a Git LFS pointer, not a model; fetch it with `git lfs pull`")
    return data


def read_onnx(source: PathLike | bytes) -> onnx.ModelProto:
    name, data = "the model" if isinstance(source, bytes) else source, read_model_file(source)
    model = onnx.ModelProto()
    try:
        model.ParseFromString(data)
    except DecodeError:
        model.Clear()
    if not model.graph.output or not model.opset_import:
        _refuse_vendor_binary(source, data)
        raise ModelError(f"{name} is not an ONNX model, or it is cut short")
    if any(tensor.data_location == TensorProto.EXTERNAL for tensor in _tensors(model.graph)):
        if isinstance(source, bytes):
            raise ModelError("the model keeps its weights in other files, so it must be loaded by its path")
        try:
            onnx.load_external_data_for_model(model, str(Path(source).parent))  # refuses paths outside the folder
        except (onnx.checker.ValidationError, OSError, ValueError) as error:
            raise ModelError(f"cannot read the weights that {name} keeps in other files: {error}") from None
    check_weights(model)
    return model


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs(attribute.g)


def _tensors(graph: onnx.GraphProto) -> Iterator[TensorProto]:
    for part in _graphs(graph):
        yield from part.initializer
        yield from (attribute.t for node in part.node for attribute in node.attribute if attribute.HasField("t"))


def _widen_float16(model: onnx.ModelProto) -> None:
    for tensor in _tensors(model.graph):
        if tensor.data_type == TensorProto.FLOAT16:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name))
    for graph in _graphs(model.graph):
        for value in (*graph.input, *graph.output, *graph.value_info):
            if value.type.tensor_type.elem_type == TensorProto.FLOAT16:
                value.type.tensor_type.elem_type = TensorProto.FLOAT
        for attribute in (attribute for node in graph.node for attribute in node.attribute):
            if attribute.name in ("to", "dtype") and attribute.i == TensorProto.FLOAT16:
                attribute.i = TensorProto.FLOAT


def _upgrade(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model at our opset. A newer one stays as it is, and so does one that ONNX cannot convert."""
    if model.functions:
        from onnx.inliner import inline_local_functions

        model = inline_local_functions(model)
    if all(entry.version >= OPSET for entry in model.opset_import if entry.domain in ("", "ai.onnx")):
        return leave_newest_opset(model)
    model.ir_version = max(model.ir_version, 4)  # before that, every weight had to be an input too
    del model.graph.value_info[:]
    with suppress(RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError):
        return onnx.version_converter.convert_version(model, OPSET)
    return model


def picture_layout(graph: Graph) -> str | None:
    """Whether the graph's one input is "nchw" or "nhwc" pictures; None if it is anything else."""
    dimensions = graph.dimensions(graph.inputs[0]) if len(graph.inputs) == 1 else None
    if dimensions is None or len(dimensions) != 4:
        return None
    return "nchw" if dimensions[1] in (1, 3) else "nhwc" if dimensions[3] in (1, 3) else None


def picture_size(graph: Graph) -> Size | None:
    """The size of the pictures that the graph takes, if that is fixed."""
    layout, dimensions = picture_layout(graph), graph.dimensions(graph.inputs[0]) if graph.inputs else None
    if layout is None or dimensions is None:
        return None
    height, width = dimensions[2:] if layout == "nchw" else dimensions[1:3]
    return (width, height) if width and height else None


def fix_inputs(graph: Graph, size: Size | None, shapes: list[tuple[int, ...]] | None) -> None:
    """Take the inputs' free lengths from a picture `size` or from `shapes`. A free batch becomes 1."""
    if shapes and len(graph.inputs) not in (1, len(shapes)):
        raise ArgumentError(f"the model has {len(graph.inputs)} input(s), but there are tensors for {len(shapes)}")
    if size is not None:
        size, layout, own = check_size(size), picture_layout(graph), picture_size(graph)
        if layout is None:
            raise ArgumentError("a size was given, but the model's input is not one batch of pictures")
        if own not in (None, size):
            raise ArgumentError(f"the model is fixed at {own[0]}x{own[1]}; export it again for {size[0]}x{size[1]}")
        lengths = graph.types[graph.inputs[0]].tensor_type.shape.dim
        for length, value in zip(lengths[2:] if layout == "nchw" else lengths[1:3], size[::-1], strict=True):
            length.dim_value = value
    for number, name in enumerate(graph.inputs):
        dimensions = graph.dimensions(name) or ()
        given = shapes[number] if shapes and len(shapes[number]) == len(dimensions) else (1,)
        for length, known, value in zip(graph.types[name].tensor_type.shape.dim, dimensions, given, strict=False):
            length.dim_value = known or value


def import_graph(model: onnx.ModelProto) -> Graph:
    """The graph in float32 and at our opset, with the types of only its inputs."""
    try:
        _widen_float16(model)
        graph = Graph.from_onnx(_upgrade(model))
    except (ValueError, TypeError, KeyError) as error:
        raise ModelError(f"the model is damaged: {error}") from None
    names = [
        text
        for node in graph.nodes
        for text in (node.op, node.name, node.domain, *node.inputs, *node.outputs, *node.attributes)
    ]
    names += [*graph.inputs, *graph.outputs, *graph.constants, *graph.opsets, *graph.metadata, *graph.metadata.values()]
    if not all(isinstance(name, str) for name in names):  # protobuf gives bytes for what is not UTF-8
        raise ModelError("the model is damaged: a name in it is not text")
    if not all(node.outputs and all(value is not None for value in node.attributes.values()) for node in graph.nodes):
        raise ModelError("the model is damaged: a layer has no output, or an attribute no value")
    for name in graph.inputs:
        for length in graph.types[name].tensor_type.shape.dim:
            if length.dim_value < 0:  # how some exporters write a free length
                length.Clear()
    graph.metadata.pop(CHECKSUM_KEY, None)  # it holds for the file alone
    return graph
