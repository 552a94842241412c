"""ONNX's helpers stamp a model with their newest opset, which ONNX Runtime learns only a release later."""

from contextlib import suppress

import onnx

from visoc.graph.ir import OPSET

_FAILURES = RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError


def _spelt_out(model: onnx.ModelProto, newest: int) -> onnx.ModelProto:
    """Operators that the newest opset changed, as the older ones that define them."""
    from onnx.inliner import inline_selected_functions

    standard = {node.op_type for node in model.graph.node if onnx.defs.has(node.op_type, node.domain)}
    changed = [("", op) for op in standard if onnx.defs.has(op) and onnx.defs.get_schema(op).since_version == newest]
    return inline_selected_functions(model, changed, inline_schema_functions=True)


def leave_newest_opset(model: onnx.ModelProto) -> onnx.ModelProto:
    """Any other model stays as it is, and so does one that ONNX cannot convert."""
    newest = onnx.defs.onnx_opset_version()
    if any(entry.version == newest > OPSET for entry in model.opset_import if entry.domain in ("", "ai.onnx")):
        with suppress(*_FAILURES):
            return onnx.version_converter.convert_version(model, newest - 1)
        with suppress(*_FAILURES):
            return onnx.version_converter.convert_version(_spelt_out(model, newest), newest - 1)
    return model
