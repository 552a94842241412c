"""Calibration data as input tensors. They wait on disk, so memory does not grow with their number."""

import hashlib
import logging
import os
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal, Self, TypeVar

import numpy as np

from visoc.base.arrays import Array, ceil_div
from visoc.base.errors import ArgumentError, CalibrationError, MediaError
from visoc.base.files import PathLike, file_errors
from visoc.base.progress import track
from visoc.base.settings import read_lines, resolve_path
from visoc.codec.sources import Source, find_sources, natural_order
from visoc.codec.stills import PICTURE_SUFFIXES, read_image
from visoc.codec.video_reader import read_video
from visoc.image.frame import Frame
from visoc.image.preprocess import Preprocess
from visoc.runtime.model import Model

_log = logging.getLogger(__name__)

T = TypeVar("T")
Item = PathLike | Frame | Array
Calibration = Item | Iterable[Item]
Tensors = dict[str, Array]
_Fault = Literal["blank", "repeated"]

MOST_SAMPLES = 128  # more change the ranges little
FEWEST_SAMPLES = 4
ADVISED_SAMPLES = 16
_NOISE_LEVELS = 2.0  # RMS: pictures that vary or differ by less show nothing, or nothing new


class Store(Sequence[Tensors]):
    """Sets of named tensors in a temporary folder."""

    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="visoc-")
        self._names: list[list[str]] = []

    def append(self, tensors: Mapping[str, Array]) -> None:
        with file_errors(self._folder.name, "keep calibration data in"), self._path(len(self)).open("wb") as file:
            for array in tensors.values():
                np.save(file, array)
        self._names.append(list(tensors))

    def _path(self, number: int) -> Path:
        return Path(self._folder.name, str(number))

    def __getitem__(self, number: int) -> Tensors:  # type: ignore[override]
        names = self._names[number]
        with self._path(number).open("rb") as file:
            return {name: np.load(file) for name in names}

    def __len__(self) -> int:
        return len(self._names)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._folder.cleanup()


