import numpy as np
import pytest

import visoc
from visoc.vision import MotionDetector

RATE = 10


class Camera:
    """A textured scene with sensor noise, and bright squares of side 80 at the given corners."""

    def __init__(self, random, **options):
        self.detect, self.random, self.count = MotionDetector(**options), random, 0
        self.scene = np.kron(random.uniform(60, 90, (18, 32)), np.ones((20, 20)))
        self.noise = random.normal(0, 4, (7, 360, 640)).astype(np.float32)

    def see(self, *corners, gain=1.0):
        picture = self.scene + self.noise[self.count % 7]
        for x, y in corners:
            picture[y : y + 80, x : x + 80] = 160
        self.count += 1
        return self.detect(visoc.Frame.from_array(np.uint8(picture * gain), "gray", time=self.count / RATE))

    def watch(self, seconds, *corners):
        return [self.see(*corners) for _ in range(round(seconds * RATE))]


def test_a_still_scene_needs_a_model_only_at_first_and_at_each_refresh(random):
    seen = Camera(random, refresh=2.05).watch(5)
    assert [number for number, motion in enumerate(seen) if motion.changed] == [0, 21, 42]
    assert all(motion.regions.shape == (0, 4) for motion in seen)


def test_regions_follow_each_object_and_leave_no_trail(random):
    camera = Camera(random)
    camera.see()
    for x in range(0, 200, 12):
        regions = camera.see((x, 40), (560 - x, 200)).regions.tolist()
        assert sorted(regions) == [[x, 40, x + 80, 120], [560 - x, 200, 640 - x, 280]]
    assert [(motion.changed, len(motion.regions)) for motion in camera.watch(0.3)] == [
        (True, 0),
        (False, 0),
        (False, 0),
    ]


def test_parts_that_nearly_touch_are_one_region_and_the_largest_comes_first(random):
    camera = Camera(random)
    camera.see()
    assert camera.see((0, 0), (300, 100), (384, 140)).regions.tolist() == [[300, 100, 464, 220], [0, 0, 80, 80]]


def test_what_stands_still_stays_a_region_until_memory_ends(random):
    camera = Camera(random, memory=8)
    camera.see()
    assert all(motion.regions.tolist() == [[100, 100, 180, 180]] for motion in camera.watch(7.8, (100, 100)))
    assert not camera.watch(1, (100, 100))[-1].changed
    assert camera.see().changed  # its leaving is a change too


def test_the_place_that_something_has_left_is_soon_forgotten(random):
    camera = Camera(random)
    assert camera.see((100, 100)).changed
    assert not camera.watch(1)[-1].changed


def test_exposure_is_not_motion_and_hides_none(random):
    camera = Camera(random)
    camera.see()
    assert not any(camera.see(gain=gain).changed for gain in (1.5, 1.5, 0.6, 1))
    assert camera.see((200, 200), gain=1.5).regions.tolist() == [[200, 200, 280, 280]]


@pytest.mark.parametrize("format", ["nv12", "bgra"])
def test_any_format_and_a_change_of_size(format):
    detect = MotionDetector()
    for size in ((321, 241), (1, 1), (1000, 3)):
        frame = visoc.convert(visoc.Frame.from_array(np.zeros(size[::-1], np.uint8), "gray"), format)
        assert [detect(frame).changed for _ in range(2)] == [True, False]
        visoc.fill(frame, (0, 0, *size), 255)
        assert detect(frame).regions.tolist() == [[0, 0, *size]]


@pytest.mark.parametrize("options", [{"threshold": 0}, {"min_area": 2}, {"memory": np.nan}, {"detail": "high"}])
def test_refusals(options):
    with pytest.raises(visoc.ArgumentError, match=next(iter(options))):
        MotionDetector(**options)


@pytest.mark.slow
def test_people_who_stand_still_keep_the_gate_open(real_data):
    # The frames in which YOLOv8n finds a person; shadows move for a second or so around them.
    present = np.zeros(1394, bool)
    for start, stop in ((61, 197), (228, 449), (502, 700), (745, 868), (922, 1199), (1235, 1360)):
        present[start:stop] = True
    detect = MotionDetector()
    changed = np.array(
        [detect(frame).changed for frame in visoc.read_video(real_data / "video/one-by-one-person-detection.mp4")]
    )
    assert changed[present].all()
    assert changed[np.convolve(present, np.ones(21), "same") == 0].mean() < 0.05
