"""From one layer to the kernels that run it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from visoc.engine.buffers import Buffers, fills_planes
from visoc.engine.depthwise import plan_depthwise
from visoc.engine.direct import direct_cycles, plan_direct
from visoc.engine.epilogue import plan_epilogue
from visoc.engine.sampling import plan_sampling
from visoc.engine.steps import Work
from visoc.engine.winograd import plan_winograd, winograd_choices
from visoc.graph.attributes import Pair, Window
from visoc.graph.layers import Convolution, Decode, Export, Import, Layer, Phases, Step, Task, Tensor, View
from visoc.simd import Target


def _gather(view: View, name: str) -> tuple[Layer, View]:
    """A layer that copies a view's channels into whole planes, and the same view of that copy."""
    channels = view.shape[0]
    low, high = view.range
    size = 1 << 8 if high - low < 1 << 8 else 1 << 16
    tensor = Tensor(name, view.shape, 1.0, -low, 0, size - 1)
    one, zero = np.ones(channels, np.float32), np.zeros(channels, np.float32)
    steps = Step("affine", (one, zero)), Step("clamp", (one * low, one * (low + size - 1)))
    # One group for each channel: each tile of outputs then reads only the planes that it needs.
    copy = Convolution(np.ones((channels, 1, 1, 1), np.int8), Window((1, 1)), channels)
    return Layer(name, copy, view, steps, tensor), replace(tensor.view(), gain=view.gain)


def with_gathers(task: Task) -> list[Task]:
    """The task, after a copy of each view that it cannot read where it lies. Convolutions can read any."""
    tasks: list[Task] = []

    def whole(view: View) -> View:
        if fills_planes(view):
            return view
        layer, copy = _gather(view, f"{task.name}/gather")
        tasks.append(layer)
        return copy

    if isinstance(task, Import):
        return [task]
    if isinstance(task, Export):
        task = replace(task, input=whole(task.input))
    elif isinstance(task, Decode):
        task = replace(task, inputs=tuple(map(whole, task.inputs)))
    else:
        dense = task.convolutions and not task.convolutions[0].depthwise
        steps = tuple(replace(step, operand=whole(step.operand)) if step.operand else step for step in task.steps)
        task = replace(task, input=task.input if dense else whole(task.input), steps=steps)
    return [*tasks, task]


def _plan_convolution(
    layer: Layer, convolution: Convolution, stride: Pair, phase: Pair, buffers: Buffers, target: Target
) -> Work:
    view, weights = layer.input, convolution.weights
    zeros = np.array([buffers[tensor].zero for tensor, _ in view.channels]).reshape(convolution.groups, 1, -1)
    totals = weights.sum((2, 3), dtype=np.int64).reshape(convolution.groups, -1, weights.shape[1])
    epilogue, records = plan_epilogue(layer, buffers, -(totals * zeros).sum(2).ravel(), stride, phase)
    if convolution.depthwise and fills_planes(view):
        return plan_depthwise(convolution, buffers.planes(view), epilogue, records, target)
    choices = winograd_choices(convolution, view, epilogue, buffers, target)
    best = min(choices, key=lambda kernel: kernel.cycles(target), default=None)
    if best and best.cycles(target) < direct_cycles(convolution, buffers[view.tensors[0]].grid, epilogue, target):
        return plan_winograd(best, convolution, view, records, buffers, target)
    return plan_direct(convolution, view, epilogue, records, buffers, target)


def plan_layer(layer: Layer, buffers: Buffers, target: Target) -> Iterator[Work]:
    operation = layer.operation
    if isinstance(operation, Convolution):
        yield _plan_convolution(layer, operation, (1, 1), (0, 0), buffers, target)
    elif isinstance(operation, Phases):
        for phase, convolution in operation.phases.items():
            if phase[0] < layer.output.shape[1] and phase[1] < layer.output.shape[2]:
                yield _plan_convolution(layer, convolution, operation.stride, phase, buffers, target)
    else:
        yield plan_sampling(layer, buffers, target)
