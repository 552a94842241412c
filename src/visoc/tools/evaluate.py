"""A model's accuracy on labelled pictures."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from visoc.base.errors import MissingExtraError, ModelError
from visoc.base.limits import Size
from visoc.base.progress import track
from visoc.codec.stills import read_image
from visoc.heads.result import Result
from visoc.runtime.model import Model
from visoc.tools.datasets import Truth, classified_pictures, coco_boxes, yolo_boxes

MAP_THRESHOLD = 0.001  # mAP counts even the faintest detections


def _predictions(model: Model, pictures: Iterable[Path]) -> Iterator[tuple[Size, Result]]:
    for path in track(pictures, "Evaluating"):
        frame = read_image(path)
        yield frame.size, model.predict(frame, MAP_THRESHOLD)


def _evaluator() -> Any:
    try:
        import faster_coco_eval
    except ImportError:
        raise MissingExtraError("mAP needs the `eval` extra: install visoc[eval]") from None
    return faster_coco_eval


def mean_average_precision(
    truths: Iterable[Sequence[Truth]], predictions: Iterable[tuple[Size, Result]]
) -> dict[str, float]:
    """COCO's measures, from 0 to 1."""
    library = _evaluator()
    images, found = [], []
    expected: list[dict[str, Any]] = []
    for image, (boxes, (size, result)) in enumerate(zip(truths, predictions, strict=True), 1):
        images.append({"id": image, "width": size[0], "height": size[1]})
        for truth in boxes:
            box = [value * size[k % 2] if truth.relative else value for k, value in enumerate(truth.box)]
            area = truth.area or box[2] * box[3]
            expected.append(
                {"image_id": image, "category_id": truth.label, "bbox": box, "area": area, "iscrowd": int(truth.crowd)}
            )
        for (x1, y1, x2, y2), score, label in zip(
            result.boxes.tolist(), result.scores.tolist(), result.classes.tolist(), strict=True
        ):
            found.append({"image_id": image, "category_id": label, "bbox": [x1, y1, x2 - x1, y2 - y1], "score": score})
    if not found:
        return {"mAP50-95": 0.0, "mAP50": 0.0}
    categories = [{"id": label} for label in sorted({each["category_id"] for each in expected})]
    numbered = [each | {"id": number} for number, each in enumerate(expected, 1)]
    dataset = library.COCO({"images": images, "annotations": numbered, "categories": categories})
    evaluation = library.COCOeval_faster(dataset, dataset.loadRes(found), "bbox", print_function=lambda *_: None)
    evaluation.run()
    return {"mAP50-95": float(evaluation.stats[0]), "mAP50": float(evaluation.stats[1])}


def evaluate(model: Model, folder: Path, annotations: Path | None = None) -> dict[str, float]:
    """Top-1 and top-5 for a classifier, mAP for a detector, each from 0 to 1; and the number of pictures."""
    if model.recipe.head.kind == "raw":
        raise ModelError("accuracy needs a model that classifies or detects; name its preset")
    labels = model.decoder.labels.tolist() if model.decoder else list(model.recipe.labels)
    if not labels:
        raise ModelError("the model does not say which classes it has; name them with --labels")
    if model.recipe.head.kind == "classifier":
        classes = classified_pictures(folder, labels)
        hits = [
            result.classes == right
            for right, (_, result) in zip(classes.values(), _predictions(model, classes), strict=True)
        ]
        return {
            "pictures": len(hits),
            **{f"top-{k}": sum(bool(row[:k].any()) for row in hits) / len(hits) for k in (1, 5)},
        }
    if annotations and not annotations.is_dir():
        truths = coco_boxes(folder, annotations, labels)
    else:
        truths = yolo_boxes(folder, annotations, len(labels))
    return {"pictures": len(truths), **mean_average_precision(truths.values(), _predictions(model, truths))}
