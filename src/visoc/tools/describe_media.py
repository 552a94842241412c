"""The facts that `visoc info` shows of a picture, a video or a folder."""

from collections import Counter
from pathlib import Path

from visoc.codec.addresses import is_address
from visoc.codec.sources import VIDEO_SUFFIXES, find_sources
from visoc.codec.stills import PICTURE_SUFFIXES, read_image
from visoc.codec.video_reader import read_video
from visoc.image.frame import Frame


def _frame_facts(frame: Frame) -> dict[str, str]:
    return {"size": "{}x{}".format(*frame.size), "format": " ".join(filter(None, (frame.format, frame.color)))}


def describe_media(name: str) -> dict[str, str] | None:
    """None if `name` is none of these."""
    suffix = Path(name).suffix.lower()
    if suffix in PICTURE_SUFFIXES:
        return _frame_facts(read_image(name))
    if suffix in VIDEO_SUFFIXES or is_address(name):
        with read_video(name) as video:
            length = f"{video.duration:.2f} s, {video.frame_count} frames" if video.duration else "unknown"
            return {
                "codec": video.codec,
                **_frame_facts(next(video)),
                "rate": f"{video.rate:.5g} frames/s",
                "length": length,
            }
    if Path(name).is_dir():
        kinds = Counter("pictures" if source.is_picture else "videos" for source in find_sources([name]))
        return {kind: str(count) for kind, count in kinds.items()}
    return None
