import av
import numpy as np
import pytest
from support import pixels
from support.images import LUMA
from support.pixels import blank, channels_of, frame_of, noise

import visoc
from visoc.image.formats import FORMATS

COLORS = [f"{matrix}-{span}" for matrix in LUMA for span in ("full", "limited")]
SIZES = [(1, 1), (2, 2), (15, 3), (16, 2), (31, 1), (64, 4), (65, 5), (127, 2), (128, 3), (130, 7)]


def check(random, source, format, sizes=SIZES, color="bt709-limited", new_color="bt709-limited", siting="left"):
    for number, size in enumerate(sizes):
        channels, side = noise(random, source, size), ("end", "start")[number % 2]
        frame = frame_of(source, channels, side, color=color, siting=siting)
        tag = new_color if format in pixels.YUV else None
        result = visoc.convert(frame, format, color=tag, out=blank(format, size, side))
        real = pixels.real_conversion(source, channels, format, color, new_color, siting)
        for found, expected, bits in zip(channels_of(result), real, pixels.bits(format), strict=True):
            assert abs(found - expected).max() < (1 if bits < 16 else 128), f"{source} to {format} at {size}"
    return result


def test_the_tests_know_every_format():
    assert sorted(pixels.ALL) == sorted(FORMATS)


@pytest.mark.parametrize("format", pixels.ALL)
def test_each_format_to_and_from_another_follows_the_formula(random, format):
    others = np.random.default_rng(list(format.encode())).choice(pixels.ALL, 2).tolist()
    check(random, format, others[0])
    check(random, others[1], format, siting="center")


@pytest.mark.slow
@pytest.mark.parametrize("format", pixels.ALL)
def test_each_format_to_and_from_the_common_ones(random, format):
    for other in ("argb", "nv12", "yuv422p", "rgb565le"):
        check(random, format, other)
        check(random, other, format)


@pytest.mark.parametrize(
    ("source", "format", "siting"),
    [
        ("nv12", "rgb24", "left"),
        ("bgra", "yuv420p", "left"),
        ("p010le", "uyvy422", "center"),
        ("argb1555le", "bgra", "left"),
    ],
)
def test_every_target_gives_the_portable_bytes(host, monkeypatch, source, format, siting):
    found = check(np.random.default_rng(0), source, format, siting=siting)
    monkeypatch.setenv("VISOC_TARGET", "portable")
    assert found.to_bytes() == check(np.random.default_rng(0), source, format, siting=siting).to_bytes()


