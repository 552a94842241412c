"""The facts that `visoc info` shows of a picture, a video, a raw file or a folder."""

from collections import Counter
from pathlib import Path

from visoc.codec.addresses import is_live
from visoc.codec.raw_files import is_raw
from visoc.codec.sources import find_sources, has_known_suffix
from visoc.codec.stills import read_image
from visoc.codec.video_reader import read_video
from visoc.image.frame import Frame


def _frame_facts(frame: Frame) -> dict[str, str]:
    return {"size": "{}x{}".format(*frame.size), "format": " ".join(filter(None, (frame.format, frame.color)))}


def _describe_video(name: str) -> dict[str, str]:
    with read_video(name, threads=1) as video:
        facts = {"codec": video.codec, **_frame_facts(next(video)), "rate": f"{video.rate:.5g} frames/s"}
        if video.corrections:
            facts["on reading"] = ", ".join(video.corrections)
        if not Path(name).is_file() and not video.duration:
            return facts | {"length": "unknown"}
        count = video.count() if Path(name).is_file() else video.frame_count or 0
        seconds = video.duration if video.duration and count == video.frame_count else count / video.rate
        return facts | {"length": f"{seconds:.2f} s, {count} frames"}


def describe_media(name: str) -> dict[str, str] | None:
    """None if `name` is none of these."""
    if is_live(name):
        return _describe_video(name)
    if Path(name).is_dir():
        kinds = Counter("pictures" if source.is_picture else "videos" for source in find_sources([name]))
        return {kind: str(count) for kind, count in kinds.items()}
    if not has_known_suffix(name) and not Path(name).is_file():
        return None
    if find_sources([name])[0].is_picture and not is_raw(name):
        return _frame_facts(read_image(name))
    return _describe_video(name) if has_known_suffix(name) else None
