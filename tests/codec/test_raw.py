import av
import numpy as np
import pytest
from support.clips import moving

import visoc


@pytest.mark.parametrize(
    ("name", "format", "frame_bytes"),
    [
        ("lena_50x48.yuv", "yuv420p", 3600),
        ("5x3.NV12", "nv12", 27),
        ("cam2_nv21_50x48_30fps.yuv", "nv21", 3600),
        ("nv12_to_rgb_50X48.rgb", "rgb24", 7200),
        ("a_50x48.p010", "p010le", 7200),
    ],
)
def test_the_name_gives_size_and_format(tmp_path, random, name, format, frame_bytes):
    (path := tmp_path / name).write_bytes(data := random.bytes(5 * frame_bytes))
    video = visoc.read_video(path)
    frames = list(video)
    assert [(frame.format, frame.time) for frame in frames] == [(format, k / 25) for k in range(5)]
    assert b"".join(frame.to_bytes() for frame in frames) == data
    assert next(video.seek(index=3)).to_bytes() == next(video.seek(0.1)).to_bytes() == frames[3].to_bytes()
    with pytest.raises(visoc.MediaError, match="more than one frame"):
        visoc.read_image(path)


def test_options_overrule_the_name(tmp_path):
    (path := tmp_path / "a_9x9.nv12").write_bytes(bytes(range(24)))
    assert visoc.read_image(path, size=(4, 2), format="bgr24").to_array("rgb24")[0, 0].tolist() == [2, 1, 0]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("a_4x4.nv12", "25 bytes.* takes 24"),
        ("a.nv12", "does not hold its size"),
        ("4x4_2x2.yuv", "more than one size"),
    ],
)
def test_a_file_that_does_not_fit_says_why(tmp_path, name, cause):
    (tmp_path / name).write_bytes(bytes(25))
    for read in (visoc.read_image, visoc.read_video):
        with pytest.raises(visoc.MediaError, match=cause):
            read(tmp_path / name)


@pytest.mark.parametrize("name", ["a_64x48.nv12", "a_64x48.yuv", "a_64x48.bgr", "a.y4m"])
def test_colours_survive_files_that_have_no_tags(tmp_path, name):
    red = visoc.convert(
        visoc.Frame.from_array(np.full((48, 64, 3), (200, 30, 40), np.uint8), "rgb24"), "nv12", color="bt709-full"
    )
    with visoc.write_video(tmp_path / name) as video:
        video.write(red)
        video.write(visoc.resize(red, (20, 30)))
    pictures = np.array([frame.to_array("rgb24") for frame in visoc.read_video(tmp_path / name)], int)
    assert pictures.shape == (2, 48, 64, 3)
    assert abs(pictures - (200, 30, 40)).max() <= 2


@pytest.mark.parametrize("format", ["yuv420p", "yuv422p", "yuv444p10le", "gray"])
def test_ffmpeg_reads_our_y4m(tmp_path, format):
    frame = visoc.convert(visoc.Frame.from_array(moving(1, (33, 21))[0], "rgb24"), format)
    with visoc.write_video(tmp_path / "a.y4m", rate=30000 / 1001) as video:
        video.write(frame)
    with av.open(tmp_path / "a.y4m") as container:
        assert container.streams.video[0].average_rate * 1001 == 30000
        assert [visoc.Frame.from_av(picture).to_bytes() for picture in container.decode()] == [frame.to_bytes()]


def test_y4m_that_is_cut_short_says_so(tmp_path):
    with visoc.write_video(path := tmp_path / "a.y4m") as video:
        for picture in moving(9):
            video.write(visoc.Frame.from_array(picture, "rgb24"))
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(visoc.MediaError, match="cut short after 8"):
        list(visoc.read_video(path))


def test_a_name_that_would_mislead_is_refused(tmp_path):
    frame = visoc.Frame.from_array(moving(1)[0], "rgb24")
    with pytest.raises(visoc.ArgumentError, match="another size"):
        visoc.write_image(tmp_path / "a_32x32.nv12", frame)
    with pytest.raises(visoc.ArgumentError, match="read back as nv12"):
        visoc.write_video(tmp_path / "a.nv12", format="nv21")
    assert not list(tmp_path.iterdir())
