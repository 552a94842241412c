import json
import shutil
import signal
import socket
import subprocess
import sys

import av
import numpy as np
import pytest
from PIL import Image
from support import networks
from support.clips import write_clip
from support.graphs import run_onnxruntime

import visoc


def test_compile_then_run_a_video(command, files, tmp_path):
    (tmp_path / "labels.txt").write_bytes("猫\r\n[bold]dog\r\n<b>\r\n\r\n".encode("utf-8-sig"))
    compiled = command(
        "compile", files / "float.onnx", "--calibrate", files / "pictures", "--labels", "labels.txt", "-o", "int8.onnx"
    )
    done = command("run", "int8.onnx", files / "clip.mp4", "--json", "found.jsonl", "--output", "found.mp4")
    assert compiled.stdout == done.stdout == ""
    assert all(stage in done.stderr for stage in ("12 frame(s)", "decode", "infer", "encode"))
    assert "猫, [bold]dog, <b>" in command("info", "int8.onnx").stdout
    lines = [json.loads(line) for line in (tmp_path / "found.jsonl").read_text().splitlines()]
    assert [(line["frame"], line["time"], line["width"], line["height"]) for line in lines] == [
        (k, k / 25, 120, 90) for k in range(12)
    ]
    preprocess = visoc.Preprocess(networks.SIZE)
    with av.open(tmp_path / "found.mp4") as annotated:
        for line, frame, picture in zip(
            lines, visoc.read_video(files / "clip.mp4"), annotated.decode(video=0), strict=True
        ):
            scores = run_onnxruntime(files / "float.onnx", preprocess(frame)[0])[0][0, 4:]
            assert line["detections"][0]["score"] == pytest.approx(scores.max(), abs=0.03)
            assert line["detections"][0]["label"] in ("猫", "[bold]dog", "<b>")
            assert abs(picture.to_ndarray(format="rgb24").astype(int) - frame.to_array("rgb24")).max() > 100  # drawn on


def test_a_folder_goes_on_past_a_bad_picture_and_says_so(command, files, tmp_path):
    shutil.copytree(files / "pictures", tmp_path / "in")
    (tmp_path / "in" / "3.png").write_bytes(b"")
    done = command("run", files / "int8.onnx", "in", "--json", "-", "-o", "out", "--threads", "1", fails="1 file(s)")
    good = [f"{k}.png" for k in range(16) if k != 3]
    assert [json.loads(line)["source"] for line in done.stdout.splitlines()] == [f"in/{name}" for name in good]
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == sorted(good)
    assert "3.png: it is empty" in done.stderr


def test_a_classifier_gives_its_best_five(command, files, tmp_path):
    (tmp_path / "model.onnx").write_bytes(networks.classifier())
    command("run", "model.onnx", files / "pictures/0.png", fails="fit the preset imagenet")
    line = json.loads(command("run", "model.onnx", files / "pictures/0.png", "--preset", "imagenet").stdout)
    assert [sorted(entry) for entry in line["classes"]] == [["class", "label", "score"]] * 5


BAD = {"missing": (None, "No such file"), "empty": (0, "empty"), "cut": (0.6, "cut short"), "wrong": (1, "not a")}


@pytest.mark.parametrize("fault", BAD)
@pytest.mark.parametrize("name", ["int8.onnx", "clip.mp4", "pictures/0.png"])
def test_a_bad_file_gives_one_message_and_no_output(command, files, tmp_path, name, fault):
    (share, message), bad = BAD[fault], tmp_path / f"bad{(files / name).suffix}"
    if share is not None:
        data = (
            b"Some notes, which are neither a model nor a picture.\n" * 9
            if fault == "wrong"
            else (files / name).read_bytes()
        )
        bad.write_bytes(data[: int(len(data) * share)])
    arguments = (bad, files / "clip.mp4") if "onnx" in name else (files / "int8.onnx", bad)
    done = command("run", *arguments, "--json", "found.jsonl", "--output", "found.mp4", fails=message)
    assert len(done.stderr.splitlines()) == 1
    assert bad.name in done.stderr
    assert [path for path in tmp_path.iterdir() if path != bad] == []


