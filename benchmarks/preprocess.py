"""`Preprocess` to a float tensor, beside the usual and a tuned OpenCV chain. One thread; all write into old memory."""

import itertools

import cv2
import numpy as np
from tables import show

import visoc
from visoc.tools.rivals import race

PAD = 114


def opencv_chains(source, format, side, fit):
    """The chain that most scripts use, and the fastest that we could make of OpenCV."""
    out = np.empty((3, side, side), np.float32)

    def place(size):
        placement = visoc.Placement.fit((0, 0, *size), (side, side), fit)
        (width, height), (left, top) = placement.scaled, placement.offset
        return (width + width % 2, height + height % 2) if format == "nv12" else (width, height), left, top

    def usual():
        rgb = source()
        rgb = cv2.cvtColor(rgb, cv2.COLOR_YUV2RGB_NV12) if format == "nv12" else rgb
        (width, height), left, top = place(rgb.shape[1::-1])
        small = cv2.resize(rgb, (width, height))
        edges = top, side - top - height, left, side - left - width
        return cv2.dnn.blobFromImage(cv2.copyMakeBorder(small, *edges, cv2.BORDER_CONSTANT, value=(PAD,) * 3), 1 / 255)

    def tuned():
        pixels = source()
        rows = len(pixels) * 2 // 3 if format == "nv12" else len(pixels)
        (width, height), left, top = place((pixels.shape[1], rows))
        small = cv2.resize(pixels[:rows], (width, height))
        if format == "nv12":
            chroma = cv2.resize(pixels[rows:].reshape(rows // 2, -1, 2), (width // 2, height // 2))
            small = cv2.cvtColorTwoPlane(small, chroma, cv2.COLOR_YUV2RGB_NV12)
        out[:, :top] = out[:, top + height :] = out[:, :, :left] = out[:, :, left + width :] = PAD / 255
        for channel, plane in enumerate(cv2.split(small)):
            np.multiply(plane, np.float32(1 / 255), out=out[channel, top : top + height, left : left + width])

    return usual, tuned


def memory_floor(source, format, side, fit):
    """Merely reading the source rows that sampling needs, and writing the tensor."""
    out = np.empty((3, side, side), np.float32)

    def touch():
        pixels = source()
        rows = len(pixels) * 2 // 3 if format == "nv12" else len(pixels)
        needed = 2 * visoc.Placement.fit((0, 0, pixels.shape[1], rows), (side, side), fit).scaled[1]
        count = min(needed, rows) + min(needed, len(pixels) - rows)
        pixels[:count].max()
        out.fill(1)

    return touch


def compare(format, sizes, side, fit):
    random = np.random.default_rng(0)
    shapes = [(height * 3 // 2, width) if format == "nv12" else (height, width, 3) for width, height in sizes]
    memory = random.integers(0, 256, max(map(np.prod, shapes)), np.uint8)
    source = itertools.cycle([memory[: np.prod(shape)].reshape(shape) for shape in shapes]).__next__
    preprocess = visoc.Preprocess((side, side), fit=fit)
    out = np.empty(preprocess.shape, np.float32)
    usual, tuned = opencv_chains(source, format, side, fit)
    ms = race(
        {
            "visoc": lambda: preprocess(visoc.Frame.from_array(source(), format), out),
            "usual": usual,
            "tuned": tuned,
            "floor": memory_floor(source, format, side, fit),
        }
    )
    name = "a new size each call" if len(sizes) > 1 else "{}x{}".format(*sizes[0])
    return (
        f"{format} {name} to {side}",
        fit,
        ms["visoc"],
        ms["usual"] / ms["visoc"],
        ms["tuned"] / ms["visoc"],
        ms["floor"] / ms["visoc"],
    )


def main(_options):
    cv2.setNumThreads(1)
    varied = [(1280 + 6 * k, 720 + 4 * (k * 37 % 100)) for k in range(100)]
    cases = [
        ("nv12", [(1920, 1080)], 640),
        ("nv12", [(1920, 1080)], 416),
        ("nv12", [(3840, 2160)], 512),
        ("rgb24", [(4032, 3024)], 640),
        ("nv12", varied, 640),
        ("nv12", [(640, 480)], 640),
        ("rgb24", [(1280, 720)], 320),
    ]
    rows = [compare(*case, fit) for case in cases for fit in ("letterbox", "stretch")]
    show("Preprocess", ["source", "fit", "visoc ms", "x usual OpenCV", "x tuned OpenCV", "of memory's speed"], rows)
