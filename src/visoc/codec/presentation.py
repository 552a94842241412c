"""From a decoder's picture to the frame that a player would show."""

import av
from av.video.reformatter import VideoReformatter

from visoc.codec.av_frames import from_av
from visoc.image.frame import Frame


class Presenter:
    def __init__(self, context: av.VideoCodecContext, aspect: object, as_stored: bool) -> None:
        self._from_jpeg, self._reformatter = context.name == "mjpeg", VideoReformatter()

    def __call__(self, picture: av.VideoFrame, time: float | None) -> Frame:
        return from_av(picture, time, self._from_jpeg, self._reformatter)
