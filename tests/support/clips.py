"""Video files, written with PyAV alone."""

from fractions import Fraction

import av
import numpy as np


def numbered(number, size=(64, 48)):
    """A grey picture whose level tells its number, with a white top left corner."""
    picture = np.full((size[1], size[0], 3), 20 + 7 * (number % 30), np.uint8)
    picture[:8, :8] = 255
    return picture


def number_of(frame):
    return round((int(frame.to_array("gray")[frame.size[1] // 2, frame.size[0] // 2]) - 20) / 7)


def write_clip(
    path,
    pictures,
    codec="libx264",
    pixels="yuv420p",
    times=None,
    rotation=0,
    mirrored=False,
    options=None,
    settings=None,
    **tags,
):
    with av.open(str(path), "w", container_options=options or {}) as container:
        usual = {"libx264": {"crf": "10"}, "libx265": {"crf": "10", "x265-params": "log-level=none:cutree=0"}}
        stream = container.add_stream(codec, 25, usual.get(codec, {}) | (settings or {}))
        stream.codec_context.height, stream.codec_context.width = pictures[0].shape[:2]
        stream.codec_context.pix_fmt = pixels
        stream.time_base = stream.codec_context.time_base = Fraction(1, 600 if times else 25)
        if rotation or mirrored:
            stream.set_display_rotation(rotation, hflip=mirrored)
        for name, value in tags.items():
            setattr(stream.codec_context, name, value)
        for number, pixels in enumerate(pictures):
            picture = av.VideoFrame.from_ndarray(pixels, "rgb24")
            picture.pts, picture.time_base = (
                round(times[number] * 600) if times else number,
                stream.codec_context.time_base,
            )
            container.mux(stream.encode(picture))
        container.mux(stream.encode(None))
    return path


def moving(count, size=(64, 48)):
    """Pictures that all differ, and that an encoder predicts from each other."""
    rows, columns = np.indices((size[1], size[0] + count))
    scene = np.stack([128 + 100 * np.sin(columns / k + rows / (12 - k)) for k in (3, 5, 7)], -1).astype(np.uint8)
    return [np.ascontiguousarray(scene[:, k : k + size[0]]) for k in range(count)]


def packets_of(path):
    """(place, size, is key) of each packet."""
    with av.open(str(path)) as container:
        return [(packet.pos, packet.size, packet.is_keyframe) for packet in container.demux(video=0) if packet.size]
