"""Working ahead of a consumer, on several threads."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from visoc.base.threads import thread_budget

T = TypeVar("T")
R = TypeVar("R")


def map_ahead(function: Callable[[T], R], items: Iterable[T], threads: int | None) -> Generator[R]:
    """Like `map`, in order, and never more than a few items ahead."""
    if (budget := thread_budget(threads)) == 1:
        yield from map(function, items)
        return
    pool, waiting = ThreadPoolExecutor(budget, "visoc-ahead"), deque[Future[R]]()
    try:
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) >= 2 * budget:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
