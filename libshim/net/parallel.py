"""Runs look-ups side by side."""

import threading
from collections import deque
from collections.abc import Callable, Coroutine, Iterable
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar

WORKERS = 16

T = TypeVar("T")


def start_in_threads(jobs: Iterable[Callable[[], T]]) -> list[Future[T]]:
    """Run the jobs in daemon threads, at most `WORKERS` at once, and return their futures.

    An executor will not do: Python waits for its threads as it exits, so Ctrl-C would wait on a
    stall.
    """
    waiting = deque((job, Future[T]()) for job in jobs)
    futures = [future for _, future in waiting]

    def work() -> None:
        """Put each waiting job's result or error in its future, until none is left."""
        while True:
            try:
                job, future = waiting.popleft()
            except IndexError:
                return
            try:
                future.set_result(job())
            except BaseException as error:
                future.set_exception(error)

    for started_count in range(min(len(futures), WORKERS)):
        try:
            threading.Thread(target=work, daemon=True).start()
        except RuntimeError:  # The account's limit is reached, and fewer threads will do.
            if not started_count:
                raise
            break
    return futures


def run_coroutine(coroutine: Coroutine[Any, Any, T]) -> T:
    """Return a coroutine's result. It gets a thread, since a notebook's already has a loop."""
    import asyncio

    (future,) = start_in_threads([partial(asyncio.run, coroutine)])
    return future.result()
