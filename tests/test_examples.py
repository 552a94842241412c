"""Each example runs as a script, on generated files; the three named for a model run on that model too."""

import json
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import networks
from support.clips import write_clip
from support.graphs import run_onnxruntime

import visoc
from visoc.graph import custom

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    (folder / "pictures").mkdir()
    for seed in range(8):
        Image.fromarray(networks.photo(seed)).save(folder / "pictures" / f"{seed}.png")
    write_clip(folder / "clip.mp4", [networks.photo(seed) for seed in range(7)])
    for name, preset in (("yolov5", "yolov5"), ("yolov8", "yolov8"), ("classifier", "imagenet")):
        (folder / name).write_bytes(getattr(networks, name)())
        visoc.compile(folder / name, folder / "pictures", preset=preset, ranges="min-max").save(folder / f"{name}.int8")
    return folder


@pytest.fixture
def example(files, tmp_path, monkeypatch, capsys):
    """Runs a script on files of the folder, and gives the lines that it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(custom, "_registry", dict(custom._registry))

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *(str(files / argument) for argument in arguments)])
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        return capsys.readouterr().out.splitlines()

    return run


def test_every_example_is_listed_and_tested():
    for script in EXAMPLES.glob("*.py"):
        assert f"({script.name})" in (EXAMPLES / "README.md").read_text()
        assert f'example("{script.stem}"' in Path(__file__).read_text()


def test_forward(example):
    lines = example("forward", "yolov8.int8")
    assert lines[0].startswith("in  x: float32 1x3x64x96; as uint8")
    assert "float32 1x7x120 ->" in lines[1]


def test_resnet18(example, files):
    lines = example("resnet18", "pictures", "pictures/0.png", "classifier")
    tensor = visoc.load(files / "classifier.int8").preprocess(networks.frames(1)[0])[0]
    assert len(lines) == 5
    assert float(lines[0].split()[0]) == pytest.approx(
        run_onnxruntime(networks.classifier(), tensor)[0].max(), abs=0.03
    )


def test_yolov5(example, files):
    best = visoc.load(files / "yolov5", preset="yolov5").predict(networks.frames(1)[0]).scores[0]
    lines = example("yolov5", "yolov5", "pictures", "pictures/0.png")
    assert float(lines[0].split()[0]) == pytest.approx(best, abs=0.03)


def test_yolov8(example):
    lines = example("yolov8", "yolov8", "pictures", "clip.mp4")
    times = [float(line.split()[0]) for line in lines]
    assert (len(times), times) == (7, sorted(set(times)))
    assert all("thing" in line for line in lines)


def test_convert_formats(example):
    lines = example("convert_formats", "pictures/0.png")
    assert lines[0] == f"bgra: {120 * 90 * 4} bytes, mean error 0.00"
    assert lines[4].startswith(f"nv12: {120 * 90 * 3 // 2} bytes")
    assert "128, 128" in lines[5]


def test_priorities(example):
    lines = example("priorities", "yolov8.int8", "classifier.int8", "pictures/0.png")
    assert lines[0].endswith("ahead of 0 queued tasks")
    events = json.loads(Path("priorities.json").read_text())["traceEvents"]
    assert [event["name"] for event in events].count("classifier.int8") == 2


def test_bound_buffer(example):
    assert len({line.split()[-1] for line in example("bound_buffer", "yolov8.int8", "clip.mp4")}) == 7


def test_custom_layer(example):
    *segments, error = example("custom_layer")
    assert [line.split()[1] for line in segments] == ["engine", "Python", "engine"]
    assert float(error.split()[-1]) < 0.02


def test_own_kernel(example):
    assert example("own_kernel") == ["the same as NumPy: True"]


def test_resize_regions(example):
    lines = example("resize_regions", "yolov8.int8", "classifier.int8", "pictures/0.png")
    assert {Image.open(line.split(":")[0]).size for line in lines} == {(200, 200)}


@pytest.mark.parametrize("model", ["yolov8.int8", "classifier.int8"])
def test_quantize_outside(example, model):
    assert {line.split()[-1] for line in example("quantize_outside", model, "pictures/0.png")} == {"True"}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["resnet18", "yolov5", "yolov8"])
def test_with_the_real_model(example, real_data, tmp_path, name):
    pictures = sorted((real_data / ("imagenet" if name == "resnet18" else "coco/images")).iterdir())
    (few := tmp_path / "few").mkdir()
    for picture in pictures[1::12]:
        (few / picture.name).symlink_to(picture.resolve())
    if name == "resnet18":
        try:
            assert example(name, few, pictures[0])[0].endswith("tench")
        except visoc.HubError:
            pytest.skip("the model hub cannot be reached")
        return
    source = real_data / "coco/images/000000000036.jpg"  # a woman with an umbrella
    if name == "yolov8":
        write_clip(clip := tmp_path / "clip.mp4", [np.asarray(Image.open(source).resize((480, 640)))] * 2)
        source = clip
    assert "person" in " ".join(example(name, real_data / f"models/onnx/{name}n/{name}n.onnx", few, source))
