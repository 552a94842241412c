"""Accuracy of each quantiser's default result. Each calibrates on one fold of four and is scored on the others."""

import numpy as np
from peers import SUBJECTS, openvino_runner
from tables import show

import visoc
from visoc.compiler.agreement import DetectionTally, overlaps
from visoc.tools.datasets import yolo_boxes
from visoc.tools.evaluate import MAP_THRESHOLD, mean_average_precision
from visoc.tools.rivals import onnxruntime_runner

DEFAULT_MODELS = ["yolov8n", "yolov5n", "yolox-nano", "resnet18", "mobilenetv2", "mobilenetv3", "yunet", "ultraface"]
RESAMPLES = 300


def predictor(subject, original, maker, fold):
    if maker == "visoc":
        return visoc.load(subject.file(maker, fold)).predict
    path = subject.file(maker, fold, body=True)
    run = openvino_runner(path, 2) if maker == "nncf" else onnxruntime_runner(path, 2, exact=True)

    def predict(frame, threshold):
        tensor, placement = original.preprocess(frame)
        last = dict(zip(original.recipe.head.tensors, run(tensor), strict=True))
        return original.decoder.decode_floats(last, threshold, placement)

    return predict


class WeightedMap:
    """COCO's mAP for any weighting of the pictures: the evaluator itself is too slow to resample."""

    def __init__(self, pictures, truths, sizes, results):
        rows, self.objects = [], [(k, truth.label) for k in pictures for truth in truths[k]]
        for k, result in zip(pictures, results, strict=True):
            boxes = np.reshape([truth.box for truth in truths[k]], (-1, 4)) * (sizes[k] * 2)
            boxes[:, 2:] += boxes[:, :2]
            iou = overlaps(result.boxes, boxes) * (result.classes[:, None] == [truth.label for truth in truths[k]])
            hits, free = np.zeros((len(result), 10)), np.ones((10, len(boxes)))
            for row in np.flatnonzero((iou >= 0.5).any(1)):
                best = (iou[row] * free).argmax(1)
                hits[row] = (iou[row] * free).max(1) >= np.linspace(0.5, 0.95, 10)
                free[np.arange(10), best] *= 1 - hits[row]
            rows.append(np.column_stack([np.full(len(result), k), result.classes, result.scores, hits]))
        table = np.vstack(rows)
        table = table[np.argsort(-table[:, 2], kind="stable")]
        self.by_class = {label: table[table[:, 1] == label] for _, label in set(self.objects)}

    def __call__(self, weights):
        counts, precisions = (
            np.bincount([label for _, label in self.objects], [weights[k] for k, _ in self.objects]),
            [],
        )
        for label in np.flatnonzero(counts):
            weight = weights[self.by_class[label][:, 0].astype(int), None]
            found = np.cumsum(self.by_class[label][:, 3:] * weight, 0)
            best = np.maximum.accumulate((found / np.maximum(np.cumsum(weight, 0), 1))[::-1])[::-1]
            precisions.append((np.diff(found, axis=0, prepend=0) * best).sum(0).mean() / counts[label])
        return np.mean(precisions)


def interval(difference, count):
    """Paired: both sides of the difference see the same resampled pictures."""
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLES)
    return "{:+.1f} to {:+.1f}".format(*100 * np.quantile([difference(weights) for weights in draws], [0.025, 0.975]))


def compare(subject):
    original, paths = subject.load_float(), subject.pictures
    frames, kind = [visoc.read_image(path) for path in paths], original.recipe.head.kind
    threshold = MAP_THRESHOLD if kind.startswith("yolo") else 0.25
    scored = [k for fold in range(4) for k in range(len(paths)) if k % 4 != fold]
    by_picture = [original.predict(frame, threshold) for frame in frames]
    expected, sizes = [by_picture[k] for k in scored], [frame.size for frame in frames]
    for maker in ("visoc", "onnxruntime", "nncf"):
        found = []
        for fold in range(4):
            predict = predictor(subject, original, maker, fold)
            found += [predict(frame, threshold) for k, frame in enumerate(frames) if k % 4 != fold]
        scores = ["", "", "", ""]
        if kind == "classifier":
            right = np.array([int(paths[k].name.split("_")[0]) for k in scored])
            before, after = (np.array([result.classes[0] for result in results]) for results in (expected, found))
            change = (after == right) * 1.0 - (before == right)
            values = (before == right).mean(), (after == right).mean()
            spread = interval(lambda weights, change=change: np.average(change, weights=weights[scored]), len(paths))
            agreement = f"top-1 agrees on {(before == after).mean():.1%}"
        else:
            tally = DetectionTally()
            for pair in zip(expected, found, strict=True):
                tally.add(*pair)
            agreement = f"{tally.kept / tally.confident:.1%} of {tally.confident} kept, {tally.added} added"
        if kind.startswith("yolo"):
            labelled = yolo_boxes(paths[0].parent, None, 80)
            truths = [labelled[path] for path in paths]
            values = [
                mean_average_precision(
                    [truths[k] for k in scored], zip([sizes[k] for k in scored], results, strict=True)
                )["mAP50-95"]
                for results in (expected, found)
            ]
            maps = [WeightedMap(scored, truths, sizes, results) for results in (expected, found)]
            spread = interval(lambda weights, maps=maps: maps[1](weights) - maps[0](weights), len(paths))
        if kind == "classifier" or kind.startswith("yolo"):
            scores = [
                f"{100 * values[0]:.1f}",
                f"{100 * values[1]:.1f}",
                f"{100 * (values[1] - values[0]):+.1f}",
                spread,
            ]
        yield subject.name, maker, *scores, agreement, share_in_8_bits(subject) if maker == "visoc" else ""


def share_in_8_bits(subject):
    """Of the multiply-adds, in the worst fold."""
    plans = [visoc.load(subject.file("visoc", fold)).network.plan.info for fold in range(4)]
    total = max(sum(row.multiply_adds for row in rows) for rows in plans)
    return f"{min(sum(row.multiply_adds for row in rows if row.bits == 8) for rows in plans) / total:.1%}"


def main(options):
    rows = [row for name in options.models or DEFAULT_MODELS for row in compare(SUBJECTS[name])]
    show("mAP or top-1", ["model", "quantiser", "float", "int8", "change", "95% interval", "agreement", "8 bits"], rows)
