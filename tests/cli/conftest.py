import os
import subprocess
import sys

import pytest
from PIL import Image
from support import networks
from support.clips import write_clip

import visoc


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    """A float model, its compiled form, pictures and a clip."""
    folder = tmp_path_factory.mktemp("files")
    (folder / "pictures").mkdir()
    for seed in range(16):
        Image.fromarray(networks.photo(seed)).save(folder / "pictures" / f"{seed}.png")
    write_clip(folder / "clip.mp4", [networks.photo(seed) for seed in range(12)])
    (folder / "float.onnx").write_bytes(networks.yolov8())
    visoc.compile(folder / "float.onnx", folder / "pictures").save(folder / "int8.onnx")
    return folder


@pytest.fixture
def command(tmp_path):
    """Runs `visoc` in an empty folder. With `fails`, it must end in one message that has that text."""

    def run(*arguments, fails=None, **environment):
        done = subprocess.run(
            [sys.executable, "-m", "visoc", *map(str, arguments)],
            cwd=tmp_path,
            env=os.environ | environment,
            capture_output=True,
            text=True,
            timeout=240,
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert (done.returncode != 0) == bool(fails), done.stderr
        if fails:
            assert done.stderr.splitlines()[-1].startswith("error: "), done.stderr
            assert fails in done.stderr.splitlines()[-1]
        return done

    return run
