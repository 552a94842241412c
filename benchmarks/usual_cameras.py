"""YOLOX over many videos with OpenCV and ONNX Runtime, a thread for each: MODEL OUT.jsonl VIDEO..."""

import json
import sys
import threading

import cv2
import numpy as np
import onnxruntime

SIDE = 416
writing = threading.Lock()
model, output, *videos = sys.argv[1:]
cv2.setNumThreads(1)  # the videos already fill the cores
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(model, options)
cells = np.array([(x, y, s) for s in (8, 16, 32) for y in range(SIDE // s) for x in range(SIDE // s)], np.float32)


def watch(video, lines):
    capture = cv2.VideoCapture(video, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])
    padded = np.full((SIDE, SIDE, 3), 114, np.uint8)
    while (picture := capture.read()[1]) is not None:
        scale = SIDE / max(picture.shape[:2])
        small = cv2.resize(picture, None, fx=scale, fy=scale)
        padded[: small.shape[0], : small.shape[1]] = small
        table = session.run(None, {session.get_inputs()[0].name: cv2.dnn.blobFromImage(padded)})[0][0]
        rows = table[:, 4] >= 0.25
        table, grid = table[rows], cells[rows]
        scores, classes = table[:, 4] * table[:, 5:].max(1), table[:, 5:].argmax(1)
        sizes = np.exp(table[:, 2:4]) * grid[:, 2:]
        boxes = np.hstack([(table[:, :2] + grid[:, :2]) * grid[:, 2:] - sizes / 2, sizes]) / scale
        kept = cv2.dnn.NMSBoxesBatched(boxes, scores, classes, 0.25, 0.45)
        found = [{"box": boxes[k].tolist(), "score": float(scores[k]), "class": int(classes[k])} for k in kept]
        with writing:
            lines.write(json.dumps({"source": video, "detections": found}) + "\n")


with open(output, "w") as file:  # noqa: PTH123
    threads = [threading.Thread(target=watch, args=(video, file)) for video in videos]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
