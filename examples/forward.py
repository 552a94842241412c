"""Run any model on noise, and show its ports: forward.py MODEL"""

import sys

import numpy as np

import visoc

with visoc.load(sys.argv[1]) as model:
    random = np.random.default_rng(0)
    outputs = model.forward(*(random.random(port.shape).astype(port.dtype) for port in model.inputs))
    for port in model.inputs:
        print("in ", port)
    for port, output in zip(model.outputs, outputs, strict=True):
        print("out", port, f"-> {output.min():.4g} to {output.max():.4g}")
    print(model.memory)
