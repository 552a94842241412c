import numpy as np
import pytest

import visoc
from visoc.heads.tracking import Tracker


def found(boxes, scores=None, classes=None):
    count = len(boxes)
    classes = np.array(classes or [0] * count, np.int32)
    boxes, scores = np.array(boxes, np.float32).reshape(-1, 4), np.array(scores or [0.9] * count, np.float32)
    return visoc.Result("detections", boxes, scores, classes, classes.astype(str))


def square(x, y, side=40):
    return [x, y, x + side, y + side]


@pytest.mark.parametrize("seed", range(10))
def test_ids_survive_jitter_misses_shuffling_and_dropped_frames(seed):
    random, tracker = np.random.default_rng(seed), Tracker()
    starts, speeds = np.c_[random.uniform(0, 500, 8), np.arange(8) * 70], np.c_[random.uniform(-120, 120, 8), [0] * 8]
    ids = [set() for _ in starts]
    for time in np.cumsum(random.choice([1, 1, 2, 4], 100)) / 30:
        present = random.permutation(8)[: 8 if time < 0.5 else 7]
        boxes = [square(*starts[k] + speeds[k] * time) + random.normal(0, 1.5, 4) for k in present]
        for k, number in zip(present, tracker.update(found(boxes), time).ids, strict=True):
            ids[k].add(number)
    assert sorted(map(sorted, ids)) == [[k] for k in range(1, 9)]


def test_two_objects_that_cross_keep_their_ids_though_one_is_hidden():
    tracker = Tracker()
    for step in range(60):
        boxes = [square(5 * step, 0), square(300 - 5 * step, 4)][: 1 if 26 < step < 34 else 2]
        assert tracker.update(found(boxes), step / 25).ids.tolist() == [1, 2][: len(boxes)]


def test_an_object_that_moves_its_own_length_each_frame_is_followed():
    tracker = Tracker()
    assert {tracker.update(found([square(44 * step, 0)]), step / 5).ids[0] for step in range(20)} == {1}


@pytest.mark.parametrize(("absent", "expected"), [(0.8, 1), (1.3, 2)])
def test_a_track_is_kept_for_as_long_as_asked(absent, expected):
    tracker = Tracker(keep=1)
    tracker.update(found([square(0, 0)]), 0)
    for time in np.arange(0.1, absent, 0.1):
        assert tracker.update(found([]), time).ids.tolist() == []
    assert tracker.update(found([square(0, 0)]), absent).ids.tolist() == [expected]


def test_a_weak_detection_continues_a_track_but_starts_none():
    tracker = Tracker(birth=0.5)
    tracker.update(found([square(0, 0)]))
    result = tracker.update(found([square(200, 0), square(1, 0)], [0.2, 0.2]))
    assert (result.ids.tolist(), result.boxes.tolist()) == ([1], [square(1, 0)])


def test_a_change_of_class_keeps_the_id_unless_the_own_class_is_there_too():
    tracker = Tracker()
    tracker.update(found([square(0, 0)], classes=[2]))
    assert tracker.update(found([square(1, 0)], classes=[7])).ids.tolist() == [1]
    assert tracker.update(found([square(1, 0), square(5, 0)], classes=[0, 7])).ids.tolist() == [2, 1]


def test_no_id_returns_after_a_reset():
    tracker = Tracker()
    tracker.update(found([square(0, 0)]))
    tracker.reset()
    assert tracker.update(found([square(0, 0)])).to_json()["detections"][0]["id"] == 2


def test_bad_use_is_named():
    with pytest.raises(visoc.ArgumentError, match="gives classes"):
        Tracker().update(visoc.Result("classes"))
    with pytest.raises(visoc.ArgumentError, match="keep"):
        Tracker(keep=-1)
