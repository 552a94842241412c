"""`visoc.vision` at 1080p on one thread: on luma beside OpenCV itself, and on NV12 beside a trip through BGR."""

import ctypes
import os
import time
from pathlib import Path

import cv2
import numpy as np
from tables import show

import visoc
from visoc import vision
from visoc.tools.rivals import race

SIZE = 1920, 1080
SHARPEN = np.array([[0, -1, 0], [-1, 5, -1], [0, -1, 0]], float)
TURN = cv2.getRotationMatrix2D((960, 540), 10, 1.1)
TILT = np.vstack([TURN, (1e-5, 2e-5, 1)])
CAMERA, DISTORTION = np.array([[1400, 0, 960], [0, 1400, 540], [0, 0, 1.0]]), np.array([-0.25, 0.08, 0, 0])


def data(name):
    return Path(os.environ["VISOC_TEST_DATA"]) / name


def colour_operators():
    """Each is ours on a frame, and OpenCV's on an array."""
    maps, lens = (
        cv2.initUndistortRectifyMap(CAMERA, DISTORTION, None, CAMERA, SIZE, cv2.CV_32FC1),
        vision.Lens(CAMERA, DISTORTION),
    )
    return {
        "box 5": (lambda f: vision.box_blur(f, 5), lambda a: cv2.blur(a, (5, 5))),
        "Gaussian 5": (lambda f: vision.gaussian_blur(f, 5), lambda a: cv2.GaussianBlur(a, (5, 5), 0)),
        "median 5": (lambda f: vision.median_blur(f, 5), lambda a: cv2.medianBlur(a, 5)),
        "bilateral 5": (vision.bilateral_blur, lambda a: cv2.bilateralFilter(a, 5, 30, 3)),
        "filter2d 3": (lambda f: vision.filter2d(f, SHARPEN), lambda a: cv2.filter2D(a, -1, SHARPEN)),
        "dilate 3": (vision.dilate, lambda a: cv2.dilate(a, None)),
        "Sobel": (vision.sobel, lambda a: cv2.convertScaleAbs(cv2.Sobel(a, cv2.CV_16S, 1, 0))),
        "pyramid_down": (vision.pyramid_down, cv2.pyrDown),
        "warp_affine": (lambda f: vision.warp_affine(f, TURN), lambda a: cv2.warpAffine(a, TURN, SIZE)),
        "warp_perspective": (lambda f: vision.warp_perspective(f, TILT), lambda a: cv2.warpPerspective(a, TILT, SIZE)),
        "remap": (lambda f: vision.remap(f, *maps), lambda a: cv2.remap(a, *maps, cv2.INTER_LINEAR)),
        "Lens": (lens, lambda a: cv2.remap(a, *maps, cv2.INTER_LINEAR)),
    }


def luma_operators(other):
    table, plane = np.arange(256, dtype=np.uint8)[::-1].copy(), other.planes[0]
    return {
        "Canny": (vision.canny, lambda a: cv2.Canny(a, 50, 150)),
        "threshold": (lambda f: vision.threshold(f, 99), lambda a: cv2.threshold(a, 99, 255, cv2.THRESH_BINARY)),
        "lookup": (lambda f: vision.lookup(f, table), lambda a: cv2.LUT(a, table)),
        "difference": (lambda f: vision.difference(f, other), lambda a: cv2.absdiff(a, plane)),
        "blend": (lambda f: vision.blend(f, other), lambda a: cv2.addWeighted(a, 0.5, plane, 0.5, 0)),
        "equalize": (vision.equalize, cv2.equalizeHist),
        "histogram": (vision.histogram, lambda a: cv2.calcHist([a], [0], None, [256], [0, 256])),
        "integral": (vision.integral, cv2.integral),
        "corners": (vision.corners, lambda a: cv2.goodFeaturesToTrack(a, 500, 0.01, 10)),
    }


