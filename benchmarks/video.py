"""`visoc run` beside the usual script, as whole commands with their start-up, on 500 frames of 1080p H.264."""

import subprocess
import sys
import time
from pathlib import Path

import av
from peers import BUILD, DATA, SUBJECTS
from tables import show

FRAMES = 500


def repeated_clip():
    path = BUILD / "repeated.264"
    with av.open(DATA / "video/VID_1920x1080_cabac_temporal_direct.264") as container:
        packets = [bytes(packet) for packet in container.demux() if packet.size]
    path.write_bytes(b"".join(packets[number % len(packets)] for number in range(FRAMES)))
    return path


def main(_options):
    subject, lines = SUBJECTS["yolov8n"], BUILD / "found.jsonl"
    model, clip = subject.file("visoc"), repeated_clip()
    commands = {
        "visoc run": ["-m", "visoc", "run", model, clip, "--json", lines, "--threads", "2"],
        "OpenCV and ONNX Runtime": [Path(__file__).with_name("usual_script.py"), subject.location, clip, lines],
    }
    rates = dict.fromkeys(commands, 0)
    for name, command in [*commands.items()] * 2:
        start = time.perf_counter()
        subprocess.run([sys.executable, *command], check=True, capture_output=True)
        rates[name] = max(rates[name], FRAMES / (time.perf_counter() - start))
        assert len(lines.read_text().splitlines()) == FRAMES
    rows = [(name, rate, rate / rates["OpenCV and ONNX Runtime"]) for name, rate in rates.items()]
    show("YOLOv8n on video, two cores", ["command", "frames/s", "x the script"], rows)
