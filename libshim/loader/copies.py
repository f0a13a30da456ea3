"""Libraries of which both the target and the system have a copy."""

from pathlib import Path

from libshim.loader.model import LoadedFile
from libshim.loader.target_loader import Loader

CXX_RUNTIME = "libstdc++.so.6"


def find_copies(name: str, loader: Loader) -> list[LoadedFile]:
    """Return the distinct files that the target and the system load after a login, newer first.

    The newer is the one that defines more symbol versions.
    """
    login_loader = loader.after_login()
    copies: dict[Path, LoadedFile] = {}
    for copy in (_find_own_copy(name, login_loader), login_loader.find_system_library(name)):
        if copy:
            copies.setdefault(copy.binary.path, copy)
    return sorted(copies.values(), key=lambda copy: -len(copy.binary.defined_versions))


def _find_own_copy(name: str, loader: Loader) -> LoadedFile | None:
    """Return the file that the target's process finds. Each of conda's programs looks in `lib`."""
    target = loader.target
    if target.kind == "conda" and not target.interpreter:
        return loader.new_process().find(str(target.path / "lib" / name))
    return loader.new_process().find(name)
