import av
import numpy as np
import pytest
from support.clips import number_of, numbered, write_clip

import visoc
from visoc.codec.addresses import display_name

THIRTY = [numbered(k) for k in range(30)]


@pytest.mark.parametrize(
    ("name", "codec", "pixels"),
    [
        ("a.mp4", "libx264", "yuv420p"),
        ("a.avi", "libx264", "yuv420p"),
        ("a.h264", "libx264", "yuv420p"),
        ("a:b.mkv", "libx265", "yuv420p"),
        ("a.hevc", "libx265", "yuv420p10le"),
        ("a.ts", "libx264", "yuv444p"),
        ("a.mjpeg", "mjpeg", "yuvj422p"),
        ("b.avi", "rawvideo", "bgr24"),
    ],
)
def test_all_frames_come_in_order_with_rising_times(tmp_path, name, codec, pixels):
    frames = list(visoc.read_video(write_clip(tmp_path / name, THIRTY, codec, pixels)))
    assert [number_of(frame) for frame in frames] == list(range(30))
    assert [frame.time for frame in frames] == pytest.approx([k / 25 for k in range(30)], abs=1e-3)
    assert frames[0].to_array("gray")[2, 2] > 240
    assert not frames[0].planes[0].flags.writeable


def test_true_times_survive_reading_and_writing(tmp_path):
    times = np.cumsum([0] + [1 / 20] * 9 + [1 / 10] * 10 + [1 / 30] * 10).tolist()
    with visoc.write_video(tmp_path / "out.mp4") as video:
        for frame in visoc.read_video(write_clip(tmp_path / "in.mp4", THIRTY, times=times)):
            video.write(frame)
    with av.open(tmp_path / "out.mp4") as container:
        assert [picture.time for picture in container.decode(video=0)] == pytest.approx(times, abs=1e-3)


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_display_matrix_is_applied(tmp_path, turns):
    frame = next(visoc.read_video(write_clip(tmp_path / "a.mp4", THIRTY[:2], rotation=90 * turns)))
    assert abs(frame.to_array("rgb24").astype(int) - np.rot90(THIRTY[0], turns)).mean() < 2


@pytest.mark.parametrize(
    ("height", "tags", "color"),
    [(48, {}, "bt601-limited"), (720, {}, "bt709-limited"), (48, {"colorspace": 1, "color_range": 2}, "bt709-full")],
)
def test_colour_tags_are_read_or_assumed(tmp_path, height, tags, color):
    assert next(visoc.read_video(write_clip(tmp_path / "a.mp4", [numbered(0, (64, height))], **tags))).color == color


@pytest.mark.parametrize("codec", ["h264", "h265"])
@pytest.mark.parametrize(
    ("format", "size"), [("rgb24", (65, 33)), ("nv12", (64, 600)), ("gray", (32, 32)), ("yuv420p", (33, 35))]
)
def test_written_video_keeps_its_colours_and_plays_in_browsers(tmp_path, codec, format, size):
    frame = visoc.Frame.empty(format, size, color="bt709-full" if format == "yuv420p" else None)
    for samples, level in zip(frame.components(), (150, 90, 180), strict=False):
        samples[...] = level
    with visoc.write_video(tmp_path / "a.mp4", codec, recording=False) as video:
        for _ in range(3):
            video.write(frame)
    with av.open(tmp_path / "a.mp4") as container:
        pictures = list(container.decode(video=0))
    assert len(pictures) == 3
    assert pictures[0].format.name in ("yuv420p", "yuvj420p")
    assert (
        abs(pictures[0].to_ndarray(format="rgb24")[: size[1], : size[0]] - frame.to_array("rgb24").astype(int)).max()
        <= 4
    )
    data = (tmp_path / "a.mp4").read_bytes()
    assert data.index(b"moov") < data.index(b"mdat")


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (path := tmp_path / "a.mp4").write_bytes(b"old")
    with pytest.raises(KeyError), visoc.write_video(path, recording=False) as video:
        video.write(visoc.Frame.from_array(THIRTY[0], "rgb24"))
        raise KeyError
    with pytest.raises(visoc.MediaError, match="no frames"), visoc.write_video(path):
        pass
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.h264"])
def test_a_file_cut_short_gives_its_good_frames_and_then_says_so(tmp_path, random, name):
    pictures = [random.integers(0, 256, (48, 64, 3), np.uint8) for _ in range(40)]
    path = write_clip(tmp_path / name, pictures, options={"movflags": "faststart"} if "mp4" in name else None)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    frames = []
    with pytest.raises(visoc.MediaError, match="cut short"):
        frames.extend(visoc.read_video(path))
    assert 10 < len(frames) < 30


def test_tags_that_are_not_utf8_do_no_harm(tmp_path):
    path = write_clip(tmp_path / "a.mp4", THIRTY)
    path.write_bytes(path.read_bytes().replace(b"VideoHandler", "摄像头视频轨".encode("gbk")))
    assert len(list(visoc.read_video(path))) == 30


def test_a_change_of_size_midway(tmp_path):
    parts = [
        write_clip(tmp_path / f"{k}.h264", [numbered(k, size)] * 3).read_bytes()
        for k, size in enumerate([(64, 48), (32, 96)])
    ]
    (tmp_path / "both.h264").write_bytes(b"".join(parts))
    found = [(number_of(frame), frame.size) for frame in visoc.read_video(tmp_path / "both.h264")]
    assert found == [(0, (64, 48))] * 3 + [(1, (32, 96))] * 3


@pytest.mark.parametrize(("name", "length"), [("short.h264", 30), ("short.mp4", 30), ("long.mp4", 600)])
def test_samples_are_spread_over_the_length(tmp_path, name, length):
    path = write_clip(tmp_path / name, [THIRTY[k * 30 // length] for k in range(length)])
    with visoc.read_video(path) as video:
        assert [number_of(frame) // 6 for frame in video.spread(5)] == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("seed", range(12))
def test_damaged_files_give_frames_or_our_error(tmp_path, seed):
    random = np.random.default_rng(seed)
    path = write_clip(tmp_path / ["a.mp4", "a.h264", "a.mkv"][seed % 3], THIRTY)
    data = np.fromfile(path, np.uint8)
    data[random.integers(0, len(data), 20)] = random.integers(0, 256, 20)
    data.tofile(path)
    try:
        assert 0 < len(list(visoc.read_video(path))) <= 30
    except visoc.MediaError as error:
        assert path.name in str(error)


@pytest.mark.parametrize(
    "address",
    [
        "rtsp://admin:hunter2@camera/1",
        "rtsp://admin:hun@ter2/x#@camera/1",
        "http://camera/cgi?user=a&password=hunter2&n=1",
        "rtsp://camera/user=admin_password=hunter2_channel=1",
        "http://camera/?pwd=hun@ter2",
    ],
)
def test_passwords_are_not_shown(address):
    assert "hun" not in display_name(address)
    assert "ter2" not in display_name(address)
