"""YOLOv8 over a video as most people write it, with OpenCV and ONNX Runtime in float: MODEL VIDEO OUT.jsonl."""

import json
import sys

import cv2
import numpy as np
import onnxruntime

model, video, output = sys.argv[1:]
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 2
session, capture = onnxruntime.InferenceSession(model, options), cv2.VideoCapture(video)
with open(output, "w") as lines:  # noqa: PTH123
    while (picture := capture.read()[1]) is not None:
        scale = 640 / max(picture.shape[:2])
        small = cv2.resize(picture, None, fx=scale, fy=scale)
        top, left = (640 - small.shape[0]) // 2, (640 - small.shape[1]) // 2
        edges = top, 640 - small.shape[0] - top, left, 640 - small.shape[1] - left
        padded = cv2.copyMakeBorder(small, *edges, cv2.BORDER_CONSTANT, value=(114,) * 3)
        table = session.run(None, {"images": cv2.dnn.blobFromImage(padded, 1 / 255, swapRB=True)})[0][0]
        table = table[:, table[4:].max(0) >= 0.25].T
        boxes = np.hstack([table[:, :2] - table[:, 2:4] / 2 - (left, top), table[:, 2:4]]) / scale
        scores, classes = table[:, 4:].max(1), table[:, 4:].argmax(1)
        kept = cv2.dnn.NMSBoxesBatched(boxes, scores, classes, 0.25, 0.7)
        found = [{"box": boxes[k].tolist(), "score": float(scores[k]), "class": int(classes[k])} for k in kept]
        print(json.dumps({"detections": found}), file=lines)