def spread(items: Sequence[T], count: int) -> list[T]:
    count = min(count, len(items))
    return [items[number * len(items) // count] for number in range(count)]


def _read_npy(path: PathLike) -> Array:
    try:
        with file_errors(path, "read"):
            return np.lib.format.open_memmap(path, "r")
    except (ValueError, EOFError):
        raise CalibrationError(f"cannot read {path}: it is not a .npy file of numbers, or it is cut short") from None


def listed_files(path: Path) -> list[PathLike]:
    """A path on each line: beside the list, or else from the working folder."""
    if not (names := read_lines(path).values()):
        raise CalibrationError(f"{path} lists no files")
    return [resolve_path(name.strip('"'), path.parent) for name in names]


def _opened(tensors: PathLike | Array) -> Array:
    """Mapped anew for each use, so that what was read does not stay resident."""
    return tensors if isinstance(tensors, np.ndarray) else _read_npy(tensors)


class CalibrationData:
    """Pictures, videos, folders, list files and frames; or else ready tensors, as arrays or `.npy` files.

    A model with several inputs takes one array for each. A model with one takes any number.
    """

    def __init__(self, calibration: Calibration) -> None:
        single = isinstance(calibration, str | os.PathLike | Frame | np.ndarray)
        items: Iterable[object] = [calibration] if single or not isinstance(calibration, Iterable) else calibration
        self.arrays: list[PathLike | Array] = []
        self.files: list[PathLike] = []
        self._pictures: list[Source | Frame] = []
        for item in items:
            if isinstance(item, Frame):
                self._pictures.append(item)
                if not isinstance(items, Sequence) and len(self._pictures) == MOST_SAMPLES:
                    break  # a camera has no end
            elif isinstance(item, np.ndarray):
                self.arrays.append(item)
            elif isinstance(item, str | os.PathLike):
                self._add_path(item)
            else:
                raise ArgumentError(
                    f"calibrate takes paths, frames or arrays of input tensors, not {type(item).__name__}"
                )
        if bool(self.arrays) == bool(self._pictures):
            raise CalibrationError("calibration needs either pictures or ready tensors")

    def _add_path(self, location: PathLike) -> None:
        path = Path(location)
        named = listed_files(path) if path.suffix.lower() in (".txt", ".list") else [location]
        if path.is_dir() and not any(file.suffix.lower() in PICTURE_SUFFIXES for file in path.glob("*")):
            named = [*sorted(path.glob("*.npy"), key=natural_order)] or named
        self.arrays += [name for name in named if Path(name).suffix.lower() == ".npy"]
        sources = find_sources(name for name in named if Path(name).suffix.lower() != ".npy")
        self.files += [location, *named, *(source.location for source in sources)]
        self._pictures += sources

    @property
    def shapes(self) -> list[tuple[int, ...]] | None:
        """What ready tensors say of the inputs' shapes. Their first axis counts the samples."""
        return [(1, *_opened(tensors).shape[1:]) for tensors in self.arrays] or None

    def frames(self, most: int = MOST_SAMPLES) -> Iterator[Frame]:
        chosen = spread(self._pictures, most)
        videos = sum(isinstance(item, Source) and not item.is_picture for item in chosen)
        for item in chosen:
            try:
                if isinstance(item, Frame):
                    yield item
                elif item.is_picture:
                    yield read_image(item.location)
                else:
                    with read_video(item.location) as video:
                        yield from video.spread((most - len(chosen)) // videos + 1)
            except MediaError as error:
                if not (isinstance(item, Source) and item.folder):
                    raise
                _log.warning("%s", error)

    def _ready_tensors(self, shapes: Mapping[str, tuple[int, ...]]) -> Iterator[list[Array] | None]:
        def samples_in(tensors: PathLike | Array, name: str) -> Array:
            array, shape = _opened(tensors), shapes[name][1:]
            array = array[None] if array.shape == shape else array
            if not array.ndim or array.shape[1:] != shape or array.dtype.kind not in "biuf":
                raise CalibrationError(
                    f"the input {name!r} needs numbers of shape {('N', *shape)}, not {array.dtype} {array.shape}"
                )
            return array

        sets = [
            list(zip(arrays, shapes, strict=True))
            for arrays in ([[a] for a in self.arrays] if len(shapes) == 1 else [self.arrays])
        ]
        counts = [{len(samples_in(*pair)) for pair in pairs} for pairs in sets]
        if len(counts[0]) > 1:
            raise CalibrationError(f"each input needs the same number of samples, not {sorted(counts[0])}")
        ends = np.cumsum([0, *map(max, counts)])
        for number in spread(range(ends[-1]), MOST_SAMPLES):
            which = int(np.searchsorted(ends, number, "right")) - 1
            sample = [np.array(samples_in(*pair)[number - ends[which]])[None] for pair in sets[which]]
            if not all(np.isfinite(tensor).all() for tensor in sample):
                raise CalibrationError(f"calibration sample {number} holds NaN or infinity")
            yield sample if any(tensor.size == 1 or tensor.min() < tensor.max() for tensor in sample) else None

    def _distinct_tensors(self, shapes: Mapping[str, tuple[int, ...]]) -> Iterator[list[Array] | _Fault]:
        seen = set()
        for sample in self._ready_tensors(shapes):
            digest = hashlib.sha256(b"".join(tensor.tobytes() for tensor in sample or ())).digest()
            yield "blank" if not sample else "repeated" if digest in seen else sample
            seen.add(digest)

    def _distinct_pictures(self, preprocess: Preprocess) -> Iterator[list[Array] | _Fault]:
        shrink = Preprocess((64, 64), fit="stretch", std=1)
        seen: list[Array] = []
        for frame in self.frames():
            thumbnail = shrink(frame)[0]
            if thumbnail.std((2, 3)).max() < _NOISE_LEVELS:
                yield "blank"
            elif any(np.square(thumbnail - other).mean() < _NOISE_LEVELS**2 for other in seen):
                yield "repeated"  # a still scene, too, whose frames differ only by noise
            else:
                seen.append(thumbnail)
                yield [preprocess(frame)[0]]

    def fill(self, store: Store, model: Model, *, calibrating: bool = True) -> None:
        """Store the samples that are neither blank nor repeats, as tensors of the inputs' shapes and types."""
        shapes = {port.name: model.graph.shape(port.name) for port in model.inputs}
        if self.arrays:
            samples = self._distinct_tensors(shapes)
        elif model.preprocess:
            samples = self._distinct_pictures(model.preprocess)
        else:
            raise CalibrationError("this model's inputs are not one picture, so calibrate it on .npy tensors")
        faults: Counter[str] = Counter()
        for sample in track(samples, "Reading samples"):
            if isinstance(sample, str):
                faults[sample] += 1
                continue
            pairs = zip(model.inputs, sample, strict=True)
            store.append(
                {port.name: tensor.astype(port.dtype).repeat(shapes[port.name][0], 0) for port, tensor in pairs}
            )
        left_out = f" ({faults['blank']} blank and {faults['repeated']} repeated were left out)" * bool(faults)
        advice = f"give {ADVISED_SAMPLES} or more varied pictures of what the model will see"
        if len(store) < (FEWEST_SAMPLES if calibrating else 1):
            raise CalibrationError(f"too few calibration samples: {len(store)}{left_out}; {advice}")
        if calibrating and (len(store) < ADVISED_SAMPLES or left_out):
            _log.warning(
                "calibrating on %d samples%s%s", len(store), left_out, f"; {advice}" * (len(store) < ADVISED_SAMPLES)
            )


def split_held_out(count: int) -> tuple[list[int], list[int]]:
    """Which samples calibrate, and which check the result: every fourth."""
    return [k for k in range(count) if k % 4 != 3], [4 * k + 3 for k in range(ceil_div(count - 3, 4))]
