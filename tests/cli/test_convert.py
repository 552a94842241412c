import av
import numpy as np
import pytest
from PIL import Image
from support.clips import number_of, numbered, write_clip
from support.networks import photo
from typer.testing import CliRunner

import visoc
from visoc.cli import media
from visoc.tools.describe_media import describe_media

PHOTO = photo(0, (64, 48))


@pytest.fixture
def convert(tmp_path, monkeypatch):
    """Runs the command within this process, among a few files. With `fails`, it must end with that message."""
    monkeypatch.chdir(tmp_path)
    write_clip("clip.mp4", [numbered(k) for k in range(30)], options={"movflags": "faststart"})
    (tmp_path / "in/deep").mkdir(parents=True)
    for name in ("photo.png", "in/2.png", "in/10.JPG", "in/deep/照片.png"):
        Image.fromarray(PHOTO).save(name)

    def run(line, fails=None):
        done = CliRunner().invoke(media.app, line.split())
        assert done.exception is None or isinstance(done.exception, visoc.Error | SystemExit), done.exception
        assert (done.exit_code != 0) == bool(fails), (done.exception, done.output)
        assert not fails or fails in f"{done.exception} {done.output}"

    return run


def listing(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def test_crop_and_resize_agree_with_pillow(convert):
    convert("photo.png a.png --crop 3,5,40,30")
    np.testing.assert_array_equal(Image.open("a.png"), PHOTO[5:30, 3:40])
    convert("photo.png a.bmp --size 20x10")
    expected = Image.fromarray(PHOTO).resize((20, 10), Image.Resampling.BILINEAR)
    assert abs(np.asarray(Image.open("a.bmp"), int) - expected).max() <= 1
    convert("photo.png a.png --size 32x32 --fit letterbox --format gray")
    boxed = np.asarray(Image.open("a.png"))
    assert boxed.shape == (32, 32) and not boxed[:4].any() and boxed[4].any()


def test_to_raw_and_back(convert, tmp_path):
    convert("photo.png a.bin --format bgr24")
    assert (tmp_path / "a.bin").read_bytes() == PHOTO[..., ::-1].tobytes()
    convert("a.bin a.png --input-size 64x48 --input-format bgr24")
    np.testing.assert_array_equal(Image.open("a.png"), PHOTO)
    convert("clip.mp4 a_64x48.yuv")
    with av.open("clip.mp4") as container:
        assert (tmp_path / "a_64x48.yuv").read_bytes() == b"".join(p.to_ndarray().tobytes() for p in container.decode())
    convert("a_64x48.yuv b.mkv --rate 10 --codec h265 --size 32x24")
    assert [(number_of(f), f.time, f.size) for f in visoc.read_video("b.mkv")] == [
        (k, k / 10, (32, 24)) for k in range(30)
    ]
    assert describe_media("a_64x48.yuv")["length"] == "1.20 s, 30 frames"


def test_a_range_of_a_video_to_pictures_and_back(convert, tmp_path):
    convert("clip.mp4 out/f%03d.png --start 0.2 --end 0.8 --every 5")
    assert listing(tmp_path / "out") == ["f000.png", "f001.png", "f002.png"]
    convert("out again.mp4 --rate 2")
    assert [(number_of(frame), frame.time) for frame in visoc.read_video("again.mp4")] == [(5, 0), (10, 0.5), (15, 1)]
    convert("clip.mp4 one.jpg --start 1 --frames 1")
    assert number_of(visoc.read_image("one.jpg")) == 25


def test_a_folder_goes_on_past_a_bad_picture(convert, tmp_path, caplog):
    (tmp_path / "in/3.jpg").write_bytes(b"\xff\xd8\xff")
    write_clip("in/2.mkv", [numbered(0)] * 2)
    for _ in range(2):  # the second run must not take the first one's files for input
        convert("in in/out --size 16x12", fails="1 file(s) could not be read")
        assert listing(tmp_path / "in/out") == ["10.JPG", "2.mp4", "2.png", "deep/照片.png"]
    assert "3.jpg" in caplog.text
    convert("in/out raw --format nv12")
    assert listing(tmp_path / "raw") == ["10_16x12.nv12", "2-2_16x12.nv12", "2_16x12.nv12", "deep/照片_16x12.nv12"]
    convert("raw stills --to jpg")
    assert listing(tmp_path / "stills")[1:4] == ["2-2_16x12.jpg", "2_16x12/000000.jpg", "2_16x12/000001.jpg"]


def test_a_video_that_is_cut_short_keeps_its_good_frames(convert, tmp_path):
    (tmp_path / "cut.mp4").write_bytes((tmp_path / "clip.mp4").read_bytes()[:-200])
    convert("cut.mp4 a.mp4", fails="cut short")
    assert 10 < len(list(visoc.read_video("a.mp4"))) < 30


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("photo.png photo.png", "also an input"),
        ("in in", "also an input"),
        ("clip.mp4 .", "also an input"),
        ("clip.mp4 a.jpg", "holds one picture"),
        ("clip.mp4 a.xyz", "cannot tell"),
        ("clip.mp4 a.mp4 --start 99", "no frame"),
        ("clip.mp4 a.mp4 --crop 90,90,99,99", "outside"),
        ("clip.mp4 a.mp4 --bit-rate fast", "bits a second"),
        ("clip.mp4 a.yuv --crf 20", "not compressed"),
        ("clip.mp4 a.mp4 --input-size 64x48", "raw files"),
        ("photo.png a.nv12 --format nv13", "did you mean"),
        ("missing.png a.png", "No such file"),
    ],
)
def test_mistakes_are_explained_and_change_nothing(convert, tmp_path, line, message):
    before = {name: (tmp_path / name).read_bytes() for name in listing(tmp_path)}
    convert(line, fails=message)
    assert {name: (tmp_path / name).read_bytes() for name in listing(tmp_path)} == before


def test_info(convert):
    assert describe_media("in/10.JPG") == {"size": "64x48", "format": "yuv420p bt601-full"}
    assert describe_media("in") == {"pictures": "3"}
    write_clip("turned.mp4", [numbered(0)] * 5, rotation=-90)
    facts = describe_media("turned.mp4")
    assert (facts["size"], facts["on reading"], facts["length"]) == (
        "48x64",
        "turned 90 degrees clockwise",
        "0.20 s, 5 frames",
    )
