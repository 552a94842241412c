"""Four RTSP cameras, first with faults and then under overload. It needs mediamtx."""

import sys
import tempfile
import time
from pathlib import Path

from peers import SUBJECTS
from tables import show

import visoc
from visoc.pipeline import Pipeline, Record

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import cameras

SIZE, RATE, SETTLING, SECONDS = (640, 360), 30, 2, 8


def watched(made, model, threads=None, sinks=()):
    """A pipeline, and for each camera when its frames were done and how long after they were sent."""
    pipeline, logs = Pipeline(threads=threads), [[] for _ in made]
    for camera, log in zip(made, logs, strict=True):

        def note(item, camera=camera, log=log):
            now = time.monotonic()
            log.append((now, now - camera.sent[cameras.stamp_of(item.frame)]))

        pipeline.add_camera(camera.address, stages=[model], sinks=[*sinks, note])
    return pipeline, logs


def settled(logs):
    cameras.wait_until(lambda: all(logs))
    time.sleep(SETTLING)
    return time.monotonic()


def rates_and_ages(logs, start):
    end = time.monotonic()
    ages = [[age for done, age in log if start <= done <= end] for log in logs]
    return [(len(each) / (end - start), max(each) * 1e3) for each in ages]


def seconds_until(condition):
    start = time.monotonic()
    cameras.wait_until(condition)
    return time.monotonic() - start


def faults(made, folder):
    model = visoc.load(SUBJECTS["yolox-nano"].file("visoc"), threads=1)
    pipeline, logs = watched(made, model, sinks=[Record(folder)])
    stalled, resized = pipeline.cameras[:2]
    with pipeline:
        start = settled(logs)
        made[0].stalled = made[1].absent = True
        reported = seconds_until(lambda: stalled.state == "lost")
        made[0].stalled, made[1].absent, made[1].size = False, False, (1280, 720)
        back = seconds_until(lambda: stalled.state == "running" and resized.status().size == (1280, 720))
        (third, _), (fourth, _) = rates_and_ages(logs[2:], start)
        made[0].stalled, stopping = True, time.monotonic()
    stopped = time.monotonic() - stopping
    made[0].stalled, made[1].size = False, SIZE
    header = ["stall reported, s", "both back, s", "healthy frames/s", "", "stop, s"]
    show("One camera stalls, and one returns at a new size", header, [(reported, back, third, fourth, stopped)])


def overload(made):
    made[3].rate, made[3].size = RATE // 2, (320, 180)
    pipeline, logs = watched(made, SUBJECTS["yolov8n"].load_float(threads=1), threads=1)
    with pipeline:
        start = settled(logs)
        time.sleep(SECONDS)
        rows = [(camera.rate, *row) for camera, row in zip(made, rates_and_ages(logs, start), strict=True)]
    show("Float YOLOv8n on one core", ["sent/s", "inferred/s", "most ms from sending to result"], rows)


def main(_options):
    with tempfile.TemporaryDirectory() as name, cameras.rtsp_server(Path(name), "secret") as port:
        made = [cameras.Camera(SIZE, RATE, f"rtsp://admin:secret@127.0.0.1:{port}/{number}") for number in range(4)]
        faults(made, Path(name))
        overload(made)
        for camera in made:
            camera.close()
