"""Quantise YOLOv5, and detect in a picture: yolov5.py YOLOV5_ONNX CALIBRATION_FOLDER PICTURE"""

import sys

import visoc

source, pictures, picture = sys.argv[1:]
visoc.compile(source, calibrate=pictures, preset="yolov5").save("yolov5.int8.onnx")

found = visoc.load("yolov5.int8.onnx").predict(visoc.read_image(picture), threshold=0.25)
for label, score, box in zip(found.labels, found.scores, found.boxes, strict=True):
    print(f"{score:.3f} {label} at {box.round().astype(int).tolist()}")
