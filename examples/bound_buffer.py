"""Tie a model to the memory that a camera fills, and to outputs of your own: bound_buffer.py MODEL VIDEO"""

import sys

import numpy as np

import visoc

model = visoc.load(sys.argv[1])
memory = bytearray(640 * 480 * 4)  # this could be an mmap of a capture buffer
camera = visoc.Frame.from_buffer(memory, "bgr0", (640, 480))
outputs = [np.empty(port.shape, np.float32) for port in model.outputs]
run = model.bind(camera, out=outputs)

for frame in visoc.read_video(sys.argv[2]):
    visoc.resize(frame, camera.size, format="bgr0", out=camera)  # stands in for the camera
    run()
    print(f"{frame.time:.2f} s: the first output sums to {outputs[0].sum():.6g}")
