import av
import numpy as np
import pytest
from support.clips import moving, packets_of, write_clip

import visoc
from visoc.codec.coded_video import CodedVideo
from visoc.codec.decoder import Decoding

COUNT = 260
UNEVEN = np.cumsum([0] + [1 / 20] * 79 + [1 / 10] * 90 + [1 / 30] * 90).tolist()
CLOSED = {"g": "20", "sc_threshold": "0", "b_strategy": "0"}
OPEN = {"x264-params": "open-gop=1:keyint=20:scenecut=0:b-adapt=0:bframes=2"}
OPEN_265 = {"x265-params": "log-level=none:cutree=0:keyint=20:scenecut=0", "preset": "ultrafast"}
# Each with whether its frames can be reached without decoding from the start.
CLIPS = {
    "closed.mp4": ({"settings": CLOSED, "times": UNEVEN}, True),
    "closed.mkv": ({"settings": CLOSED, "times": UNEVEN}, True),
    "closed.ts": ({"settings": CLOSED}, True),
    "closed.avi": ({"settings": CLOSED}, True),
    "closed.h264": ({"settings": CLOSED}, True),
    "open.mp4": ({"settings": OPEN}, True),
    "open.h264": ({"settings": OPEN}, False),
    "open-265.mp4": ({"codec": "libx265", "settings": OPEN_265}, True),
    "open.hevc": ({"codec": "libx265", "settings": OPEN_265}, False),
    "refresh.mp4": ({"settings": {"x264-params": "intra-refresh=1:keyint=20"}}, False),
    "mpeg4.avi": ({"codec": "mpeg4"}, True),
    "mpeg2.mpg": ({"codec": "mpeg2video", "settings": {"bf": "2"}}, False),
    "jpeg.mjpeg": ({"codec": "mjpeg", "pixels": "yuvj420p"}, True),
    "plain.y4m": ({"codec": "rawvideo"}, True),
}


def facts(frame):
    return frame.time, frame.to_bytes()


@pytest.fixture(scope="module", params=CLIPS)
def clip(request, tmp_path_factory):
    path = write_clip(tmp_path_factory.mktemp("clip") / request.param, moving(COUNT), **CLIPS[request.param][0])
    frames = [facts(frame) for frame in visoc.read_video(path, threads=1)]
    assert len(frames) == COUNT
    return path, frames


@pytest.fixture
def decoded(monkeypatch):
    """The packets that reach a decoder."""
    packets, decode = [], Decoding.decode
    monkeypatch.setattr(Decoding, "decode", lambda self, packet: packets.append(packet) or decode(self, packet))
    return packets


def test_seeking_agrees_with_reading_in_order(clip, random):
    path, frames = clip
    with visoc.read_video(path) as video:
        for number in [200, 0, 19, 20, 21, 39, COUNT - 1, *random.integers(0, COUNT, 3)]:
            assert facts(next(video.seek(index=number))) == frames[number]
            assert facts(next(video.seek(frames[number][0]))) == frames[number]
            assert video.index == number
        assert [facts(frame) for frame in video.seek(frames[230][0] + 1e-3)] == frames[231:]
        assert not list(video.seek(index=COUNT)) and not list(video.seek(1e30))
        assert facts(next(video.seek(0))) == frames[0]
        assert (video.count(), video.damaged) == (COUNT, 0)


@pytest.mark.parametrize("every", [3, 110])
def test_every_nth_frame(clip, every):
    path, frames = clip
    video = visoc.read_video(path, every=every)
    assert [(video.index, facts(frame)) for frame in video] == list(enumerate(frames))[::every]


def test_key_frames_only(clip):
    path, frames = clip
    with av.open(str(path)) as container:
        keys = [number for number, picture in enumerate(container.decode(video=0)) if picture.key_frame]
    video = visoc.read_video(path, keyframes=True)
    assert [(video.index, facts(frame)) for frame in video] == [(number, frames[number]) for number in keys]


def test_work_is_skipped(clip, decoded):
    path, _ = clip
    if CLIPS[path.name][1]:
        assert len(list(visoc.read_video(path, every=110))) == 3
        assert len(decoded) < COUNT / 3


def test_a_jump_by_time_needs_no_index(tmp_path, monkeypatch):
    path = write_clip(tmp_path / "a.mp4", moving(100), settings=CLOSED)
    monkeypatch.setattr(CodedVideo, "index", property(lambda _: pytest.fail("the whole file was read")))
    assert next(visoc.read_video(path).seek(3)).time == 3


def test_a_clock_that_is_set_back(tmp_path):
    once = write_clip(tmp_path / "once.ts", moving(30), settings=CLOSED).read_bytes()
    (tmp_path / "twice.ts").write_bytes(once * 2)
    assert [frame.time for frame in visoc.read_video(tmp_path / "twice.ts")] == pytest.approx(np.arange(60) / 25)
    assert next(visoc.read_video(tmp_path / "twice.ts").seek(index=45)).time == pytest.approx(45 / 25)


@pytest.mark.parametrize("name", ["a.mp4", "a.h264"])
@pytest.mark.parametrize("victim", [5, 41, 77])
def test_damage_is_counted_alike_with_any_number_of_threads(tmp_path, name, victim, caplog):
    path = write_clip(tmp_path / name, moving(80, (160, 96)), settings=CLOSED)
    clean, data = [facts(frame) for frame in visoc.read_video(path)], bytearray(path.read_bytes())
    place, size, _ = packets_of(path)[victim]
    data[place + 12 : place + size] = b"\xff" * (size - 12)
    path.write_bytes(data)
    for threads in (1, 2):
        frames, video = [], visoc.read_video(path, threads=threads)
        frames.extend(map(facts, video))
        assert video.damaged == 1 and len(frames) == 80
        assert all(frames[k] == clean[k] for k in range(80) if k // 20 != victim // 20)
    assert "1 damaged frame(s)" in caplog.text
    assert [frame.time for frame in visoc.read_video(path, every=7)] == [time for time, _ in clean[::7]]


@pytest.mark.parametrize(
    "arguments", [{}, {"time": -1}, {"time": float("nan")}, {"index": 1.5}, {"time": 1, "index": 1}]
)
def test_bad_seeks_are_refused(tmp_path, arguments):
    with visoc.read_video(write_clip(tmp_path / "a.mp4", moving(2))) as video, pytest.raises(visoc.ArgumentError):
        video.seek(**arguments)
