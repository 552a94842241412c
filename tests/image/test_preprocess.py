import numpy as np
import pytest
from PIL import Image
from support import images
from support.guards import guarded
from support.images import frame_of, noise, visible

import visoc
from visoc.simd import jit

FITS = ["stretch", "letterbox", "letterbox-top-left", "center-crop"]


def levels(size, **options):
    """A Preprocess that gives NHWC levels of 0 to 255."""
    return visoc.Preprocess(size, **{"std": 1, "layout": "nhwc", "fit": "stretch", **options})


def check(random, format, interpolation, source, size, fit="stretch", roi=None, side="end", siting="left"):
    channels = noise(random, format, source)
    frame = frame_of(format, channels, side, siting=siting)
    preprocess = levels(size, fit=fit, interpolation=interpolation)
    tensor, placement = preprocess(frame, guarded(np.zeros(preprocess.shape, np.float32), side), roi=roi)
    shown = visible(tensor, placement)
    exact = images.exact_rgb(images.exact_samples(channels, format, placement, interpolation, siting), frame.color)
    np.testing.assert_array_equal(shown, exact, f"{source} {roi} to {size} by {fit}")
    real = images.real_samples(channels, format, placement, interpolation, siting)
    real = (images.to_rgb(real, frame.color) if frame.color else real).clip(0, 255)
    assert abs(shown - real).max() < 0.1
    shown[...] = 114
    assert (tensor == 114).all()


CASES = [(format, "linear") for format in ("nv12", "yuv420p", "rgb24", "bgra", "gray")]
CASES += [("nv21", "nearest"), ("nv12", "cubic-aa"), ("bgr24", "area"), ("yuv422p", "linear-aa")]


@pytest.mark.parametrize(("format", "interpolation"), CASES)
def test_random_geometry_equals_the_definition(host, random, format, interpolation):
    for case in range(80):
        source = tuple(int(2 ** random.uniform(0, limit)) for limit in (10.5, 7))
        size = tuple(int(2 ** random.uniform(0, limit)) for limit in (7, 6))
        x1, y1 = random.integers(0, source)
        roi = (x1, y1, *random.integers((x1 + 1, y1 + 1), np.add(source, 1))) if case % 3 == 0 else None
        side, siting = random.choice(["end", "start"]), str(random.choice(["left", "center"]))
        check(random, format, interpolation, source, size, FITS[case % 4], roi, side, siting)


@pytest.mark.parametrize("format", images.FORMATS)
def test_every_width_keeps_its_last_column(random, format):
    for width in [*range(1, 71), 500, 1294]:
        check(random, format, "linear", (width, 5), (width, 5))
        check(random, format, "linear", (width, 5), (33, 4))


@pytest.mark.parametrize("interpolation", ["linear", "cubic-aa"])
@pytest.mark.parametrize(("source", "size"), [((3840, 2160), (224, 224)), ((3840, 2160), (1, 1)), ((2, 2), (224, 224))])
def test_extreme_ratios(random, interpolation, source, size):
    check(random, "nv12", interpolation, source, size)


@pytest.mark.parametrize(("interpolation", "filter"), [("linear-aa", Image.BILINEAR), ("cubic-aa", Image.BICUBIC)])
@pytest.mark.parametrize("size", [(41, 29), (300, 200)])
def test_antialiased_kinds_agree_with_pillow(random, interpolation, filter, size):
    gray = random.integers(0, 256, (97, 131), np.uint8)
    expected = np.asarray(Image.fromarray(gray.astype(np.float32)).resize(size, filter)).clip(0, 255)
    tensor, _ = levels(size, order="gray", interpolation=interpolation)(visoc.Frame.from_array(gray, "gray"))
    np.testing.assert_allclose(tensor[0, ..., 0], expected, atol=0.01)


def test_area_is_the_mean_of_each_block(random):
    gray = random.integers(0, 256, (30, 60), np.uint8)
    tensor, _ = levels((20, 6), order="gray", interpolation="area")(visoc.Frame.from_array(gray, "gray"))
    np.testing.assert_allclose(tensor[0, ..., 0], gray.reshape(6, 5, 20, 3).mean((1, 3)), atol=1e-3)


