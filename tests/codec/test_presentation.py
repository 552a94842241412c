from fractions import Fraction

import av
import numpy as np
import pytest
from support.clips import moving, write_clip

import visoc
from visoc.codec.tone_mapping import ToneMapper

PQ, HLG = 16, 18
BT709_TO_BT2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])


def signal_of(nits, transfer):
    """BT.2100's encodings, with HLG for a display of 1000 nits."""
    if transfer == PQ:
        power = (nits / 10_000) ** 0.1593017578125
        return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    scene = (nits / 1000) ** (1 / 1.2)
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), 0.17883277 * np.log(abs(12 * scene - 0.28466892)) + 0.55991073)


def hdr_planes(nits, transfer):
    red, green, blue = np.moveaxis(signal_of(nits, transfer), -1, 0)
    luma = 0.2627 * red + 0.678 * green + 0.0593 * blue
    codes = 64 + 876 * luma, 512 + 896 * (blue - luma) / 1.8814, 512 + 896 * (red - luma) / 1.4746
    return np.rint(codes).astype(np.uint16)


def expected_rgb(nits):
    light = nits / 203
    return 255 * np.clip(light / np.sqrt(1 + light**2) @ np.linalg.inv(BT709_TO_BT2020).T, 0, 1) ** (1 / 2.4)


@pytest.mark.parametrize("transfer", [PQ, HLG])
def test_tone_mapping_follows_its_definition_with_the_same_bytes_everywhere(host, monkeypatch, random, transfer):
    nits = random.uniform(0.2, 1, (37, 19, 3)) @ BT709_TO_BT2020.T * np.geomspace(0.05, 1000, 37)[:, None, None]
    frame = visoc.Frame(list(hdr_planes(nits, transfer)), "yuv444p10le", color="bt2020-limited")
    mapped = ToneMapper()(frame, transfer)
    assert abs(mapped.to_array("rgb24") - expected_rgb(nits)).max() <= 3
    monkeypatch.setenv("VISOC_TARGET", "portable")
    assert ToneMapper()(frame, transfer).to_bytes() == mapped.to_bytes()


@pytest.mark.parametrize("transfer", [PQ, HLG])
def test_hdr_video_is_not_washed_out(tmp_path, transfer):
    patches = np.array([[0, 0, 0], [26, 26, 26], [203, 203, 203], [100, 10, 5], [1000, 1000, 1000]]) @ BT709_TO_BT2020.T
    planes = hdr_planes(np.broadcast_to(patches.repeat(16, 0), (32, 80, 3)), transfer)
    with av.open(tmp_path / "a.mov", "w") as container:
        options = {"x265-params": "log-level=none:lossless=1:bframes=0"}
        stream = container.add_stream("libx265", 25, options, width=80, height=32, pix_fmt="yuv420p10le")
        context = stream.codec_context
        context.color_trc, context.colorspace, context.color_primaries, context.color_range = transfer, 9, 9, 1
        stored = visoc.Frame([planes[0], *planes[1:, ::2, ::2]], "yuv420p10le", color="bt2020-limited")
        container.mux(stream.encode(stored.to_av(copy=True)) + stream.encode(None))
    (frame,) = visoc.read_video(tmp_path / "a.mov")
    assert (frame.format, frame.color) == ("yuv420p", "bt709-limited")
    assert abs(frame.to_array("rgb24")[16, 8::16] - expected_rgb(patches)).max() <= 3
    assert next(visoc.read_video(tmp_path / "a.mov", as_stored=True)).to_bytes() == stored.to_bytes()


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_the_display_matrix_is_applied_once(tmp_path, degrees, mirrored):
    (picture,) = moving(1)
    path = write_clip(tmp_path / "a.mp4", [picture], rotation=degrees, mirrored=mirrored)
    upright = np.rot90(picture, degrees // 90)[:, :: -1 if mirrored else 1].astype(int)
    with visoc.write_video(tmp_path / "b.mp4", crf=5) as video:
        video.write(next(visoc.read_video(path)))
    for each in (path, tmp_path / "b.mp4"):
        assert abs(next(visoc.read_video(each)).to_array("rgb24") - upright).mean() < 10


@pytest.mark.parametrize(
    ("name", "aspect", "width"), [("a.mp4", (4, 3), 86), ("a.h264", (1, 2), 32), ("a.mkv", (2, 1), 128)]
)
def test_pixels_are_made_square(tmp_path, name, aspect, width):
    path = write_clip(tmp_path / name, moving(2), sample_aspect_ratio=Fraction(*aspect))
    assert [frame.size for frame in visoc.read_video(path)] == [(width, 48)] * 2
    assert next(visoc.read_video(path, as_stored=True)).size == (64, 48)


def test_mjpeg_that_changes_its_subsampling(tmp_path):
    parts = [write_clip(tmp_path / f"{k}.mjpeg", moving(2), "mjpeg", f"yuvj{k}p").read_bytes() for k in (422, 420)]
    (tmp_path / "both.mjpeg").write_bytes(b"".join(parts))
    frames = list(visoc.read_video(tmp_path / "both.mjpeg"))
    assert [frame.format for frame in frames] == ["yuv422p"] * 2 + ["yuv420p"] * 2
    for frame, picture in zip(frames, moving(2) * 2, strict=True):
        assert abs(frame.to_array("rgb24").astype(int) - picture).mean() < 8


@pytest.mark.parametrize("pixels", ["yuv411p", "yuv420p12le", "yuva420p", "gbrp10le", "gray12le"])
def test_rare_pixel_formats(tmp_path, pixels):
    picture = np.full((48, 64, 3), (90, 90, 90) if "gray" in pixels else (200, 90, 30), np.uint8)
    (frame,) = visoc.read_video(write_clip(tmp_path / "a.mkv", [picture], "ffv1", pixels))
    assert abs(frame.to_array("rgb24").astype(int) - picture).max() <= 3


def test_full_range_alone_does_not_make_hd_video_bt601(tmp_path):
    assert (
        next(visoc.read_video(write_clip(tmp_path / "a.mp4", moving(1, (64, 720)), color_range=2))).color
        == "bt709-full"
    )


@pytest.mark.parametrize("name", ["a.y4m", "a.mjpeg"])
def test_video_past_the_limit_is_refused_from_its_header(tmp_path, name):
    data = write_clip(
        tmp_path / name, moving(1), *(["rawvideo"] if "y4m" in name else ["mjpeg", "yuvj420p"])
    ).read_bytes()
    huge = data.replace(b"W64 H48", b"W12000 H12000").replace(b"\x08\0\x30\0\x40", b"\x08\x2e\xe0\x2e\xe0")
    (tmp_path / name).write_bytes(huge)
    with pytest.raises(visoc.MediaError, match="limit"):
        list(visoc.read_video(tmp_path / name))
