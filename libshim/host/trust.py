"""What other accounts can do to a file: swap it, and so run code as the user, or read it."""

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from libshim.host.folders import real_path

_AccessRestriction = tuple[str, int]  # Who alone may pass: ("account", uid) or ("group", gid).


def find_distrust_reason(path: Path, uid: int | None) -> str | None:
    """Why not to link a file that the search came upon, or None. Windows has no such test:
    there the search stays inside the user's profile and the administrator's folders."""
    if uid is None:
        return None
    file, folder = (
        real_path(path),
        real_path(path.parent),
    )  # Whoever can replace a link picks its file.
    try:
        status = file.stat()
        if status.st_nlink > 1 and status.st_uid not in (0, uid):  # They have another way to it.
            return f"`{file}` belongs to another account"
        steps = [
            *_components_others_can_reach(file, uid),
            *_components_others_can_reach(folder, uid),
        ]
        return next(filter(None, (_find_tamper_risk(step, uid) for step in steps)), None)
    except OSError as error:
        return f"`{error.filename}` cannot be examined ({error.strerror})"


def find_unreadable_component(path: Path, audience: Path) -> Path | None:
    """What keeps `path` from some of those who can read `audience`: itself, or a folder above."""
    if sys.platform == "win32":
        return None
    passed = set(_restrictions_by_component(audience).values())
    if ("account", os.geteuid()) in passed:  # The audience is this account alone.
        return None
    return next(
        (step for step, gate in _restrictions_by_component(path).items() if gate not in passed),
        None,
    )


def is_safe_to_share(status: os.stat_result) -> bool:
    """Whether every account can read a file, and none but its owner alter it. A hard link has its
    original's mode, which is not ours to change."""
    return status.st_mode & 0o066 == 0o044


def _components_others_can_reach(path: Path, uid: int) -> Iterator[Path]:
    """From the top, down to the first folder that no other account can enter."""
    for step in (*reversed(path.parents), path):
        yield step
        if _access_restriction(step) in (("account", uid), ("account", 0)):
            return


def _restrictions_by_component(path: Path) -> dict[Path, _AccessRestriction]:
    gates, path = {}, real_path(path)
    with suppress(OSError):
        for step in (*reversed(path.parents), path):
            if gate := _access_restriction(step):
                gates[step] = gate
    return gates


def _access_restriction(path: Path) -> _AccessRestriction | None:
    """None if anyone may enter this folder, or read this file."""
    status = path.stat()
    others = stat.S_IXOTH if stat.S_ISDIR(status.st_mode) else stat.S_IROTH
    if status.st_mode & others:
        return None
    if status.st_mode & others << 3 and _is_group_shared(path, status.st_gid, status.st_uid):
        return "group", status.st_gid
    return "account", status.st_uid


def _find_tamper_risk(path: Path, uid: int) -> str | None:
    status = path.stat()
    if status.st_uid not in (0, uid):
        return f"`{path}` belongs to another account"
    if stat.S_ISDIR(status.st_mode) and status.st_mode & stat.S_ISVTX:
        return None  # Others may add files, but not replace ours.
    if status.st_mode & stat.S_IWOTH:
        return f"any account can change `{path}`"
    if status.st_mode & stat.S_IWGRP and _is_group_shared(path, status.st_gid, uid):
        return f"other accounts in its group can change `{path}`"
    return None


def _is_group_shared(path: Path, gid: int, uid: int) -> bool:
    """Whether the group's bits of its mode stand for anyone but that user."""
    return _has_acl(path) or not _is_private_group(gid, uid)


def _has_acl(path: Path) -> bool:
    """With an access list, the group's bits may stand for any user that it names."""
    if sys.platform != "linux":
        return False
    try:
        return "system.posix_acl_access" in os.listxattr(path)
    except OSError:
        return False


@cache
def _is_private_group(gid: int, uid: int) -> bool:
    """Whether a group is root's, or the one that bears the user's name and has no one else."""
    if sys.platform == "win32" or gid == 0:
        return True
    import grp
    import pwd

    try:
        group = grp.getgrgid(gid)
    except KeyError:  # A container's account, with a number and no name.
        return gid == uid
    try:
        user = pwd.getpwuid(uid)
    except KeyError:
        return False
    is_namesake = group.gr_name == user.pw_name and gid == user.pw_gid
    return is_namesake and set(group.gr_mem) <= {user.pw_name}
