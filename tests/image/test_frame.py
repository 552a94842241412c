import copy

import numpy as np
import pytest
from support.images import frame_of, noise

import visoc
from visoc.image.draw import Canvas


def test_a_padded_buffer_gives_the_same_as_a_tight_one(random):
    tight = random.integers(0, 256, (1620, 1920), np.uint8)
    padded = np.full((1632, 2048), 0xAA, np.uint8)
    padded[:1080, :1920], padded[1088:1628, :1920] = tight[:1080], tight[1080:]
    frame = visoc.Frame.from_buffer(padded, "nv12", (1920, 1080), stride=2048, rows=1088)
    assert np.shares_memory(frame.planes[1], padded)
    assert frame.to_bytes() == tight.tobytes()
    preprocess = visoc.Preprocess((640, 640))
    np.testing.assert_array_equal(preprocess(frame)[0], preprocess(visoc.Frame.from_array(tight, "nv12"))[0])


def test_planar_chroma_has_half_the_stride():
    frame = visoc.Frame.from_buffer(bytes(range(48)), "yuv420p", (5, 3), stride=8, rows=4)
    assert [plane[:, 0].tolist() for plane in frame.planes] == [[0, 8, 16], [32, 36], [40, 44]]


@pytest.mark.parametrize("length", [23, 25])
def test_a_buffer_of_the_wrong_length_gives_both_counts(length):
    with pytest.raises(visoc.ArgumentError, match=f"24 bytes.*has {length}"):
        visoc.Frame.from_buffer(bytes(length), "nv12", (4, 4))


@pytest.mark.parametrize(("height", "color"), [(576, "bt601-limited"), (578, "bt709-limited")])
def test_untagged_video_is_tagged_by_its_height(height, color):
    assert visoc.Frame.empty("nv12", (16, height)).color == color


@pytest.mark.parametrize(
    ("array", "format"),
    [(np.zeros((4, 4, 3)), "rgb24"), (np.zeros((4, 4, 4), np.uint8), "rgb24"), (np.zeros((5, 4), np.uint8), "nv12"),
     (np.zeros((0, 4), np.uint8), "gray"), (np.zeros(4, np.uint8), "gray"), (np.zeros((4, 4), np.uint8), "grey")],
)  # fmt: skip
def test_arrays_that_do_not_fit_are_refused(array, format):
    with pytest.raises(visoc.ArgumentError):
        visoc.Frame.from_array(array, format)


def test_a_deep_copy_reads_its_own_pixels():
    gray = np.full((4, 4), 9, np.uint8)
    frame = visoc.Frame.from_array(gray, "gray")
    frame.to_array("rgb24")
    twin = copy.deepcopy(frame)
    gray[...] = 0
    assert (twin.to_array("rgb24") == 9).all()


def test_letterbox_integers_and_the_way_back():
    placement = visoc.Placement.fit((0, 0, 3775, 1571), (1280, 1280), "letterbox")
    assert (placement.scaled, placement.offset) == ((1280, 533), (0, 373))
    np.testing.assert_allclose(placement.points_to_source([[640, 373 + 533 / 2]]), [[3775 / 2, 1571 / 2]], rtol=1e-6)
    np.testing.assert_allclose(placement.boxes_to_source([[-5, 0, 1280, 1280]]), [[0, 0, 3775, 1571]], rtol=1e-6)


def test_center_crop_uses_torchvisions_integers():
    placement = visoc.Placement.fit((0, 0, 500, 375), (224, 224), "center-crop", 0.875)
    assert (placement.scaled, placement.offset) == ((341, 256), (-58, -16))


@pytest.mark.parametrize("format", ["nv12", "yuv420p", "bgra"])
def test_a_box_has_its_colour_and_leaves_the_rest_alone(random, format):
    frame = frame_of(format, noise(random, format, (121, 91)))
    before = frame.to_array("rgb24")
    Canvas(frame).box(np.array([20, 30, 80, 70]), (255, 80, 80))
    nearest = visoc.Preprocess((121, 91), std=1, layout="nhwc", interpolation="nearest")(frame)[0][0]
    assert abs(nearest[30:32, 20:80] - (255, 80, 80)).max() < 2
    np.testing.assert_array_equal(frame.to_array("rgb24")[36:64, 26:74], before[36:64, 26:74])


def test_captions_are_clipped_to_a_small_frame():
    frame = visoc.Frame.from_array(np.zeros((11, 33), np.uint8), "gray")
    Canvas(frame).caption("a long caption 猫 0.99", -10, 500, (255, 255, 255))
    assert frame.planes[0].max() == 255
    assert 16 <= frame.planes[0].min() < 128  # ink on paper covers all of it
