"""Where a model's time goes, and how near each layer is to what the core can do."""

import math
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from visoc.base.arrays import Array, DType, address
from visoc.base.errors import ArgumentError
from visoc.engine.costs import dot_depth
from visoc.engine.plan import Stage
from visoc.runtime.model import Model
from visoc.runtime.tracing import Trace
from visoc.simd import Pointer, Target, Var, Vec, dot, i8, i16, i32, in_order, link, loop, target

_PEAK_SUMS, _PEAK_TURNS = 10, 20_000


@dataclass(frozen=True)
class _Peak:
    """Nothing but dot products between registers."""

    dtype: DType

    def emit(self, memory: Pointer, turns: Vec) -> None:
        lanes = target().lanes
        size = lanes * dot_depth(target(), self.dtype)
        sums = [Var(memory.view(i32).load(k * lanes, lanes)) for k in range(_PEAK_SUMS)]
        for turn in loop(turns):
            # Operands that change with the turn, so that no product can be hoisted or shared.
            values = [memory.view(self.dtype).load(((turn & 7) + k) * size, size) for k in range(_PEAK_SUMS // 2)]
            weights = [
                memory.view(i16 if self.dtype == i16 else i8).load(((turn & 7) + k + 1) * size, size) for k in range(2)
            ]
            for k, total in enumerate(sums):
                total.value = in_order(dot(total.value, values[k // 2], weights[k % 2]))
        for k, total in enumerate(sums):
            memory.view(i32)[k * lanes] = total.value


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def core_limit(on: Target, bits: int) -> float:
    """Multiply-adds a second that one core can do on inputs of `bits` bits."""
    dtype = np.dtype(on.byte_dot) if on.byte_dot and bits == 8 else i16
    memory = np.zeros(4096, np.uint8)
    size = on.lanes * dot_depth(on, dtype)
    run = partial(link(_Peak(dtype), on).call, address(memory) + -address(memory) % 64, _PEAK_TURNS)
    return _PEAK_SUMS * _PEAK_TURNS * size / min(_seconds(run) for _ in range(30))


@dataclass(frozen=True)
class LayerTime:
    """`share_of_limit` counts a direct convolution's products, so Winograd's forms can pass 1."""

    name: str
    tensor: str
    runs_on: str
    algorithm: str
    shape: str
    bits: int
    milliseconds: float
    multiply_adds: int = 0
    share_of_limit: float = 0
    weight_bytes: int = 0
    segment: int = 0

    @property
    def gmac_per_second(self) -> float:
        return self.multiply_adds / max(self.milliseconds, 1e-6) / 1e6


@dataclass(frozen=True)
class Profile:
    layers: list[LayerTime]
    target: str
    threads: int
    limit_gmac_per_second: float
    weight_bytes: int
    arena_bytes: int

    def totals(self) -> dict[str, str]:
        total, products = (
            sum(layer.milliseconds for layer in self.layers),
            [row for row in self.layers if row.multiply_adds],
        )
        facts = {"all layers": f"{total:.3f} ms on {self.threads} thread(s)"}
        places, segments = defaultdict[str, float](float), defaultdict[tuple[int, str], float](float)
        for layer in self.layers:
            places[layer.runs_on] += layer.milliseconds
            segments[layer.segment, layer.runs_on] += layer.milliseconds
        if len(places) > 1:
            facts |= {place: f"{spent:.3f} ms" for place, spent in places.items()}
        if len(segments) > 1:
            facts |= {f"segment {number}": f"{spent:.3f} ms, {place}" for (number, place), spent in segments.items()}
        if products:
            time = sum(layer.milliseconds for layer in products)
            rate, share = (
                sum(getattr(layer, name) * layer.milliseconds for layer in products) / time
                for name in ("gmac_per_second", "share_of_limit")
            )
            facts["convolutions"] = (
                f"{time:.3f} ms, {time / total:.0%} of the time; {rate:.0f} GMAC/s, {share:.0%} of the limit"
            )
            facts["limit"] = f"{self.limit_gmac_per_second:.0f} GMAC/s on 8-bit layers, for {self.target}"
            facts["memory"] = f"{self.weight_bytes} bytes of weights, {self.arena_bytes} of arena"
        return facts


def _noise(model: Model) -> dict[str, Array]:
    if not all(model.graph.shape(port.name) for port in model.inputs):
        raise ArgumentError("the size of the model's input is free; choose one with --size WxH")
    random = np.random.default_rng(0)
    return {port.name: random.random(model.graph.shape(port.name)).astype(port.dtype) for port in model.inputs}


def traced(model: Model, rounds: int = 5) -> Trace:
    run = partial(model.forward, *_noise(model).values())
    run()  # the first run pays for touching its memory
    with Trace() as trace:
        for _ in range(rounds):
            run()
    return trace


def profile(model: Model, rounds: int = 20) -> Profile:
    """Each layer's best time, run in its place among the others so that caches are as in real use."""
    network, plan = model.network, model.network.plan
    feeds = _noise(model)
    with network.workspaces() as spaces:
        schedule = network.schedule(network.outputs)
        tensors = network.run_in(spaces, feeds, schedule)  # this binds the arena's slots to arrays that live on here
        jobs: list[Callable[[], object]] = []
        for segment in schedule:
            if isinstance(segment, Stage) and plan:
                jobs += [partial(network.run_rows, spaces[0], range(row, row + 1)) for row in segment.rows]
            elif not isinstance(segment, Stage):
                jobs.append(partial(segment.run, tensors))
        best = np.min([[_seconds(job) for job in jobs] for _ in range(rounds)], 0)
        overhead = min(_seconds(partial(network.run_rows, spaces[0], range(0))) for _ in range(rounds)) if plan else 0

    limits = {bits: core_limit(plan.target, bits) * model.threads if plan else math.inf for bits in (8, 16)}
    layers, times = [], iter(best.tolist())
    for number, segment in enumerate(schedule):
        if not isinstance(segment, Stage):
            name = "float tail" if model.decoder and number >= network.body_length else segment.graph.nodes[0].label
            layers.append(
                LayerTime(
                    name,
                    "",
                    segment.runs_on,
                    f"{len(segment.graph.nodes)} nodes",
                    "",
                    32,
                    next(times) * 1e3,
                    segment=number,
                )
            )
            continue
        assert plan
        for row in (plan.info[k] for k in segment.rows):
            seconds, shape = max(next(times) - overhead, 1e-7), "x".join(map(str, row.output_shape))
            share = row.multiply_adds / seconds / limits[max(row.bits, 8)]
            layers.append(
                LayerTime(
                    row.name,
                    row.tensor,
                    "engine",
                    row.algorithm,
                    shape,
                    row.bits,
                    seconds * 1e3,
                    row.multiply_adds,
                    share,
                    row.weight_bytes,
                    number,
                )
            )
    if not plan:
        return Profile(layers, "none", model.threads, 0, 0, 0)
    return Profile(
        layers, plan.target.name, model.threads, limits[8] / 1e9, plan.weights.nbytes, plan.buffers.arena_bytes
    )
