"""Labelled pictures, as people keep them: class folders, COCO JSON, and YOLO text files."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from visoc.base.errors import ArgumentError, MediaError
from visoc.base.files import read_text
from visoc.codec.sources import find_sources


@dataclass(frozen=True)
class Truth:
    """A box as (x, y, width, height): in pixels, or with `relative` in fractions of the picture."""

    label: int
    box: tuple[float, float, float, float]
    relative: bool = False
    crowd: bool = False
    area: float | None = None


def pictures_in(folder: Path) -> list[Path]:
    pictures = [Path(source.location) for source in find_sources([folder], quiet=True) if source.is_picture]
    if not pictures:
        raise MediaError(f"{folder} holds no pictures")
    return pictures


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", name).strip().casefold()


def _class_numbers(names: Sequence[str], labels: Sequence[str], what: str) -> dict[str, int]:
    """By label where each name is one, and one only; else by order, if there are as many names as classes."""
    plain = [_plain(label) for label in labels]
    if all(plain.count(_plain(name)) == 1 for name in names):
        return {name: plain.index(_plain(name)) for name in names}
    if len(names) == len(labels):
        return {name: number for number, name in enumerate(names)}
    odd = next(name for name in names if plain.count(_plain(name)) != 1)
    raise ArgumentError(
        f"the {what} {odd!r} names no one class of the model, and {len(names)} names cannot stand for its {len(labels)}"
    )


def classified_pictures(folder: Path, labels: Sequence[str]) -> dict[Path, int]:
    """Each picture's class: from its folder's name, or else from the number that starts its own name."""
    pictures = pictures_in(folder)
    names = {path: path.relative_to(folder).parts[0] for path in pictures}
    numbered = {name: re.match(r"(\d+)(?:$|[_ -])", name) for name in names.values()}
    if not set(numbered) <= set(labels) and all(found and int(found[1]) < len(labels) for found in numbered.values()):
        numbers = {name: int(found[1]) for name, found in numbered.items() if found}
    elif any(path.parent == folder for path in pictures):
        raise ArgumentError(
            f"the pictures in {folder} need a folder for each class, or names that start with its number"
        )
    else:
        numbers = _class_numbers(sorted(numbered), labels, "folder")
    return {path: numbers[name] for path, name in names.items()}


def coco_boxes(folder: Path, annotations: Path, labels: Sequence[str]) -> dict[Path, list[Truth]]:
    text = read_text(annotations)
    try:
        data = json.loads(text)
        categories = sorted(data["categories"], key=lambda category: category["id"])
        numbers = _class_numbers([category["name"] for category in categories], labels, "category")
        classes = {category["id"]: numbers[category["name"]] for category in categories}
        paths = {image["id"]: folder / image["file_name"].replace("\\", "/") for image in data["images"]}
        truths: dict[Path, list[Truth]] = {path: [] for path in paths.values()}
        for each in data["annotations"]:
            x, y, width, height = map(float, each["bbox"])
            truth = Truth(
                classes[each["category_id"]],
                (x, y, width, height),
                crowd=bool(each.get("iscrowd")),
                area=each.get("area"),
            )
            truths[paths[each["image_id"]]].append(truth)
    except ArgumentError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ArgumentError(
            f"{annotations} is not COCO JSON with images, annotations and categories ({error!r})"
        ) from None
    return truths


def _yolo_line(line: str, classes: int) -> Truth:
    label, *numbers = map(float, line.split())
    if label != int(label) or not 0 <= label < classes or not all(-0.01 <= number <= 1.01 for number in numbers):
        raise ValueError
    if len(numbers) > 5 and len(numbers) % 2 == 0:  # an outline, which counts as its bounding box
        left, top = min(numbers[::2]), min(numbers[1::2])
        return Truth(int(label), (left, top, max(numbers[::2]) - left, max(numbers[1::2]) - top), relative=True)
    x, y, width, height = numbers
    return Truth(int(label), (x - width / 2, y - height / 2, width, height), relative=True)


def yolo_boxes(folder: Path, label_folder: Path | None, classes: int) -> dict[Path, list[Truth]]:
    """A picture's file lies in `label_folder`, beside it, or where `images` in its path reads `labels`."""
    truths: dict[Path, list[Truth]] = {}
    for picture in pictures_in(folder):
        before, found, after = picture.absolute().as_posix().rpartition("/images/")
        places = (
            [label_folder / picture.relative_to(folder)]
            if label_folder
            else [picture, *[Path(f"{before}/labels/{after}")] * bool(found)]
        )
        file = next((text for place in places if (text := place.with_suffix(".txt")).is_file()), None)
        truths[picture] = []  # without a file, the picture shows nothing
        for number, line in enumerate(read_text(file).splitlines() if file else (), 1):
            try:
                truths[picture] += [_yolo_line(line, classes)] if line.strip() else []
            except (ValueError, OverflowError):
                raise ArgumentError(
                    f"{file}, line {number}: expected a class below {classes} and 4 fractions, not {line.strip()!r}"
                ) from None
    if not any(truths.values()):
        raise ArgumentError(
            f"found no YOLO labels for the pictures in {folder}; name them, or COCO JSON, with --annotations"
        )
    return truths
