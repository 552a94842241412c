import cv2
import numpy as np
import pytest

import visoc
from visoc import vision


def nv12(luma):
    """With this luma, in padded rows."""
    frame = visoc.Frame.empty("nv12", luma.shape[::-1], align=64)
    frame.planes[0][...], frame.planes[1][...] = luma, 128
    return frame


@pytest.fixture
def texture(random):
    return cv2.resize(random.integers(0, 256, (20, 30), np.uint8), (151, 101), interpolation=cv2.INTER_CUBIC)


def test_histogram_integral_and_gradients(texture):
    frame = nv12(texture)
    np.testing.assert_array_equal(vision.histogram(frame), np.bincount(texture.ravel(), minlength=256))
    np.testing.assert_array_equal(vision.integral(frame), np.pad(texture.cumsum(0).cumsum(1), (1, 0)))
    np.testing.assert_array_equal(vision.gradients(frame), cv2.spatialGradient(texture))


def test_large_pictures_overflow_nothing():
    white, black = (visoc.Frame.from_array(np.full((4097, 4097), level, np.uint8), "gray") for level in (255, 0))
    assert vision.histogram(white)[255] == 4097**2
    assert vision.integral(white)[-1, -1] == 255 * 4097**2
    assert (vision.block_differences(white, black, 16)[:-1, :-1] == 255 * 256).all()


def test_luma_is_a_view_where_it_can_be(texture):
    frame = nv12(texture)
    assert np.shares_memory(vision.luma(frame).planes[0], frame.planes[0])
    for format in ("yuyv422", "p010le", "yuv420p10le"):
        np.testing.assert_array_equal(vision.luma(visoc.convert(frame, format)).planes[0], texture)


def test_corners_are_followed_to_their_new_places(texture):
    before = nv12(texture)
    for harris in (False, True):
        points = vision.corners(before, 30, harris=harris)
        theirs = cv2.goodFeaturesToTrack(texture, 30, 0.01, 10, useHarrisDetector=harris)
        np.testing.assert_array_equal(points, theirs.reshape(-1, 2))
    flow = vision.optical_flow(before, vision.warp_affine(before, [[1, 0, 2.5], [0, 1, -1]]), points)
    assert flow.found.sum() > 20
    np.testing.assert_allclose(np.median((flow.points - points)[flow.found], 0), (2.5, -1), atol=0.05)
    none = vision.corners(nv12(texture * 0))
    assert none.shape == vision.optical_flow(before, before, none).points.shape == (0, 2)


@pytest.mark.parametrize(("method", "best"), [("coefficient", 1), ("correlation", 1), ("squared-difference", 0)])
def test_a_template_is_found_where_it_was_cut(texture, method, best):
    frame = nv12(texture)
    match = vision.match_template(frame, visoc.crop(frame, (40, 22, 70, 41)), method)
    assert (match.box, match.scores.shape) == ((40, 22, 70, 41), (83, 122))
    assert match.score == pytest.approx(best, abs=1e-4)


def test_block_differences(texture):
    differences = np.pad(abs(texture.astype(int) - texture[::-1]), ((0, 3), (0, 1)))
    sums = vision.block_differences(nv12(texture), nv12(texture[::-1]))
    np.testing.assert_array_equal(sums, differences.reshape(13, 8, 19, 8).sum((1, 3)))


def test_connected_components():
    mask = np.zeros((20, 30), np.uint8)
    mask[2:6, 4:10] = mask[6:8, 10:12] = 255
    assert vision.connected_components(nv12(mask)).boxes.tolist() == [[4, 2, 12, 8]]
    parts = vision.connected_components(nv12(mask), 4)
    assert (parts.areas.tolist(), parts.centroids.tolist()) == ([24, 4], [[6.5, 3.5], [10.5, 6.5]])
    assert parts.labels[[0, 2, 7], [0, 4, 11]].tolist() == [0, 1, 2]


def test_refusals(texture):
    frame, small = nv12(texture), nv12(texture[:50])
    for call, message in [
        (lambda: vision.match_template(small, frame), "does not fit"),
        (lambda: vision.block_differences(small, frame), "one size"),
        (lambda: vision.optical_flow(frame, frame, [1, 2, 3]), "shape"),
        (lambda: vision.corners(frame, distance=1e30), "distance must"),
        (lambda: vision.connected_components(frame, 6), "4 or 8"),
        (lambda: vision.integral(frame, out=np.zeros((3, 3))), "out must"),
    ]:
        with pytest.raises(visoc.ArgumentError, match=message):
            call()
