import signal
import subprocess
import sys

import av
import numpy as np
import pytest
from support.clips import moving, packets_of

import visoc
from visoc.codec.decoder import VideoDecoder
from visoc.codec.encoder import VideoEncoder

PICTURES = moving(60, (96, 64))
FRAMES = [visoc.Frame.from_array(picture, "rgb24", time=7 + k / 30) for k, picture in enumerate(PICTURES)]


def written(path, frames=FRAMES, keys=(), **settings):
    with visoc.write_video(path, **settings) as video:
        for number, frame in enumerate(frames):
            video.write(frame, keyframe=number in keys)
    return path


def assert_alike(frames, pictures):
    assert len(frames) == len(pictures)
    for frame, picture in zip(frames, pictures, strict=True):
        assert abs(frame.to_array("rgb24").astype(int) - picture).mean() < 12


@pytest.mark.parametrize("codec", ["h264", "h265"])
def test_packets_go_from_an_encoder_to_a_decoder_with_their_times(codec):
    encoder, decoder = VideoEncoder(codec), VideoDecoder(codec)
    packets = [packet for frame in FRAMES for packet in encoder.encode(frame)] + encoder.flush()
    frames = [frame for packet in packets for frame in decoder.decode(packet)] + decoder.flush()
    assert_alike(frames, PICTURES)
    assert [frame.time for frame in frames] == pytest.approx([frame.time for frame in FRAMES], abs=1e-4)
    stream = b"".join(packet.data for packet in packets)
    pieces = [frame for k in range(0, len(stream), 97) for frame in decoder.feed(stream[k : k + 97])] + decoder.flush()
    assert [frame.to_bytes() for frame in pieces] == [frame.to_bytes() for frame in frames]
    assert not decoder.damaged


@pytest.mark.parametrize("codec", ["h264", "h265"])
def test_low_delay_holds_nothing_back_and_decoding_can_start_at_a_forced_key_frame(codec):
    encoder, decoder = VideoEncoder(codec, low_delay=True), VideoDecoder(codec)
    for number, frame in enumerate(FRAMES[:20]):
        (packet,) = encoder.encode(frame, keyframe=number == 13)
        assert packet.keyframe == (number in (0, 13))
        if number >= 13:
            assert_alike(decoder.decode(packet), [PICTURES[number]])


def test_a_decoder_outlives_rubbish(random):
    decoder = VideoDecoder()
    assert not decoder.decode(random.bytes(500)) and not decoder.decode(b"")
    assert decoder.damaged == 1
    assert_alike(decoder.decode(VideoEncoder(low_delay=True).encode(FRAMES[0])[0]), PICTURES[:1])
    with pytest.raises(visoc.ArgumentError, match="bytes"):
        decoder.feed("text")


@pytest.mark.parametrize(
    ("settings", "profile"),
    [({"profile": "baseline"}, "Constrained Baseline"), ({"profile": "main"}, "Main"), ({"codec": "h265"}, "Main")],
)
def test_profile_and_group_length(tmp_path, settings, profile):
    path = written(tmp_path / "a.mp4", gop=16, **settings)
    with av.open(path) as container:
        assert container.streams.video[0].profile == profile
    assert [k for k, packet in enumerate(packets_of(path)) if packet[2]] == [0, 16, 32, 48]


@pytest.mark.parametrize("codec", ["h264", "h265"])
def test_bit_rate_and_quality(tmp_path, random, codec):
    noise = [visoc.Frame.from_array(random.integers(0, 256, (64, 96), np.uint8), "gray") for _ in range(100)]
    size = written(tmp_path / "a.mkv", noise, codec=codec, bit_rate=400_000).stat().st_size
    assert size * 8 / 4 == pytest.approx(400_000, rel=0.3)
    fine, coarse = (written(tmp_path / "a.mkv", FRAMES[:9], codec=codec, crf=crf).stat().st_size for crf in (5, 45))
    assert fine > 1.5 * coarse


@pytest.mark.parametrize("name", ["a.mov", "a.mkv", "a.ts", "a.flv", "a.h264", "a.h265"])
@pytest.mark.parametrize("recording", [False, True])
def test_every_container_reads_back(tmp_path, name, recording):
    frames = list(visoc.read_video(written(tmp_path / name, FRAMES[:12], rate=30, recording=recording)))
    assert_alike(frames, PICTURES[:12])
    assert [frame.time for frame in frames] == pytest.approx(np.arange(12) / 30, abs=1e-3)


@pytest.mark.parametrize(
    "settings",
    [
        {"bit_rate": 5},
        {"crf": 99},
        {"crf": 9, "bit_rate": 10**6},
        {"gop": 0},
        {"profile": "x"},
        {"rate": 0},
        {"format": "rgb24"},
    ],
)
def test_bad_settings_are_refused_before_a_file_is_made(tmp_path, settings):
    with pytest.raises(visoc.ArgumentError):
        visoc.write_video(tmp_path / "a.mp4", recording=True, **settings)
    assert not list(tmp_path.iterdir())


RECORDER = """
import os, signal, sys, numpy, visoc
with visoc.write_video(sys.argv[1], threads=1) as video:
    for number in range(200):
        video.write(visoc.Frame.from_array(numpy.full((48, 64), number, "uint8"), "gray"))
    os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_recording_plays_after_a_kill(tmp_path, name):
    assert subprocess.run([sys.executable, "-c", RECORDER, tmp_path / name]).returncode == -signal.SIGKILL
    with av.open(tmp_path / name) as container:
        levels = [picture.to_ndarray(format="gray")[9, 9] for picture in container.decode(video=0)]
    assert len(levels) >= 150
    assert abs(np.array(levels[:145]) - np.arange(145)).max() <= 3


def test_a_recording_that_fails_is_kept_but_replaces_nothing(tmp_path):
    for name in ("a.mp4", "a.partial.mp4", "a.partial2.mp4"):
        with pytest.raises(KeyboardInterrupt), visoc.write_video(tmp_path / "a.mp4", recording=True) as video:
            for frame in FRAMES[: len(name)]:
                video.write(frame)
            raise KeyboardInterrupt
    for path in tmp_path.iterdir():
        assert_alike(list(visoc.read_video(path)), PICTURES[: len(path.name)])
    assert len(list(visoc.read_video(written(tmp_path / "a.mp4", recording=True)))) == 60
    assert len(list(tmp_path.iterdir())) == 3


def test_a_full_disk_is_named(tmp_path):
    (tmp_path / "a.ts").symlink_to("/dev/full")
    with pytest.raises(visoc.MediaError, match="No space left"):
        written(tmp_path / "a.ts", recording=True)


@pytest.mark.parametrize("codec", ["h264", "h265"])
@pytest.mark.parametrize("count", [1, 2, 3])
def test_the_shortest_videos(tmp_path, codec, count):
    assert_alike(list(visoc.read_video(written(tmp_path / "a.mp4", FRAMES[:count], codec=codec))), PICTURES[:count])
