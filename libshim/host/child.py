"""Runs code that may crash, hang or print without end, and keeps what it reported until then."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

ChildReport = tuple[str, ...]

# A child reports with a line that starts with this, and has tabs between its fields.
_REPORT_PREFIX = b"@libshim\t"
_LINE_LIMIT = 16 << 10
_OUTPUT_LIMIT = 256 << 10  # Bytes from the start of the output, and as many from its end.
_GRACE_SECONDS = 2.0


@dataclass(frozen=True)
class ChildResult:
    reports: tuple[ChildReport, ...]
    output: bytes  # Everything else that it printed.
    status: int | None  # None if it was stopped for taking too long.
    timeout: float

    @property
    def exit_description(self) -> str:
        """Completes the sentence "The process ..."."""
        if self.status is None:
            return f"did not answer in {self.timeout:g} s"
        return describe_exit_status(self.status)


def describe_exit_status(status: int) -> str:
    if status < 0:
        names = {number.value: number.name for number in signal.Signals}
        return f"was killed by {names.get(-status, f'signal {-status}')}"
    if status >= 0xC0000000:
        return f"crashed with Windows status {status:#x}"
    return f"exited with status {status}"


def run_child(
    command: Sequence[str | Path],
    variables: Mapping[str, str],
    cwd: Path,
    timeout: float,
    on_report: Callable[[ChildReport], None] | None = None,
) -> ChildResult:
    """Raises `OSError` if the command cannot be started."""
    process = subprocess.Popen(
        command,
        env=variables,
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    assert process.stdout
    listener = _OutputReader(process.stdout, on_report)
    listener.start()
    status = None
    try:
        with contextlib.suppress(subprocess.TimeoutExpired):
            status = process.wait(timeout)
    finally:
        _kill_process_tree(process, variables)
    listener.join(_GRACE_SECONDS)
    return ChildResult(tuple(listener.reports), listener.output(), status, timeout)


def _kill_process_tree(process: "subprocess.Popen[bytes]", variables: Mapping[str, str]) -> None:
    """Ends the child and whatever it started. One that is stuck in the driver cannot be killed,
    so no wait here is without a limit."""
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        if sys.platform != "win32":
            os.killpg(process.pid, signal.SIGKILL)
        elif process.poll() is None:
            taskkill = Path(variables.get("SYSTEMROOT", "C:/Windows"), "System32/taskkill.exe")
            command = [str(taskkill), "/F", "/T", "/PID", str(process.pid)]
            subprocess.run(command, capture_output=True, timeout=_GRACE_SECONDS, check=False)
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        process.kill()
        process.wait(_GRACE_SECONDS)


class _OutputReader(threading.Thread):
    def __init__(self, stream: IO[bytes], on_report: Callable[[ChildReport], None] | None) -> None:
        super().__init__(daemon=True)
        self.reports: list[ChildReport] = []
        self._stream = stream
        self._on_report = on_report
        self._head = bytearray()
        self._tail: deque[bytes] = deque()
        self._tail_size = 0

    def run(self) -> None:
        with self._stream:
            while line := self._stream.readline(_LINE_LIMIT):
                if line.startswith(_REPORT_PREFIX):
                    text = line.removeprefix(_REPORT_PREFIX).decode("utf-8", "replace")
                    self.reports.append(tuple(text.rstrip("\r\n").split("\t")))
                    if self._on_report:
                        self._on_report(self.reports[-1])
                else:
                    self._store_line(line)

    def output(self) -> bytes:
        return bytes(self._head) + b"".join(self._tail.copy())

    def _store_line(self, line: bytes) -> None:
        if len(self._head) < _OUTPUT_LIMIT:
            self._head += line
            return
        self._tail.append(line)
        self._tail_size += len(line)
        while self._tail_size > _OUTPUT_LIMIT:
            self._tail_size -= len(self._tail.popleft())
