"""File operations that are safe under any umask, on NFS, on Windows, and when killed half way."""

import errno
import os
import shutil
import stat
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from libshim.host.disk import remove, set_mode, unique_path
from libshim.model.errors import LibshimError, describe_os_error
from libshim.model.formatting import format_size

_KEEP_FILENAME = ".keep"
_OTHER_STORE_HINT = "set `LIBSHIM_STORE` to a folder"
_DISK_FULL_HINT = (
    f"free some space (`libshim store prune` may help), or {_OTHER_STORE_HINT} on a larger disk."
)


def current_uid() -> int:
    if sys.platform == "win32":
        return 0
    return os.geteuid()


def list_folder(folder: Path) -> list[Path]:
    try:
        return [folder / name for name in sorted(os.listdir(folder)) if name != _KEEP_FILENAME]
    except (FileNotFoundError, NotADirectoryError):
        return []


def make_folder(folder: Path) -> None:
    """As open as its parent from its first moment, so that a group's other members can use it."""
    if folder.is_dir():
        return
    draft = unique_path(folder.parent)
    draft.mkdir()
    try:
        (
            draft / _KEEP_FILENAME
        ).touch()  # A rename would replace an empty folder that is already in use.
        set_mode(draft, stat.S_IMODE(folder.parent.stat().st_mode))
        draft.rename(folder)
    except OSError:
        remove(draft)
        if not folder.is_dir():
            raise


def bytes_freed_by(path: Path) -> int:
    """A file that also has a name elsewhere frees nothing."""
    found = []
    with suppress(OSError):
        for file in path.rglob("*") if path.is_dir() and not path.is_symlink() else [path]:
            found.append(file.lstat())
    names = Counter(status.st_ino for status in found)
    files = {status.st_ino: status for status in found if stat.S_ISREG(status.st_mode)}
    return sum(file.st_size for inode, file in files.items() if file.st_nlink <= names[inode])


def require_space(store: Path, size: int) -> None:
    usage = shutil.disk_usage(store)
    if usage.total and usage.free < size:  # Some FUSE mounts report no size at all.
        raise LibshimError(
            "disk-full",
            f"there is not enough room in the store, `{store}`",
            cause=f"it needs at least {format_size(size)} more, and {format_size(usage.free)} are free",
            hint=_DISK_FULL_HINT,
        )


def is_disk_full_error(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def translate_os_errors(store: Path) -> Iterator[None]:
    """Turns the system's failures into ours."""
    try:
        yield
    except OSError as error:
        if is_disk_full_error(error):
            message = f"there is not enough room in the store, `{store}`"
            cause = error.strerror
            raise LibshimError("disk-full", message, cause=cause, hint=_DISK_FULL_HINT) from None
        raise LibshimError(
            "store-unusable",
            f"cannot use the store, `{store}`",
            cause=describe_os_error(error),
            hint=f"ask its owner for access, or {_OTHER_STORE_HINT} of your own elsewhere.",
        ) from None
