"""YAML files, and the command that runs them."""

import json
import os
import shutil
import signal
import subprocess
import sys

import av
import pytest
from support.cameras import wait_until

import visoc
from visoc.pipeline import read_pipeline
from visoc.pipeline.secrets import expand, shown

GOOD = """\
stages:
  - infer: {model: detector.onnx, threshold: 0.1}
  - track
  - on_boxes:
      model: {path: classifier.onnx, preset: imagenet}
      limit: 1
sinks:
  - json: found.jsonl
cameras:
  door: photos.mp4
  yard:
    source: [photos.mp4]
    size: 60x45
    channels:
      small:
        fps: 5
        stages: [function: rules.py:keep_first]
        sinks:
          - json: found.jsonl
"""


@pytest.fixture
def settings(files, tmp_path):
    shutil.copytree(files, tmp_path, dirs_exist_ok=True)
    (tmp_path / "rules.py").write_text("def keep_first(item): return item.result[:1]\ndef broken(item): item.nothing\n")

    def write(text):
        (tmp_path / "a.yaml").write_text(text)
        return tmp_path / "a.yaml"

    return write


def test_a_file_runs_as_its_python_would_and_shares_its_models(settings, tmp_path, detector, classifier):
    pipeline = read_pipeline(settings(GOOD))
    assert not (tmp_path / "found.jsonl").exists()
    pipeline.run()
    lines = [json.loads(line) for line in (tmp_path / "found.jsonl").read_text().splitlines()]
    door, yard, small = ([line for line in lines if line["channel"] == name] for name in pipeline.status())
    assert (len(door), len(yard), [len(line["detections"]) for line in small]) == (6, 6, [1, 1])
    for line, frame in zip(door, visoc.read_video(tmp_path / "photos.mp4"), strict=True):
        found = detector.predict(frame, 0.1)
        assert [row["box"] for row in line["detections"]] == [row["box"] for row in found.to_json()["detections"]]
        assert line["detections"][0]["detail"] == classifier.predict(frame, roi=found.boxes[0]).to_json()
    assert pipeline["door"].stages[0].model is pipeline["yard"].stages[0].model


def test_motion_operators_and_a_lens_can_be_named(settings, tmp_path):
    pytest.importorskip("cv2")
    text = """
cameras:
  door:
    source: photos.mp4
    lens: {matrix: [[90, 0, 60], [0, 90, 45], [0, 0, 1]], distortion: [-0.1, 0, 0, 0], size: 120x90}
    stages:
      - gaussian_blur: {size: 3}
      - on_motion: {model: detector.onnx, motion: {threshold: 10}}
      - histogram
      - connected_components: {name: parts}
    sinks: [json: found.jsonl]
"""
    read_pipeline(settings(text)).run()
    line = json.loads((tmp_path / "found.jsonl").read_text().splitlines()[-1])
    assert "detections" in line
    assert line["measures"]["parts"]["labels"] == {"shape": [90, 120]}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("threshold", "treshold", r"line 2: stages\[0\].infer.treshold: .* did you mean 'threshold'"),
        ("0.1", "10", r"line 2: stages\[0\].infer.threshold: it should be less than or equal to 1"),
        ("detector.onnx", "absent.onnx", r"line 2: stages\[0\].infer.model: .*absent.onnx"),
        ("- track", "- trak", r"line 3: stages\[1\]: .* did you mean 'track'"),
        ("- infer: {model: detector.onnx, threshold: 0.1}", "- track", r"line 2: stages\[0\]: .* needs a detector"),
        ("limit: 1", "only: [zebra]", r"line 6: stages\[2\].on_boxes.only: unknown label 'zebra'"),
        (", preset: imagenet", "", r"line 4: stages\[2\].on_boxes: .* name a preset"),
        ("      limit", "    limit", r"line 4: stages\[2\]: .* indented under it"),
        ("cameras", "camera", "line 9: camera: .* did you mean 'cameras'"),
        ("door: photos.mp4", "door: absent.mp4", "line 10: cameras.door: .*No such file"),
        ("door: photos.mp4", "door: ${NOT_SET_ANYWHERE}", "line 10: cameras.door: .*NOT_SET_ANYWHERE is not set"),
        ("door: photos.mp4", "door: admin:hunter2@door/live", "line 10: cameras.door: .*neither a file nor an address"),
        ("door: photos.mp4", "door/1: photos.mp4", "line 10: cameras.door/1: a name is"),
        ("source: [photos.mp4]", "sorce: photos.mp4", "line 12: cameras.yard.sorce: .* did you mean 'source'"),
        ("60x45", "rtsp://admin:hunter2@door", "line 13: cameras.yard.size: it should be a list"),
        ("size: 60x45", "covers: [1, 2, 3, 4]", r"line 13: cameras.yard.covers\[0\]: it should be a list"),
        ("fps: 5", "fps: 0", "line 16: cameras.yard.channels.small.fps: it should be greater than 0"),
        ("fps: 5", "denoise: true", "line 16: cameras.yard.channels.small.denoise: unknown key"),
        ("keep_first", "absent", "line 17: .*rules.py has no function 'absent'"),
        ("          - json: found.jsonl", "          - json: a.yaml", "a.yaml is also an input"),
        ("          - json: found.jsonl", "          - push: door/live", r"line 19: .*push: it should be an address"),
        ("          - json: found.jsonl", "          - record", r"line 19: .*'folder' is missing"),
    ],
)
def test_errors_give_the_key_and_the_line_before_anything_starts(settings, tmp_path, old, new, message):
    with pytest.raises(visoc.ArgumentError, match=message) as failure:
        read_pipeline(settings(GOOD.replace(old, new, 1)))
    assert "hunter2" not in str(failure.value)
    assert not (tmp_path / "found.jsonl").exists()


