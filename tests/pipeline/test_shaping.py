"""Channel settings, against NumPy."""

import time

import numpy as np
import pytest
from support.pipelines import detections, noise, rgb, through

import visoc
from visoc.pipeline import Apply, Pipeline


def pixels(frame):
    return frame.to_array("rgb24")


def bright_box(frame):
    ys, xs = np.nonzero(frame.to_array("gray") > 128)
    return [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]


def test_a_bypass_channel_copies_nothing_and_lets_nobody_write():
    picture = noise()
    with Pipeline() as pipeline:
        camera = pipeline.add_camera()
        reader = camera.add_channel("same").add_channel("part", crop=(4, 2, 20, 30)).reader()
        camera.push(rgb(picture), copy=False)
        item = reader.get()
    assert np.shares_memory(item.frame.planes[0], picture)
    assert np.array_equal(pixels(item.frame), picture[2:30, 4:20])
    assert not item.frame.planes[0].flags.writeable
    assert item.channel == "camera/part"


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"mirror": True}, lambda p: p[:, ::-1]),
        ({"flip": True}, lambda p: p[::-1]),
        ({"rotate": 90}, lambda p: np.rot90(p, -1)),
        ({"rotate": 270, "mirror": True, "crop": (1, 2, 30, 40)}, lambda p: np.rot90(p[:, ::-1])[2:40, 1:30]),
        ({"crop": (0.25, 0.5, 1, 1)}, lambda p: p[24:, 16:]),
        ({"size": "128x48", "fit": "stretch", "interpolation": "nearest"}, lambda p: p.repeat(2, 1)),
        ({"size": (64, 64), "pad": (9, 9, 9)}, lambda p: np.pad(p, ((8, 8), (0, 0), (0, 0)), constant_values=9)),
        ({"size": (48, 48), "fit": "center-crop"}, lambda p: p[:, 8:56]),
        ({"format": "bgra"}, lambda p: p),
    ],
)
def test_each_setting(settings, expected):
    (item,) = through([rgb(noise(), time=2.5)], settings)
    assert np.array_equal(pixels(item.frame), expected(noise()))
    assert (item.frame.format, item.frame.time) == (settings.get("format", "rgb24"), 2.5)


@pytest.mark.parametrize("seed", range(12))
def test_a_box_stays_on_its_object_through_any_chain_of_channels(seed):
    random, picture = np.random.default_rng(seed), np.zeros((240, 320, 3), np.uint8)
    picture[100:130, 140:165] = 255

    def some_settings():
        return {
            "mirror": bool(random.integers(2)),
            "flip": bool(random.integers(2)),
            "rotate": int(random.integers(4)) * 90,
            "crop": (*random.uniform(0, 0.1, 2), *random.uniform(0.9, 1, 2)),
            "size": random.integers(200, 300, 2).tolist(),
            "fit": str(random.choice(["letterbox", "stretch", "center-crop"])),
        }

    def find(item):
        return item.to_original(detections(bright_box(item.frame)))

    (item,) = through([rgb(picture)], some_settings(), some_settings(), **some_settings(), stages=[find])
    assert item.result.boxes[0] == pytest.approx(bright_box(item.original), abs=1.5)
    assert item.to_frame(item.result).boxes[0] == pytest.approx(bright_box(item.frame), abs=4)


@pytest.mark.parametrize("format", ["rgb24", "nv12", "yuyv422"])
@pytest.mark.parametrize(
    "above", [{}, {"size": (100, 90), "sharpen": 2, "interpolation": "cubic-aa"}, {"size": (40, 30)}]
)
def test_nothing_under_a_cover_reaches_either_picture(format, above):
    first, second = noise(), noise()
    second[12:30, 20:40] = noise(seed=1)[12:30, 20:40]
    frames = [visoc.convert(rgb(each), format) for each in (first, second)]
    changed = np.nonzero((pixels(frames[0]) != pixels(frames[1])).any(2))
    secret = changed[1].min(), changed[0].min(), changed[1].max() + 1, changed[0].max() + 1
    found = [lambda _: detections(secret)]
    one, other = through(frames, {"covers": [[int(edge) for edge in secret]]}, stages=found, **above)
    assert (one.frame.to_bytes(), one.original.to_bytes()) == (other.frame.to_bytes(), other.original.to_bytes())
    assert one.result is None
    assert pixels(one.original)[14:28, 22:38].max() <= 2
    assert np.array_equal(pixels(one.original)[36:], pixels(frames[0])[36:])


