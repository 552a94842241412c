"""Decoding, photos to tensors, and transcoding, each beside what a user would run instead."""

import shutil
import subprocess
import sys
import time
from functools import partial

import av
import cv2
import numpy as np
from peers import BUILD, DATA
from PIL import Image
from tables import show
from video import repeated_clip

import visoc

CLIPS = ["car-detection.mp4", "Zhling_1280x720.264", "VID_1920x1080_cabac_temporal_direct.264", "1920x1080.h265"]
PHOTOS, SIDE = 12, 224


def best_seconds(rivals, rounds, clock=time.perf_counter):
    best = dict.fromkeys(rivals, np.inf)
    for name, rival in [*rivals.items()] * rounds:
        start = clock()
        rival()
        best[name] = min(best[name], clock() - start)
    return best


def pyav_alone(path):
    with av.open(path) as container:
        container.streams.video[0].thread_count = 1
        return sum(1 for _ in container.decode(video=0))


def decoding():
    rows = []
    for path in (DATA / "video" / name for name in CLIPS):
        rivals = {
            "pyav": partial(pyav_alone, path),
            "visoc": lambda p=path: sum(1 for _ in visoc.read_video(p, threads=1)),
        }
        start, frames = time.perf_counter(), pyav_alone(path)
        best = best_seconds(rivals, max(3, min(20, int(2 / (time.perf_counter() - start)))), time.process_time)
        rows.append((path.name, best["pyav"] / frames * 1e3, f"{best['visoc'] / best['pyav'] - 1:+.1%}"))
    show("Decoding, CPU time on one thread", ["clip", "PyAV, ms a frame", "visoc"], rows)


def photos():
    """Mosaics of real pictures, of 4000x3000 and about 4 MB, as a phone's are."""
    tiles, paths = sorted((DATA / "coco/images").iterdir()), [BUILD / f"photo{k}.jpg" for k in range(PHOTOS)]
    for number, path in enumerate(paths):
        if not path.exists():
            photo = Image.new("RGB", (4000, 3000))
            for k in range(25):
                tile = Image.open(tiles[(number * 9 + k) % len(tiles)]).convert("RGB").resize((800, 600))
                photo.paste(tile, (k % 5 * 800, k // 5 * 600))
            photo.save(path, quality=94)
    return paths


def as_tensor(pixels):
    return np.asarray(pixels, np.float32).transpose(2, 0, 1)[None] / 255


def with_pillow(path, draft=False):
    image = Image.open(path)
    if draft:
        image.draft("RGB", (SIDE, SIDE))
    return as_tensor(image.convert("RGB").resize((SIDE, SIDE), Image.Resampling.BILINEAR))


def with_opencv(path, interpolation):
    return as_tensor(cv2.resize(cv2.imread(str(path)), (SIDE, SIDE), interpolation=interpolation)[..., ::-1])


def stills():
    paths, size = photos(), (SIDE, SIDE)
    preprocess = visoc.Preprocess(size, fit="stretch", interpolation="linear-aa")
    each = {
        "Pillow": with_pillow,
        "Pillow with draft()": partial(with_pillow, draft=True),
        "OpenCV, INTER_AREA": partial(with_opencv, interpolation=cv2.INTER_AREA),
        "OpenCV, INTER_LINEAR (aliases)": partial(with_opencv, interpolation=cv2.INTER_LINEAR),
        "read_image": lambda path: preprocess(visoc.read_image(path)),
        "read_image(at_least=)": lambda path: preprocess(visoc.read_image(path, at_least=size)),
    }
    rivals = {name: lambda one=one: [one(path) for path in paths] for name, one in each.items()}
    rivals["read_images(at_least=)"] = lambda: [preprocess(frame) for frame in visoc.read_images(paths, at_least=size)]
    best = best_seconds(rivals, 3)
    quickest = best["OpenCV, INTER_LINEAR (aliases)"]
    rows = [(name, took / PHOTOS * 1e3, best["Pillow"] / took, quickest / took) for name, took in best.items()]
    show("12-megapixel JPEGs to 224x224 tensors", ["script", "ms a photo", "x Pillow", "x OpenCV linear"], rows)


def transcoding():
    if not shutil.which("ffmpeg"):
        return
    rows, out = [], BUILD / "transcoded.mp4"
    clips = {repeated_clip(): (1280, 720), DATA / "video/1920x1080.h265": (640, 360)}
    clips[DATA / "video/one-by-one-person-detection.mp4"] = (512, 288)
    for clip, (width, height) in clips.items():
        settings = ["-vf", f"scale={width}:{height}:flags=bilinear", "-preset", "superfast", "-crf", "23", "-an"]
        commands = {
            "ffmpeg": ["ffmpeg", "-y", "-i", clip, *settings, "-movflags", "+faststart", out],
            "visoc": [sys.executable, "-m", "visoc", "convert", clip, out, "--size", f"{width}x{height}"],
        }
        rivals = {
            name: partial(subprocess.run, line, check=True, capture_output=True) for name, line in commands.items()
        }
        best = best_seconds(rivals, 2)
        rows.append((f"{clip.name} to {width}x{height}", *best.values(), best["ffmpeg"] / best["visoc"]))
    show("Transcoding to H.264, whole commands", ["clip", "ffmpeg, s", "visoc convert, s", "x ffmpeg"], rows)


def main(_options):
    BUILD.mkdir(parents=True, exist_ok=True)
    decoding()
    stills()
    transcoding()
