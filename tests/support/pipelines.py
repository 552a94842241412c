"""Short ways to get frames through a pipeline."""

import numpy as np

import visoc
from visoc.pipeline import Pipeline


def rgb(pixels, time=None):
    return visoc.Frame.from_array(np.asarray(pixels, np.uint8), "rgb24", time=time)


def noise(size=(64, 48), seed=0):
    return np.random.default_rng(seed).integers(1, 256, (size[1], size[0], 3), np.uint8)


def detections(*boxes, labels=None):
    count = len(boxes)
    labels = np.array(labels or ["thing"] * count, str)
    boxes = np.array(boxes, np.float32).reshape(-1, 4)
    return visoc.Result("detections", boxes, np.full(count, 0.9, np.float32), np.zeros(count, np.int32), labels)


def through(frames, *channels, sinks=(), **settings):
    """The items that pushed frames become, at the end of a camera and a chain of channels."""
    pipeline, items = Pipeline(), []
    last = pipeline.add_camera(**settings)
    for number, each in enumerate(channels):
        last = last.add_channel(f"level{number}", **each)
    last.add_channel("end", sinks=[*sinks, items.append])
    with pipeline:
        for frame in frames:
            last.camera.push(frame)
    return items
