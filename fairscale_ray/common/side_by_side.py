"""Work in threads: NumPy and Numba on several cores, or reading ahead."""

import contextvars
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

_MOST_THREADS = 8  # beyond this they mostly wait for the interpreter


def side_by_side[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item], waits: bool = False
) -> list[Result]:
    """As `map`, in threads that keep the caller's `np.errstate`. Work that `waits` for storage needs no cores."""
    with ThreadPoolExecutor(_MOST_THREADS if waits else min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        running = [pool.submit(contextvars.copy_context().run, work, item) for item in items]
        try:
            return [each.result() for each in running]
        finally:
            pool.shutdown(cancel_futures=True)


def in_order[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Iterator[Result]:
    """As `map`, in threads that run only a little ahead of the caller."""
    with ThreadPoolExecutor(threads) as pool:
        coming: deque[Future[Result]] = deque()
        for item in items:
            coming.append(pool.submit(work, item))
            if len(coming) > threads:
                yield coming.popleft().result()
        yield from (future.result() for future in coming)


def ahead[Item](items: Iterator[Item], depth: int) -> Generator[Item]:
    """The same items, which a thread draws up to `depth` before they are asked for. None may be None."""
    pool = ThreadPoolExecutor(1)

    def draw() -> Item | None:
        return next(items, None)

    try:
        coming = deque(pool.submit(draw) for _ in range(depth))
        while (item := coming.popleft().result()) is not None:
            coming.append(pool.submit(draw))
            yield item
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
