import shutil

import pytest
from support import caffe, networks

import visoc
from visoc.export.boards import board_named
from visoc.export.library import export

CROPPED = {
    "preset": "yolov3",
    "preprocess": {"crop": [0.1, 0.2, 0.8, 0.9], "margins": [3, 0, 1, 4], "color": "bt709-full"},
}


@pytest.mark.parametrize("target", ["host", pytest.param("cortex-a7", marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", ["ssd", "cropped yolov3", "end to end"])
def test_the_library_gives_pythons_bytes(tmp_path, target, kind):
    board = board_named(target)
    if not all(map(shutil.which, ["cc"] if board.is_native else [board.cross_compiler, board.emulator[0]])):
        pytest.skip("needs a C compiler, and qemu for another CPU")
    source, recipe = {
        "ssd": lambda: (caffe.ssd(prior="clip: true").save(tmp_path), None),
        "cropped yolov3": lambda: (caffe.yolov3().save(tmp_path), CROPPED),
        "end to end": lambda: (networks.end_to_end(bins=1), None),
    }[kind]()
    model, frame = visoc.compile(source, networks.frames(8), recipe=recipe, ranges="min-max"), networks.frames(1, 9)[0]
    visoc.write_image(tmp_path / "a.png", frame)
    assert len(model.predict(frame)) > 5
    assert export(model, tmp_path / "c", target, verify=tmp_path / "a.png")["verified"].startswith(
        "identical to Python"
    )
