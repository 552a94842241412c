"""Commands on pictures and video alone."""

import math
import re
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from visoc.base.errors import ArgumentError
from visoc.cli import display
from visoc.cli.options import Threads, parse_size

app = Typer()

_MULTIPLES = {"": 1, "k": 10**3, "m": 10**6}


def _option(name: str, metavar: str, help: str) -> Any:
    return Option(name, metavar=metavar, help=help, show_default=False)


def _parse_region(text: str | None) -> tuple[int, int, int, int] | None:
    if text is None:
        return None
    if not (parts := re.fullmatch(",".join([r"\s*(\d{1,9})\s*"] * 4), text)):
        raise ArgumentError(f"--crop takes X1,Y1,X2,Y2, such as 100,50,740,530, not {text!r}")
    return int(parts[1]), int(parts[2]), int(parts[3]), int(parts[4])


def _parse_bit_rate(text: str | None) -> int | None:
    if text is None:
        return None
    if not (parts := re.fullmatch(r"(\d{1,12}(?:\.\d+)?)([km]?)", text.strip().lower())):
        raise ArgumentError(f"--bit-rate takes bits a second, such as 800k or 2.5M, not {text!r}")
    return round(float(parts[1]) * _MULTIPLES[parts[2]])


@app.command()
def convert(
    source: Annotated[str, Argument(help="A picture, video, raw file, folder or stream address.")],
    destination: Annotated[str, Argument(help="A file, a folder, an address, or a name such as frame%04d.jpg.")],
    crop: Annotated[str | None, _option("--crop", "X1,Y1,X2,Y2", "Keep this region of the upright source.")] = None,
    size: Annotated[str | None, _option("--size", "WxH", "Scale to this size.")] = None,
    fit: Annotated[str, Option(metavar="RULE", help="stretch, letterbox or center-crop.")] = "stretch",
    interpolation: Annotated[
        str, Option(metavar="NAME", help="nearest, linear, area, linear-aa or cubic-aa.")
    ] = "linear-aa",
    format: Annotated[str | None, _option("--format", "F", "The pixel format, such as nv12 or gray.")] = None,
    color: Annotated[str | None, _option("--color", "TAG", "For raw files and video, such as bt709-limited.")] = None,
    to: Annotated[str | None, _option("--to", "SUFFIX", "The kind of file to fill a folder with, such as jpg.")] = None,
    input_size: Annotated[str | None, _option("--input-size", "WxH", "A raw file's size, if not in its name.")] = None,
    input_format: Annotated[str | None, _option("--input-format", "F", "A raw file's pixel format.")] = None,
    input_color: Annotated[str | None, _option("--input-color", "TAG", "A raw file's matrix and range.")] = None,
    start: Annotated[float, _option("--start", "SECONDS", "Begin at this time.")] = 0,
    end: Annotated[float, _option("--end", "SECONDS", "Stop before this time.")] = math.inf,
    frames: Annotated[int | None, _option("--frames", "N", "At most this many frames of each video.")] = None,
    every: Annotated[int, _option("--every", "N", "Keep every Nth frame.")] = 1,
    keyframes: Annotated[bool, Option("--keyframes", help="Keep key frames only.")] = False,
    as_stored: Annotated[bool, Option("--as-stored", help="Do not turn, stretch or tone-map video.")] = False,
    quality: Annotated[int, Option(metavar="Q", help="Of JPEG, WebP and AVIF, from 1 to 100.")] = 90,
    codec: Annotated[str | None, _option("--codec", "NAME", "h264, the default, or h265.")] = None,
    bit_rate: Annotated[str | None, _option("--bit-rate", "RATE", "Bits a second, such as 2M.")] = None,
    crf: Annotated[float | None, _option("--crf", "Q", "A steady video quality, from 0 (best) to 51.")] = None,
    gop: Annotated[int | None, _option("--gop", "N", "The most frames between key frames.")] = None,
    profile: Annotated[str | None, _option("--profile", "NAME", "baseline, main, high, high10 or main10.")] = None,
    preset: Annotated[str | None, _option("--preset", "NAME", "The encoder's speed: ultrafast to veryslow.")] = None,
    low_delay: Annotated[bool, Option("--low-delay", help="Hold no frame back in the encoder.")] = False,
    rate: Annotated[float | None, _option("--rate", "FPS", "Frames a second, for pictures and raw files.")] = None,
    threads: Threads = None,
) -> None:
    """Convert, crop and scale pictures, video and raw frames."""
    from visoc.codec.editing import Edit, Reading
    from visoc.codec.transcode import Writing, transcode

    reading = Reading(
        start,
        end,
        frames,
        every,
        keyframes,
        as_stored,
        parse_size(input_size, "--input-size"),
        input_format,
        input_color,
        rate,
    )
    edit = Edit(_parse_region(crop), parse_size(size), fit, interpolation)
    settings: dict[str, object] = {
        "codec": codec,
        "bit_rate": _parse_bit_rate(bit_rate),
        "crf": crf,
        "gop": gop,
        "profile": profile,
    }
    settings |= {"preset": preset, "low_delay": low_delay or None, "color": color}
    given = {name: value for name, value in settings.items() if value is not None}
    writing = Writing(format, to and "." + to.lower().lstrip("."), quality, given)
    done = transcode(source, destination, reading, edit, writing, threads)
    if done.frames:
        display.log.print(f"Wrote {done.frames} frame(s) in {done.files} file(s)")
    if done.failures:
        display.fail(f"{len(done.failures)} file(s) could not be read" if Path(source).is_dir() else done.failures[0])
    if not done.frames:
        display.fail("no frame lies in the chosen range" if start or end < math.inf else "no frame was read")
