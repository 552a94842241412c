"""OpenCV 4's Caffe reader, as a second opinion. OpenCV 5 has none, so this runs in an environment of its own.

Each argument is an `.npz` of a prototxt's and a caffemodel's paths, inputs and wanted blobs. It is replaced by one of
the blobs.
"""

import sys

import cv2
import numpy as np


class Upsample:
    """The one layer of the real models that OpenCV lacks."""

    def __init__(self, parameters, blobs):
        self.scale = int(parameters["scale"])

    def getMemoryShapes(self, inputs):
        return [[*inputs[0][:2], inputs[0][2] * self.scale, inputs[0][3] * self.scale]]

    def forward(self, inputs):
        return [inputs[0].repeat(self.scale, 2).repeat(self.scale, 3)]


cv2.setNumThreads(1)
cv2.dnn_registerLayer("Upsample", Upsample)
for path in sys.argv[1:]:
    job = dict(np.load(path))
    net, layers = cv2.dnn.readNetFromCaffe(*map(str, job.pop("files"))), list(map(str, job.pop("layers")))
    net.enableWinograd(False)
    for name, values in job.items():
        net.setInput(values, name)
    np.savez(path, *net.forward(layers))
