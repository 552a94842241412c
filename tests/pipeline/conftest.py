import threading

import pytest
from support import cameras, networks
from support.clips import numbered, write_clip

import visoc


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    """Float models, a clip of 30 numbered frames, and one of photos."""
    folder = tmp_path_factory.mktemp("pipeline")
    (folder / "detector.onnx").write_bytes(networks.yolov8())
    (folder / "classifier.onnx").write_bytes(networks.classifier())
    write_clip(folder / "numbers.mp4", [numbered(number) for number in range(30)])
    write_clip(folder / "photos.mp4", [networks.photo(seed) for seed in range(6)])
    return folder


@pytest.fixture(scope="session")
def detector(files):
    return visoc.load(files / "detector.onnx", labels=["cat", "dog", "car"], threads=1)


@pytest.fixture(scope="session")
def classifier(files):
    return visoc.load(files / "classifier.onnx", preset="imagenet", threads=1)


@pytest.fixture
def camera():
    """Makes live cameras, and closes them afterwards."""
    made = []
    yield lambda **options: made.append(cameras.Camera(**options)) or made[-1]
    for each in made:
        each.close()


@pytest.fixture(autouse=True)
def no_thread_is_left():
    before = set(threading.enumerate())
    yield
    own = ("visoc-source", "visoc-channel", "visoc-page", "visoc-ending")
    cameras.wait_until(lambda: not [each for each in set(threading.enumerate()) - before if each.name in own])
