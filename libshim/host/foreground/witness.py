"""A script that tells libshim which signals its process group got. See `forwarding.py`.

It is born with those signals blocked. It reads the command's process ID, and then signal numbers,
to each of which it answers `y` or `n`. Its input ends only if libshim is killed.
"""

import os
import select
import signal
import sys
from contextlib import suppress

assert sys.platform != "win32"

# A signal that libshim never asks about is forgotten after two quiet periods. They are counted
# and not timed, since the whole job may be suspended between a signal and the question.
_QUIET_PERIOD = 1.0


def read_number() -> int:
    """Return the next number from libshim, or 0 at the end of the input."""
    return int.from_bytes(os.read(0, 4), "little")


def answer_questions() -> None:
    """Tell libshim whether each signal that it asks about came lately, until the input ends."""
    recent: set[int] = set()
    older: set[int] = set()
    while True:
        is_asked = select.select([0], [], [], _QUIET_PERIOD)[0]
        for pending in signal.sigpending():
            recent.add(signal.sigwait([pending]))
        if not is_asked:
            older = recent
            recent = set()
            continue
        number = read_number()
        if not number:
            return
        if number in recent | older:
            os.write(1, b"y")
        else:
            os.write(1, b"n")
        recent.discard(number)
        older.discard(number)


def main() -> None:
    """Answer libshim's questions, and kill the command if libshim is killed."""
    command = read_number()
    if not command:
        return
    with suppress(BrokenPipeError):  # libshim may be killed while it waits for an answer.
        answer_questions()
    os.kill(command, signal.SIGKILL)


if __name__ == "__main__":
    main()