def test_a_cover_is_there_before_the_first_stage_and_stays_in_place_at_a_new_size():
    seen = []
    through([rgb(noise()), rgb(noise((128, 96)))], covers=[(8, 4, 24, 20)], stages=[seen.append])
    for scale, item in enumerate(seen, 1):
        hidden = np.zeros((48, 64), bool)
        hidden[4:20, 8:24] = True
        assert np.array_equal(pixels(item.frame).max(2) == 0, hidden.repeat(scale, 0).repeat(scale, 1))


def test_a_cover_is_measured_on_the_first_frame_though_a_later_one_is_quicker():
    def slow_at_first(frame):
        time.sleep(0.2 * (frame.size == (64, 48)))
        return frame

    pipeline, seen = Pipeline(threads=2), []
    camera = pipeline.add_camera(covers=[(8, 4, 24, 20)], sinks=[seen.append])
    steps = camera._shaper.steps()
    camera._shaper.steps = lambda: [Apply(slow_at_first).start(camera), *steps]
    with pipeline:
        for size in (64, 48), (128, 96):
            camera.push(rgb(noise(size)))
    assert [np.argwhere(pixels(item.frame).max(2) == 0)[0].tolist() for item in seen] == [[4, 8], [8, 16]]


def test_a_cover_on_one_channel_leaves_the_camera_s_picture_whole():
    seen = []
    through([rgb(noise())], {"covers": [(0, 0, 1, 1)]}, sinks=[], stages=[seen.append])
    assert np.array_equal(pixels(seen[0].frame), noise())


def test_a_cover_that_misses_the_picture_is_an_error():
    with pytest.raises(visoc.Error, match=r"cover failed .* outside the 64x48 picture"):
        through([rgb(noise())], covers=[(100, 100, 200, 200)])


def test_a_mosaic_shows_each_block_s_mean():
    (item,) = through([rgb(noise())], mosaics=[(8, 8, 40, 24)], mosaic_block=8)
    expected = noise().astype(float)
    expected[8:24, 8:40] = expected[8:24, 8:40].reshape(2, 8, 4, 8, 3).mean((1, 3)).repeat(8, 0).repeat(8, 1)
    assert abs(pixels(item.frame) - expected).max() <= 1


@pytest.mark.parametrize(("rate", "wanted", "count"), [(30, 10, 40), (25, 10, 40), (30, 30, 120), (10, 25, 40)])
def test_a_lower_frame_rate_is_even_despite_jitter(random, rate, wanted, count):
    frames = (rgb(noise((2, 2)), k / rate + random.uniform(0, 0.004)) for k in range(4 * rate))
    steps = np.diff([item.number for item in through(frames, {"fps": wanted})])
    assert len(steps) + 1 == count
    assert steps.max() - steps.min() <= (rate % wanted != 0)


def grey(levels, time=0, format="yuv420p"):
    return visoc.convert(visoc.Frame.from_array(np.asarray(levels, np.uint8), "gray", time=time), format)


@pytest.mark.parametrize("format", ["yuv420p", "nv12"])
def test_denoising_lowers_noise_and_keeps_every_frame_across_a_change_of_size(random, format):
    shapes = [(48, 64)] * 12 + [(32, 32)] + [(48, 48)] * 8
    frames = [grey(random.normal(100, 3, shape), k, format) for k, shape in enumerate(shapes)]
    items = through(frames, denoise=True, deblock=True, deinterlace=True)
    assert [(i.frame.time, i.frame.size, i.frame.format) for i in items] == [(f.time, f.size, format) for f in frames]
    (denoised,) = through(frames, denoise=True)[6:7]
    assert denoised.original.planes[0].std() < 0.7 * frames[6].planes[0].std()


def test_deinterlacing_removes_the_comb_of_a_moving_edge():
    def woven(number):
        edges = 8 * number + 4 * (np.arange(48) % 2)
        return grey(np.where(np.arange(64) < edges[:, None], 200, 40), number)

    def comb(frame):
        return abs(np.diff(frame.planes[0].astype(int), axis=0)).mean()

    assert comb(through(map(woven, range(7)), deinterlace=True)[3].frame) < comb(woven(3)) / 10


def test_deblocking_softens_a_block_s_edge_and_sharpening_steepens_it():
    frame = grey(np.tile(np.repeat([100, 108], 32), (48, 1)))
    steps = [np.diff(each.planes[0][20].astype(int)).max() for each in (
        through([frame], deblock=True)[0].frame, frame, through([frame], sharpen=1.5)[0].frame,
    )]  # fmt: skip
    assert steps[0] < steps[1] < steps[2]
