"""`visoc batch` on one worker and on two, locally and on two Ray nodes, as whole commands."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from peers import BUILD, DATA, SUBJECTS
from tables import show

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.cluster import two_nodes

ARCHIVE = [DATA / "video/one-by-one-person-detection.mp4", DATA / "video/car-detection.mp4", DATA / "coco/images"]


def timed(*arguments, settings=None):
    start = time.perf_counter()
    command = [sys.executable, "-m", "visoc", *arguments]
    subprocess.run(command, check=True, capture_output=True, env=os.environ | (settings or {}))
    return time.perf_counter() - start


def main(_options):
    model, lines, folder = SUBJECTS["yolov8n"].file("visoc"), BUILD / "archive.jsonl", BUILD / "job"
    seconds = timed("run", model, *ARCHIVE, "--json", lines)
    frames = len(lines.read_bytes().splitlines())

    def rates(*options, settings=None):
        found = []
        for workers in "12":
            shutil.rmtree(folder, ignore_errors=True)
            job = ["batch", model, *ARCHIVE, "-o", folder, "--workers", workers, *options]
            found.append(frames / timed(*job, settings=settings))
            assert (folder / "results.jsonl").read_bytes() == lines.read_bytes()
        return *found, found[1] / found[0]

    rows = [("visoc run", "", frames / seconds, ""), ("processes", *rates())]
    with two_nodes() as (address, settings):
        rows.append(("two Ray nodes", *rates("--ray", address, settings=settings)))
    show(f"YOLOv8n over {frames} frames, frames/s", ["on", "one worker", "two", "ratio"], rows)
