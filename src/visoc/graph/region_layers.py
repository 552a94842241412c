"""The layers of two-stage detectors that ONNX has no operator for. They are registered like users' own."""

from typing import Any

import numpy as np

from visoc.base.arrays import Array
from visoc.graph.custom import Dimensions, register_layer


def _suppress(boxes: Array, iou: float, most: int) -> list[int]:
    """Greedy, on boxes that are best first and whose corners are inclusive."""
    x1, y1, x2, y2 = np.ascontiguousarray(boxes.T)
    areas, alive, kept = (x2 - x1 + 1) * (y2 - y1 + 1), np.ones(len(boxes), bool), list[int]()
    while len(kept) < most and alive.any():
        kept.append(best := int(alive.argmax()))
        across = np.maximum(np.minimum(x2, x2[best]) - np.maximum(x1, x1[best]) + 1, 0)
        shared = across * np.maximum(np.minimum(y2, y2[best]) - np.maximum(y1, y1[best]) + 1, 0)
        alive &= shared <= (areas + areas[best] - shared) * iou
        alive[best] = False
    return kept


def _proposal(inputs: list[Array], given: dict[str, Any], _: object) -> list[Array]:
    """Rows of (0, x1, y1, x2, y2), and their scores, best first. Rows that are left over are zero."""
    scores, offsets, (height, width, zoom) = inputs[0][0], inputs[1][0], [*inputs[2].ravel().tolist(), 1][:3]
    anchors = np.array(given["anchors"], np.float32).reshape(-1, 4)
    cells = np.indices(scores.shape[1:], np.float32)[::-1].reshape(2, -1).T[:, None] * given["stride"]
    sides = anchors[:, 2:] - anchors[:, :2] + 1
    offsets = offsets.reshape(len(anchors), 4, -1).transpose(2, 0, 1)
    centres = cells + anchors[:, :2] + sides / 2 + offsets[..., :2] * sides
    halves = np.exp(np.minimum(offsets[..., 2:], 20)) * sides / 2
    far = np.array([width - 1, height - 1] * 2, np.float32)
    boxes = np.concatenate([centres - halves, centres + halves], 2).reshape(-1, 4).clip(0, far)
    scores = scores[len(anchors) :].transpose(1, 2, 0).ravel()
    large = np.flatnonzero((boxes[:, 2:] - boxes[:, :2] + 1).min(1) >= given["min_size"] * zoom)
    order = large[np.argsort(-scores[large], kind="stable")][: given["candidates"] if given["candidates"] > 0 else None]
    kept = order[_suppress(boxes[order], given["iou"], given["count"])]
    regions, found = np.zeros((given["count"], 5), np.float32), np.zeros((given["count"], 1), np.float32)
    regions[: len(kept), 1:], found[: len(kept), 0] = boxes[kept], scores[kept]
    return [regions, found]


def _psroi_pooling(inputs: list[Array], given: dict[str, Any], _: object) -> Array:
    """R-FCN's: each bin of a region is the mean of a channel of its own. Running sums make that four look-ups."""
    (batch, _, height, width), regions, bins = inputs[0].shape, np.nan_to_num(inputs[1]), given["group_size"]
    maps = inputs[0].reshape(batch, -1, bins, bins, height, width).transpose(0, 2, 3, 4, 5, 1)
    sums = np.zeros((batch, bins, bins, height + 1, width + 1, maps.shape[-1]))
    sums[:, :, :, 1:, 1:] = maps.cumsum(3, float).cumsum(4)
    rounded = np.trunc(regions[:, 1:] + np.copysign(np.float32(0.5), regions[:, 1:]))
    low, high = rounded[:, :2] * given["spatial_scale"], (rounded[:, 2:] + 1) * given["spatial_scale"]
    edges = np.arange(bins + 1, dtype=np.float32) * (np.maximum(high - low, 0.1) / bins)[..., None] + low[..., None]
    starts, ends = (
        each.clip(0, [[width], [height]]).astype(int) for each in (np.floor(edges[..., :-1]), np.ceil(edges[..., 1:]))
    )
    x1, x2, y1, y2 = starts[:, 0, None], ends[:, 0, None], starts[:, 1, :, None], ends[:, 1, :, None]
    own = regions[:, 0, None, None].clip(0, batch - 1).astype(int), *np.indices((bins, bins))
    totals = sums[*own, y2, x2] - sums[*own, y1, x2] - sums[*own, y2, x1] + sums[*own, y1, x1]
    return np.asarray(totals / np.maximum((x2 - x1) * (y2 - y1), 1)[..., None]).transpose(0, 3, 1, 2)


def _psroi_shapes(shapes: list[Dimensions], given: dict[str, Any]) -> list[Dimensions]:
    return [(shapes[1][0], given["output_dim"], given["group_size"], given["group_size"])]


register_layer("Proposal", _proposal, shapes=lambda _, given: [(given["count"], 5), (given["count"], 1)])
register_layer("PSROIPooling", _psroi_pooling, shapes=_psroi_shapes)
