import subprocess
import sys
from functools import partial

import cv2
import numpy as np
import pytest
from support.guards import guarded

import visoc
from visoc import vision
from visoc.image.formats import FORMATS

SIZE = 97, 63
SHARPEN, TABLE = np.array([[0, -1, 0], [-1, 5, -1], [0, -1, 0]], float), np.arange(256, dtype=np.uint8)[::-1]
TURN = cv2.getRotationMatrix2D((40, 30), 25, 1.2)
TILT = np.vstack([TURN, (1e-3, 5e-4, 1)])
YS, XS = np.indices((51, 75), np.float32)
MAPS = 90 - XS * 1.1 + np.sin(YS / 9), YS + XS / 9
ELLIPSE = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (5, 5))


def flipped(frame):
    return visoc.flip(frame)


# Ours on a frame, and OpenCV's on an array.
OPERATORS = {
    "box": (partial(vision.box_blur, size=4), lambda a: cv2.blur(a, (4, 4))),
    "gaussian": (vision.gaussian_blur, lambda a: cv2.GaussianBlur(a, (5, 5), 0)),
    "sigma": (partial(vision.gaussian_blur, sigma=2), lambda a: cv2.GaussianBlur(a, (0, 0), 2)),
    "median": (partial(vision.median_blur, size=5), lambda a: cv2.medianBlur(a, 5)),
    "wide median": (partial(vision.median_blur, size=15), lambda a: cv2.medianBlur(a, 15)),
    "bilateral": (vision.bilateral_blur, lambda a: cv2.bilateralFilter(a, 5, 30, 3)),
    "kernel": (partial(vision.filter2d, kernel=SHARPEN, offset=3), lambda a: cv2.filter2D(a, -1, SHARPEN, delta=3)),
    "erode": (vision.erode, lambda a: cv2.erode(a, None)),
    "dilate": (partial(vision.dilate, shape=ELLIPSE), lambda a: cv2.dilate(a, ELLIPSE)),
    "tophat": (
        partial(vision.morphology, operation="tophat", size=5, shape="ellipse", iterations=2),
        lambda a: cv2.morphologyEx(a, cv2.MORPH_TOPHAT, ELLIPSE, iterations=2),
    ),
    "sobel": (partial(vision.sobel, dx=0, dy=1), lambda a: cv2.convertScaleAbs(cv2.Sobel(a, cv2.CV_32F, 0, 1))),
    "wide sobel": (
        partial(vision.sobel, size=7, scale=1 / 1024),
        lambda a: cv2.convertScaleAbs(cv2.Sobel(a, cv2.CV_32F, 1, 0, ksize=7), alpha=1 / 1024),
    ),
    "laplacian": (vision.laplacian, lambda a: cv2.convertScaleAbs(cv2.Laplacian(a, cv2.CV_32F))),
    "canny": (vision.canny, lambda a: cv2.Canny(a, 50, 150)),
    "threshold": (partial(vision.threshold, level=99, mode="to-zero"), lambda a: np.where(a > 99, a, 0)),
    "otsu": (vision.threshold, lambda a: cv2.threshold(a, 0, 255, cv2.THRESH_OTSU)[1]),
    "bands": (
        partial(vision.threshold_bands, low=90, high=140, below=7, between=None, above=200),
        lambda a: np.select([a <= 90, a <= 140], [7, a.astype(int)], 200),
    ),
    "lookup": (partial(vision.lookup, table=TABLE.tolist()), lambda a: 255 - a),
    "equalize": (vision.equalize, cv2.equalizeHist),
    "add": (lambda f, **out: vision.add(f, flipped(f), **out), lambda a: cv2.add(a, a[::-1])),
    "subtract": (lambda f, **out: vision.subtract(f, flipped(f), **out), lambda a: cv2.subtract(a, a[::-1])),
    "difference": (lambda f, **out: vision.difference(f, flipped(f), **out), lambda a: cv2.absdiff(a, a[::-1])),
    "blend": (
        lambda f, **out: vision.blend(f, flipped(f), (0.3, 0.6), **out),
        lambda a: cv2.addWeighted(a, 0.3, a[::-1], 0.6, 0),
    ),
    "xor": (lambda f, **out: vision.bitwise(f, flipped(f), "xor", **out), lambda a: a ^ a[::-1]),
    "affine": (
        partial(vision.warp_affine, matrix=TURN, size=(81, 70), border="reflect"),
        lambda a: cv2.warpAffine(a, TURN, (81, 70), borderMode=cv2.BORDER_REFLECT),
    ),
    "perspective": (
        partial(vision.warp_perspective, matrix=TILT, inverse=True, interpolation="cubic", border="replicate"),
        lambda a: cv2.warpPerspective(
            a, TILT, SIZE, None, cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP, cv2.BORDER_REPLICATE
        ),
    ),
    "remap": (partial(vision.remap, xs=MAPS[0], ys=MAPS[1]), lambda a: cv2.remap(a, *MAPS, cv2.INTER_LINEAR)),
    "down": (vision.pyramid_down, cv2.pyrDown),
    "up": (vision.pyramid_up, cv2.pyrUp),
}
ON_LUMA_ALONE = ("canny", "otsu", "equalize")