@pytest.mark.parametrize("odd", ["7", "[]", "[7]", "{}", "{a: 1}", "null", "true", '""', "[[]]"])
def test_any_value_in_any_place_is_taken_or_refused_with_a_message(settings, odd):
    text = (
        "{threads: A, stages: B, cameras: {x: {source: C, channels: D, sinks: [E, json: F, crops: G], lens: H}, y: I}}"
    )
    usual = dict(zip("ABCDEFGH", ["1", "[]", "photos.mp4", "{}", "page", "a", "b", "null"], strict=True))
    usual["I"] = "{source: photos.mp4, sinks: [json]}"
    read_pipeline(settings(text.translate(str.maketrans(usual))))
    for place in usual:
        try:
            read_pipeline(settings(text.translate(str.maketrans(usual | {place: odd}))))
        except visoc.Error as error:
            assert "a.yaml" in str(error)


def test_a_variable_is_escaped_as_a_password_and_never_shown(monkeypatch):
    monkeypatch.setenv("SECRET", "p@ss/w#rd")
    assert expand("rtsp://admin:${SECRET}@door/live") == "rtsp://admin:p%40ss%2Fw%23rd@door/live"
    address = expand("rtmp://server/live/${SECRET}")
    assert (address, shown(address)) == ("rtmp://server/live/p@ss/w#rd", "rtmp://server/live/${SECRET}")
    assert "w#rd" not in repr(address)


def command(path, *options, **how):
    arguments = [sys.executable, "-m", "visoc", "pipeline", path, *options]
    return subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **how)


def test_a_failing_stage_is_one_message(settings):
    process = command(settings("cameras: {door: {source: photos.mp4, stages: [function: rules.py:broken]}}"))
    complaint = "error: door: broken failed on frame 0: AttributeError: 'Item' object has no attribute 'nothing'\n"
    assert (process.communicate(timeout=120), process.returncode) == (("", complaint), 1)


def test_a_file_that_cannot_grow_is_one_message_and_keeps_whole_lines(settings, tmp_path):
    resource = pytest.importorskip("resource")
    path = settings("cameras: {door: {source: photos.mp4, loop: true, sinks: [json: found.jsonl]}}")
    limited = f"import resource, visoc.cli; resource.setrlimit({resource.RLIMIT_FSIZE}, (5000, 5000)); visoc.cli.main()"
    done = subprocess.run(
        [sys.executable, "-Bc", limited, "pipeline", path], capture_output=True, text=True, timeout=120
    )
    assert (done.returncode, done.stderr) == (1, f"error: cannot write {tmp_path / 'found.jsonl'}: File too large\n")
    assert len([json.loads(line) for line in (tmp_path / "found.jsonl").read_text().splitlines()]) > 10


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_live_cameras_well_with_playable_files_and_no_password(settings, tmp_path, camera, stop):
    stalled = camera()
    stalled.stalled = True
    text = f"""
sinks: [json, record: videos, page: 0]
cameras:
  door:
    source: {camera().address.replace("//", "//admin:${PASSWORD}@")}
    timeout: 600
  stalled: {{source: "{stalled.address}", timeout: 600}}
"""
    with command(settings(text), env=os.environ | {"PASSWORD": "hunter2"}) as process:
        first = [process.stdout.readline() for _ in range(5)]
        wait_until(lambda: stalled.connections)
        process.send_signal(stop)
        rest, log = process.stdout.read(), process.stderr.read()
    assert process.returncode == 0, log
    assert "hunter2" not in "".join([*first, rest, log])
    with av.open(*(tmp_path / "videos").iterdir()) as container:
        assert len(list(container.decode(video=0))) == len(first) + len(rest.splitlines())
