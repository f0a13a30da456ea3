"""A real glibc in a prefix of its own, as Nix and EESSI have.

Building glibc takes a quarter of an hour, so the paths in one of Debian's loaders are overwritten.
"""

import io
import os
import shutil
from pathlib import Path

from elftools.elf.elffile import ELFFile

LOADER = "ld-linux-x86-64.so.2"
_GLIBC = ("libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0", "librt.so.1", "libutil.so.1")
_DEBIAN_FOLDERS = b"/lib/x86_64-linux-gnu/\0/usr/lib/x86_64-linux-gnu/\0/lib/\0/usr/lib/\0"


def copy_glibc(source_root, folder, seen_as):
    """Copy a Debian root's glibc into a folder, and return its loader.

    The loader's first default folder is `seen_as`, which must be as long as Debian's. The others
    and its cache are under `/nix`.
    """
    source = Path(source_root, "usr/lib/x86_64-linux-gnu")
    folder.mkdir(parents=True, exist_ok=True)
    for name in (LOADER, *_GLIBC):
        shutil.copy(source / name, folder)
    folders = os.fsencode(seen_as) + b"/\0/nix/opt/host_injections0/\0/nix/\0/nix/usr/\0"
    data = (folder / LOADER).read_bytes()
    assert _DEBIAN_FOLDERS in data
    assert len(folders) == len(_DEBIAN_FOLDERS)
    data = data.replace(_DEBIAN_FOLDERS, folders).replace(b"/etc/ld.so.cache", b"/nix/ld.so.cache")
    (folder / LOADER).write_bytes(data)
    return folder / LOADER


def copy_with_loader(program, destination, loader):
    """Copy a program, and have the copy name another loader, whose path must be no longer."""
    data = bytearray(Path(program).read_bytes())
    section = ELFFile(io.BytesIO(data)).get_section_by_name(".interp")
    start, size = section["sh_offset"], section["sh_size"]
    assert len(os.fsencode(loader)) < size
    data[start : start + size] = os.fsencode(loader).ljust(size, b"\0")
    destination.unlink(missing_ok=True)
    destination.write_bytes(data)
    destination.chmod(0o755)
    return destination
