"""The settings of channels and cameras. Python and YAML use the same names."""

import inspect
import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from visoc.base.errors import ArgumentError
from visoc.base.limits import Size, check_size
from visoc.base.settings import Settings, unknown_key
from visoc.image.formats import pixel_format
from visoc.pipeline.arguments import Positive, validated


def _listed(given: Any) -> Any:
    """A size may be written as 640x360."""
    parts = re.fullmatch(r"(\d{1,9}) *[xX\u00d7] *(\d{1,9})", given) if isinstance(given, str) else None
    return parts.groups() if parts else given


def _ordered(area: tuple[float, ...]) -> tuple[float, ...]:
    if len(area) != 4 or area[2] <= max(area[0], 0) or area[3] <= max(area[1], 0):
        raise ArgumentError("a region is [x1, y1, x2, y2] with x2 > x1 and y2 > y1, in pixels or in fractions up to 1")
    return area


def _lens(given: Any) -> Any:
    """A `Lens`, or its arguments."""
    from visoc.vision.lens import Lens

    if given is None or isinstance(given, Lens):
        return given
    known = list(inspect.signature(Lens).parameters)
    if not isinstance(given, dict):
        raise ArgumentError(f"it should be a Lens, or its arguments: {', '.join(known)}")
    for name in given.keys() - set(known):
        raise ArgumentError(unknown_key(name, known))
    if "matrix" not in given:
        raise ArgumentError("'matrix' is missing")
    arguments: dict[str, Any] = given | {"size": validated(ChannelSettings, {"size": given.get("size")}).size}
    return Lens(**arguments)


Area = Annotated[tuple[float, ...], AfterValidator(_ordered)]
FrameSize = Annotated[Size, BeforeValidator(_listed), AfterValidator(check_size)]
Level = Annotated[int, Field(ge=0, le=255)]


class ChannelSettings(Settings):
    """In the order in which they apply."""

    fps: Positive | None = None
    covers: tuple[Area, ...] = ()
    cover_color: tuple[Level, Level, Level] = (0, 0, 0)
    mosaics: tuple[Area, ...] = ()
    mosaic_block: int = Field(default=32, ge=4, le=1024)
    lens: Annotated[Any, AfterValidator(_lens)] = None
    mirror: bool = False
    flip: bool = False
    rotate: Literal[0, 90, 180, 270] = 0
    crop: Area | None = None
    size: FrameSize | None = None
    fit: Literal["letterbox", "stretch", "center-crop"] = "letterbox"
    pad: tuple[Level, Level, Level] = (0, 0, 0)
    interpolation: Literal["nearest", "linear", "area", "linear-aa", "cubic-aa"] = "linear"
    sharpen: float = Field(default=0, ge=0, le=5)
    format: Annotated[str, AfterValidator(lambda name: pixel_format(name).name)] | None = None


class CameraSettings(ChannelSettings):
    """A camera is a channel too. These say how its source is read, and what is done once for all of its channels."""

    deinterlace: bool = False
    deblock: bool = False
    denoise: bool = False
    timeout: float = Field(default=4, gt=0, le=86_400)
    options: dict[str, str] = Field(default_factory=dict)
    required: bool = False
    realtime: bool = False
    live: bool = False
    loop: bool = False
    paused: bool = False
    priority: int = Field(default=0, ge=0, le=254)
