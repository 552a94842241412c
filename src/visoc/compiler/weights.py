"""A layer's weights and bias as integers."""

from dataclasses import dataclass

import numpy as np

from visoc.base.arrays import Array
from visoc.compiler.rounding import round_with_feedback
from visoc.graph.attributes import window_of
from visoc.graph.ir import Graph, Node
from visoc.graph.quads import QUAD_LIMIT, largest_quads

_SUM_LIMIT = 0.999 * 2**31
_BIAS_LIMIT = 2.0**30  # leaves other runtimes room to add the sum in int32
_SMALLEST_SCALE = 1e-18  # times an activation's, still far from denormal


class Filters:
    """Any weighted layer as (groups, outputs of a group, inputs of a group, taps)."""

    def __init__(self, graph: Graph, node: Node, channels: int) -> None:
        weights, groups = graph.constants[node.inputs[1]], node.attributes.get("group", 1)
        self._shape, self.transposed = weights.shape, node.kind == "ConvTranspose"
        if self.transposed:
            self.values = weights.reshape(groups, channels // groups, weights.shape[1], -1).swapaxes(1, 2)
        else:
            self.values = weights.reshape(groups, len(weights) // groups, channels // groups, -1)
        self.bias = graph.constants.get(node.input(2), np.zeros(self.values.shape[:2])).reshape(self.values.shape[:2])
        # How often each tap meets the picture and not its padding.
        self.coverage = np.ones(self.values.shape[3])
        if self.transposed:
            self.coverage /= np.prod(node.attributes.get("strides", 1))
        elif node.kind == "Conv" and (window := window_of(graph, node)):
            before, after = graph.shape(node.inputs[0]), graph.shape(node.output)
            taps = [window.taps(axis, after[axis + 2]) for axis in (0, 1)]
            self.coverage = np.outer(
                *(((t >= 0) & (t < length)).mean(0) for t, length in zip(taps, before[2:], strict=True))
            ).ravel()

    def by_input(self, per_channel: Array) -> Array:
        """One number for each input channel, shaped to broadcast over `values`."""
        return per_channel.reshape(len(self.values), 1, -1, 1)

    def in_onnx_order(self, values: Array) -> Array:
        return (values.swapaxes(1, 2) if self.transposed else values).reshape(self._shape)


@dataclass(frozen=True)
class QuantisedWeights:
    integers: Array
    scales: Array
    bias: Array
    bias_scales: Array


def quantise_weights(
    filters: Filters, steps: Array, means: Array, scale: float, bits: int, largest_input: int, feedback: Array | None
) -> QuantisedWeights:
    """For inputs whose channels have these `steps` and `means`, and are stored equalised to the one `scale`."""
    equalised = filters.values * filters.by_input(steps / scale).astype(np.float32)
    size = abs(equalised)
    scales = size.max((2, 3)).astype(float) / ((1 << bits - 1) - 1)
    feedback = feedback if bits == 8 and largest_input < 1 << 8 else None
    # Pointwise layers have no Winograd form, so they are the ones worth the coarser steps that quads need.
    quads = feedback is not None and equalised.shape[3] == 1 and equalised.shape[2] >= 8
    if quads:
        scales = np.maximum(scales, largest_quads(equalised[0]) / QUAD_LIMIT)
    # Widen where the bias would overflow, or the sum on the worst input. Rounding can at most double a weight.
    count = equalised[0, 0].size
    room = _SUM_LIMIT / largest_input
    scales = np.maximum(scales, size.sum((2, 3), dtype=float) / max(room - count / 2, room / 2))
    scales = np.maximum(np.maximum(scales, abs(filters.bias) / scale / _BIAS_LIMIT), _SMALLEST_SCALE)
    if filters.transposed:  # its groups lie along one axis, and so share their scales
        scales = np.broadcast_to(scales.max(0), scales.shape)
    scales = scales.astype(np.float32)
    exact = equalised / scales[..., None, None]
    if feedback is None:
        integers = np.rint(exact)
    else:
        by_input = np.moveaxis(exact, 2, 0)
        rounded = round_with_feedback(by_input.reshape(len(steps), -1), feedback, steps / scale, quads)
        integers = np.moveaxis(rounded.reshape(by_input.shape), 0, 2)
    # The bias takes up the mean of what rounding the weights changed.
    error = (integers * scales[..., None, None] - equalised) @ filters.coverage.astype(np.float32)
    bias = filters.bias - (error * filters.by_input(means * scale / steps)[..., 0]).sum(2)
    bias_scales = scales * np.float32(scale)
    return QuantisedWeights(
        filters.in_onnx_order(integers.astype(f"int{bits}")),
        scales[0] if filters.transposed else scales.ravel(),
        np.rint(bias / bias_scales).clip(-2 * _BIAS_LIMIT, 2 * _BIAS_LIMIT - 1).astype(np.int32).ravel(),
        bias_scales.ravel(),
    )
