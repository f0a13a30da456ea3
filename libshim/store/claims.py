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


def write_claim(layout: StoreLayout, generation: Path, target: Path, entries: list[str]) -> None:
    """Record that a generation, of the environment `target`, uses the entries of these names."""
    generation = real_path(generation)
    nearest, status = _nearest_existing_path(generation)
    is_on_store_disk = status.st_dev == layout.root.stat().st_dev
    machine = None if is_on_store_disk else socket.gethostname()
    claim = Claim(
        format=FORMAT,
        user=encode_path(generation),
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


def remove_claim(layout: StoreLayout, generation: Path) -> None:
    """Remove a generation's claims. One that cannot be removed now goes stale later."""
    generation = real_path(generation)
    with suppress(OSError):
        for path in layout.claims_folder.glob(f"{_short_hash(encode_path(generation))}-*.json"):
            # The same path on another node may be another environment.
            claim = read_claim(path)
            if claim and _is_on_same_file_system(claim, _nearest_existing_path(generation)[0]):
                remove(path)


def read_claims(layout: StoreLayout, *, strict: bool) -> dict[Path, Claim]:
    """Return the claims, by the paths of their files.

    With `strict`, a claim that cannot be read is an error, because it might name any entry.
    """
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
    """Return a path, or else the nearest of its parents that exists, with its status.

    Raise `OSError` if there is no telling, as below a folder that this account may not enter.
    """
    try:
        return path, path.lstat()
    except FileNotFoundError:
        if path.parent == path:
            raise
    return _nearest_existing_path(path.parent)


def _identify_folder_and_parents(folder: Path) -> tuple[FolderIdentity, ...]:
    """Return the identity of a folder, and of each parent that is on the same mount."""
    device = folder.stat().st_dev
    mount = _read_mount_id(folder)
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
    """Return the ID of a folder's mount, in a list that is empty if the ID is unknown.

    The ID tells a bind mount from the folders above it, which may be on the same device.
    """
    if sys.platform == "linux":
        descriptor = os.open(folder, os.O_PATH)
        try:
            with suppress(OSError):
                fdinfo = Path(f"/proc/self/fdinfo/{descriptor}").read_text()
                return re.findall(r"mnt_id:\s*(\d+)", fdinfo)
        finally:
            os.close(descriptor)
    return []


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
