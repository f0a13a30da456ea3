"""Who uses which entries, and how to be sure that a user is gone.

A folder looks just as absent when its disk is not mounted, or when it is on another node's own
disk. So a claim records the folders above its generation that are on the same file system. If one
of them is still the very same folder, that file system is the one in view.
"""

import hashlib
import os
import re
import socket
import stat
import sys
from contextlib import suppress
from pathlib import Path

from libshim.formats.claim import (
    FORMAT,
    Claim,
    FolderIdentity,
    encode_claim,
    encode_path,
    read_claim,
)
from libshim.host.disk import atomic_write, remove, set_mode
from libshim.host.folders import real_path
from libshim.model.errors import LibshimError
from libshim.store import files
from libshim.store.layout import StoreLayout


def is_stale(claim: Claim) -> bool:
    """Say whether a claim's generation is certainly gone."""
    if claim.machine not in (None, socket.gethostname()):
        return False
    try:
        nearest, status = _nearest_existing_path(claim.generation_path)
    except OSError:
        return False
    # A link in place of a folder may lead to a disk that is not mounted.
    if nearest == claim.generation_path or not stat.S_ISDIR(status.st_mode):
        return False
    return _is_on_same_file_system(claim, nearest)


def _is_on_same_file_system(claim: Claim, folder: Path) -> bool:
    """Say whether a folder is on the file system that a claim was made on."""
    with suppress(OSError):
        return not set(claim.landmarks).isdisjoint(_identify_folder_and_parents(folder))
    return False


def write_claim(layout: StoreLayout, user: Path, target: Path, entries: list[str]) -> None:
    user = real_path(user)
    nearest, status = _nearest_existing_path(user)
    machine = None if status.st_dev == layout.root.stat().st_dev else socket.gethostname()
    claim = Claim(
        format=FORMAT,
        user=encode_path(user),
        target=encode_path(target),
        entries=tuple(sorted(set(entries))),
        account=files.current_uid(),
        machine=machine,
        landmarks=_identify_folder_and_parents(nearest),
    )
    owner = _short_hash(f"{claim.account} {machine}")
    path = layout.claims_folder / f"{_short_hash(claim.user)}-{owner}.json"
    with atomic_write(path) as file:
        set_mode(Path(file.name), 0o644)  # Whoever prunes has to read it.
        file.write(encode_claim(claim))


def remove_claim(layout: StoreLayout, user: Path) -> None:
    """A claim that cannot be removed now lapses later."""
    user = real_path(user)
    with suppress(OSError):
        for path in layout.claims_folder.glob(f"{_short_hash(encode_path(user))}-*.json"):
            # The same path on another node may be another environment.
            claim = read_claim(path)
            if claim and _is_on_same_file_system(claim, _nearest_existing_path(user)[0]):
                remove(path)


def read_claims(layout: StoreLayout, *, strict: bool) -> dict[Path, Claim]:
    """With `strict`, a claim that cannot be read is an error: it might name any entry."""
    claims = {}
    for path in files.list_folder(layout.claims_folder):
        if path.suffix != ".json":
            continue
        if claim := read_claim(path):
            claims[path] = claim
        elif strict and os.path.lexists(path):
            raise LibshimError(
                "store-unusable",
                "nothing was removed, because it is not known which files are in use",
                cause=f"`{path}` is unreadable, damaged, or from a newer libshim",
                hint="upgrade libshim, or delete that file if its environment is gone.",
            )
    return claims


def _nearest_existing_path(path: Path) -> tuple[Path, os.stat_result]:
    """Raises if it cannot tell, as below a folder that this account may not enter."""
    try:
        return path, path.lstat()
    except FileNotFoundError:
        if path.parent == path:
            raise
    return _nearest_existing_path(path.parent)


def _identify_folder_and_parents(folder: Path) -> tuple[FolderIdentity, ...]:
    device, mount = folder.stat().st_dev, _read_mount_id(folder)
    volume = device
    if sys.platform != "win32":  # Linux numbers devices afresh at each boot, and on each node.
        volume = os.statvfs(folder).f_fsid
    found = []
    for path in (folder, *folder.parents):
        status = path.stat()
        if status.st_dev != device or _read_mount_id(path) != mount:
            break
        found.append(FolderIdentity(encode_path(path), status.st_ino % 2**63, volume % 2**63))
    return tuple(found)


def _read_mount_id(folder: Path) -> list[str]:
    """Tells a bind mount from the folders above it, which may be on the same device."""
    if sys.platform == "linux":
        descriptor = os.open(folder, os.O_PATH)
        try:
            with suppress(OSError):
                facts = Path(f"/proc/self/fdinfo/{descriptor}").read_text()
                return re.findall(r"mnt_id:\s*(\d+)", facts)
        finally:
            os.close(descriptor)
    return []


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
