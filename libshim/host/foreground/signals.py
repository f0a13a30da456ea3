"""Keeps libshim alive while the command runs, and notes who asked it to stop."""

import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

if sys.platform == "win32":
    _STOP_SIGNALS = [signal.SIGINT, signal.SIGBREAK]
    CAUGHT_SIGNALS = _STOP_SIGNALS
    _STATUS_CONTROL_C_EXIT = 0xC000013A
else:
    _STOP_SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT]
    CAUGHT_SIGNALS = [*_STOP_SIGNALS, signal.SIGUSR1, signal.SIGUSR2]


def can_set_handlers() -> bool:
    """Say whether this is the main thread, the only one in which Python sets handlers."""
    return threading.current_thread() is threading.main_thread()


@contextmanager
def handle_signals(
    numbers: Iterable[int], handler: Callable[[int, object], None]
) -> Iterator[None]:
    """Set a handler for the signals during the block.

    An ignored signal stays ignored, so that the command inherits that, as `nohup` intends.
    """
    with ExitStack() as stack:
        for number in numbers:
            earlier = signal.getsignal(number)  # None if it was set from C, and cannot be put back.
            if can_set_handlers() and earlier not in (signal.SIG_IGN, None):
                signal.signal(number, handler)
                stack.callback(signal.signal, number, earlier)
        yield


@contextmanager
def record_signals() -> Iterator[list[int]]:
    """Yield a list that collects the signals which would otherwise end libshim."""
    received: list[int] = []
    with handle_signals(CAUGHT_SIGNALS, lambda number, frame: received.append(number)):
        yield received


def find_stop_signal(received: Sequence[int], status: int) -> int | None:
    """Return the signal that asked libshim to stop, or else the one that stopped the command."""
    for number in received:
        if number in _STOP_SIGNALS:
            return number
    if sys.platform == "win32":
        if status == _STATUS_CONTROL_C_EXIT:
            return signal.SIGINT
    else:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if status in (-number, 128 + number):
                return number
    return None
