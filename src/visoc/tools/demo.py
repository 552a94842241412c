"""The whole chain on a clip that it makes itself, with a model from the hub."""

import tempfile
from dataclasses import dataclass
from functools import partial
from importlib.resources import files
from pathlib import Path

from visoc.base.files import file_errors
from visoc.base.progress import track
from visoc.codec.sources import find_sources
from visoc.codec.stills import read_image
from visoc.codec.video_reader import read_video
from visoc.codec.video_writer import write_video
from visoc.compiler.api import compile, load
from visoc.image.frame import Frame
from visoc.image.preprocess import Preprocess
from visoc.pipeline.run import Summary, run
from visoc.tools.rivals import onnxruntime_runner, quantise_with_onnxruntime, race

MODEL = "timm/resnet18.a1_in1k"
_PHOTOS = ("cat", "coffee", "camera")
_SIZE, _RATE, _FRAMES_PER_PHOTO = (1920, 1080), 30, 50
_CALIBRATION_FRAMES = 32


@dataclass(frozen=True)
class DemoReport:
    summary: Summary
    milliseconds: dict[str, float]  # for one inference on one thread, visoc first
    files: list[Path]


def make_clip(path: Path) -> None:
    """A slow zoom into each photo."""
    width, height = _SIZE
    enlarge = Preprocess(
        (width * 5 // 4, height * 5 // 4),
        fit="center-crop",
        interpolation="cubic-aa",
        std=1,
        layout="nhwc",
        dtype="uint8",
    )
    zoom = Preprocess(_SIZE, fit="stretch", std=1, layout="nhwc", dtype="uint8")
    with write_video(path, rate=_RATE) as video:
        for name in track(_PHOTOS, "Making a 1080p clip"):
            photo = read_image((files("visoc.tools") / "photos" / f"{name}.jpg").read_bytes())
            large = Frame.from_array(enlarge(photo)[0][0], "rgb24")
            for step in range(_FRAMES_PER_PHOTO):
                roi = 5 * step, 3 * step, large.size[0] - 5 * step, large.size[1] - 3 * step
                video.write(Frame.from_array(zoom(large, roi=roi)[0][0], "rgb24"))


def run_demo(folder: Path, source: str = MODEL) -> DemoReport:
    original = load(source, threads=1)
    with file_errors(folder, "make the folder"):
        folder.mkdir(parents=True, exist_ok=True)
    clip, model_file, video, lines = (
        folder / name for name in ("clip.mp4", "model.int8.onnx", "found.mp4", "found.jsonl")
    )
    make_clip(clip)
    compile(source, clip).save(model_file)
    model = load(model_file, threads=1)
    summary = run(model, find_sources([clip]), json=lines, output=video)

    assert model.preprocess
    with read_video(clip) as reader:
        tensors = [model.preprocess(frame)[0] for frame in reader.spread(_CALIBRATION_FRAMES)]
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
