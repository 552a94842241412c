import io
import pickle

import av
import numpy as np
import pytest
from PIL import Image
from support import pixels
from support.pixels import channels_of, frame_of, noise

import visoc


@pytest.mark.parametrize("format", pixels.ALL)
def test_bytes_pickles_and_components_keep_every_format(random, format):
    channels = noise(random, format, (7, 5))
    data = b"".join(plane.tobytes() for plane in pixels.planes_of(format, channels))
    frame = pickle.loads(pickle.dumps(visoc.Frame.from_buffer(data, format, (7, 5)))).copy()
    assert (frame.size, frame.to_bytes()) == ((7, 5), data)
    for found, expected in zip(
        frame.components() if format not in pixels.WORDS else channels_of(frame), channels, strict=True
    ):
        np.testing.assert_array_equal(found >> 6 * format.startswith("p"), expected)


@pytest.mark.parametrize(
    ("format", "align", "strides", "second"),
    [("nv12", 32, (224, 224), 49280), ("nv12", (128, 16), (256, 256), 57344), ("yuv420p", 64, (256, 128, 128), 56320)],
)
def test_frames_take_a_vendors_alignment(format, align, strides, second):
    frame = visoc.Frame.empty(format, (220, 220), align=align)
    first = frame.planes[0].ctypes.data
    assert (frame.strides, frame.planes[1].ctypes.data - first, first % 128) == (strides, second, 0)


@pytest.mark.parametrize(
    ("format", "shape"), [("nv12", (6, 8)), ("yuv422p", (8, 8)), ("yuyv422", (4, 8, 2)), ("rgba", (4, 8, 4))]
)
def test_arrays_and_dlpack_share_memory_both_ways(random, format, shape):
    class Foreign:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    array = random.integers(0, 256, shape, np.uint8)
    frame = visoc.Frame.from_array(Foreign(array), format)
    assert frame.size == (8, 4)
    for view in (frame.to_array(format), np.asarray(frame), np.from_dlpack(frame)):
        assert np.shares_memory(view, array)
        np.testing.assert_array_equal(view, array)


def test_planes_that_lie_apart_are_stacked_by_copying(random):
    frame = frame_of("nv12", noise(random, "nv12", (6, 4)))
    assert frame.to_array("nv12").tobytes() == frame.to_bytes()
    with pytest.raises(visoc.ArgumentError, match="do not stack"):
        visoc.crop(frame, (0, 0, 5, 4)).to_array("nv12")


@pytest.mark.parametrize(("mode", "format"), [("L", "gray"), ("RGB", "rgb24"), ("RGBA", "rgba"), ("I;16", "gray16le")])
def test_pillow_round_trip_and_notebook_picture(random, mode, format):
    image = Image.frombytes(mode, (5, 3), random.bytes(60))
    frame = visoc.Frame.from_pillow(image)
    assert (frame.format, frame.to_bytes()) == (format, image.tobytes())
    assert frame.to_pillow().tobytes() == Image.open(io.BytesIO(frame._repr_png_())).tobytes() == image.tobytes()


@pytest.mark.parametrize("format", ["nv12", "yuv420p", "p010le", "rgb24"])
def test_pyav_shares_memory_and_tags_both_ways(random, format):
    frame = frame_of(format, noise(random, format, (16, 8)), color="bt2020-full")
    back = visoc.Frame.from_av(frame.to_av())
    assert np.shares_memory(back.planes[-1], frame.planes[-1])
    assert (back.color, back.to_bytes()) == (frame.color, frame.to_bytes())
    for odd in (visoc.crop(frame, (0, 0, 7, 5)), frame.with_planes([plane[::-1] for plane in frame.planes])):
        assert visoc.Frame.from_av(odd.to_av()).to_bytes() == odd.to_bytes()


def test_what_cannot_be_exchanged_is_named():
    with pytest.raises(visoc.ArgumentError, match="pal8"):
        visoc.Frame.from_av(av.VideoFrame(4, 4, "pal8"))
    with pytest.raises(visoc.ArgumentError, match="FFmpeg has no nv61"):
        visoc.Frame.empty("nv61", (4, 4)).to_av()