def solid(format, size, values, **tags):
    shapes = [channel.shape for channel in noise(np.random.default_rng(0), format, size)]
    return frame_of(
        format, [np.full(shape, value, np.uint8) for shape, value in zip(shapes, values, strict=True)], **tags
    )


@pytest.mark.parametrize(("color", "expected"), [("bt709-limited", (255, 0, 0)), ("bt601-limited", (232, 0, 1))])
def test_the_tag_chooses_the_matrix_to_every_edge(color, expected):
    frame = solid("yuv420p", (321, 241), (63, 102, 240), color=color)
    assert abs(frame.to_array("rgb24").astype(int) - expected).max() <= 2
    assert abs(levels((85, 35))(frame, roi=(3, 5, 88, 40))[0] - expected).max() <= 2


@pytest.mark.parametrize("color", [f"{matrix}-{span}" for matrix in images.LUMA for span in ("full", "limited")])
def test_each_matrix_follows_the_formula_and_keeps_grey(random, color):
    channels = noise(random, "yuv444p", (40, 9))
    channels[1][0] = channels[2][0] = 128
    rgb = frame_of("yuv444p", channels, color=color).to_array("rgb24")
    assert abs(rgb - images.to_rgb(np.stack(channels, -1).astype(float), color).clip(0, 255)).max() < 0.6
    assert (rgb[0] == rgb[0, :, :1]).all()


def test_a_full_range_ramp_keeps_all_levels():
    ramp, neutral = np.arange(256, dtype=np.uint8)[None], np.full((1, 256), 128, np.uint8)
    frame = frame_of("yuv444p", [ramp, neutral, neutral], color="bt601-full")
    assert (frame.to_array("rgb24") == ramp[..., None]).all()
    assert (frame.to_array("gray") == ramp).all()


@pytest.mark.parametrize(("siting", "expected"), [("left", [128, 192]), ("center", [96, 160])])
def test_chroma_is_read_from_its_site(siting, expected):
    frame = solid("nv12", (16, 4), (100, 64, 128), siting=siting)
    frame.planes[1][:, 4:, 0] = 192
    assert levels((16, 4), order="yuv")(frame)[0][0, 0, 7:9, 1].tolist() == expected


def test_flipped_sliced_and_read_only_arrays(random):
    rgb = random.integers(0, 256, (40, 90, 3), np.uint8)
    rgb.flags.writeable = False
    preprocess = levels((31, 17))
    for view in (rgb[::-1], rgb[:, ::-1], rgb[..., ::-1], rgb[3:30:2, 5:77], rgb[::-3, ::2], rgb.transpose(1, 0, 2)):
        expected = preprocess(visoc.Frame.from_array(view.copy(), "rgb24"))[0]
        np.testing.assert_array_equal(preprocess(visoc.Frame.from_array(view, "rgb24"))[0], expected)


def test_normalising_order_layout_and_padding(random):
    rgb, mean, std, pad = random.integers(0, 256, (4, 19, 3), np.uint8), (10, 20, 30), (50, -60, 70), (1, 2, 3)
    preprocess = visoc.Preprocess((19, 7), order="bgr", mean=mean, std=std, pad=pad)
    padded = np.full((7, 19, 3), pad)
    padded[1:5] = rgb  # the odd row of padding goes below
    expected = ((padded[..., ::-1] - mean) / std).transpose(2, 0, 1)[None]
    np.testing.assert_allclose(preprocess(visoc.Frame.from_array(rgb, "rgb24"))[0], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("dtype", "zero", "layout"), [("int8", -7, "nchw"), ("uint8", 1, "nhwc"), ("int16", 301, "nhwc")]
)
def test_integer_output_is_the_quantised_float_output(host, random, dtype, zero, layout):
    frame = frame_of("gray", noise(random, "gray", (53, 21)))
    options = {"mean": 128, "std": 0.5, "layout": layout}
    for size in [(53, 30), (20, 20)]:  # the first keeps whole levels, and so makes ties
        real = visoc.Preprocess(size, **options)(frame)[0]
        expected = (np.rint(real / np.float32(4)) + zero).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
        tensor = visoc.Preprocess(size, **options, dtype=dtype, scale=4, zero_point=zero)(frame)[0]
        assert tensor.dtype == dtype
        np.testing.assert_array_equal(tensor, expected)


