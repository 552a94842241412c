"""A Python function as a layer between two int8 convolutions, in calibration too: custom_layer.py"""

import numpy as np
import onnx

import visoc

MODEL = """
<ir_version: 10, opset_import: ["": 21, "ai.visoc": 1]>
example (float[1, 3, 32, 32] x) => (float[1, 4, 32, 32] y) {
    features = Conv(x, first)
    normalised = ai.visoc.UnitLength <epsilon = 0.001> (features)
    y = Conv(normalised, second)
}
"""


def unit_length(inputs, attributes, data):
    """Scales each pixel's channels to the length that the user's data gives."""
    (x,) = inputs
    return x * data["length"] / np.sqrt(np.square(x).sum(1, keepdims=True) + attributes["epsilon"])


visoc.register_layer("UnitLength", unit_length, shapes=lambda shapes, attributes: shapes, data={"length": 2})

random, source = np.random.default_rng(0), onnx.parser.parse_model(MODEL)
for name, shape in (("first", (16, 3, 1, 1)), ("second", (4, 16, 1, 1))):
    source.graph.initializer.append(onnx.numpy_helper.from_array(random.standard_normal(shape, np.float32), name))
samples = random.uniform(0.2, 1, (33, 3, 32, 32)).astype(np.float32)

model = visoc.compile(source.SerializeToString(), calibrate=samples[1:])
for segment in model.segments:
    print(segment.number, segment.runs_on, [port.name for port in segment.outputs])
exact = visoc.load(source.SerializeToString()).forward(samples[:1])[0]
print(f"relative error {np.linalg.norm(model.forward(samples[:1])[0] - exact) / np.linalg.norm(exact):.4f}")