def picture(random, format, siting="left"):
    """Waves of colour with a little noise, in rows that are padded."""
    y, x = np.indices(SIZE[::-1])
    rgb = np.dstack([np.sin(x / 7), np.sin(y / 6), np.sin((x + y) / 9)]) * 80 + 128 + random.normal(0, 2, (*x.shape, 1))
    source = visoc.Frame.from_array(np.uint8(rgb), "rgb24", siting=siting, time=1.5)
    return visoc.convert(source, format, out=visoc.Frame.empty(format, SIZE, align=64))


@pytest.mark.parametrize("name", OPERATORS)
def test_luma_and_rgb_equal_opencvs(random, name):
    ours, theirs = OPERATORS[name]
    for format in ("gray", "nv12", "yuv420p", "uyvy422", *(() if name in ON_LUMA_ALONE else ("bgr24", "gbrp"))):
        frame = picture(random, format)
        result = ours(frame)
        assert (result.format, result.color, result.time) == (format, frame.color, 1.5)
        if frame.pixel_format.model == "rgb":
            difference = result.to_array("bgr24").astype(int) - theirs(frame.to_array("bgr24").copy())
            assert abs(difference).max() <= (format == "gbrp")  # whose channels OpenCV sees in another order
        else:
            np.testing.assert_array_equal(result.components()[0], theirs(frame.components()[0].copy()))


@pytest.mark.parametrize("name", OPERATORS)
def test_out_is_filled_and_its_padding_left_alone(random, name):
    ours, frame = OPERATORS[name][0], picture(random, "nv21")
    expected = ours(frame)
    memory = np.full(256 * 192, 0xAA, np.uint8)
    out = visoc.Frame.from_buffer(memory, "nv21", expected.size, stride=256, rows=128)
    for form in (out, out.with_planes([plane[::-1] for plane in out.planes])):
        assert ours(frame, out=form) is form and form.to_bytes() == expected.to_bytes()
        for plane in out.planes:
            plane[...] = 0xAA
        assert (memory == 0xAA).all()


