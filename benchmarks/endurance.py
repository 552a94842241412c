"""Memory, threads and descriptors of `visoc pipeline` over 20 minutes, while its cameras stall and change size.

It needs Linux and mediamtx, and uses the tests' small models and cameras.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from tables import show

import visoc

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import cameras, networks

MINUTES = 20
SIZES = (160, 120), (128, 96)
SETTINGS = """
stages:
  - infer: {model: detector.onnx, threshold: 0.05}
  - track
  - on_boxes: {model: classifier.onnx, limit: 2}
sinks:
  - json: /dev/null
  - page: ${PAGE}
  - record: {folder: videos, seconds: 20}
  - snapshots: {folder: pictures, every: 10}
cameras:
  steady:
    source: ${SERVER}/0
    channels:
      pushed:
        size: 96x64
        fps: 5
        sinks:
          - push: ${SERVER}/out
  stalling:
    source: ${SERVER}/1
    denoise: true
  resized:
    source: ${SERVER}/2
    mosaics: [[0.1, 0.1, 0.5, 0.5]]
    rotate: 90
  overloaded:
    source: ${SERVER}/3
    channels:
      slow:
        sinks: [function: slow.py:wait]
"""


def prepare(folder):
    (folder / "pipeline.yaml").write_text(SETTINGS)
    (folder / "slow.py").write_text("import time\ndef wait(item): time.sleep(0.2)\n")
    for name, data, preset in (
        ("detector", networks.yolov8(), None),
        ("classifier", networks.classifier(), "imagenet"),
    ):
        visoc.compile(data, networks.frames(16), preset=preset).save(folder / f"{name}.onnx")


def footprint(process):
    status = dict(line.split(":", 1) for line in Path(f"/proc/{process.pid}/status").read_text().splitlines())
    descriptors = len(list(Path(f"/proc/{process.pid}/fd").iterdir()))
    return f"{int(status['RssAnon'].split()[0]) / 1024:.1f}", int(status["Threads"]), descriptors


def watch(process, made, page):
    opener = build_opener(ProxyHandler({}))
    for second in range(1, MINUTES * 60 + 1):
        time.sleep(1)
        made[1].stalled, made[2].size = 20 <= second % 60 < 30, SIZES[(second + 15) // 30 % 2]
        if second > 10:
            opener.open(f"{page}/frame.jpg?channel=steady").read()
        if second % 60 == 0:
            statuses = json.load(opener.open(f"{page}/status.json"))
            counts = [sum(status[key] for status in statuses) for key in ("frames", "reconnects")]
            yield second // 60, *footprint(process), *counts


def main(_options):
    with tempfile.TemporaryDirectory() as name, cameras.rtsp_server(folder := Path(name), "secret") as port:
        prepare(folder)
        server, page = f"rtsp://admin:secret@127.0.0.1:{port}", cameras.free_port()
        made = [cameras.Camera(SIZES[0], 15, publish=f"{server}/{number}") for number in range(4)]
        command = [sys.executable, "-m", "visoc", "pipeline", folder / "pipeline.yaml"]
        with subprocess.Popen(command, env=os.environ | {"SERVER": server, "PAGE": str(page)}) as process:
            try:
                rows = list(watch(process, made, f"http://127.0.0.1:{page}"))
            finally:
                process.send_signal(signal.SIGTERM)
        for camera in made:
            camera.close()
    show("Four RTSP cameras", ["minute", "private MB", "threads", "descriptors", "frames", "reconnects"], rows)
