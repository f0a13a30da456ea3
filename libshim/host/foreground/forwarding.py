"""Passes on to the command the signals that only libshim got.

A signal does not say whether it was sent to one process or to a whole group. So a witness process
stands in the group beside the command: what the witness got, the command got too.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial

from libshim.host.foreground import linux
from libshim.host.foreground.signals import CAUGHT_SIGNALS, can_set_handlers, handle_signals
from libshim.host.foreground.threads import run_in_thread

assert sys.platform != "win32"

_GRACE_SECONDS = 0.2  # `timeout`, Slurm and `pkill` signal one process after another.
_RESIZE_SIGNALS = [signal.SIGWINCH, signal.SIGCONT]  # A suspended job is not told of a new size.


class SignalForwarder(ExitStack):
    """A context manager that is entered before the command starts, and left after it ends.

    `resize` updates the command's terminals, and says whether their size changed.
    """

    def __init__(self, words: Sequence[str], resize: Callable[[], bool]) -> None:
        super().__init__()
        self._words = words
        self._resize = resize

    def __enter__(self) -> "SignalForwarder":
        """Begin to collect signals, and start the witness."""
        with ExitStack() as stack:
            # Python runs handlers only in the main thread, which goes on waiting for the command
            # if the kernel picks another. The wake-up descriptor is written by any thread.
            self._wakeup_reader, writer = os.pipe()
            stack.callback(os.close, self._wakeup_reader)
            stack.callback(os.close, writer)
            if can_set_handlers():
                os.set_blocking(writer, False)
                earlier = signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
                stack.callback(signal.set_wakeup_fd, earlier)
            stack.enter_context(handle_signals(_RESIZE_SIGNALS, lambda number, frame: None))
            self._witness = _SignalWitness(self._words)
            stack.callback(self._witness.close)
            self.push(stack.pop_all())
        return self

    def start(self, command: "subprocess.Popen[bytes]") -> None:
        """Begin to forward signals to the command."""
        for number in self._read_pending_signals():  # They came before the command was there.
            if number in CAUGHT_SIGNALS:
                _send_signal(command, number)
        self._witness.set_command_pid(command.pid)
        self.enter_context(run_in_thread(partial(self._forward, command)))

    def _read_pending_signals(self) -> list[int]:
        """Return the signals that libshim has got since the last call, without waiting."""
        return list(os.read(self._wakeup_reader, linux.count_unread(self._wakeup_reader)))

    def _forward(self, command: "subprocess.Popen[bytes]", stop: int) -> None:
        """Send the command each signal that did not reach it anyway, until `stop` is readable."""
        queue: list[int] = []
        while queue or stop not in linux.wait([self._wakeup_reader, stop]):
            queue += self._read_pending_signals()
            number = queue.pop(0)
            # The command hears of a resize when libshim does, and may have read the old size.
            if number in _RESIZE_SIGNALS and self._resize():
                _send_signal(command, signal.SIGWINCH)
            if number not in CAUGHT_SIGNALS:
                continue
            if linux.wait([stop], timeout=_GRACE_SECONDS):
                return
            if self._witness.has_received(number):
                # `timeout` signals libshim and then the group, which is one request.
                queue += self._read_pending_signals()
                queue = [other for other in queue if other != number]
                if _is_in_group(command):
                    continue
            _send_signal(command, number)


def _send_signal(command: "subprocess.Popen[bytes]", number: int) -> None:
    with suppress(OSError):  # It may have become another user's, as `sudo` does.
        command.send_signal(number)


def _is_in_group(command: "subprocess.Popen[bytes]") -> bool:
    """Say whether the command is still in libshim's process group, which `timeout` leaves."""
    try:
        return os.getpgid(command.pid) == os.getpgrp()
    except OSError:
        return False


class _SignalWitness:
    """The process that runs `witness.py`."""

    def __init__(self, words: Sequence[str]) -> None:
        # `pkill -f` must match it just when it matches the command. So its arguments hold the
        # command's words and no path of libshim's, and Python has to be told where its home is.
        variables = {
            "PYTHONHOME": f"{sys.base_prefix}:{sys.base_exec_prefix}",
            "LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", ""),
        }
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, CAUGHT_SIGNALS)
        try:
            self._process = subprocess.Popen(
                ["witness", "-BS", "witness.py", *words],
                executable=sys.executable,
                env=variables,
                cwd=os.path.dirname(__file__),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                bufsize=0,
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def set_command_pid(self, pid: int) -> None:
        """Name the process that the witness kills if libshim is killed."""
        self._send_number(pid)

    def has_received(self, number: int) -> bool:
        """Say whether the witness got the signal lately, and make it forget that."""
        self._send_number(number)
        assert self._process.stdout
        return self._process.stdout.read(1) == b"y"

    def _send_number(self, number: int) -> None:
        """Write a pid or a signal's number to the witness."""
        assert self._process.stdin
        with suppress(BrokenPipeError):  # With the witness gone, every signal is forwarded.
            self._process.stdin.write(number.to_bytes(4, "little"))

    def close(self) -> None:
        with self._process:
            self._process.kill()
