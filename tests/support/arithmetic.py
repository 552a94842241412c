"""The engine's layers in NumPy, as docs/arithmetic.md defines them. These are the very bits."""

import numpy as np

from visoc.graph import layers

F = np.float32


def exp(x):
    power = x.clip(-80, 80) * F(1.4426950408889634)
    rest = power - np.rint(power)
    series = rest * F(0.0013216848752918599)
    for coefficient in (0.009666797339463601, 0.055508345649076585, 0.24022317585735894, 0.6931469373959276):
        series = (series + F(coefficient)) * rest
    return np.ldexp(series + F(1), np.rint(power).astype(int))


def sigmoid(x):
    return F(1) / (exp(-x) + F(1))


def silu(x, knee, floor, one):
    decay = (np.minimum(x, knee) - knee) ** 2 + floor
    with np.errstate(over="ignore"):
        for _ in range(5):
            decay = decay * decay
    return x / (decay + one)


def convolve(x, convolution, size):
    window, weights = convolution.window, convolution.weights.astype(np.int64)
    grouped = weights.reshape(convolution.groups, -1, *weights.shape[1:])
    total = np.zeros((*grouped.shape[:2], *size), np.int64)
    for ky, kx in np.ndindex(*window.size):
        rows = np.arange(size[0]) * window.stride[0] - window.pads[0] + ky * window.dilation[0]
        columns = np.arange(size[1]) * window.stride[1] - window.pads[1] + kx * window.dilation[1]
        inside = ((rows >= 0) & (rows < x.shape[1]))[:, None] & (columns >= 0) & (columns < x.shape[2])
        taps = x[:, rows % x.shape[1]][:, :, columns % x.shape[2]] * inside
        total += np.einsum("goi,giyx->goyx", grouped[..., ky, kx], taps.reshape(convolution.groups, -1, *size))
    return total.reshape(-1, *size)


def _blend(x, positions):
    """Along the last axis."""
    first = positions.astype(int)
    left, right = x[..., first], x[..., np.minimum(first + 1, x.shape[-1] - 1)]
    return left + (right - left) * (positions - first).astype(F)


def operate(operation, x, shape):
    if isinstance(operation, layers.Convolution):
        return convolve(x, operation, shape[1:])
    if isinstance(operation, layers.Phases):
        out = np.zeros(shape, np.int64)
        for (top, left), convolution in operation.phases.items():
            part = out[:, top :: operation.stride[0], left :: operation.stride[1]]
            part[...] = convolve(x, convolution, part.shape[1:])
        return out
    if isinstance(operation, layers.Maximum):
        return x[:, operation.rows].max(2)[:, :, operation.columns].max(3)
    if isinstance(operation, layers.Average):
        sums = [[x[:, y1:y2, x1:x2].sum((1, 2)) for x1, x2 in operation.columns] for y1, y2 in operation.rows]
        return np.moveaxis(sums, 2, 0).astype(F) * (operation.row_shares[:, None] * operation.column_shares)
    if isinstance(operation, layers.Blend):
        return _blend(_blend(x.astype(F), operation.columns).swapaxes(1, 2), operation.rows).swapaxes(1, 2)
    return x


def _step(x, kind, operand, a=None, b=None, c=None):
    return {
        "affine": lambda: x * a + b,
        "scale": lambda: x * a,
        "clamp": lambda: x.clip(a, b),
        "leaky": lambda: np.where(x < 0, x * a, x),
        "silu": lambda: silu(x, a, b, c),
        "sigmoid": lambda: sigmoid(x),
        "hardswish": lambda: x * (x * F(1 / 6) + F(0.5)).clip(0, 1),
        "add": lambda: x + operand * a,
        "multiply": lambda: x * (operand * a),
    }[kind]()


def run_layers(matches, inputs, outputs):
    """The float outputs of matched layers, for one item's named inputs."""
    centred = {}

    def read(view):
        return np.stack([centred[tensor][channel] for tensor, channel in view.channels])

    for tensor, task in matches.makers.items():
        if isinstance(task, layers.Import):
            gain = F(1) if task.gain is None else task.gain.astype(F)[:, None, None]
            steps = np.nan_to_num(inputs[task.name].reshape(tensor.shape) * gain / F(tensor.scale))
            value = steps.clip(tensor.low - tensor.zero, tensor.high - tensor.zero)
        else:
            value = operate(task.operation, read(task.input), tensor.shape).astype(F)
            for step in task.steps:
                operand = read(step.operand).astype(F) if step.operand else None
                value = _step(value, step.kind, operand, *(constant[:, None, None] for constant in step.constants))
        assert value.dtype == F
        centred[tensor] = np.rint(value).astype(np.int64)
    views = [matches.views[name] for name in outputs]
    return [read(view).astype(F) * view.gain.astype(F)[:, None, None] for view in views]
