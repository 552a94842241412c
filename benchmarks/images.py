"""The image operators beside OpenCV, swscale, Pillow and a plain copy. One thread, from Python.

visoc and OpenCV write into old memory. PyAV's swscale and Pillow cannot, so they allocate.
"""

import statistics
from functools import partial

import av
import cv2
import numpy as np
from PIL import Image
from tables import show

import visoc
from visoc.tools.rivals import race

SIZES = [(640, 480), (1920, 1080), (3840, 2160)]
CONVERSIONS = {
    ("nv12", "rgb24"): "YUV2RGB_NV12",
    ("nv21", "bgra"): "YUV2BGRA_NV21",
    ("yuv420p", "bgr24"): "YUV2BGR_I420",
    ("yuyv422", "rgb24"): "YUV2RGB_YUY2",
    ("yuv444p", "argb"): None,
    ("p010le", "rgb24"): None,
    ("rgb24", "yuv420p"): "RGB2YUV_I420",
    ("bgr24", "nv12"): None,
    ("bgra", "yuv420p"): "BGRA2YUV_I420",
    ("rgb24", "uyvy422"): "RGB2YUV_UYVY",
    ("rgb24", "gray"): "RGB2GRAY",
    ("gray", "rgb24"): "GRAY2RGB",
    ("rgb24", "bgr24"): "RGB2BGR",
    ("rgb24", "bgra"): "RGB2BGRA",
    ("bgra", "rgb24"): "BGRA2RGB",
    ("argb", "rgba"): None,
    ("bgra", "rgb565le"): "BGRA2BGR565",
    ("rgb565le", "bgr24"): "BGR5652BGR",
    ("rgb565le", "bgr565le"): None,
    ("nv12", "yuv420p"): None,
    ("yuv420p", "nv21"): None,
    ("yuv422p", "yuyv422"): None,
    ("uyvy422", "yuv422p"): None,
    ("yuv420p", "yuv422p"): None,
    ("yuv444p", "yuv422p"): None,
    ("yuv420p10le", "nv12"): None,
}
RESIZES = [
    ((1920, 1080), (640, 360)),
    ((1920, 1080), (1280, 720)),
    ((3840, 2160), (1920, 1080)),
    ((3840, 2160), (416, 234)),
    ((640, 480), (224, 224)),
    ((640, 480), (1600, 1200)),
]
OPENCV = {"linear": cv2.INTER_LINEAR, "nearest": cv2.INTER_NEAREST, "area": cv2.INTER_AREA}
PILLOW = {"linear-aa": Image.BILINEAR, "cubic-aa": Image.BICUBIC}
brief_race = partial(race, rounds=5, seconds=0.01)


def picture(format, size):
    rgb = np.random.default_rng(0).integers(0, 256, (size[1], size[0], 3), np.uint8)
    return visoc.convert(visoc.Frame.from_array(rgb, "rgb24"), format)


