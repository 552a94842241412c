"""Stages, against the same calls made one by one."""

from functools import partial

import numpy as np
import pytest
from support import networks
from support.pipelines import detections, noise, rgb, through

import visoc
from visoc.pipeline import Apply, Infer, OnBoxes, OnMotion, Pipeline, Track
from visoc.pipeline.gating import detector_views

PHOTO = rgb(networks.photo(0, (240, 180)))


def test_a_model_on_a_scaled_channel_gives_boxes_in_full_resolution_pixels(detector):
    (item,) = through([PHOTO], size=(120, 90), stages=[Infer(detector, threshold=0.1)])
    direct = detector.predict(visoc.resize(PHOTO, (120, 90)), 0.1)
    assert len(direct)
    assert item.result.boxes == pytest.approx(direct.boxes * 2)


def test_only_keeps_some_labels(detector):
    everything = detector.predict(PHOTO, 0.05)
    (item,) = through([PHOTO], stages=[Infer(detector, threshold=0.05, only=str(everything.labels[-1]))])
    assert item.result.to_json() == everything[everything.labels == everything.labels[-1]].to_json()


def test_a_second_model_sees_chosen_boxes_at_full_resolution_and_under_the_cover(classifier):
    found = detections((10, 10, 90, 70), (0, 0, 9, 9), (100, 50, 200, 150), (500, 0, 600, 9), labels=[*"abaa"])
    stages = [lambda _: found, OnBoxes(classifier, only="a", name="kind")]
    (item,) = through([PHOTO], {"size": (32, 24), "covers": [(100, 50, 150, 150)], "stages": stages})
    covered = PHOTO.to_array("rgb24").copy()
    covered[50:150, 100:150] = 0
    rows = item.result.to_json()["detections"]
    assert ["kind" in row for row in rows] == [True, False, True, False]
    for row in rows[::2]:
        assert row["kind"] == classifier.predict(rgb(covered), roi=row["box"]).to_json()


def test_each_camera_has_a_tracker_of_its_own_which_starts_afresh_with_each_video(files):
    pipeline, items = Pipeline(), []
    stages = [lambda item: detections((item.number, 0, item.number + 20, 20)), Track()]
    for name in "ab":
        pipeline.add_camera([files / "photos.mp4"] * 2, name, stages=stages, sinks=[items.append])
    pipeline.run()
    for name in "ab":
        assert [item.result.ids[0] for item in items if item.camera == name] == [1] * 6 + [2] * 6


def test_a_function_can_drop_a_frame_or_replace_its_picture():
    def invert_odd(item):
        return item.number % 2 == 1 and rgb(255 - item.frame.to_array("rgb24"))

    items = through([rgb(noise(), time) for time in range(4)], stages=[invert_odd])
    assert [item.frame.time for item in items] == [1, 3]
    assert np.array_equal(items[0].original.to_array("rgb24"), 255 - noise())
    with pytest.raises(visoc.Error, match="it returned str"):
        through([PHOTO], stages=[lambda _: "yes"])


def test_stages_in_a_wrong_order_and_unknown_labels_are_refused_at_once(detector, classifier):
    for stages, message in (
        ([Track()], "needs a detector before it"),
        ([classifier, OnBoxes(classifier)], "needs a detector before it"),
        ([detector, classifier], "would replace the first model's result"),
        ([detector, OnBoxes(classifier, only="dogs")], "did you mean 'dog'"),
        ([detector, OnBoxes(classifier, name="box")], "already has the keys"),
    ):
        with pytest.raises(visoc.ArgumentError, match=message):
            Pipeline().add_camera(stages=stages)
    with pytest.raises(visoc.ArgumentError, match="threshold: it should be less than or equal to 1"):
        Infer(detector, threshold=25)


def scene(place=None, time=0):
    picture = np.full((180, 240, 3), 60, np.uint8)
    if place is not None:
        picture[60:120, place : place + 50] = networks.photo(1, (50, 60)) // 3 + 160
    return rgb(picture, time)


