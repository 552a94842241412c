"""Quantise YOLOv8, and detect in a video on all cores: yolov8.py YOLOV8_ONNX CALIBRATION_FOLDER VIDEO"""

import sys
from collections import Counter, deque

import visoc

source, pictures, video = sys.argv[1:]
visoc.compile(source, calibrate=pictures, preset="yolov8").save("yolov8.int8.onnx")
model = visoc.load("yolov8.int8.onnx")


def report(time, task):
    print(f"{time:.2f} s: {dict(Counter(task.result().labels.tolist()))}")


# A few frames are in flight at a time, so every core has work and the results keep their order.
in_flight = deque()
with visoc.Device() as device, visoc.read_video(video) as frames:
    for frame in frames:
        in_flight.append((frame.time, device.submit(model.predict, frame, threshold=0.25)))
        if len(in_flight) > 2 * device.cores:
            report(*in_flight.popleft())
while in_flight:
    report(*in_flight.popleft())
