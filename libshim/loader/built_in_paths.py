"""The cache and the default folders that are fixed when a glibc loader is built.

Nix, Guix and the Gentoo prefixes of EESSI and Alliance Canada build a loader of their own, which
knows nothing of the machine's libraries. Its paths are read from its file. `ld.so --help` would
list them too, but only from glibc 2.33 on, and any program can name any file as its loader.
"""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from libshim.binaries.record import Binary
from libshim.host import Host
from libshim.host.folders import is_same_file
from libshim.loader.ld_cache import read_ld_cache

# The loader that each processor's ABI prescribes.
_SYSTEM_LOADERS = {
    "x86": "/lib/ld-linux.so.2",
    "x86_64": "/lib64/ld-linux-x86-64.so.2",
    "aarch64": "/lib/ld-linux-aarch64.so.1",
    "ppc64le": "/lib64/ld64.so.2",
}
_MAX_LOADER_BYTES = 1 << 20  # Its code and constants take a quarter of that.
# glibc's `system_dirs` is one array, in which each folder ends with a slash and a NUL.
_FOLDER_LIST = re.compile(rb"(?:/[^\0- ]{1,1024}/\0)+")
_CACHE_FILE = re.compile(rb"(/[^\0- ]{0,1024}ld\.so\.cache)\0")


@dataclass(frozen=True)
class BuiltInPaths:
    """Where one loader looks when nothing else has led it to a library."""

    machine: str
    cache_file: Path
    default_directories: tuple[Path, ...]
    lib_token: str  # What `$LIB` stands for.

    @cached_property
    def ld_cache(self) -> Mapping[str, list[Path]]:
        """Each name's files in the loader's cache, best first."""
        if not os.path.isfile(self.cache_file):
            return {}
        return read_ld_cache(self.cache_file, self.machine)


def find_system_paths(host: Host, machine: str) -> BuiltInPaths:
    """Return the paths of the machine's own loader, which come in one of two styles."""
    if machine == "x86":
        triplet = "i386-linux-gnu"
    else:
        triplet = f"{machine.replace('ppc', 'powerpc')}-linux-gnu"
    if (host.root / "usr/lib" / triplet).is_dir():
        lib_token = f"lib/{triplet}"
        defaults = [f"lib/{triplet}", f"usr/lib/{triplet}", "lib", "usr/lib"]
    else:
        lib_token = "lib" if machine == "x86" else "lib64"
        defaults = [lib_token, f"usr/{lib_token}"]
    directories = tuple(host.root / directory for directory in defaults)
    return BuiltInPaths(machine, host.root / "etc/ld.so.cache", directories, lib_token)


def find_own_loader(program: Binary) -> Path | None:
    """Return the loader that a program names, unless that is the machine's own.

    A relative name is for the folder that a wrapper starts the program in, which is not known.
    """
    system_loader = _SYSTEM_LOADERS.get(program.platform.machine)
    name = program.interpreter or ""
    if not system_loader or name == system_loader or not name.startswith("/"):
        return None
    return None if is_same_file(Path(name), Path(system_loader)) else Path(name)


def read_built_in_paths(loader: Path, machine: str) -> BuiltInPaths | None:
    """Return the paths in a loader's file, or None if it is not a glibc loader that can be read."""
    if not os.path.isfile(loader):  # Opening a named pipe would wait for ever.
        return None
    try:
        with loader.open("rb") as file:
            data = file.read(_MAX_LOADER_BYTES)
    except OSError:
        return None
    folder_lists = _FOLDER_LIST.findall(data)
    if not folder_lists or b"GLIBC_PRIVATE\0" not in data:
        return None
    folders = max(folder_lists, key=len).rstrip(b"\0").split(b"\0")
    directories = tuple(Path(os.fsdecode(folder)) for folder in folders)

    # Guix's loader also holds the bare `/etc/ld.so.cache`, which it joins to a program's folder.
    cache_name = max(_CACHE_FILE.findall(data), key=len, default=os.devnull)
    cache_file = Path(os.fsdecode(cache_name))
    return BuiltInPaths(machine, cache_file, directories, _infer_lib_token(directories[0]))


def _infer_lib_token(glibc_folder: Path) -> str:
    """Return what `$LIB` stands for, given the first default folder, which holds glibc itself."""
    if glibc_folder.name.endswith("-linux-gnu"):
        return f"lib/{glibc_folder.name}"
    return glibc_folder.name
