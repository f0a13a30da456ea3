"""Operations on descriptors in Linux. `windows.py` has those that both systems need."""

import ctypes
import fcntl
import glob
import os
import select
import socket
import stat
import subprocess
import sys
import termios
from collections.abc import Sequence
from contextlib import suppress
from typing import BinaryIO

assert sys.platform != "win32"

_PEEK_SIZE = 64 << 10
_WINDOW_SIZE = bytes(8)  # A `struct winsize`.
_SPLICE_F_NONBLOCK = 2

_tee = ctypes.CDLL(None, use_errno=True).tee
_tee.argtypes = [ctypes.c_int, ctypes.c_int, ctypes.c_size_t, ctypes.c_uint]
_tee.restype = ctypes.c_ssize_t


def wait(
    readable: Sequence[int] = (),
    *,
    writable: Sequence[int] = (),
    broken: Sequence[int] = (),
    timeout: float | None = None,
) -> set[int]:
    """Wait until a descriptor is in the state that it is listed under, and return all that are.

    One whose other end is closed is in every state.
    """
    poll = select.poll()
    for descriptor in readable:
        poll.register(descriptor, select.POLLIN)
    for descriptor in writable:
        poll.register(descriptor, select.POLLOUT)
    for descriptor in broken:
        poll.register(descriptor, 0)
    if timeout is not None:
        timeout *= 1000
    return set(dict(poll.poll(timeout)))


def count_unread(descriptor: int) -> int:
    """Return the number of bytes that wait in a pipe or a terminal."""
    answer = fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4))
    return int.from_bytes(answer, sys.byteorder)


def peek(descriptor: int) -> bytes | None:
    """Return the next bytes of a pipe or a socket without consuming them, or None if it is idle.

    At the end of the input, the result is empty.
    """
    try:
        if stat.S_ISSOCK(os.fstat(descriptor).st_mode):
            return _peek_socket(descriptor)
        return _peek_pipe(descriptor)
    except BlockingIOError:
        return None


def _peek_socket(descriptor: int) -> bytes:
    """Return a stream socket's next bytes. Raise `BlockingIOError` if it is idle."""
    with socket.socket(fileno=os.dup(descriptor)) as connection:
        if connection.type != socket.SOCK_STREAM:
            raise OSError("a pipe cannot keep the boundaries of messages")
        return connection.recv(_PEEK_SIZE, socket.MSG_PEEK | socket.MSG_DONTWAIT)


def _peek_pipe(descriptor: int) -> bytes:
    """Return a pipe's next bytes, as `tee` copies them. Raise `BlockingIOError` if it is idle."""
    reader, writer = os.pipe()
    try:
        size = _tee(descriptor, writer, _PEEK_SIZE, _SPLICE_F_NONBLOCK)
        if size < 0:
            number = ctypes.get_errno()
            raise OSError(number, os.strerror(number))
        return os.read(reader, size)
    finally:
        os.close(reader)
        os.close(writer)


def is_appending(descriptor: int) -> bool:
    """Say whether a descriptor was opened as by `>>`."""
    return bool(fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_APPEND)


def reopen_for_reading(descriptor: int) -> BinaryIO:
    """Open a descriptor's file again, with an offset of its own."""
    return open(f"/proc/self/fd/{descriptor}", "rb")


def find_writer_pids(descriptor: int) -> set[str]:
    """Return the pids of the processes whose standard output is a descriptor's file."""
    status = os.fstat(descriptor)
    try:
        name = os.readlink(f"/proc/self/fd/{descriptor}")
    except OSError:
        return set()
    pids = set()
    for link in glob.glob("/proc/[0-9]*/fd/1"):
        with suppress(OSError):
            # The names are compared first, since `stat` hangs on another's dead network disk.
            if os.readlink(link) == name and os.path.samestat(os.stat(link), status):
                pids.add(link.split("/")[2])
    return pids


def open_channel(sink: int | None) -> tuple[int, int]:
    """Return the reading and writing ends of a pipe, or of a pseudo-terminal if `sink` is one."""
    if sink is None or not os.isatty(sink):
        return os.pipe()
    try:
        reader, writer = os.openpty()
    except OSError:  # Some containers have no `/dev/pts`.
        return os.pipe()
    # Nobody types into it. A pager that cannot open it for reading asks `/dev/tty` for its keys.
    with suppress(OSError):
        os.fchmod(writer, stat.S_IWUSR)
    modes = termios.tcgetattr(writer)
    modes[1] &= ~termios.OPOST  # The real terminal does the processing.
    termios.tcsetattr(writer, termios.TCSANOW, modes)
    copy_window_size(sink, writer)
    return reader, writer


def copy_window_size(source: int, destination: int) -> bool:
    """Give one terminal the size of another, and say whether that changed it."""
    try:
        size = fcntl.ioctl(source, termios.TIOCGWINSZ, _WINDOW_SIZE)
        old_size = fcntl.ioctl(destination, termios.TIOCGWINSZ, _WINDOW_SIZE)
        fcntl.ioctl(destination, termios.TIOCSWINSZ, size)
    except OSError:
        return False
    return size != old_size


def start_copier(source: int, sink: int) -> "subprocess.Popen[bytes]":
    """Start a process that copies `source` to `sink`, and outlives libshim."""
    return subprocess.Popen(
        ["cat"],
        env={"PATH": os.pathsep.join([os.defpath, *os.get_exec_path()])},
        cwd="/",
        stdin=source,
        stdout=sink,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
