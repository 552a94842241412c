"""A small model overtakes a queue of large ones on one core: priorities.py LARGE_MODEL SMALL_MODEL PICTURE"""

import sys
import time

import visoc

large, small = (visoc.load(path, threads=1) for path in sys.argv[1:3])
frame = visoc.read_image(sys.argv[3])
large.predict(frame), small.predict(frame)  # the first frame of a format builds its kernels

with visoc.Device(cores=1) as device, visoc.Trace(layers=False) as trace:
    for priority in (0, 255):
        queue = [device.submit(large.predict, frame) for _ in range(20)]
        start = time.perf_counter()
        device.submit(small.predict, frame, priority=priority, timeout=60).result()
        milliseconds = (time.perf_counter() - start) * 1e3
        overtaken = sum(task.cancel() for task in queue)
        print(f"priority {priority}: {milliseconds:.1f} ms, ahead of {overtaken} queued tasks")
        device.wait()
trace.save("priorities.json")  # open it in Perfetto
