"""Looks at places that may never answer, such as a network mount whose server is down."""

import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_with_timeout(
    job: Callable[[Item], Result], items: Iterable[Item], timeout: float
) -> dict[Item, Result]:
    """Return the result of `job` for each item, without the items on which it hangs.

    Those still unfinished are left out once nothing has happened for `timeout` seconds. A system
    call that hangs cannot be interrupted, so its thread is abandoned for a new one. An exception
    from `job` is raised here.
    """
    waiting = deque(dict.fromkeys(items))
    item_count = len(waiting)
    outcomes = queue.SimpleQueue[tuple[Item, Result] | Exception]()

    def work() -> None:
        """Run the job on waiting items until none is left."""
        while True:
            try:
                item = waiting.popleft()
            except IndexError:
                return
            try:
                outcomes.put((item, job(item)))
            except Exception as error:
                outcomes.put(error)

    results: dict[Item, Result] = {}
    last_activity = time.monotonic()
    threading.Thread(target=work, daemon=True).start()
    while len(results) < item_count:
        has_timed_out = not waiting and time.monotonic() - last_activity >= timeout
        if has_timed_out:
            break
        try:
            outcome = outcomes.get(timeout=timeout / 100)
        except queue.Empty:
            if waiting:
                threading.Thread(target=work, daemon=True).start()
                last_activity = time.monotonic()
            continue
        if isinstance(outcome, Exception):
            waiting.clear()
            raise outcome
        item, result = outcome
        results[item] = result
        last_activity = time.monotonic()
    return results
