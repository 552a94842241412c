"""Eight files through YOLOX-nano beside the usual threaded script, and what the pipeline itself costs."""

import json
import os
import subprocess
import sys
import time
from itertools import cycle, islice
from pathlib import Path

import av
from peers import BUILD, DATA, SUBJECTS
from tables import show

import visoc
from visoc.pipeline import JsonLines, Pipeline
from visoc.pipeline.lines import result_line

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import clips, networks

SOURCES = 8
CLIPS = {"768x432": ("car-detection.mp4", 200), "1920x1080": ("VID_1920x1080_cabac_temporal_direct.264", 108)}
SMALL_FRAMES = 1000


def cut(name, frames):
    path = BUILD / f"{frames}-of-{Path(name).stem}.264"
    with av.open(DATA / "video" / name) as container:
        stream = container.streams.video[0]
        annex_b = av.BitStreamFilterContext("h264_mp4toannexb", stream)
        packets = [bytes(raw) for packet in container.demux(stream) if packet.size for raw in annex_b.filter(packet)]
    path.write_bytes(b"".join(islice(cycle(packets), frames)))
    return path


def race_commands(clip, frames):
    subject, lines, settings = SUBJECTS["yolox-nano"], BUILD / "cameras.jsonl", BUILD / "cameras.yaml"
    cameras = {f"file{number}": str(clip) for number in range(SOURCES)}
    stages, sinks = [{"infer": str(subject.file("visoc"))}], [{"json": str(lines)}]
    settings.write_text(json.dumps({"stages": stages, "sinks": sinks, "cameras": cameras}))
    ours = ["-m", "visoc", "pipeline", settings]
    theirs = [Path(__file__).with_name("usual_cameras.py"), subject.location, lines, *[clip] * SOURCES]
    rates = [0, 0]
    for side, command in [*enumerate((ours, theirs))] * 2:
        lines.unlink(missing_ok=True)
        start = time.perf_counter()
        subprocess.run([sys.executable, *command], check=True, capture_output=True)
        rates[side] = max(rates[side], SOURCES * frames / (time.perf_counter() - start))
        assert len(lines.read_text().splitlines()) == SOURCES * frames
    return *rates, rates[0] / rates[1]


def overhead(sources):
    """Milliseconds of CPU time a frame, for the same small work in a pipeline and in a plain loop."""
    model = visoc.compile(networks.yolov8(), networks.frames(16), threads=1)
    clip = clips.write_clip(BUILD / "small.mp4", [clips.numbered(number) for number in range(SMALL_FRAMES)])

    def in_a_pipeline():
        pipeline, lines = Pipeline(), JsonLines(os.devnull)
        for _ in range(sources):
            pipeline.add_camera(clip, stages=[model], sinks=[lines])
        pipeline.run()

    def in_a_loop():
        with Path(os.devnull).open("w", buffering=1) as lines:
            for _ in range(sources):
                for number, frame in enumerate(visoc.read_video(clip, threads=1)):
                    lines.write(result_line("small", number, frame, model.predict(frame)))

    best = [float("inf")] * 2
    for side, job in [*enumerate((in_a_pipeline, in_a_loop))] * 3:
        start = time.process_time()
        job()
        best[side] = min(best[side], (time.process_time() - start) / (sources * SMALL_FRAMES) * 1e3)
    return *best, best[0] - best[1]


def main(_options):
    BUILD.mkdir(parents=True, exist_ok=True)
    rows = [(size, *race_commands(cut(name, frames), frames)) for size, (name, frames) in CLIPS.items()]
    show("Eight files through YOLOX-nano, frames/s", ["H.264", "visoc pipeline", "the script", "ratio"], rows)
    rows = [(sources, *overhead(sources)) for sources in (1, SOURCES)]
    show("CPU ms a frame", ["sources", "in a pipeline", "in a loop", "overhead"], rows)
