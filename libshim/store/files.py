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
    """Return the effective user ID, or 0 on Windows."""
    if sys.platform == "win32":
        return 0
    return os.geteuid()


def list_folder(folder: Path) -> list[Path]:
    """Return the sorted paths in a folder, without `.keep`. A missing folder is empty."""
    try:
        return [folder / name for name in sorted(os.listdir(folder)) if name != _KEEP_FILENAME]
    except (FileNotFoundError, NotADirectoryError):
        return []


def make_folder(folder: Path) -> None:
    """Create a folder with its parent's mode, unless it exists.

    The folder has that mode from its first moment, so that a group's other members can use it.
    """
    if folder.is_dir():
        return
    draft = unique_path(folder.parent)
    draft.mkdir()
    try:
        # A rename would replace an empty folder that is already in use, so none is ever empty.
        (draft / _KEEP_FILENAME).touch()
        set_mode(draft, stat.S_IMODE(folder.parent.stat().st_mode))
        draft.rename(folder)
    except OSError:
        remove(draft)
        if not folder.is_dir():
            raise


def bytes_freed_by(path: Path) -> int:
    """Return how many bytes the removal of a file or folder would free.

    A file that also has a name elsewhere frees nothing.
    """
    name_counts: Counter[int] = Counter()  # By inode.
    regular_files: dict[int, os.stat_result] = {}
    with suppress(OSError):
        is_real_folder = path.is_dir() and not path.is_symlink()
        contents = path.rglob("*") if is_real_folder else [path]
        for file in contents:
            status = file.lstat()
            name_counts[status.st_ino] += 1
            if stat.S_ISREG(status.st_mode):
                regular_files[status.st_ino] = status

    freed_bytes = 0
    for inode, status in regular_files.items():
        if status.st_nlink <= name_counts[inode]:
            freed_bytes += status.st_size
    return freed_bytes


def require_space(store: Path, size: int) -> None:
    """Raise `LibshimError` if the store's disk has fewer than `size` bytes free."""
    usage = shutil.disk_usage(store)
    if usage.total and usage.free < size:  # Some FUSE mounts report no size at all.
        free = format_size(usage.free)
        raise LibshimError(
            "disk-full",
            f"there is not enough room in the store, `{store}`",
            cause=f"it needs at least {format_size(size)} more, and {free} are free",
            hint=_DISK_FULL_HINT,
        )


def is_disk_full_error(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def translate_os_errors(store: Path) -> Iterator[None]:
    """Turn an `OSError` in the block into a `LibshimError` about the store."""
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
