import numpy as np
import pytest
from PIL import Image
from support import images, pixels
from support.pixels import blank, channels_of, frame_of, noise

import visoc

FITS = ["stretch", "letterbox", "letterbox-top-left", "center-crop"]


def real_channel(channel, grid, placement, interpolation, siting):
    """The samples that show the picture, and which they are. Each is taken at its own site."""
    weights, shown = [], []
    for axis, (covers, centered) in enumerate([(grid[0], siting == "center"), (grid[1], True)]):
        start, stop = placement.region[axis], placement.region[axis + 2]
        scaled, offset = placement.scaled[axis], placement.offset[axis]
        outputs = np.arange(max(offset, 0) // covers, -(-min(offset + scaled, placement.size[axis]) // covers))
        site = covers / 2 if centered else 0.5
        centres = (outputs * covers + site - offset) * (stop - start) / scaled + start
        reach, ratio = (start // covers, (stop - 1) // covers), (stop - start) / scaled
        samples = channel.shape[1 - axis]
        weights.append(
            images.real_weights(interpolation, samples, covers, centres, (centres - site) / covers, reach, ratio)
        )
        shown.append(slice(outputs[0], outputs[-1] + 1))
    return weights[1] @ channel @ weights[0].T, (shown[1], shown[0])


def check(random, format, interpolation, source, size, fit="stretch", roi=None, side="end", siting="left"):
    channels, pad = noise(random, format, source), [2**bits // 3 for bits in pixels.bits(format)]
    frame, out = frame_of(format, channels, side, siting=siting), blank(format, size, side)
    patch, placement = visoc.roi_resize(
        frame, roi or (0, 0, *source), size, interpolation, visoc.Raw(*pad), out, fit=fit
    )
    for k, (found, bits) in enumerate(zip(channels_of(patch), pixels.bits(format), strict=True)):
        real, shown = real_channel(channels[k], pixels.grid(format) if k else (1, 1), placement, interpolation, siting)
        limit = 0 if interpolation == "nearest" else 0.55 + 2**bits / 2**14 + 0.2 * (bits < 8)
        assert abs(found[shown] - real.clip(0, 2**bits - 1)).max() <= limit, f"{source} {roi} to {size} by {fit}"
        found[shown] = pad[k]
        assert (found == pad[k]).all()
    return patch.to_bytes()


def check_many(format, interpolation, cases):
    random, results = np.random.default_rng(0), []
    for case in range(cases):
        source = tuple(int(2 ** random.uniform(0, limit)) for limit in (10.5, 7))
        size = tuple(int(2 ** random.uniform(0, limit)) for limit in (8, 6))
        x1, y1 = random.integers(0, source)
        roi = (x1, y1, *random.integers((x1 + 1, y1 + 1), np.add(source, 1))) if case % 3 == 0 else None
        side, siting = random.choice(["end", "start"]), str(random.choice(["left", "center"]))
        results.append(check(random, format, interpolation, source, size, FITS[case % 4], roi, side, siting))
    return results


@pytest.mark.parametrize(("format", "interpolation"), [("nv12", "linear"), ("rgb24", "linear"), ("gray", "cubic-aa")])
def test_every_target_follows_the_formula_with_the_portable_bytes(host, monkeypatch, format, interpolation):
    found = check_many(format, interpolation, 60)
    monkeypatch.setenv("VISOC_TARGET", "portable")
    assert found == check_many(format, interpolation, 60)


@pytest.mark.parametrize(
    ("format", "interpolation"),
    [
        ("yuv420p", "nearest"),
        ("bgra", "linear"),
        ("nv21", "area"),
        ("bgr24", "linear-aa"),
        ("p010le", "linear"),
        ("yuv422p10le", "cubic-aa"),
        ("gray16le", "nearest"),
        ("gray16le", "linear"),
        ("uyvy422", "linear"),
        ("argb1555le", "linear"),
    ],
)
def test_each_kind_of_format_follows_the_formula(format, interpolation):
    check_many(format, interpolation, 60)


@pytest.mark.parametrize("format", ["nv12", "rgb24"])
def test_every_width_and_extreme_ratios(random, format):
    for width in [*range(1, 71), 500, 1294]:
        check(random, format, "linear", (width, 5), (33, 4))
        frame = frame_of(format, noise(random, format, (width, 5)))
        assert visoc.resize(frame, frame.size).to_bytes() == frame.to_bytes()
    for source, size in [((3840, 2160), (224, 224)), ((3840, 200), (1, 1)), ((2, 2), (224, 224))]:
        check(random, format, "linear", source, size)


@pytest.mark.parametrize(("format", "interpolation"), [("nv12", "linear"), ("rgb24", "linear"), ("nv21", "area")])
def test_exact_halves(host, random, format, interpolation):
    for size, siting in [((2, 2), "left"), ((70, 6), "left"), ((130, 4), "center"), ((33, 3), "left")]:
        source = (2 * size[0] + 6, 2 * size[1] + 2)
        check(random, format, interpolation, source, size, roi=(6, 2, *source), siting=siting)
        check(random, format, interpolation, source, (size[0] + 4, size[1]), "letterbox", (6, 2, *source), "start")


@pytest.mark.parametrize(("interpolation", "filter"), [("linear-aa", Image.BILINEAR), ("cubic-aa", Image.BICUBIC)])
def test_antialiased_kinds_agree_with_pillow(random, interpolation, filter):
    rgb = random.integers(0, 256, (97, 131, 3), np.uint8)
    found = visoc.resize(visoc.Frame.from_array(rgb, "rgb24"), (41, 29), interpolation).to_array()
    assert abs(found.astype(int) - np.asarray(Image.fromarray(rgb).resize((41, 29), filter))).max() <= 1


@pytest.mark.parametrize(("color", "black"), [("bt709-limited", 16), ("bt601-full", 0)])
def test_a_clipped_region_is_centred_between_padding_in_the_frames_own_black(color, black):
    white = [np.full(shape, value) for shape, value in [((800, 1000), 200), ((400, 500), 90), ((400, 500), 160)]]
    patch, placement = visoc.roi_resize(frame_of("nv12", white, color=color), (580, 100, 1180, 700), (200, 200))
    assert (placement.region, placement.scaled, placement.offset) == ((580, 100, 1000, 700), (140, 200), (30, 0))
    assert (patch.planes[0] == [black] * 30 + [200] * 140 + [black] * 30).all()
    assert (patch.planes[1] == [(128, 128)] * 15 + [(90, 160)] * 70 + [(128, 128)] * 15).all()
    assert patch.color == color


@pytest.mark.parametrize("format", ["nv12", "p010le", "yvyu422", "abgr", "rgb565le"])
def test_padding_has_its_rgb_colour(format):
    patch, _ = visoc.roi_resize(blank(format, (4, 40)), (0, 0, 4, 40), (40, 40), pad=(255, 130, 0))
    assert abs(patch.to_array("rgb24")[:, :16].astype(int) - (255, 130, 0)).max() <= 2


def test_a_batch_holds_each_region_of_its_own_frame(random):
    frames = [frame_of("nv12", noise(random, "nv12", size)) for size in [(90, 50), (41, 77)]]
    rois = np.array([(3, 5, 80, 30), (-5, 0, 20.5, 99)])
    batch, placements = visoc.resize_regions(frames, rois, (32, 24))
    assert batch.array.shape == (2, 36, 32)
    tensors, _ = (preprocess := visoc.Preprocess((32, 24))).regions(frames, rois)
    for k, (frame, roi) in enumerate(zip(frames, rois, strict=True)):
        patch, placement = visoc.roi_resize(frame, roi, (32, 24))
        assert (batch[k].to_bytes(), batch.array[k].tobytes(), placements[k]) == (*[patch.to_bytes()] * 2, placement)
        np.testing.assert_array_equal(tensors[k], preprocess(frame, roi=roi)[0][0])
    assert visoc.resize_regions(frames[0], [], (8, 8))[0].array.shape == (0, 12, 8)


@pytest.mark.parametrize("format", ["rgb24", "bgra", "rgb565le"])
def test_pasting_changes_only_the_box(random, format):
    canvas = blank(format, (50, 40))
    expected = canvas.to_array("rgb24").copy()
    rgb = random.choice(np.array([0, 255], np.uint8), (20, 30, 3))
    visoc.paste(
        canvas, visoc.Frame.from_array(rgb, "rgb24"), (41, -3, 61, 13), roi=(5, 2, 15, 10), interpolation="nearest"
    )
    expected[:13, 41:] = rgb[2:10, 5:15].repeat(2, 0).repeat(2, 1)[3:, :9]
    np.testing.assert_array_equal(canvas.to_array("rgb24"), expected)


def test_a_mosaic_letterboxes_frames_of_any_format():
    colors = [(200, 30, 30), (30, 200, 30), (30, 30, 200)]
    frames = [
        visoc.convert(visoc.Frame.from_array(np.full((20, 40, 3), color, np.uint8), "rgb24"), format)
        for color, format in zip(colors, ("nv12", "rgb24", "yuyv422"), strict=True)
    ]
    picture, placements = visoc.mosaic(frames, (80, 80), pad=90)
    assert [placement.offset for placement in placements] == [(0, 10), (40, 10), (0, 50)]
    samples = picture.to_array("rgb24")[[20, 20, 60, 60, 2], [20, 60, 20, 60, 2]].astype(int)
    assert abs(samples - [*colors, (90,) * 3, (90,) * 3]).max() <= 2


@pytest.mark.parametrize("format", ["p010le", "yuv422p10le", "uyvy422", "rgb565le", "gbrp"])
@pytest.mark.parametrize("interpolation", ["linear", "area"])
def test_preprocess_reads_each_kind_of_format(random, format, interpolation):
    for source, size in [((131, 9), (40, 5)), ((3, 3), (20, 7)), ((900, 4), (17, 3))]:
        channels = noise(random, format, source)
        preprocess = visoc.Preprocess(size, fit="stretch", std=1, layout="nhwc", interpolation=interpolation)
        tensor, placement = preprocess(frame := frame_of(format, channels))
        levels = pixels.levels(format, pixels.unpacked(format, channels), frame.color)
        like = {(2, 2): "nv12", (2, 1): "yuv422p", (1, 1): "rgb24"}[pixels.grid(format)]
        real = images.real_samples(levels, like, placement, interpolation)
        assert abs(tensor[0] - (images.to_rgb(real, frame.color) if frame.color else real).clip(0, 255)).max() < 0.1


def test_bad_calls_are_refused():
    frame = blank("nv12", (8, 8))
    for arguments, message in [
        ({"roi": (4, 4, 4, 8)}, "empty or inverted"),
        ({"roi": (9, 0, 12, 8)}, "outside"),
        ({"size": (0, 4)}, "at least 1x1"),
        ({"interpolation": "bilinear"}, "did you mean 'linear'"),
        ({"pad": (0, 0, 256)}, "from 0 to 255"),
        ({"pad": "red"}, "a colour is"),
        ({"pad": visoc.Raw(16, 128)}, "raw nv12"),
        ({"out": frame}, "overlaps"),
    ]:
        with pytest.raises(visoc.ArgumentError, match=message):
            visoc.roi_resize(frame, **{"roi": (0, 0, 8, 8), "size": (8, 8), **arguments})
    with pytest.raises(visoc.ArgumentError, match="one for each region"):
        visoc.resize_regions([frame], [(0, 0, 4, 4)] * 2, (8, 8))
    with pytest.raises(visoc.ArgumentError, match="overlaps"):
        visoc.paste(frame, frame, (0, 0, 4, 4))
