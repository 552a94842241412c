import json
import os
import shutil
import socket
import subprocess
import sys

import pytest
from PIL import Image
from support import networks
from support.clips import moving, packets_of, write_clip
from support.cluster import two_nodes

import visoc
from visoc.base import plugins
from visoc.codec.sources import find_sources
from visoc.pipeline import batch as batching
from visoc.pipeline.batch import batch, find_archive
from visoc.pipeline.batch_parts import perform
from visoc.pipeline.batch_store import open_store
from visoc.pipeline.run import run

THRESHOLD = 0.01
CLOSED = {"g": "50", "sc_threshold": "0"}
# Notes each process that runs the model. The first to reach the middle of a video dies, and all die of a 13x13 picture.
SABOTAGE = """
import os, pathlib, signal, visoc
notes, predict = pathlib.Path({notes!r}), visoc.Model.predict
def fatal(model, frame, *rest):
    (notes / f"worker-{{os.getpid()}}").write_text(str(os.getppid()))
    if frame.size == (13, 13) or (frame.time == 6 and not (notes / "died").exists()):
        (notes / "died").touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return predict(model, frame, *rest)
visoc.Model.predict = fatal
"""


@pytest.fixture(scope="module")
def model():
    return visoc.load(networks.yolov8(), threads=1)


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    folder = tmp_path_factory.mktemp("archive")
    for seed in range(20):
        Image.fromarray(networks.photo(seed)).save(folder / f"{seed}.{'jpg' if seed % 2 else 'png'}")
    (folder / "5 bad.jpg").write_bytes(b"not a picture")
    write_clip(folder / "7 open.mp4", moving(260), settings={"x264-params": "open-gop=1:keyint=50:scenecut=0"})
    write_clip(folder / "raw.h264", moving(210), settings=CLOSED)
    write_clip(folder / "short.mkv", moving(5))
    return folder


def lines_of_run(model, folder, tmp_path):
    run(model, find_sources([folder]), json=tmp_path / "run.jsonl", threshold=THRESHOLD, threads=1)
    return (tmp_path / "run.jsonl").read_text().splitlines()


@pytest.fixture(scope="module")
def expected(model, archive, tmp_path_factory):
    lines = lines_of_run(model, archive, tmp_path_factory.mktemp("run"))
    assert len(lines) == 495 and all(json.loads(line)["detections"] for line in lines[:5])
    return lines


def results(folder):
    return (folder / "results.jsonl").read_text().splitlines()


class InProcess:
    """Workers without processes. They answer the newest part first, and are interrupted after `patience` answers."""

    def __init__(self):
        self.patience, self.performed = -1, []

    def __call__(self, job, _count):
        self.job, self.running, self.performed = job, [], []
        return self

    def has_room(self):
        return len(self.running) < 2

    def submit(self, part):
        self.running.append(part)

    def next_answer(self):
        if len(self.performed) == self.patience:
            raise KeyboardInterrupt
        self.performed.append(part := self.running.pop())
        return part, perform(self.job, part)

    def close(self):
        pass


@pytest.fixture
def workers(monkeypatch):
    monkeypatch.setattr(batching, "LocalWorkers", made := InProcess())
    monkeypatch.setattr("visoc.pipeline.batch_parts._model", lambda job: made.model)
    return made


@pytest.fixture
def job(model, workers, tmp_path):
    workers.model = model

    def start(*sources, model=model, threshold=THRESHOLD, **options):
        return batch(model, find_archive(sources), tmp_path / "out", threshold=threshold, **options)

    return start


def test_the_lines_are_those_of_run_though_a_worker_is_killed(model, archive, expected, tmp_path, monkeypatch):
    (plugin := tmp_path / "sabotage.py").write_text(SABOTAGE.format(notes=str(tmp_path)))
    monkeypatch.setattr(plugins, "loaded", [plugin])
    done = batch(model, find_archive([archive]), tmp_path / "out", threshold=THRESHOLD, workers=2)
    assert (tmp_path / "died").exists() and len(list(tmp_path.glob("worker-*"))) <= 3
    assert results(tmp_path / "out") == expected
    assert (tmp_path / "out/failures.txt").read_text().splitlines() == done.failures
    assert ["5 bad.jpg" in failure for failure in done.failures] == [True]


