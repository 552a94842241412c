"""Quantise and dequantise outside the model, which then takes and gives integers: quantize_outside.py MODEL PICTURE"""

import sys

import numpy as np

import visoc

whole = visoc.load(sys.argv[1])
model = whole.until(*whole.recipe.head.tensors)  # without the float tail, so that the outputs are integers too
tensor, _ = model.preprocess(visoc.read_image(sys.argv[2]))

(port,) = model.inputs
padded = visoc.Layout(port.shape, "nhwc", align={"c": port.padded_shape[3]})
integers = visoc.quantize(tensor, port.scale, port.zero_point, dtype=port.integer_dtype, layout=padded)
outputs = model.forward(integers, layout="padded", quantized=True, raw=True)

for port, raw, inside in zip(model.outputs, outputs, model.forward(tensor), strict=True):
    outside = visoc.dequantize(raw, port.scale, port.zero_point)
    print(f"{port}; the same as inside: {np.array_equal(outside, inside)}")
