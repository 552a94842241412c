"""Working ahead of a consumer, on several threads."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from visoc.base.threads import thread_budget

T = TypeVar("T")
R = TypeVar("R")

_DEPTH = 6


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


def run_ahead(items: Generator[T]) -> Generator[T]:
    """The same items, made by another thread while the caller works on earlier ones."""
    pool = ThreadPoolExecutor(1, "visoc-ahead")
    try:
        waiting = deque(pool.submit(next, items, None) for _ in range(_DEPTH))
        while (item := waiting.popleft().result()) is not None:
            waiting.append(pool.submit(next, items, None))
            yield item
    finally:
        pool.shutdown(cancel_futures=True)
        items.close()
