"""Working memory, which all models of the process borrow from one pool: those that take turns share one arena."""

from contextlib import suppress

from visoc.engine.plan import Plan, Workspace

# Threads share this without a lock, which a fork could leave held: appending and removing are each atomic.
_idle: list[Workspace] = []


def borrow(plan: Plan, threads: int) -> Workspace:
    """The smallest idle workspace that fits, the warmest first; or else a new one, in the place of an idle one."""
    for space in sorted(_idle, key=lambda space: -space.arena.size)[::-1]:
        if space.fits(plan, threads):
            with suppress(ValueError):  # another thread was quicker
                _idle.remove(space)
                return space
    try:
        outgrown = _idle.pop()
    except IndexError:
        outgrown = None
    return plan.workspace(threads, outgrown)


def give_back(spaces: list[Workspace]) -> None:
    _idle.extend(spaces)


def free_idle() -> None:
    _idle.clear()