@pytest.mark.slow
def test_a_picture_that_kills_every_worker_is_singled_out(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (plugin := tmp_path / "sabotage.py").write_text(SABOTAGE.format(notes=str(tmp_path)))
    monkeypatch.setattr(plugins, "loaded", [plugin])
    for side in (12, 13, 14):
        Image.new("RGB", (side, side)).save(f"{side}.png")
    done = batch(model, find_archive(["12.png", "13.png", "14.png"]), "out")
    assert done.failures == ["cannot read 13.png: every worker that tried it died"]
    assert [json.loads(line)["width"] for line in results(tmp_path / "out")] == [12, 14]


def test_an_interrupted_job_resumes_within_a_video(job, workers, archive, expected, tmp_path):
    clip = archive / "7 open.mp4"
    workers.patience = 2  # the cut into stretches, and one of those
    with pytest.raises(KeyboardInterrupt):
        job(clip)
    assert not (tmp_path / "out/results.jsonl").exists()
    workers.patience = -1
    assert job(clip).resumed == 100
    assert [len(part.stretch.numbers) for part in workers.performed if part.stretch] == [60, 100]
    assert results(tmp_path / "out") == [line for line in expected if "open.mp4" in line]


def test_a_rerun_does_only_what_changed(job, workers, model, archive, tmp_path):
    folder = shutil.copytree(archive, tmp_path / "archive")
    job(folder)
    workers.performed = []
    assert job(folder).resumed == 495 and not workers.performed
    Image.fromarray(networks.photo(77)).save(folder / "5 bad.jpg")
    (folder / "short.mkv").unlink()
    largest = max((tmp_path / "out/.parts").iterdir(), key=lambda path: path.stat().st_size)
    os.truncate(largest, 1000)  # as a power cut leaves it
    assert not job(folder).failures and not (tmp_path / "out/failures.txt").exists()
    assert not any(part.files[0].name.endswith("raw.h264") for part in workers.performed)
    assert results(tmp_path / "out") == lines_of_run(model, folder, tmp_path)


def test_another_job_does_not_mix_with_old_results(job, archive, tmp_path):
    job(archive / "0.png")
    before, other = results(tmp_path / "out"), visoc.load(networks.yolov8(), threads=1)
    other.graph.metadata["note"] = "another file"
    for options, cause in [({"threshold": 0.5}, "another threshold"), ({"model": other}, "another model")]:
        with pytest.raises(visoc.ArgumentError, match=cause):
            job(archive / "0.png", **options)
    with pytest.raises(visoc.ArgumentError, match="leaves out"):
        job(archive / "2.png")
    assert results(tmp_path / "out") == before
    assert job(archive / "0.png", threshold=1, overwrite=True).resumed == 0
    assert not json.loads(*results(tmp_path / "out"))["detections"]


def test_a_folder_that_is_not_the_jobs_own_is_left_alone(job, archive, tmp_path):
    with open_store(tmp_path / "out"), pytest.raises(visoc.ArgumentError, match="another batch job"):
        job(archive / "0.png")
    (tmp_path / "out/results.jsonl").write_text("mine")
    with pytest.raises(visoc.ArgumentError, match="not a job's"):
        job(archive / "0.png")
    assert results(tmp_path / "out") == ["mine"]


@pytest.mark.parametrize("harm", ["damaged", "cut short"])
def test_a_harmed_video_gives_the_frames_that_run_gives(job, model, tmp_path, caplog, harm):
    (tmp_path / "in").mkdir()
    path = write_clip(tmp_path / "in/a.mp4", moving(260), settings=CLOSED, options={"movflags": "faststart"})
    data, (place, size, _) = bytearray(path.read_bytes()), packets_of(path)[230]
    data[place : place + size] = b"\xff" * size
    path.write_bytes(data if harm == "damaged" else data[:place])
    job(tmp_path / "in")
    assert harm in caplog.text
    assert results(tmp_path / "out") == lines_of_run(model, tmp_path / "in", tmp_path)


def test_streams_are_refused():
    with pytest.raises(visoc.ArgumentError, match=r"\*\*\*@camera/1 is a stream"):
        find_archive(["rtsp://admin:secret@camera/1"])


@pytest.mark.slow
def test_an_absent_cluster_is_reported_at_once(job, archive):
    pytest.importorskip("ray")
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(visoc.Error, match="no Ray cluster answers"):
            job(archive / "0.png", ray=f"127.0.0.1:{unheard.getsockname()[1]}")


@pytest.mark.slow
def test_two_ray_nodes_give_the_lines_of_run_though_a_worker_is_killed(model, archive, expected, tmp_path):
    pytest.importorskip("ray")
    (tmp_path / "sabotage.py").write_text(SABOTAGE.format(notes=str(tmp_path)))
    model.save(tmp_path / "model.onnx")
    with two_nodes() as (address, settings):
        command = ["--plugin", "sabotage.py", "batch", "model.onnx", archive, "-o", "out", "--ray", address]
        done = subprocess.run(
            [sys.executable, "-m", "visoc", *command, "--threshold", str(THRESHOLD)],
            cwd=tmp_path,
            env=os.environ | settings,
            capture_output=True,
            text=True,
            timeout=300,
        )
    assert done.stderr.splitlines()[-1].startswith("error: 1 file(s) could not be read"), done.stderr
    assert results(tmp_path / "out") == expected
    assert (tmp_path / "died").exists()
    assert len({note.read_text() for note in tmp_path.glob("worker-*")} - {""}) == 2  # each node's raylet
