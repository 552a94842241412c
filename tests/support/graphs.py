"""Small generated ONNX models, written with nothing but ONNX's own helpers."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper


class Net:
    """Calls add nodes and return tensor names. Arrays and numbers among the inputs become constants."""

    def __init__(self, seed=0, opset=21):
        self.random, self.opset = np.random.default_rng(seed), opset
        self.nodes, self.constants, self.inputs, self.metadata = [], [], [], {}

    def input(self, shape, name="x", element=onnx.TensorProto.FLOAT):
        self.inputs.append(helper.make_tensor_value_info(name, element, shape))
        return name

    def constant(self, value):
        plain_float = not isinstance(value, np.generic | np.ndarray) and np.asarray(value).dtype.kind == "f"
        array = np.asarray(value, np.float32 if plain_float or np.asarray(value).dtype == float else None)
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def __call__(self, op, *inputs, outputs=1, **attributes):
        names = [part if isinstance(part, str) else self.constant(part) for part in inputs]
        made = [f"t{len(self.nodes)}_{k}" for k in range(outputs)]
        self.nodes.append(helper.make_node(op, names, made, f"{op}{len(self.nodes)}", **attributes))
        return made[0] if outputs == 1 else made

    def silu(self, x):
        return self("Mul", x, self("Sigmoid", x))

    def conv(self, x, inputs, outputs, size=1, stride=1, group=1, gain=1.4, bias=0.0, **attributes):
        shape = outputs, inputs // group, size, size
        weights = self.random.normal(0, gain / np.sqrt(np.prod(shape[1:])), shape)
        attributes = {"pads": [size // 2] * 4, "strides": [stride] * 2, "group": group, **attributes}
        return self("Conv", x, weights, self.random.normal(bias, 0.1, outputs), **attributes)

    def quantised(self, x, scale=0.05, zero=np.uint8(121)):  # noqa: B008
        return self("DequantizeLinear", self("QuantizeLinear", x, scale, zero), scale, zero)

    def integer_weights(self, shape, axis=0, dtype=np.int8, values=None):
        """Weights that keep a signal near its size."""
        top = 127 if dtype == np.int8 else 700
        values = self.random.integers(-top, top + 1, shape) if values is None else values
        scales = self.random.uniform(0.5, 1.5, shape[axis]) / top / np.sqrt(np.prod(shape) / shape[axis])
        return self("DequantizeLinear", values.astype(dtype), scales, np.zeros(shape[axis], dtype), axis=axis)

    def integer_conv(self, x, inputs, outputs, size=(1, 1), dtype=np.int8, **attributes):
        weights = self.integer_weights((outputs, inputs // attributes.get("group", 1), *size), dtype=dtype)
        return self("Conv", x, weights, self.random.normal(0, 0.3, outputs), **attributes)

    def model(self, *outputs):
        graph = helper.make_graph(
            self.nodes, "net", self.inputs, [onnx.ValueInfoProto(name=name) for name in outputs], self.constants
        )
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        used = {node.domain for node in self.nodes}
        model = helper.make_model(
            graph, opset_imports=[entry for entry in opsets if entry.domain in used], ir_version=10
        )
        helper.set_model_props(model, self.metadata)
        return onnx.shape_inference.infer_shapes(model).SerializeToString()


def run_onnxruntime(model, *inputs, optimise=False):
    """The peer's outputs. Unoptimised, it computes quantised layers in float, as ONNX defines them."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    return session.run(None, {port.name: array for port, array in zip(session.get_inputs(), inputs, strict=True)})
