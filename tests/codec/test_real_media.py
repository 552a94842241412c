import hashlib
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image, ImageOps
from support.clips import moving, write_clip

import visoc

pytestmark = pytest.mark.slow


def test_conformance_streams_match_their_md5(real_data):
    folder = real_data / "conformance"
    for line in (folder / "YUV_MD5.txt").read_text().splitlines():
        expected, name = line.split()
        assert hashlib.md5(b"".join(f.to_bytes() for f in visoc.read_video(folder / name))).hexdigest() == expected, (
            name
        )
    for listing in folder.glob("*.md5"):
        frames = visoc.read_video(listing.with_suffix(""))
        found = [hashlib.md5(visoc.convert(frame, "nv12").to_bytes()).hexdigest() for frame in frames]
        assert found == listing.read_text().split(), listing.name


@pytest.mark.filterwarnings("ignore:Palette images")
def test_pictures_agree_with_pillow(real_data):
    paths = list((real_data / "formats").rglob("*.*"))
    assert len(paths) > 150
    for path in paths:
        twelve_bits = path.name == "testorig12.jpg"  # Pillow reads only its 8-bit twin
        image = ImageOps.exif_transpose(Image.open(path.with_name("testorig.jpg") if twelve_bits else path))
        expected = (
            np.asarray(image)[..., None] / 257 if image.mode.startswith("I") else np.asarray(image.convert("RGB"))
        )
        error = abs(visoc.read_image(path).to_array("rgb24").astype(int) - expected)
        assert error.mean() < 3 if twelve_bits else error.max() <= (4 if path.suffix == ".jpg" else 1), path.name


TRANSCODE = """
import resource, sys, visoc
with visoc.write_video(sys.argv[2]) as video:
    for number, frame in enumerate(visoc.read_video(sys.argv[1]), 1):
        video.write(visoc.resize(frame, (96, 64)))
        if number in (1000, 10_000):
            print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


def test_memory_is_flat_over_ten_thousand_frames(tmp_path):
    path = write_clip(tmp_path / "a.h264", moving(100, (160, 120)))
    path.write_bytes(path.read_bytes() * 100)
    early, late = map(int, subprocess.check_output([sys.executable, "-c", TRANSCODE, path, tmp_path / "b.mp4"]).split())
    assert late - early < 4096  # kB: an MP4's index grows by a hundred bytes a frame