def test_a_gated_model_rests_on_still_frames_and_its_results_stay_the_same(detector, monkeypatch):
    frames = [scene(40 + 5 * k if 20 <= k < 25 else None, k / 25) for k in range(50)]
    expected, calls = [detector.predict(frame, 0.05).to_json() for frame in frames], []
    monkeypatch.setattr(detector, "predict", lambda *given, own=detector.predict: calls.append(1) or own(*given))
    items = through(frames, stages=[OnMotion(detector, threshold=0.05)])
    assert [item.result.to_json() for item in items] == expected
    assert len(calls) <= 8


def test_motion_gives_a_classifier_regions_that_a_tracker_follows(classifier):
    frames = [scene(), *(scene(40 + 5 * k, k / 25) for k in range(1, 6))]
    items = through(frames, size=(120, 90), stages=[OnMotion(classifier, regions=True, threshold=0), Track()])
    assert len(items[0].result) == 0
    for k, item in enumerate(items[1:], 1):
        (box,), (label,) = item.result.boxes, item.result.labels
        assert box == pytest.approx([40 + 5 * k, 60, 90 + 5 * k, 120], abs=4)
        assert (label, item.result.ids[0]) == (classifier.predict(frames[k], roi=box).labels[0], 1)


def test_motion_gives_a_detector_a_view_around_what_moves(detector):
    _, item = through([scene(), scene(150, 0.04)], stages=[OnMotion(detector, regions=True, threshold=0.01)])
    assert len(item.result)
    assert item.result.boxes[:, 0].min() > 100


@pytest.mark.parametrize("seed", range(20))
def test_views_hold_every_region_and_never_overlap(seed):
    random = np.random.default_rng(seed)
    corners = random.uniform(0, 900, (seed, 2))
    regions = np.hstack([corners, corners + random.uniform(5, 100, corners.shape)])
    views = detector_views(regions, (120, 90), np.array([0, 0, 1000, 1000]), 4)
    assert len(views) <= 4
    assert ((views >= 0) & (views <= 1000.001)).all()
    assert all(any((v[:2] <= r[:2]).all() and (r[2:] <= v[2:]).all() for v in views) for r in regions)
    overlaps = (np.maximum(views[:, None, :2], views[:, :2]) < np.minimum(views[:, None, 2:], views[:, 2:])).all(2)
    assert overlaps.sum() == len(views)


def test_vision_operators_are_stages():
    cv2 = pytest.importorskip("cv2")
    from visoc import vision

    first, second = (visoc.Frame.from_array(noise(seed=seed)[..., 0].copy(), "gray") for seed in (0, 1))
    stages = [partial(vision.median_blur, size=3), Apply("difference"), Apply("histogram"), Apply("optical_flow")]
    items = through([first, second], stages=stages)
    expected = cv2.absdiff(*(cv2.medianBlur(frame.planes[0], 3) for frame in (first, second)))
    assert not items[0].frame.planes[0].any()
    assert np.array_equal(items[1].frame.planes[0], expected)
    assert np.array_equal(np.ravel(items[1].measures["histogram"]), np.bincount(expected.ravel(), minlength=256))
    for arguments, message in (({"sise": 3}, "did you mean 'size'"), ({"size": 4}, "odd")):
        with pytest.raises(visoc.ArgumentError, match=message):
            Apply("median_blur", **arguments)


def test_a_lens_corrects_both_pictures():
    cv2 = pytest.importorskip("cv2")
    matrix, distortion = [[200, 0, 120], [0, 200, 90], [0, 0, 1]], [-0.3, 0.1, 0, 0]
    (item,) = through([PHOTO], {"lens": {"matrix": matrix, "distortion": distortion}}, crop=(20, 20, 220, 160))
    expected = cv2.undistort(PHOTO.to_array("rgb24"), np.array(matrix, float), np.array(distortion)).astype(int)
    assert abs(item.original.to_array("rgb24") - expected).mean() < 1
    assert abs(item.frame.to_array("rgb24") - expected[20:160, 20:220]).mean() < 1