def plain_copy(*frames):
    """Reads and writes as many bytes in all as the frames have."""
    source = np.ones(sum(plane.nbytes for frame in frames for plane in frame.planes) // 2, np.uint8)
    return partial(np.copyto, source.copy(), source)


def as_opencv(frame):
    array = frame.to_array(frame.format)
    return array[..., None].view(np.uint8) if frame.pixel_format.packs_bits else array


def conversion(source, format, code, size):
    frame, out = picture(source, size), visoc.Frame.empty(format, size)
    theirs, reformatter = frame.to_av(copy=True), av.video.reformatter.VideoReformatter()
    rivals = {
        "visoc": lambda: visoc.convert(frame, format, out=out),
        "swscale": lambda: reformatter.reformat(theirs, format=format, threads=1),
        "copy": plain_copy(frame, out),
    }
    if code:
        rivals["OpenCV"] = partial(cv2.cvtColor, as_opencv(frame), getattr(cv2, f"COLOR_{code}"), as_opencv(out))
    ms = brief_race(rivals)
    return ms["visoc"], min(ms["swscale"], ms.get("OpenCV", np.inf)) / ms["visoc"], ms["copy"] / ms["visoc"]


def conversions():
    rows = {pair: [conversion(*pair, code, size) for size in SIZES] for pair, code in CONVERSIONS.items()}
    cells = [
        (" to ".join(pair), row[1][0], *(f"{x:.2f} ({copy:.0%})" for _, x, copy in row)) for pair, row in rows.items()
    ]
    means = [statistics.geometric_mean(row[k][1] for row in rows.values()) for k in range(len(SIZES))]
    header = ["formats", "ms at 1080p", *(f"{width}x{height}" for width, height in SIZES)]
    show(
        "convert: ratio to the faster peer (share of a copy's speed)", header, [*cells, ("geometric mean", "", *means)]
    )


def resizing(format, interpolation, source, size):
    frame, out = picture(format, source), visoc.Frame.empty(format, size)
    if interpolation in PILLOW:
        peer = partial(frame.to_pillow().resize, size, PILLOW[interpolation])
    else:

        def peer():
            for plane, new in zip(frame.planes, out.planes, strict=True):
                cv2.resize(plane, new.shape[1::-1], new, interpolation=OPENCV[interpolation])

    ms = brief_race(
        {"visoc": lambda: visoc.resize(frame, size, interpolation, out), "peer": peer, "copy": plain_copy(frame, out)}
    )
    return f"{ms['peer'] / ms['visoc']:.2f} ({ms['copy'] / ms['visoc']:.0%})"


def resizes():
    kinds = [(format, kind) for kind in (*OPENCV, *PILLOW) for format in ("gray", "nv12", "rgb24")]
    rows = [
        (f"{format} {kind}", *(resizing(format, kind, *sizes) for sizes in RESIZES))
        for format, kind in kinds
        if format != "nv12" or kind in OPENCV
    ]
    header = ["", *("{}x{} to {}x{}".format(*source, *size) for source, size in RESIZES)]
    show("resize: ratio to OpenCV, or to Pillow for -aa (share of a copy's speed)", header, rows)


def opencv_regions(nv12, rois, out):
    """Converts only what each region needs, after shrinking it."""
    luma, chroma = nv12.planes
    for item, (x1, y1, x2, y2) in zip(out, rois, strict=True):
        small = cv2.resize(luma[y1:y2, x1:x2], (224, 224))
        colour = cv2.resize(chroma[y1 // 2 : y2 // 2, x1 // 2 : x2 // 2], (112, 112))
        if out.dtype == np.uint8:
            item[:224], item[224:] = small, colour.reshape(112, 224)
            continue
        for plane, channel in zip(
            item, cv2.split(cv2.cvtColorTwoPlane(small, colour, cv2.COLOR_YUV2RGB_NV12)), strict=True
        ):
            np.multiply(channel, np.float32(1 / 255), out=plane)


def usual_regions(nv12, rois):
    rgb = cv2.cvtColor(nv12.to_array("nv12"), cv2.COLOR_YUV2RGB_NV12)
    return cv2.dnn.blobFromImages([rgb[y1:y2, x1:x2] for x1, y1, x2, y2 in rois], 1 / 255, (224, 224))


def others():
    random, nv12, rgb = np.random.default_rng(0), picture("nv12", (1920, 1080)), picture("rgb24", (1920, 1080))
    corners, sides = random.integers(0, (760, 340), (50, 2)) * 2, random.integers(20, 200, (50, 2)) * 2
    rois, preprocess = np.hstack([corners, corners + sides]).tolist(), visoc.Preprocess((224, 224), fit="stretch")
    tensor, patches = np.empty((50, 3, 224, 224), np.float32), np.empty((50, 336, 224), np.uint8)
    pixels, luma = rgb.planes[0], visoc.Frame.from_array(nv12.planes[0], "gray")
    pairs = {
        "50 regions to a float batch; the usual loop": (
            lambda: preprocess.regions(nv12, rois, tensor),
            lambda: usual_regions(nv12, rois),
        ),
        "the same; a tuned loop": (
            lambda: preprocess.regions(nv12, rois, tensor),
            lambda: opencv_regions(nv12, rois, tensor),
        ),
        "50 regions to NV12 patches": (
            lambda: visoc.resize_regions(nv12, rois, (224, 224), out=patches, fit="stretch"),
            lambda: opencv_regions(nv12, rois, patches),
        ),
        "mirror RGB": (lambda: visoc.mirror(rgb), lambda: cv2.flip(pixels, 1)),
        "rotate RGB": (lambda: visoc.rotate(rgb, 90), lambda: cv2.rotate(pixels, cv2.ROTATE_90_CLOCKWISE)),
        "rotate grey": (lambda: visoc.rotate(luma, 90), lambda: cv2.rotate(luma.planes[0], cv2.ROTATE_90_CLOCKWISE)),
        "reflected border, RGB": (
            lambda: visoc.border(rgb, 16, "reflect"),
            lambda: cv2.copyMakeBorder(pixels, *[16] * 4, cv2.BORDER_REFLECT),
        ),
    }
    times = {name: race({"visoc": ours, "peer": theirs}, rounds=7) for name, (ours, theirs) in pairs.items()}
    show(
        "At 1080p",
        ["", "visoc ms", "x OpenCV"],
        [(name, ms["visoc"], ms["peer"] / ms["visoc"]) for name, ms in times.items()],
    )
    tiny, small = picture("nv12", (8, 8)), visoc.Preprocess((8, 8))
    calls = {
        "convert": lambda: visoc.convert(tiny, "rgb24"),
        "resize": lambda: visoc.resize(tiny, (4, 4)),
        "roi_resize": lambda: visoc.roi_resize(tiny, (0, 0, 6, 4), (4, 4)),
        "crop": lambda: visoc.crop(tiny, (2, 2, 6, 4)),
        "mirror": lambda: visoc.mirror(tiny),
        "rotate": lambda: visoc.rotate(tiny, 90),
        "border": lambda: visoc.border(tiny, 2),
        "Preprocess": lambda: small(tiny),
    }
    show(
        "A call on 8x8 NV12, with a new output",
        ["", "microseconds"],
        [(name, ms * 1e3) for name, ms in brief_race(calls).items()],
    )


def main(_options):
    cv2.setNumThreads(1)
    conversions()
    resizes()
    others()
