import json
import subprocess
import sys
from collections import Counter, defaultdict
from functools import partial

import av
import pytest
from support import networks

import visoc
from visoc.tools import demo


def detections(folder):
    return [json.loads(line)["detections"] for line in (folder / "found.jsonl").read_text().splitlines()]


def test_the_chain_follows_three_photos_with_any_classifier(tmp_path, monkeypatch):
    (source := tmp_path / "float.onnx").write_bytes(networks.classifier())
    for name, value in {
        "_FRAMES": 24,
        "_CALIBRATION_STEP": 3,
        "load": lambda path, threads: visoc.load(path, preset="imagenet" if path == source else None),
        "compile": partial(visoc.compile, preset="imagenet"),
        "Track": lambda birth: visoc.pipeline.Track(),
        "race": lambda rivals, rounds: {key: rival() for key, rival in rivals.items()},
    }.items():
        monkeypatch.setattr(demo, name, value)
    assert demo.run_demo(tmp_path, source).summary.frames == 24
    first, *_, before, last = detections(tmp_path)
    assert first == [] and len(last) == 3
    assert {found["id"] for found in before} == {found["id"] for found in last}
    assert sorted(found["box"][0] for found in last) == pytest.approx([20, 750, 1480], abs=24)


@pytest.mark.slow
def test_the_demo_names_its_photos(tmp_path):
    done = subprocess.run([sys.executable, "-m", "visoc", "demo", "-o", tmp_path], capture_output=True, text=True)
    if "cannot fetch" in done.stderr:
        pytest.skip("needs the Hugging Face hub")
    assert done.returncode == 0, done.stderr
    assert "ONNX Runtime" in done.stdout
    frames, tracks = detections(tmp_path), defaultdict(Counter)
    for found in (found for frame in frames for found in frame):
        tracks[found["id"]][found["label"]] += 1
    names = sorted(labels.most_common(1)[0][0].split()[-1] for labels in tracks.values() if labels.total() > 60)
    assert names == ["cat", "espresso", "tripod"]
    with av.open(tmp_path / "found.mp4") as video:
        assert [picture.height for picture in video.decode(video=0)] == [1080] * len(frames)
