import pickle

import cv2
import numpy as np
import pytest

import visoc
from visoc import vision

SIZE = 320, 240
CAMERA = np.array([[300, 0, 163], [0, 300, 117], [0, 0, 1.0]])
DISTORTIONS = {"pinhole": [-0.2, 0.05, 0.002, -0.001, 0], "fisheye": [0.05, -0.02, 0.01, 0]}


def texture(random, size=SIZE, grain=4):
    coarse = random.integers(0, 256, (size[1] // grain, size[0] // grain, 3), np.uint8)
    return cv2.resize(coarse, size, interpolation=cv2.INTER_CUBIC)


def frame_of(rgb, format="nv12"):
    return visoc.convert(visoc.Frame.from_array(rgb, "rgb24"), format)


def photograph(ideal, matrix, model, turn=(0, 0, 0)):
    """What a camera with a real lens sees, turned about the ideal one's centre."""
    pixels = np.dstack(np.indices(ideal.shape[:2], float)[::-1]).reshape(-1, 1, 2)
    undistort = (cv2.fisheye if model == "fisheye" else cv2).undistortPoints
    back = cv2.Rodrigues(np.array(turn, float))[0].T.copy()
    places = undistort(pixels, matrix, np.array(DISTORTIONS[model]), R=back, P=matrix)
    places = np.float32(places).reshape(*ideal.shape[:2], 2)
    return cv2.remap(ideal, places, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)


@pytest.mark.parametrize("model", DISTORTIONS)
def test_a_lens_is_undone_at_any_size(random, model):
    ideal = texture(random, grain=20)
    seen = frame_of(photograph(ideal, CAMERA, model))
    lens = pickle.loads(pickle.dumps(vision.Lens(CAMERA.tolist(), DISTORTIONS[model], SIZE, model)))
    assert abs(seen.to_array().astype(int) - ideal).mean() > 10
    assert abs(lens(seen).to_array().astype(int) - ideal).mean() < 2.5
    half = lens(visoc.resize(frame_of(seen.to_array(), "rgb24"), (160, 120)))
    assert abs(half.to_array().astype(int) - cv2.resize(ideal, (160, 120))).mean() < 2.5


@pytest.mark.parametrize("model", DISTORTIONS)
@pytest.mark.parametrize("keep", [None, 0, 1])
def test_points_go_back_to_where_the_pixels_came_from(model, keep):
    lens = vision.Lens(CAMERA, DISTORTIONS[model], model=model, keep=keep)
    ramps = [visoc.Frame.from_array(np.uint16(ramp * 100), "gray16le") for ramp in np.indices(SIZE[::-1])[::-1]]
    found = [[lens(ramp).planes[0][y, x] / 100 for ramp in ramps] for x, y in ((50, 40), (280, 200))]
    np.testing.assert_allclose(lens.points_to_source([(50, 40), (280, 200)], SIZE), found, atol=0.05)


def test_keep_chooses_between_a_full_picture_and_all_that_was_seen():
    white = visoc.Frame.from_array(np.full(SIZE[::-1], 255, np.uint8), "gray")
    cropped, whole = (vision.Lens(CAMERA, DISTORTIONS["pinhole"], keep=keep)(white).planes[0] for keep in (0, 1))
    assert cropped[1:-1, 1:-1].min() == 255 and (whole == 0).mean() > 0.03


def scene(random, far=8, near=24):
    """A square before a wall, and the true disparity."""
    wall, square = texture(random, (400, 240)), texture(random, (100, 100))
    left, right = wall[:, 40:360].copy(), wall[:, 40 + far : 360 + far].copy()
    left[70:170, 120:220] = right[70:170, 120 - near : 220 - near] = square
    truth = np.full(SIZE[::-1], far, np.float32)
    truth[70:170, 120:220] = near
    return left, right, truth


@pytest.mark.parametrize(("far", "options"), [(8, {}), (8, {"max_disparity": 27}), (-9, {"min_disparity": -12})])
def test_disparity_reaches_the_edges_and_fills_what_one_eye_cannot_see(random, far, options):
    left, right, truth = scene(random, far)
    pair = frame_of(left), frame_of(right, "bgr24")
    assert (abs(vision.disparity(*pair, **options) - truth) < 1).mean() > 0.97
    sparse = vision.disparity(*pair, fill=False, **options)
    assert np.isnan(sparse[75:165, 107:117]).mean() > 0.7 and np.isnan(sparse).mean() < 0.12


def test_blank_and_tiny_pairs(random):
    for shape in ((1, 1, 3), (2, 5, 3), (40, 50, 3)):
        frame = frame_of(np.zeros(shape, np.uint8))
        np.testing.assert_array_equal(vision.disparity(frame, frame), np.zeros(shape[:2], np.float32), strict=True)


def rig_error(ideal, matrices, true_depth, baseline, model, max_disparity):
    """The median relative error of depth, through two lenses that are turned by known amounts."""
    turns = np.array([(0.01, -0.02, 0.015), (-0.015, 0.01, -0.02)])
    seen = [frame_of(photograph(*each, model, turn)) for *each, turn in zip(ideal, matrices, turns, strict=True)]
    first, second = (cv2.Rodrigues(turn)[0] for turn in turns)
    lenses = [vision.Lens(matrix, DISTORTIONS[model], seen[0].size, model) for matrix in matrices]
    rig = vision.StereoRig(*lenses, second @ first.T, second @ (-baseline, 0, 0))
    depths = rig.depth(vision.disparity(*rig.rectify(*seen), max_disparity))

    y, x = np.nonzero(np.isfinite(true_depth))
    points = rig.rotations[0] @ first @ np.linalg.inv(matrices[0]) @ np.stack([x, y, x * 0 + 1]) * true_depth[y, x]
    x, y = np.rint(rig.matrix @ points / points[2])[:2].astype(int)
    shown = (x >= 0) & (x < rig.size[0]) & (y >= 0) & (y < rig.size[1])
    assert shown.mean() > 0.8
    return np.median(abs(depths[y[shown], x[shown]] / points[2, shown] - 1))


@pytest.mark.parametrize("model", DISTORTIONS)
def test_a_rig_measures_depth(random, model):
    *pair, truth = scene(random, 16, 32)
    assert rig_error(pair, [CAMERA, CAMERA], 300 * 0.1 / truth, 0.1, model, 64) < 0.02


@pytest.mark.slow
def test_middlebury(real_data):
    pair = [visoc.read_image(real_data / f"stereo/motorcycle_{side}.png") for side in ("left", "right")]
    truth, arrays = np.load(real_data / "stereo/motorcycle_disp.npz")["arr_0"], [frame.to_array() for frame in pair]
    theirs = cv2.StereoSGBM_create(0, 64, 3, 216, 864, 1, 63, 10, 100, 32).compute(*arrays) / 16
    ours, theirs = ((abs(found - truth) > 2)[np.isfinite(truth)].mean() for found in (vision.disparity(*pair), theirs))
    assert ours < theirs / 2

    matrices = [np.array([[994.978, 0, 311.193 + offset], [0, 994.978, 254.877], [0, 0, 1]]) for offset in (0, 31.086)]
    true_depth = np.where(np.isfinite(truth), 994.978 * 193.001 / (truth + 31.086), np.inf)
    for model in DISTORTIONS:
        error = rig_error(arrays, matrices, true_depth, 193.001, model, 112)
        print(f"{model}: median error of depth {error:.2%}")
        assert error < 0.02


def test_depth_and_its_picture():
    depths = vision.depth(np.array([[8, 18, -2, -5, np.nan]]), 100, 2, offset=2)
    np.testing.assert_array_equal(depths, np.float32([[20, 10, np.inf, np.inf, np.nan]]), strict=True)
    high, low, *unknown = vision.colorize(depths, 8, 21).to_array()[0]
    assert (high.argmax(), low.argmax()) == (0, 2) and not np.any(unknown)
    assert not vision.colorize(np.full((2, 2), np.nan)).to_array().any()


def test_refusals(random):
    frame, lens = frame_of(texture(random, (100, 100))), vision.Lens(CAMERA, size=SIZE)
    for call, message in [
        (lambda: vision.Lens(CAMERA.T), "fx, 0, cx"),
        (lambda: vision.Lens(CAMERA, [0] * 5, model="fisheye"), "has 4 coefficients"),
        (lambda: vision.Lens(CAMERA, [np.nan] * 4), "finite"),
        (lambda: vision.Lens(CAMERA, keep=2), "keep must"),
        (lambda: vision.Lens(CAMERA)(frame), "give the lens its size"),
        (lambda: lens(frame), "another shape"),
        (lambda: vision.StereoRig(lens, lens, np.eye(3), (0.1, 0, 0)), "to the right"),
        (lambda: vision.StereoRig(lens, lens, np.eye(3) * 2, (-1, 0, 0)), "not a rotation"),
        (lambda: vision.StereoRig(lens, lens, (0, 0, 0), (-1, 0, 0)).rectify(frame, frame), "rig is for"),
        (lambda: vision.disparity(frame, frame, 0), "max_disparity must"),
        (lambda: vision.depth(np.ones((2, 2)), 0, 1), "positive"),
    ]:
        with pytest.raises(visoc.ArgumentError, match=message):
            call()
