"""Tiny networks with random weights and the tails that each family's own exporter writes; and pictures for them."""

import numpy as np
from PIL import Image

import visoc
from support.graphs import Net

SIZE = 96, 64
ANCHORS = [[(10, 13), (16, 30), (33, 23)], [(30, 61), (62, 45), (59, 119)]]
PRIORS = [[10, 16], [32]]


def photo(seed, size=(120, 90)):
    """Smooth colour blobs with some grain."""
    random = np.random.default_rng(seed)
    smooth = Image.fromarray(random.integers(0, 256, (6, 8, 3), np.uint8)).resize(size, Image.BICUBIC)
    return (np.asarray(smooth) + random.normal(0, 6, (*size[::-1], 3))).clip(0, 255).astype(np.uint8)


def frames(count, first=0):
    return [visoc.Frame.from_array(photo(seed), "rgb24") for seed in range(first, first + count)]


def _levels(net, gain=1.0, shape=(1, 3, SIZE[1], SIZE[0])):
    """Maps of 16 channels at strides 8 and 16, each with its grid of (x, y)."""
    x = net.silu(net.conv(net.input(shape), 3, 8, 3, 2, gain=2 * gain))
    first, second = net("Split", net.silu(net.conv(x, 8, 16, 3, 2)), [8, 8], axis=1, outputs=2)
    added = net("Add", second, net.silu(net.conv(second, 8, 8, 3)))
    fine = net.silu(net.conv(net("Concat", first, second, added, axis=1), 24, 16, 3, 2))
    coarse = net.silu(net.conv(net("MaxPool", fine, kernel_shape=[2, 2], strides=[2, 2]), 16, 16, 3, group=16))
    larger = net(
        "Resize", coarse, "", [1.0, 1, 2, 2], coordinate_transformation_mode="asymmetric", nearest_mode="floor"
    )
    for x, stride in ((net.silu(net.conv(net("Concat", larger, fine, axis=1), 32, 16)), 8), (coarse, 16)):
        yield x, stride, np.indices((SIZE[1] // stride, SIZE[0] // stride))[::-1].astype(float)


def yolov8(classes=3, metadata=True, shape=(1, 3, SIZE[1], SIZE[0])):
    net, maps, centres, strides = Net(), [], [], []
    for x, stride, grid in _levels(net, shape=shape):
        scores, box = net.conv(x, 16, classes, gain=3, bias=-1), net.conv(x, 16, 64, gain=3)
        maps.append(net("Reshape", net("Concat", box, scores, axis=1), [1, 64 + classes, -1]))
        centres.append(grid.reshape(2, -1) + 0.5)
        strides += [float(stride)] * grid[0].size
    box, scores = net("Split", net("Concat", *maps, axis=2), [64, classes], axis=1, outputs=2)
    bins = net("Softmax", net("Transpose", net("Reshape", box, [1, 4, 16, -1]), perm=[0, 2, 1, 3]), axis=1)
    sides = net("Reshape", net("Conv", bins, np.arange(16.0).reshape(1, 16, 1, 1)), [1, 4, -1])
    low = net("Sub", np.hstack(centres)[None], net("Slice", sides, [0], [2], [1]))
    high = net("Add", np.hstack(centres)[None], net("Slice", sides, [2], [4], [1]))
    boxes = net("Mul", net("Concat", net("Div", net("Add", low, high), 2.0), net("Sub", high, low), axis=1), [strides])
    if metadata:
        net.metadata = {
            "task": "detect",
            "names": str({k: f"thing {k}" for k in range(classes)}),
            "imgsz": str([*SIZE[::-1]]),
        }
    return net.model(net("Concat", boxes, net("Sigmoid", scores), axis=1))


def yolov5(classes=13):
    net, tables = Net(), []
    for (x, stride, grid), anchors in zip(_levels(net), ANCHORS, strict=True):
        raw = net("Reshape", net.conv(x, 16, 3 * (5 + classes), gain=3), [1, 3, 5 + classes, *grid.shape[1:]])
        xy, wh, rest = net(
            "Split", net("Sigmoid", net("Transpose", raw, perm=[0, 1, 3, 4, 2])), [2, 2, 1 + classes], axis=4, outputs=3
        )
        xy = net("Mul", net("Add", net("Mul", xy, 2.0), grid.transpose(1, 2, 0) - 0.5), float(stride))
        wh = net("Mul", net("Pow", net("Mul", wh, 2.0), 2.0), np.reshape(anchors, (1, 3, 1, 1, 2)).astype(float))
        tables.append(net("Reshape", net("Concat", xy, wh, rest, axis=4), [1, -1, 5 + classes]))
    return net.model(net("Concat", *tables, axis=1))


def end_to_end(bins=16, suppressing=False, classes=3, rows=40):
    """YOLOv10's export, or with one bin YOLO26's: rows of corners, score and class. Or YOLOv8's with suppression."""
    net, boxes, scores = Net(), [], []
    for x, stride, grid in _levels(net):
        scores.append(_by_pixel(net, net("Sigmoid", net.conv(x, 16, classes, gain=3, bias=-1)), classes))
        sides = _by_pixel(net, net.conv(x, 16, 4 * bins, bias=2.0), bins)
        sides = net("ReduceSum", net("Mul", net("Softmax", sides), np.arange(16.0)), [2]) if bins > 1 else sides
        centres = np.tile(grid.reshape(2, -1).T + 0.5, 2)
        signed = net("Mul", net("Reshape", sides, [1, -1, 4]), [-1.0, -1, 1, 1])
        boxes.append(net("Mul", net("Add", signed, centres), float(stride)))
    boxes, scores = net("Concat", *boxes, axis=1), net("Concat", *scores, axis=1)
    if suppressing:
        best = net("Cast", net("Equal", scores, net("ReduceMax", scores, [2])), to=1)
        by_class = net("Transpose", net("Mul", scores, best), perm=[0, 2, 1])
        kept = net("NonMaxSuppression", boxes, by_class, [rows], [0.6], [0.1])
        label, cell = (net("Gather", kept, k, axis=1) for k in (1, 2))
        values = net("GatherND", by_class, kept)
    else:
        values, places = net("TopK", net("Reshape", scores, [-1]), [rows], outputs=2)
        label, cell = net("Mod", places, classes), net("Div", places, classes)
    columns = [net("Reshape", column, [1, -1, 1]) for column in (values, net("Cast", label, to=1))]
    net.metadata = {"task": "detect", "names": str({k: f"thing {k}" for k in range(classes)})}
    return net.model(net("Concat", net("Gather", boxes, cell, axis=1), *columns, axis=2))


def yolox(classes=4):
    net, maps = Net(), []
    for x, _, _ in _levels(net, 1 / 255):
        scores, box, objectness = (net.conv(x, 16, n, gain=gain) for n, gain in ((classes, 3), (4, 1), (1, 3)))
        joined = net("Concat", box, net("Sigmoid", objectness), net("Sigmoid", scores), axis=1)
        maps.append(net("Reshape", joined, [1, 5 + classes, -1]))
    return net.model(net("Transpose", net("Concat", *maps, axis=2), perm=[0, 2, 1]))


def _by_pixel(net, x, columns):
    return net("Reshape", net("Transpose", x, perm=[0, 2, 3, 1]), [1, -1, columns])


def yunet():
    net, outputs = Net(), []
    for x, _, _ in _levels(net, 1 / 255):
        tables = [_by_pixel(net, net.conv(x, 16, n, gain=3 if n == 1 else 1), n) for n in (1, 1, 4, 10)]
        outputs += [net("Sigmoid", tables[0]), net("Sigmoid", tables[1]), *tables[2:]]
    return net.model(*outputs)


def ultraface(classes=1):
    net, scores, offsets, priors = Net(), [], [], []
    for (x, stride, grid), sizes in zip(_levels(net, 0.5), PRIORS, strict=True):
        scores.append(_by_pixel(net, net.conv(x, 16, (classes + 1) * len(sizes), gain=3), classes + 1))
        offsets.append(_by_pixel(net, net.conv(x, 16, 4 * len(sizes)), 4))
        priors += [[*(cell + 0.5) * stride, size, size] for cell in grid.reshape(2, -1).T for size in sizes]
    centres, sizes = np.split(np.array(priors)[None] / np.tile(SIZE, 2), 2, axis=2)
    shifts, growth = net("Split", net("Concat", *offsets, axis=1), [2, 2], axis=2, outputs=2)
    centre = net("Add", net("Mul", net("Mul", shifts, 0.1), sizes), centres)
    half = net("Div", net("Mul", net("Exp", net("Mul", growth, 0.2)), sizes), 2.0)
    corners = net("Concat", net("Sub", centre, half), net("Add", centre, half), axis=2)
    return net.model(net("Softmax", net("Concat", *scores, axis=1), axis=2), corners)


def classifier(classes=21, softmax=True, batch=1):
    net = Net()
    x = net("Relu", net.conv(net.input([batch, 3, 32, 32]), 3, 16, 3, 2))
    y = net("HardSwish", net.conv(x, 16, 16, 3, group=16))
    gate = net("HardSigmoid", net.conv(net("Relu", net.conv(net("GlobalAveragePool", y), 16, 8)), 8, 16))
    x = net("Add", x, net.conv(net("Mul", y, gate), 16, 16))
    pooled = net("Flatten", net("AveragePool", x, kernel_shape=[8, 8], strides=[8, 8]))
    logits = net(
        "Add", net("MatMul", pooled, net.random.normal(0, 0.3, (64, classes))), net.random.normal(0, 1, classes)
    )
    return net.model(net("Softmax", logits) if softmax else logits)


DETECTORS = {"yolov8": yolov8, "yolov5": yolov5, "yolox": yolox, "yunet": yunet, "ultraface": ultraface}