def test_a_video_that_breaks_off_leaves_no_partial_output(command, files, tmp_path):
    path = write_clip(
        tmp_path / "cut.mp4", [networks.photo(seed) for seed in range(40)], options={"movflags": "faststart"}
    )
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    command("run", files / "int8.onnx", path, "--json", "found.jsonl", "--output", "found.mp4", fails="cut short after")
    assert list(tmp_path.iterdir()) == [path]


@pytest.fixture
def closed_port():
    """A loopback port that is ours, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def test_an_unreachable_hub_gives_one_message(command, files, tmp_path, tmp_path_factory, closed_port):
    environment = {"HF_ENDPOINT": f"http://127.0.0.1:{closed_port}", "HF_HOME": str(tmp_path_factory.mktemp("hub"))}
    done = command(
        "compile",
        "timm/resnet18.a1_in1k",
        "--calibrate",
        files / "pictures",
        "-o",
        "a.onnx",
        fails="cannot fetch",
        **environment,
    )
    assert len(done.stderr.splitlines()) == 1
    assert list(tmp_path.iterdir()) == []


def test_an_absent_camera_is_named_without_its_password(command, files, closed_port):
    done = command(
        "run", files / "int8.onnx", f"rtsp://admin:hunter2@127.0.0.1:{closed_port}/live", fails="rtsp://***@127.0.0.1"
    )
    assert "hunter2" not in done.stderr + done.stdout


def test_inputs_are_never_overwritten(command, files, tmp_path):
    shutil.copytree(files, tmp_path, dirs_exist_ok=True)
    (tmp_path / "link.mp4").symlink_to("clip.mp4")
    command("compile", "float.onnx", "--calibrate", "pictures", "-o", "./float.onnx", fails="also an input")
    command("run", "int8.onnx", "clip.mp4", "--output", "link.mp4", fails="also an input")
    command("run", "int8.onnx", "pictures", "--output", "pictures", fails="also an input")
    command("run", "int8.onnx", "clip.mp4", "--json", "int8.onnx", fails="also an input")
    command("run", "int8.onnx", "clip.mp4", "--json", "a.mp4", "--output", "a.mp4", fails="another output")
    assert all(path.read_bytes() == (tmp_path / path.relative_to(files)).read_bytes() for path in files.rglob("*.*"))


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_ends_promptly_and_leaves_nothing(files, tmp_path, stop):
    arguments = ["run", files / "int8.onnx", *[files / "clip.mp4"] * 500, "--json", "-", "--output", "found.mp4"]
    with subprocess.Popen(
        [sys.executable, "-m", "visoc", *arguments], cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        for _ in range(3):
            process.stdout.readline()
        process.send_signal(stop)
        assert b"Traceback" not in process.communicate(timeout=10)[1]
    assert process.returncode == 130
    assert list(tmp_path.iterdir()) == []


def test_info_describes_media_and_the_machine(command, files, tmp_path):
    Image.fromarray(np.zeros((5, 7), np.uint8)).save(tmp_path / "a.png")
    assert command("info", "a.png").stdout.split() == ["size", "7x5", "format", "gray"]
    assert all(fact in command("info", files / "clip.mp4").stdout for fact in ("h264", "120x90", "12 frames"))
    assert command("info", VISOC_TARGET="portable").stdout.split()[:2] == ["target", "portable"]


def test_export_needs_no_compiler(command, files, tmp_path):
    command("export", files / "int8.onnx", "--target", "cortex-a53", "-o", "board", PATH="")
    expected = ["CMakeLists.txt", "Makefile", "example.c", "int8.h", "int8.o", "int8.vector"]
    assert sorted(path.name for path in (tmp_path / "board").iterdir()) == expected
    command("export", files / "int8.onnx", "--target", "a53", "-o", "board", fails="choose from cortex-a53")


def test_a_file_that_a_users_function_leaves_open_is_flushed_at_exit(command, files, tmp_path):
    (tmp_path / "rules.py").write_text('log = open("mine.txt", "w")\ndef note(item): print(item.number, file=log)\n')
    camera = {"source": str(files / "clip.mp4"), "sinks": [{"function": "rules.py:note"}]}
    (tmp_path / "cameras.yaml").write_text(json.dumps({"cameras": {"door": camera}}))
    command("pipeline", "cameras.yaml")
    assert (tmp_path / "mine.txt").read_text().split() == [str(number) for number in range(12)]
