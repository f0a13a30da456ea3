"""The few ways in which a shim changes the disk, and checks what it has put there."""

import errno
import os
import shutil
import stat
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from libshim.formats.receipt import LinkMethod
from libshim.host.disk import atomic_write, remove, rename, retry_while_in_use, set_mode
from libshim.shims import layout

__all__ = [
    "is_file_of_size",
    "link_or_copy",
    "relax_permissions",
    "remove_file",
    "remove_tree",
    "rename",
    "temporary_path_for",
    "write_atomically",
    "write_new_file",
]

remove_tree = remove


def temporary_path_for(path: Path) -> Path:
    """Return where a file or folder is written before it takes its name.

    The name follows from `path`, so that the next run finds what a killed one left.
    """
    return path.with_name(f"{layout.TEMPORARY_PREFIX}{path.name}.part")


def is_file_of_size(path: Path, size: int) -> bool:
    return os.path.isfile(path) and path.stat().st_size == size


def write_new_file(path: Path, data: bytes) -> None:
    """Write a file that must not exist yet, and make its folder if need be."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("xb") as file:
        file.write(data)


def write_atomically(path: Path, data: bytes) -> bool:
    """Give a file these contents in one step, and say whether they differ from what it had."""
    with suppress(OSError):
        if path.read_bytes() == data:
            relax_permissions(path)
            return False
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path, temporary_path_for(path)) as file:
        file.write(data)
        relax_permissions(Path(file.name))
    return True


def relax_permissions(*paths: Path) -> None:
    """Let whoever can use an environment read our files in it, whatever the umask.

    On Windows the files lose the read-only flag, which would stop the user from deleting the
    environment.
    """
    for path in paths:
        with suppress(OSError):
            status = path.lstat()
            relaxed = _relaxed_mode(status)
            if relaxed != stat.S_IMODE(status.st_mode):
                set_mode(path, relaxed)


def _relaxed_mode(status: os.stat_result) -> int:
    """Return the permissions that one of our files or folders should have."""
    mode = stat.S_IMODE(status.st_mode)
    if sys.platform == "win32":
        return mode | stat.S_IWRITE
    is_file_with_one_name = stat.S_ISREG(status.st_mode) and status.st_nlink == 1
    if not (stat.S_ISDIR(status.st_mode) or is_file_with_one_name):
        return mode  # A link's mode is its original's, and is not ours to change.
    if mode & stat.S_IXUSR:
        return mode | 0o055
    return mode | 0o044


def link_or_copy(path: Path, source: Path, method: LinkMethod, *, relative: bool) -> None:
    """Make `path` a symlink to `source`, a hard link or a copy: the first that works from `method`.

    So a link that cannot be made, as across volumes, becomes a copy.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    symlink_text = os.path.relpath(source, path.parent) if relative else str(source)
    if method == "symlink" and _try_to_link(lambda: os.symlink(symlink_text, path)):
        return
    if method != "copy" and _try_to_link(lambda: os.link(os.path.realpath(source), path)):
        return
    _copy_file(source, path)


def _try_to_link(make_link: Callable[[], object]) -> bool:
    """Make a link, and say whether that worked. Only a lack of space is an error."""
    try:
        make_link()
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):  # A copy would need more room still.
            raise
        return False
    return True


def _copy_file(source: Path, path: Path) -> None:
    """Copy a file's contents and its execute permissions."""
    shutil.copyfile(source, path)
    path.chmod(stat.S_IMODE(path.stat().st_mode) | (source.stat().st_mode & 0o111))


def remove_file(path: Path) -> None:
    """Remove a file if it exists, and try again for a while if it is in use."""
    retry_while_in_use(lambda: path.unlink(missing_ok=True))
