"""Quantise ResNet-18 from the hub, and classify a picture: resnet18.py CALIBRATION_FOLDER PICTURE [OTHER_MODEL]"""

import sys

import visoc

pictures, picture, *other = sys.argv[1:]
if other:
    compiled = visoc.compile(other[0], calibrate=pictures, preset="imagenet")
else:
    compiled = visoc.compile("timm/resnet18.a1_in1k", calibrate=pictures)
compiled.save("resnet18.int8.onnx")

best = visoc.load("resnet18.int8.onnx").predict(visoc.read_image(picture))
for label, score in zip(best.labels, best.scores, strict=True):
    print(f"{score:.3f} {label}")
