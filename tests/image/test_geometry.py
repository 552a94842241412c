import numpy as np
import pytest
from support import pixels
from support.pixels import blank, channels_of, frame_of, noise

import visoc

SIZES = [(1, 1), (2, 6), (15, 17), (16, 16), (70, 33), (130, 66)]
MOVES = {
    "flip": (visoc.flip, np.flipud),
    "mirror": (visoc.mirror, np.fliplr),
    **{
        f"{90 * turns}": (lambda f, out, t=turns: visoc.rotate(f, 90 * t, out), lambda a, t=turns: np.rot90(a, -t))
        for turns in (-1, 0, 1, 2)
    },
}


def check_moves(random, format, names=MOVES):
    for number, size in enumerate(SIZES):
        channels, side = noise(random, format, size), ("end", "start")[number % 2]
        for name in names:
            move, definition = MOVES[name]
            expected = [definition(channel) for channel in channels]
            moved = move(frame_of(format, channels, side), out=blank(format, expected[0].shape[::-1], side))
            for found, channel in zip(channels_of(moved), expected, strict=True):
                np.testing.assert_array_equal(found, channel, f"{name} at {size}")


@pytest.mark.parametrize("format", ["nv12", "rgb24", "bgra"])
def test_moves_equal_numpys_on_every_target(host, random, format):
    check_moves(random, format)


def test_moves_of_words_and_of_packed_pairs(random):
    check_moves(random, "p010le")
    check_moves(random, "argb4444le")
    check_moves(random, "uyvy422", ["flip", "mirror", "180"])


def gradient(size):
    y, x = np.mgrid[: size[1], : size[0]]
    return np.stack([40 + 5 * x, 200 - 2 * x - 3 * y, 30 + 6 * y], -1).astype(np.uint8)


@pytest.mark.parametrize("format", ["yuv422p", "yuyv422"])
def test_a_quarter_turn_of_422_keeps_its_format_and_colours(format):
    frame = visoc.convert(visoc.Frame.from_array(gradient((30, 20)), "rgb24"), format)
    turned = visoc.rotate(frame, 90)
    np.testing.assert_array_equal(channels_of(turned)[0], np.rot90(channels_of(frame)[0], -1))
    assert abs(turned.to_array().astype(int) - np.rot90(gradient((30, 20)), -1))[1:-1, 1:-1].max() <= 3


@pytest.mark.parametrize("format", ["nv12", "yuv420p10le", "yuyv422", "rgb24"])
def test_a_crop_on_the_grid_is_a_view(random, format):
    channels, (across, down) = noise(random, format, (40, 30)), pixels.grid(format)
    frame = frame_of(format, channels, color="bt2020-full", time=2.0)
    part = visoc.crop(frame, (6, 4, 31, 99))
    assert (part.size, part.color, part.time) == ((25, 26), frame.color, 2.0)
    assert all(np.shares_memory(*pair) for pair in zip(part.planes, frame.planes, strict=True))
    np.testing.assert_array_equal(channels_of(part)[0], channels[0][4:, 6:31])
    np.testing.assert_array_equal(channels_of(part)[2], channels[2][4 // down :, 6 // across : -(-31 // across)])


@pytest.mark.parametrize("format", ["nv12", "uyvy422"])
def test_a_crop_off_the_grid_keeps_chroma_on_its_luma(format):
    ramp = np.tile(np.arange(0, 240, 12), (10 if format == "nv12" else 20, 1))
    part = visoc.crop(frame_of(format, [np.arange(800).reshape(20, 40) % 251, ramp, ramp]), (3, 5, 30, 18))
    np.testing.assert_array_equal(channels_of(part)[0], (np.arange(800).reshape(20, 40) % 251)[5:18, 3:30])
    assert channels_of(part)[1][0, :3].tolist() == [18, 30, 42]  # six for each pixel
    assert not any(plane.flags.writeable for plane in part.planes)


def test_solid_red_stays_red_at_odd_sizes_and_origins():
    red = visoc.convert(visoc.Frame.from_array(np.full((241, 321, 3), (255, 0, 0), np.uint8), "rgb24"), "yuv420p")
    part = visoc.crop(red, (3, 5, 88, 40))
    for frame in (red, part, visoc.resize(part, (33, 77)), visoc.rotate(part, 270), visoc.border(part, 3, "reflect")):
        assert abs(frame.to_array().astype(int) - (255, 0, 0)).max() <= 2


@pytest.mark.parametrize(
    ("mode", "name"),
    [("constant", "constant"), ("replicate", "edge"), ("reflect", "symmetric"), ("reflect-101", "reflect")],
)
@pytest.mark.parametrize("format", ["nv12", "rgb24", "yuyv422"])
def test_borders_equal_numpys(random, mode, name, format):
    for size, margins in [((2, 2), (6, 4, 8, 2)), ((70, 6), (0, 2, 100, 0)), ((10, 8), (2, 0, 0, 30))]:
        channels, (left, top, right, bottom) = noise(random, format, size), margins
        out = blank(format, (left + size[0] + right, top + size[1] + bottom))
        framed = visoc.border(frame_of(format, channels), margins, mode, visoc.Raw(7, 7, 7), out)
        for k, (found, channel) in enumerate(zip(channels_of(framed), channels, strict=True)):
            across, down = pixels.grid(format) if k else (1, 1)
            widths = (top // down, bottom // down), (left // across, right // across)
            expected = np.pad(channel, widths, name, **({"constant_values": 7} if mode == "constant" else {}))
            np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("format", ["nv21", "vyuy422", "p010le", "bgr565le", "0rgb"])
def test_fill_paints_only_its_region(format):
    frame = blank(format, (20, 12))
    before = channels_of(frame)
    visoc.fill(frame, (4, 2, 12, 99), visoc.Raw(3, 5, 9))
    for k, (found, expected) in enumerate(zip(channels_of(frame), before, strict=True)):
        across, down = pixels.grid(format) if k else (1, 1)
        expected[2 // down :, 4 // across : 12 // across] = (3, 5, 9)[k]
        np.testing.assert_array_equal(found, expected)


def test_bad_calls_are_refused():
    frame = blank("nv12", (8, 8))
    for call, message in [
        (lambda: visoc.rotate(frame, 45), "multiples of 90"),
        (lambda: visoc.mirror(frame, out=frame), "overlaps"),
        (lambda: visoc.border(frame, (1, 2)), "one whole number or four"),
        (lambda: visoc.border(frame, -1), "negative"),
        (lambda: visoc.border(frame, 40_000), "limit"),
        (lambda: visoc.crop(frame, (6, 6, 2, 8)), "inverted"),
        (lambda: visoc.fill(visoc.crop(frame, (1, 1, 4, 4)), (0, 0, 2, 2), 0), "read-only"),
    ]:
        with pytest.raises(visoc.ArgumentError, match=message):
            call()