@pytest.mark.parametrize("siting", ["left", "center"])
@pytest.mark.parametrize("format", ["nv12", "nv21", "yuv422p", "yuv440p", "p010le"])
@pytest.mark.parametrize("name", ["affine", "perspective", "remap"])
def test_warps_keep_chroma_where_luma_is(name, format, siting):
    """Chroma holds its own place in pixels, so the result shows where each sample came from."""
    frame = visoc.Frame.empty(format, SIZE, siting=siting)
    (across, down), unit = frame.pixel_format.subsampling, 256 if format == "p010le" else 1

    def places(shape):
        y, x = np.indices(shape)
        return np.dstack([x * across + (across - 1) / 2 * (siting == "center"), y * down + (down - 1) / 2])

    luma, cb, cr = frame.components()
    luma[...], (cb[...], cr[...]) = 0, np.moveaxis(places(cb.shape) * 2 * unit, 2, 0)
    found = np.dstack(OPERATORS[name][0](frame).components()[1:]) / (2 * unit)
    at = places(found.shape[:2])
    expected = {
        "affine": cv2.transform(at, cv2.invertAffineTransform(TURN)),
        "perspective": cv2.perspectiveTransform(at, TILT),
        "remap": np.dstack([90 - at[..., 0] * 1.1 + np.sin(at[..., 1] / 9), at[..., 1] + at[..., 0] / 9]),
    }[name]
    inside = ((expected > 4) & (expected < np.subtract(SIZE, 5))).all(2)
    errors = (found - expected)[:-1, :-1][inside[:-1, :-1]]
    assert len(errors) > 300 and abs(errors).max() < 0.5 and abs(errors.mean(0)).max() < 0.05


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_gives_the_picture_that_rgb_does(random, format):
    frame = picture(random, format)
    rgb = visoc.convert(frame, "rgb24")
    pad = 90 if frame.pixel_format.model == "gray" else (200, 40, 90)
    shift = np.zeros((7, 7))
    shift[0, 1] = 1
    for operate in (
        partial(vision.gaussian_blur, size=7),
        partial(vision.filter2d, kernel=shift),
        partial(vision.warp_affine, matrix=[[1, 0, 30], [0, 1, -4]], pad=pad),
        lambda frame: vision.blend(frame, visoc.mirror(frame)),
        lambda frame: vision.pyramid(vision.pyramid_up(frame), 2)[1],
    ):
        assert abs(operate(frame).to_array().astype(int) - operate(rgb).to_array()).mean() < 5


