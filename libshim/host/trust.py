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
    """Return the reason not to link a file that the search came upon, or None.

    Windows has no such test: there the search stays inside the user's profile and the
    administrator's folders.
    """
    if uid is None:
        return None
    file = real_path(path)
    folder = real_path(path.parent)  # Whoever can replace a link picks its file.
    try:
        status = file.stat()
        # With a second hard link, the owner has another way to the file.
        if status.st_nlink > 1 and status.st_uid not in (0, uid):
            return f"`{file}` belongs to another account"
        components = list(_components_others_can_reach(file, uid))
        components += _components_others_can_reach(folder, uid)
        for component in components:
            if risk := _find_tamper_risk(component, uid):
                return risk
    except OSError as error:
        return f"`{error.filename}` cannot be examined ({error.strerror})"
    return None


def find_unreadable_component(path: Path, audience: Path) -> Path | None:
    """Return what keeps `path` from some of those who can read `audience`, or None.

    That is the path itself, or a folder above it.
    """
    if sys.platform == "win32":
        return None
    audience_restrictions = set(_restrictions_by_component(audience).values())
    if ("account", os.geteuid()) in audience_restrictions:  # The audience is this account alone.
        return None
    for component, restriction in _restrictions_by_component(path).items():
        if restriction not in audience_restrictions:
            return component
    return None


def is_safe_to_share(status: os.stat_result) -> bool:
    """Say whether every account can read a file, and none but its owner alter it.

    A hard link has its original's mode, which is not ours to change.
    """
    return status.st_mode & 0o066 == 0o044


def _components_from_top(path: Path) -> tuple[Path, ...]:
    """Return the root folder, each folder on the way down to `path`, and `path` itself."""
    return (*reversed(path.parents), path)


def _components_others_can_reach(path: Path, uid: int) -> Iterator[Path]:
    """Yield a path's components from the top, down to the first that no other account can enter."""
    for component in _components_from_top(path):
        yield component
        if _access_restriction(component) in (("account", uid), ("account", 0)):
            return


def _restrictions_by_component(path: Path) -> dict[Path, _AccessRestriction]:
    """Return who alone may pass each restricted component of a path, as far as can be seen."""
    components = _components_from_top(real_path(path))
    restrictions = {}
    with suppress(OSError):
        for component in components:
            if restriction := _access_restriction(component):
                restrictions[component] = restriction
    return restrictions


def _access_restriction(path: Path) -> _AccessRestriction | None:
    """Return who alone may enter a folder or read a file, or None if anyone may."""
    status = path.stat()
    if stat.S_ISDIR(status.st_mode):
        others_bit = stat.S_IXOTH
        group_bit = stat.S_IXGRP
    else:
        others_bit = stat.S_IROTH
        group_bit = stat.S_IRGRP
    if status.st_mode & others_bit:
        return None
    if status.st_mode & group_bit and _is_group_shared(path, status.st_gid, status.st_uid):
        return "group", status.st_gid
    return "account", status.st_uid


def _find_tamper_risk(path: Path, uid: int) -> str | None:
    """Return a clause that says how another account could change a file or folder, or None."""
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
    """Say whether the group's bits of a path's mode stand for anyone but the user `uid`."""
    return _has_acl(path) or not _is_private_group(gid, uid)


def _has_acl(path: Path) -> bool:
    """Say whether a path has an access list.

    With such a list, the group's bits may stand for any user that it names.
    """
    if sys.platform != "linux":
        return False
    try:
        return "system.posix_acl_access" in os.listxattr(path)
    except OSError:
        return False


@cache
def _is_private_group(gid: int, uid: int) -> bool:
    """Say whether a group is root's, or the one that bears the user's name and has no one else."""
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
