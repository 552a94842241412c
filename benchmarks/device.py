"""What a device costs, how it scales, and how long an urgent task waits."""

import time
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
from peers import SUBJECTS
from tables import show

import visoc


def median_microseconds(rivals, rounds=20, calls=200):
    times = {name: [] for name in rivals}
    for _ in range(rounds):
        for name, rival in rivals.items():
            for _ in range(calls):
                start = time.perf_counter()
                rival()
                times[name].append(time.perf_counter() - start)
    return {name: float(np.median(seconds)) * 1e6 for name, seconds in times.items()}


def overhead(small, frame):
    rows = []
    with visoc.Device(cores=1) as device, ThreadPoolExecutor(1) as pool:
        for name, call in (("nothing", int), ("MobileNetV3-small", lambda: small.predict(frame))):
            times = median_microseconds(
                {
                    "direct": call,
                    "device": lambda call=call: device.submit(call).result(),
                    "pool": lambda call=call: pool.submit(call).result(),
                }
            )
            rows.append((name, times["direct"], times["device"] - times["direct"], times["pool"] - times["direct"]))
    show("Microseconds from submit to result", ["task", "direct", "Device adds", "a thread pool adds"], rows)


def rate(models, frame, count):
    with visoc.Device(cores=len(models)) as device:
        start = time.perf_counter()
        wait([device.submit(model.predict, frame) for _ in range(count) for model in models])
        return count * len(models) / (time.perf_counter() - start)


def scaling(load, frame):
    rows = []
    for name, count in (("yolov8n", 40), ("resnet18", 100), ("mobilenetv3", 600)):
        models = [load(name), load(name)]
        one, two = np.max([[rate(models[:cores], frame, count) for cores in (1, 2)] for _ in range(5)], 0)
        rows.append((name, round(one), round(two), float(two / one)))
    show("Frames a second", ["model", "one on one core", "two on two", "ratio"], rows)


def urgency(large, small, frame):
    def urgent():
        started = time.perf_counter()
        small.predict(frame)
        return started

    rows, random = [], np.random.default_rng(0)
    for priority, count in ((255, 500), (0, 5)):
        with visoc.Device(cores=1) as device:
            queue, times = [], []
            for _ in range(count):
                queue = [task for task in queue if not task.done()]
                queue += [device.submit(large.predict, frame) for _ in range(10 - len(queue))]
                time.sleep(random.uniform(0.001, 0.01))
                start = time.perf_counter()
                started = device.submit(urgent, priority=priority).result()
                times.append((started - start, time.perf_counter() - start))
        waits, totals = np.transpose(times) * 1e3
        rows.append((priority, *map(float, np.percentile(waits, [50, 99, 100])), float(np.median(totals))))
    header = ["priority", "median wait", "99th percentile", "longest", "median to result"]
    show("Milliseconds for MobileNetV3-small behind ten YOLOv8n tasks on one core", header, rows)


def main(_options):
    def load(name):
        return visoc.load(SUBJECTS[name].file("visoc"), threads=1)

    frame = visoc.read_image(SUBJECTS["yolov8n"].pictures[0])
    overhead(load("mobilenetv3"), frame)
    scaling(load, frame)
    urgency(load("yolov8n"), load("mobilenetv3"), frame)
