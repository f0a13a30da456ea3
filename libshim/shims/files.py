"""The few ways in which a shim changes the disk."""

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
    """Named for its path, so that the next run finds what a killed one left."""
    return path.with_name(f"{layout.TEMPORARY_PREFIX}{path.name}.part")


def write_new_file(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("xb") as file:
        file.write(data)


def write_atomically(path: Path, data: bytes) -> bool:
    """Says whether anything changed."""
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
    """Whatever the umask, whoever can use an environment can read our files in it. On Windows they
    lose the read-only flag, which would stop the user from deleting the environment."""
    for path in paths:
        with suppress(OSError):
            status = path.lstat()
            mode, is_folder = stat.S_IMODE(status.st_mode), stat.S_ISDIR(status.st_mode)
            if sys.platform == "win32":
                wanted = mode | stat.S_IWRITE
            elif is_folder or (stat.S_ISREG(status.st_mode) and status.st_nlink == 1):
                wanted = mode | (0o055 if mode & stat.S_IXUSR else 0o044)
            else:  # A link's mode is its original's.
                continue
            if wanted != mode:
                set_mode(path, wanted)


def link_or_copy(path: Path, source: Path, method: LinkMethod, *, relative: bool) -> None:
    """A link that cannot be made, as across volumes, becomes a copy."""
    path.parent.mkdir(parents=True, exist_ok=True)
    text = os.path.relpath(source, path.parent) if relative else str(source)
    makers: dict[LinkMethod, Callable[[], object]] = {
        "symlink": lambda: os.symlink(text, path),
        "hardlink": lambda: os.link(os.path.realpath(source), path),
        "copy": lambda: _copy_file(source, path),
    }
    methods = list(makers)
    for attempt in methods[methods.index(method) : -1]:
        try:
            makers[attempt]()
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):  # A copy would need more room still.
                raise
        else:
            return
    makers["copy"]()


def _copy_file(source: Path, path: Path) -> None:
    shutil.copyfile(source, path)
    path.chmod(stat.S_IMODE(path.stat().st_mode) | (source.stat().st_mode & 0o111))


def remove_file(path: Path) -> None:
    retry_while_in_use(lambda: path.unlink(missing_ok=True))