def test_regions_equal_crops(random):
    rgb, rois = random.integers(0, 256, (50, 60, 3), np.uint8), [(3, 5, 40, 20), (50, 40, 99, 99)]
    preprocess = visoc.Preprocess((24, 24))
    batch, placements = preprocess.regions(visoc.Frame.from_array(rgb, "rgb24"), rois)
    assert [placement.region for placement in placements] == [(3, 5, 40, 20), (50, 40, 60, 50)]
    for item, (x1, y1, x2, y2) in zip(batch, rois, strict=True):
        np.testing.assert_allclose(
            item, preprocess(visoc.Frame.from_array(rgb[y1:y2, x1:x2], "rgb24"))[0][0], atol=1e-4
        )


def test_new_sizes_compile_nothing(random):
    visoc.Preprocess((64, 64))(frame_of("nv12", noise(random, "nv12", (80, 60))))
    before = len(jit._linked)
    for source, side in [((1920, 1080), 100), ((3, 3), 640), ((700, 20), 77)]:
        visoc.Preprocess((side, side), mean=3)(frame_of("nv12", noise(random, "nv12", source), color="bt2020-full"))
    assert len(jit._linked) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": (0, 5)}, "at least 1x1"),
        ({"size": (70000, 5)}, "limit"),
        ({"size": 640}, "two whole numbers"),
        ({"fit": "leterbox"}, "did you mean 'letterbox'"),
        ({"std": 0}, "zero"),
        ({"mean": (1, 2)}, "one number or 3"),
        ({"mean": float("nan")}, "finite"),
        ({"dtype": "int8", "scale": 0}, "positive"),
        ({"dtype": "int8", "zero_point": 128}, "fits int8"),
        ({"scale": 2}, "integer dtype"),
        ({"dtype": "float64"}, "unknown dtype"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(visoc.ArgumentError, match=message):
        visoc.Preprocess(**{"size": (8, 8), **options})


def test_bad_calls_are_refused():
    rgb = np.zeros((8, 8, 3), np.uint8)
    frame, preprocess = visoc.Frame.from_array(rgb, "rgb24"), levels((8, 8), dtype="uint8")
    for arguments, message in [
        ({"frame": rgb}, r"expected a visoc\.Frame"),
        ({"frame": frame, "out": np.zeros((1, 8, 7, 3), np.uint8)}, "shape"),
        ({"frame": frame, "out": rgb[None]}, "overlaps"),
        ({"frame": frame, "out": rgb.copy()[None, ::-1]}, "contiguous"),
        ({"frame": frame, "roi": (5, 5, 2, 9)}, "inverted"),
        ({"frame": frame, "roi": (8, 0, 12, 4)}, "outside"),
        ({"frame": frame, "roi": (0, 0, float("nan"), 4)}, "finite"),
    ]:
        with pytest.raises(visoc.ArgumentError, match=message):
            preprocess(**arguments)


def test_a_crop_and_margins_place_the_pixels_and_map_back(random):
    pixels = random.integers(0, 256, (37, 51, 3), np.uint8)
    crop = np.array([5, 7, 25, 19]) / [51, 37, 51, 37]
    preprocess = visoc.Preprocess((24, 15), fit="stretch", std=1, pad=9, crop=crop, margins=(1, 2, 3, 1), layout="nhwc")
    tensor, placement = preprocess(visoc.Frame.from_array(pixels, "rgb24"))
    np.testing.assert_array_equal(tensor[0], np.pad(pixels[7:19, 5:25], [(2, 1), (1, 3), (0, 0)], constant_values=9))
    np.testing.assert_array_equal(placement.boxes_to_source([1, 2, 24, 15]), [5, 7, 25, 19])


def test_a_frames_own_tag_wins_over_the_assumed_colour():
    data, preprocess = bytes([235] * 4 + [128] * 2), visoc.Preprocess((2, 2), std=1, color="bt601-full")
    for color, white in ((None, 235), ("bt601-limited", 255)):
        np.testing.assert_allclose(
            preprocess(visoc.Frame.from_buffer(data, "nv12", (2, 2), color=color))[0], white, atol=0.01
        )
