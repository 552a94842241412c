"""The whole chain on a clip that it makes itself, with a model from the hub."""

import math
import tempfile
from dataclasses import dataclass
from functools import partial
from importlib.resources import files
from pathlib import Path

import numpy as np

from visoc.base.arrays import Array
from visoc.base.files import file_errors
from visoc.base.progress import track
from visoc.codec.sources import find_sources
from visoc.codec.stills import read_image
from visoc.codec.video_reader import read_video
from visoc.codec.video_writer import write_video
from visoc.compiler.api import compile, load
from visoc.heads.result import Result
from visoc.image.compose import paste
from visoc.image.convert import convert
from visoc.image.frame import Frame
from visoc.image.geometry import border
from visoc.image.resize import resize, roi_resize
from visoc.pipeline.item import Item
from visoc.pipeline.run import Summary, run
from visoc.pipeline.stages import StageLike, Track, boxes_of
from visoc.runtime.model import Model
from visoc.tools.rivals import onnxruntime_runner, quantise_with_onnxruntime, race
from visoc.vision.motion import MotionDetector

MODEL = "timm/resnet18.a1_in1k"
_SIZE, _RATE, _FRAMES = (1920, 1080), 30, 180
_PHOTO_SIDE, _MOUNT, _SWAY = 400, 8, 30
# Each photo's first and last left edge, and its top. They pass one another, but never touch.
_PATHS = {"cat": (-420, 1480, 60), "coffee": (1920, 20, 620), "camera": (-1150, 750, 60)}
_PATCH = 224, 224
_CALIBRATION_STEP = 8  # frames


@dataclass(frozen=True)
class DemoReport:
    summary: Summary
    milliseconds: dict[str, float]  # for one inference on one thread, visoc first
    files: list[Path]


def _mounted(name: str) -> Frame:
    photo = read_image((files("visoc.tools") / "photos" / f"{name}.jpg").read_bytes())
    square, _ = roi_resize(photo, (0, 0, *photo.size), (_PHOTO_SIDE, _PHOTO_SIDE), "cubic-aa", fit="center-crop")
    return border(convert(square, "yuv420p", color="bt709-limited"), _MOUNT, pad=255)


def make_clip(path: Path) -> None:
    """Photos that drift across a still wall."""
    corners = np.array([[(16, 22, 40), (20, 36, 56)], [(22, 38, 58), (30, 62, 76)]], np.uint8)
    wall = convert(resize(Frame.from_array(corners, "rgb24"), _SIZE), "yuv420p")
    photos = {name: _mounted(name) for name in _PATHS}
    with write_video(path, rate=_RATE, recording=False) as video:
        for number in track(range(_FRAMES), "Making a 1080p clip"):
            frame = wall.copy()
            for name, (start, end, top) in _PATHS.items():
                left = start + (end - start) * number // (_FRAMES - 1) & -2
                top += round(_SWAY * math.sin(left / 200)) & -2
                width, height = photos[name].size
                if -width < left < _SIZE[0]:
                    paste(frame, photos[name], (left, top, left + width, top + height))
            video.write(frame)


def _cut_out(frame: Frame, regions: Array) -> list[Frame]:
    return [roi_resize(frame, region, _PATCH, "area")[0] for region in regions]


def _calibration_patches(clip: Path) -> list[Frame]:
    """The model will see only what moves, so that is what it is calibrated on."""
    detect, patches = MotionDetector(), []
    for number, frame in enumerate(read_video(clip)):
        if number % _CALIBRATION_STEP == 0:
            margin = number % 7 * 12  # or each photo would give the same patch again and again
            patches += _cut_out(frame, detect(frame).regions + np.array([-margin, -margin, margin, margin]))
    return patches


def _stages(model: Model) -> list[StageLike]:
    detect = MotionDetector()

    def motion(item: Item) -> Result:
        count = len(regions := detect(item.frame).regions)
        return Result(
            "detections", regions.astype(np.float32), np.ones(count), np.zeros(count, int), np.full(count, "motion")
        )

    def classify(item: Item) -> Result:
        moving = boxes_of(item)
        named = [model.predict(patch) for patch in _cut_out(item.frame, moving.boxes)]
        return Result(
            "detections",
            moving.boxes,
            np.array([best.scores[0] for best in named], np.float32),
            np.array([best.classes[0] for best in named], np.int32),
            np.array([best.labels[0] for best in named], str),
        )

    return [motion, classify, Track(birth=0.6)]  # the sliver of a photo that is entering scores low


def run_demo(folder: Path, source: str = MODEL) -> DemoReport:
    original = load(source, threads=1)
    with file_errors(folder, "make the folder"):
        folder.mkdir(parents=True, exist_ok=True)
    clip, model_file, video, lines = (
        folder / name for name in ("clip.mp4", "model.int8.onnx", "found.mp4", "found.jsonl")
    )
    make_clip(clip)
    patches = _calibration_patches(clip)
    compile(source, patches).save(model_file)
    model = load(model_file, threads=1)
    summary = run(_stages(model), find_sources([clip]), json=lines, output=video)

    assert model.preprocess
    tensors = [model.preprocess(patch)[0] for patch in patches]
    with tempfile.TemporaryDirectory(prefix="visoc-") as temporary:
        quantise_with_onnxruntime(
            original, track(tensors, "Quantising with ONNX Runtime, to compare"), theirs := Path(temporary, "int8.onnx")
        )
        runners = {
            "visoc int8": model.forward,
            "ONNX Runtime int8": onnxruntime_runner(theirs, 1),
            "ONNX Runtime float": onnxruntime_runner(original.graph.to_onnx().SerializeToString(), 1),
        }
    times = race({name: partial(runner, tensors[0]) for name, runner in runners.items()}, rounds=8)
    return DemoReport(summary, times, [video, lines, model_file])
