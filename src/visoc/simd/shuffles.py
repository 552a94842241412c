"""Moving lanes among many registers. LLVM does this well for two registers, and one lane at a time for more."""

from collections.abc import Sequence

from visoc.simd.context import target
from visoc.simd.vector import Vec, concat


def _from_registers(registers: Sequence[Vec], picks: Sequence[tuple[int, int]]) -> Vec:
    """Each pick is a register and its lane."""
    lanes = len(picks)
    first, *others = sorted({register for register, _ in picks})
    result, held = registers[first], [lane if register == first else 0 for register, lane in picks]
    for other in others:
        result = result.take(
            (lanes + lane if r == other else at for at, (r, lane) in zip(held, picks, strict=True)), registers[other]
        )
        held = list(range(lanes))
    return result if others else result.take(held)


def rearrange(registers: Sequence[Vec], order: Sequence[int]) -> list[Vec]:
    """The listed lanes, counted through all `registers`, as registers of the same length."""
    lanes = registers[0].lanes
    run = min(lanes, target().window // registers[0].dtype.itemsize)
    pieces, results = [piece for register in registers for piece in register.split(run)], []
    for start in range(0, len(order), lanes):
        # A shuffle stays within a run, so the pieces that each run needs are first brought into it.
        runs = [order[at : at + run] for at in range(start, start + lanes, run)]
        needs = [sorted({lane // run for lane in wanted}) for wanted in runs]
        sources = [concat([pieces[need[min(k, len(need) - 1)]] for need in needs]) for k in range(max(map(len, needs)))]
        picks = [
            (need.index(lane // run), number * run + lane % run)
            for number, (wanted, need) in enumerate(zip(runs, needs, strict=True))
            for lane in wanted
        ]
        results.append(_from_registers(sources, picks))
    return results