def test_yuv_to_rgb_equals_its_integer_definition(host, random):
    channels = noise(random, "yuv444p", (200, 9))
    unit = np.eye(3)
    gains = np.rint((pixels.to_rgb(unit, "bt601-limited") - pixels.to_rgb(0 * unit, "bt601-limited")) * 2**13).astype(
        int
    )

    def products(yuv):
        return sum(
            ((np.asarray(value)[..., None] << 7) * gain + 2**14) >> 15 for value, gain in zip(yuv, gains, strict=True)
        )

    offset = np.rint((pixels.to_rgb(np.array([0, 128, 128]), "bt601-limited") + 0.5) * 32) - products([0, 128, 128])
    expected = ((products(channels) + offset) // 32).clip(0, 255)
    np.testing.assert_array_equal(frame_of("yuv444p", channels, color="bt601-limited").to_array("rgb24"), expected)


@pytest.mark.parametrize("color", COLORS)
def test_each_matrix_and_range_both_ways_and_to_another(random, color):
    other = COLORS[COLORS.index(color) - 3]
    for source, format in [
        ("nv12", "rgb24"),
        ("rgb24", "nv12"),
        ("nv12", "nv12"),
        ("p010le", "rgb24"),
        ("rgb24", "p010le"),
    ]:
        check(random, source, format, [(67, 5)], color, other)
    ramp = visoc.Frame.from_array(np.arange(256, dtype=np.uint8).repeat(3).reshape(1, -1, 3), "rgb24")
    yuv = visoc.convert(ramp, "nv12", color=color)
    assert (yuv.planes[1] == 128).all()
    assert not np.ptp(yuv.to_array("rgb24"), axis=-1).any()


def test_every_width_keeps_its_last_column(random):
    sizes = [(width, 3) for width in [*range(1, 71), 500, 1294]]
    for source, format in [("nv12", "rgb24"), ("rgb24", "nv12"), ("yuyv422", "yuv420p")]:
        check(random, source, format, sizes)


@pytest.mark.parametrize(
    "chain",
    [
        ("nv12", "yuv420p", "nv21", "p010le", "yuv420p10le"),
        ("yuv422p", "vyuy422", "nv61", "yvyu422"),
        ("rgba", "abgr"),
        ("rgb565le", "bgr24", "bgr565le"),
        ("argb4444le", "bgra", "abgr4444le"),
        ("abgr1555le", "argb"),
        ("gray", "gray16le"),
    ],
)
def test_moving_or_widening_loses_nothing(random, chain):
    frame = first = frame_of(chain[0], noise(random, chain[0], (133, 7)), color="bt2020-full")
    for format in (*chain[1:], chain[0]):
        frame = visoc.convert(frame, format)
    assert (frame.to_bytes(), frame.color) == (first.to_bytes(), first.color)


def test_fewer_bits_repeat_and_a_missing_alpha_is_opaque():
    word = np.array([[0b10011_101101_00110]], np.uint16)
    expected = [0b10011_100, 0b101101_10, 0b00110_001, 255]
    assert visoc.Frame.from_array(word, "rgb565le").to_array("rgba").ravel().tolist() == expected


@pytest.mark.parametrize("format", ["yuv420p10le", "p010le"])
def test_ten_bit_black_and_white(format):
    neutral = np.full((1, 1), 512)
    frame = frame_of(format, [np.array([[64, 940]] * 2), neutral, neutral])
    assert frame.to_array("rgb24")[0].tolist() == [[0] * 3, [255] * 3]
    tensor, _ = visoc.Preprocess((2, 2), std=1)(frame)
    np.testing.assert_allclose(tensor[0, :, 0], [[0, 255]] * 3, atol=1e-3)


@pytest.mark.parametrize(("siting", "expected"), [("left", [128, 192]), ("center", [96, 160])])
def test_chroma_is_read_from_its_site(siting, expected):
    step = np.array([[64] * 4 + [192] * 4])
    frame = frame_of("nv12", [np.zeros((2, 16), int), step, step], siting=siting)
    assert visoc.convert(frame, "yuv444p").planes[1][0, 7:9].tolist() == expected


@pytest.mark.parametrize("format", sorted(av.video.format.names & set(FORMATS)))
def test_byte_order_agrees_with_swscale(format):
    rgba = np.full((16, 32, 4), (204, 119, 34, 85), np.uint8)
    theirs = av.VideoFrame.from_ndarray(rgba, "rgba").reformat(format=format, dst_color_range=1 + ("gray" in format))
    expected = pixels.real_conversion("rgba", list(rgba.transpose(2, 0, 1).astype(int)), format, "", "bt601-limited")
    viewed = visoc.Frame.from_av(theirs)
    for found, real, bits in zip(channels_of(viewed), expected, pixels.bits(format), strict=True):
        assert abs(found - real).max() <= 1.5 * 2 ** max(bits - 8, 0)  # swscale dithers
    ours = visoc.convert(visoc.Frame.from_array(rgba, "rgba"), format)
    back = ours.to_av().reformat(format="rgb24").to_ndarray()
    assert abs(back.astype(int) - ours.to_array("rgb24")).max() <= 2 + 2 ** max(8 - min(pixels.bits(format)), 0)


def test_tags_follow_the_source_or_else_the_destination(random):
    rgb = visoc.Frame.from_array(np.zeros((600, 8, 3), np.uint8), "rgb24", time=1.5)
    made = visoc.convert(rgb, "nv12")
    assert (made.color, made.time) == ("bt709-limited", 1.5)
    out = visoc.convert(rgb, "nv21", out=visoc.Frame.empty("nv21", (8, 600), color="bt601-full"))
    assert (out.color, out.planes[0].max()) == ("bt601-full", 0)
    assert visoc.convert(made, "nv21", out=out).color == "bt709-limited"


def test_bad_calls_are_refused():
    rgb = np.zeros((8, 8, 3), np.uint8)
    frame, locked = visoc.Frame.from_array(rgb, "rgb24"), visoc.Frame.from_buffer(bytes(192), "bgr24", (8, 8))
    for arguments, message in [
        ({"format": "bgr"}, "did you mean"),
        ({"color": "bt709-full"}, "has none"),
        ({"out": rgb.copy()}, "not ndarray"),
        ({"out": visoc.Frame.empty("bgr24", (8, 9))}, "8x8 bgr24"),
        ({"out": visoc.Frame.from_array(rgb, "bgr24")}, "overlaps"),
        ({"out": visoc.Frame.from_array(rgb.copy()[:, ::-1], "bgr24")}, "contiguous"),
        ({"out": locked}, "read-only"),
    ]:
        with pytest.raises(visoc.ArgumentError, match=message):
            visoc.convert(frame, **{"format": "bgr24", **arguments})
