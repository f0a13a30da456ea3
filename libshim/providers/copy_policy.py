"""Which files a link may rely on, and which may vanish or cannot be run where they are."""

import os
import re
from pathlib import Path

from libshim.host import Host
from libshim.host.mounts import MountTable
from libshim.model.target import Target
from libshim.store import Store

_GENERATION_PATH = re.compile(r"/(\.libshim|shims/[^/]+)/[0-9a-f]{10}(-\d+)?/for/")
# Of an environment, and of a package in conda's cache.
_OWNER_MARKERS = ("conda-meta", "pyvenv.cfg", "info/index.json")


class CopyPolicy:
    def __init__(self, target: Target, host: Host) -> None:
        self._mounts = MountTable(host)
        self._is_target_on_shared_disk = self._mounts.find_mount(target.path).is_shared
        self._target_folders = {
            distribution.site_directory for distribution in target.distributions
        }
        self._target_folders |= set() if target.kind == "system" else {target.path}

    def needs_copy(self, file: Path) -> bool:
        if Store.root_containing(file):
            return False
        if is_in_generation(file):
            return True
        for folder in file.parents:  # The nearest decides: conda's `base` holds all the others.
            if folder in self._target_folders:
                return False
            if any(os.path.exists(folder / mark) for mark in _OWNER_MARKERS):
                return True
        mount = self._mounts.find_mount(file)
        # A node's own disk is another disk on the next node.
        return not mount.can_execute or (self._is_target_on_shared_disk and not mount.is_shared)


def is_in_generation(file: Path) -> bool:
    """A copy made by an earlier fix, which `store prune` will remove."""
    return bool(_GENERATION_PATH.search(file.as_posix()))
