"""Running NumPy and Numba work on several cores."""

import contextvars
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

_MOST_THREADS = 8  # beyond this they mostly wait for the interpreter


def side_by_side[Item, Result](work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """As `map`, in threads that keep the caller's `np.errstate`."""
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        running = [pool.submit(contextvars.copy_context().run, work, item) for item in items]
        try:
            return [each.result() for each in running]
        finally:
            pool.shutdown(cancel_futures=True)
