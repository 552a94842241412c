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


def write_clip(path, pictures, codec="libx264", pixels="yuv420p", times=None, rotation=0, options=None, **tags):
    with av.open(str(path), "w", container_options=options or {}) as container:
        settings = {"libx264": {"crf": "10"}, "libx265": {"crf": "10", "x265-params": "log-level=none:cutree=0"}}
        stream = container.add_stream(codec, 25, settings.get(codec, {}))
        stream.codec_context.height, stream.codec_context.width = pictures[0].shape[:2]
        stream.codec_context.pix_fmt = pixels
        stream.time_base = stream.codec_context.time_base = Fraction(1, 600 if times else 25)
        if rotation:
            stream.set_display_rotation(rotation)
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