@pytest.mark.parametrize(
    ("format", "border"),
    [("nv12", "constant"), ("nv21", "reflect"), ("yuv420p", "replicate"), ("p210le", "reflect-101")],
)
def test_chroma_is_warped_as_opencv_would_warp_it_and_within_its_arrays(host, random, format, border):
    mode = getattr(cv2, "BORDER_" + border.upper().replace("-", "_"))
    for size, side in (((75, 41), "end"), ((64, 30), "start"), ((2, 1), "end")):
        frame, out = (visoc.Frame.empty(format, each, color="bt601-full") for each in (size, (size[0] + 8, 33)))
        top = np.iinfo(frame.planes[0].dtype).max + 1
        frame, out = (
            each.with_planes([guarded(random.integers(0, top, p.shape, p.dtype), side) for p in each.planes])
            for each in (frame, out)
        )
        grid = np.array([[2, 0, 0], [0, (down := frame.pixel_format.subsampling[1]), (down - 1) / 2], [0, 0, 1]])
        backwards = np.array([[1.3, 0.4, -21.3], [-0.3, 1.7, -3.4], [0, 0, 1]])
        xs, ys = np.float32(
            np.einsum("ij,jyx->iyx", backwards[:2], [*np.indices(out.size[::-1])[::-1], np.ones(out.size[::-1])])
        )
        options = {"border": border, "pad": visoc.Raw(0, 40, 200), "out": out}
        for warp in (
            partial(vision.warp_perspective, frame, backwards, out.size, inverse=True),
            partial(vision.remap, frame, guarded(xs, side), guarded(ys, side)),
        ):
            for ours, source, pad in zip(
                warp(**options).components()[1:], frame.components()[1:], (40, 200), strict=True
            ):
                own, flags = np.linalg.solve(grid, backwards @ grid)[:2], cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
                theirs = cv2.warpAffine(np.float32(source), own, ours.shape[::-1], None, flags, mode, pad)
                assert abs(ours - theirs)[:-1].max() < top / 32  # OpenCV 4 rounds places to a 32nd of a pixel
        xs[::2], ys[:, ::3] = random.choice([np.nan, np.inf, -np.inf, 1e30], xs[::2].shape), -1e9
        vision.remap(frame, xs, ys, border="constant", out=out)
        assert (out.components()[1][:, ::3] == top // 2).all()


def test_the_bilateral_blur_smooths_chroma_and_keeps_its_edges(random):
    frame = visoc.Frame.empty("nv12", (64, 64))
    steps = np.where(np.arange(32)[:, None] < 16, (40, 200), (200, 90))
    frame.planes[0][...], frame.planes[1][...] = 99, steps + random.integers(-8, 9, (32, 32, 2))
    errors = vision.bilateral_blur(frame, 9).planes[1] - steps
    assert abs(errors).max() <= 8 and errors.std() < 2.5


def test_edges_are_grey_and_alpha_survives(random):
    frame = picture(random, "argb")
    frame.planes[0][..., 0] = alpha = random.integers(0, 256, SIZE[::-1])
    for name in ("canny", "sobel", "threshold", "difference", "equalize", "bilateral", "kernel"):
        np.testing.assert_array_equal(OPERATORS[name][0](frame).components()[3], alpha)
    for source in (frame, picture(random, "nv12")):
        assert np.ptp(vision.canny(source).to_array(), axis=2).max() == 0
    assert (vision.difference(*[picture(random, "argb1555le")] * 2).to_array("rgba") == (0, 0, 0, 255)).all()


@pytest.mark.parametrize(("format", "top", "spare"), [("yuv420p10le", 1023, 0), ("p010le", 65472, 63)])
def test_ten_bits_saturate_at_their_own_top(random, format, top, spare):
    result = vision.filter2d(picture(random, format), [[3.3]]).planes[0]
    assert result.max() == top and not (result & spare).any()


def test_mirrored_and_read_only_sources(random):
    pixels = picture(random, "bgr24").planes[0][::-1, ::-1]
    pixels.flags.writeable = False
    result = vision.box_blur(visoc.Frame.from_array(pixels, "bgr24"))
    np.testing.assert_array_equal(result.planes[0], cv2.blur(pixels.copy(), (3, 3)))


def test_a_single_pixel(random):
    for format in ("gray", "nv12", "rgb24"):
        frame = visoc.crop(picture(random, format), (0, 0, 1, 1))
        for name in ("box", "gaussian", "median", "bilateral", "erode", "down"):
            assert OPERATORS[name][0](frame).to_bytes() == frame.to_bytes()


def test_operators_run_as_device_tasks(random):
    frame = picture(random, "nv12")
    with visoc.Device(cores=1) as device:
        assert device.submit(vision.box_blur, frame, 5).result(30).to_bytes() == vision.box_blur(frame, 5).to_bytes()


def test_refusals(random):
    frame = picture(random, "nv12")
    for call, message in [
        (lambda: vision.box_blur(frame.planes[0]), "visoc.Frame"),
        (lambda: vision.box_blur(frame, 0), "size must"),
        (lambda: vision.median_blur(frame, 4), "odd"),
        (lambda: vision.gaussian_blur(frame, sigma=np.nan), "sigma must"),
        (lambda: vision.filter2d(frame, [1, 2]), "kernel must"),
        (lambda: vision.morphology(frame, "opne"), "did you mean"),
        (lambda: vision.sobel(frame, 0, 0), "OpenCV cannot run sobel"),
        (lambda: vision.canny(picture(random, "p010le")), "8 bits"),
        (lambda: vision.threshold_bands(frame, 9, 3), "high must"),
        (lambda: vision.lookup(frame, range(255)), "shape"),
        (lambda: vision.add(frame, picture(random, "nv21")), "one size, format"),
        (lambda: vision.add(frame, None), "visoc.Frame"),
        (lambda: vision.add(frame.copy(), frame, out=frame), "overlaps"),
        (lambda: vision.box_blur(frame, out=frame), "overlaps"),
        (lambda: vision.pyramid_down(frame, out=frame.copy()), "49x32"),
        (lambda: vision.warp_affine(frame, np.eye(3)), "shape"),
        (lambda: vision.warp_affine(frame, np.zeros((2, 3))), "no inverse"),
        (lambda: vision.warp_affine(frame, TURN, (0, 5)), "at least 1x1"),
        (lambda: vision.remap(frame, XS, YS.T), "both have"),
    ]:
        with pytest.raises(visoc.ArgumentError, match=message):
            call()


def test_without_opencv_motion_works_and_the_rest_gives_the_install_command():
    script = """
import sys
sys.modules["cv2"] = None
import numpy, visoc.vision
frame = visoc.Frame.from_array(numpy.zeros((32, 32), "u1"), "gray")
assert visoc.vision.MotionDetector()(frame).changed
for call in (lambda: visoc.vision.canny(frame), lambda: visoc.vision.Lens(numpy.eye(3))):
    try:
        call()
    except visoc.MissingExtraError as error:
        print(error)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout.count("pip install 'visoc[vision]'") == 2