def through_bgr(operate, nv12):
    """OpenCV converts only to planar 4:2:0, so the way back also interleaves the chroma."""
    planar = cv2.cvtColor(operate(cv2.cvtColor(nv12, cv2.COLOR_YUV2BGR_NV12)), cv2.COLOR_BGR2YUV_I420)
    rows = len(planar) * 2 // 3
    return planar[:rows], cv2.merge(list(planar[rows:].reshape(2, rows // 2, -1)))


def keep_freed_memory():
    """Or glibc gives large arrays back, and page faults would slow the side that makes more of them."""
    trim_threshold, mmap_threshold = -1, -3
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(trim_threshold, 1 << 30)
        mallopt(mmap_threshold, 32 << 20)


def operators():
    keep_freed_memory()
    nv12 = np.fromfile(data("video/1920x1080.nv12"), np.uint8).reshape(-1, SIZE[0])
    frame = visoc.Frame.from_array(nv12, "nv12")
    grey, in_colour = vision.luma(frame), colour_operators()

    def row(name, ours, theirs):
        ms = race({"luma": lambda: ours(grey), "opencv": lambda: theirs(grey.planes[0])}, 25, 0.003)
        if name in in_colour:
            ms |= race({"nv12": lambda: ours(frame), "bgr": lambda: through_bgr(theirs, nv12)}, 10, 0.003)
        colour = (ms["nv12"], ms["bgr"] / ms["nv12"]) if name in in_colour else ("", "")
        return name, ms["luma"], f"{ms['luma'] / ms['opencv'] - 1:+.1%}", *colour

    rows = [row(name, *pair) for name, pair in (in_colour | luma_operators(visoc.flip(grey))).items()]
    show("Vision", ["operator", "luma ms", "added to OpenCV", "NV12 ms", "x through BGR"], rows)


def stereo():
    pair = [visoc.read_image(data(f"stereo/motorcycle_{side}.png")) for side in ("left", "right")]
    truth, arrays = np.load(data("stereo/motorcycle_disp.npz"))["arr_0"], [frame.to_array("bgr24") for frame in pair]

    def sample(block, **settings):
        matcher = cv2.StereoSGBM_create(
            0, 64, block, 216, 864, 1, uniquenessRatio=10, speckleWindowSize=100, speckleRange=32, **settings
        )
        steps = matcher.compute(*arrays)
        return np.where(steps < 0, np.nan, steps / 16)

    rivals = {
        "visoc": lambda: vision.disparity(*pair),
        "visoc, fill=False": lambda: vision.disparity(*pair, fill=False),
        "SGBM, C++ sample": lambda: sample(3, preFilterCap=63),
        "SGBM, Python sample": lambda: sample(16),
    }
    rows = []
    for name, ms in race(rivals, 3).items():
        errors = abs(rivals[name]() - truth)[np.isfinite(truth)]
        rows.append((name, ms, f"{1 - (errors <= 2).mean():.1%}", f"{(errors[np.isfinite(errors)] > 2).mean():.1%}"))
    show("Stereo", ["matcher", "ms", "off by over 2 or missing", "off by over 2, of those given"], rows)


def gating():
    """The model's own findings, on every frame, say where people are."""
    model = visoc.load(data("models/onnx/yolov8n/yolov8n.onnx"), preset="yolov8")
    detect, before, seconds, rows = vision.MotionDetector(), None, 0, []
    for frame in visoc.read_video(data("video/one-by-one-person-detection.mp4")):
        person, levels = "person" in model.predict(frame).labels, frame.planes[0]
        still = before is not None and (cv2.absdiff(levels, before) > 15).mean() < 0.001
        start = time.perf_counter()
        rows.append((person, still, detect(frame).changed))
        before, seconds = levels, seconds + time.perf_counter() - start
    person, still, runs = np.transpose(rows)
    kinds = {
        "a person": person,
        "a person who is still": person & still,
        "empty": ~person,
        "empty and still": ~person & still,
    }
    table = [(name, chosen.sum(), (chosen & ~runs).sum()) for name, chosen in kinds.items()]
    show(f"Gating, {seconds / len(rows) * 1e3:.2f} ms a frame", ["frames", "count", "skipped"], table)


def main(_options):
    cv2.setNumThreads(1)
    operators()
    stereo()
    gating()
