"""Which files a link may rely on, and which may vanish or cannot be run where they are."""

import os
import re
from pathlib import Path

from libshim.host import Host
from libshim.host.mounts import MountTable
from libshim.model.target import Target
from libshim.store import Store

_GENERATION_PATH = re.compile(r"/(\.libshim|shims/[^/]+)/[0-9a-f]{10}(-\d+)?/for/")
# What marks a folder as an environment, or as a package in conda's cache.
_OWNER_MARKERS = ("conda-meta", "pyvenv.cfg", "info/index.json")


class CopyPolicy:
    """The rule for which files one target may link to where they lie."""

    def __init__(self, target: Target, host: Host) -> None:
        self._mounts = MountTable(host)
        self._is_target_on_shared_disk = self._mounts.find_mount(target.path).is_shared
        self._target_folders = {each.site_directory for each in target.distributions}
        if target.kind != "system":
            self._target_folders.add(target.path)

    def needs_copy(self, file: Path) -> bool:
        """Say whether a file must be kept in the store, since it may vanish or fail to run."""
        if Store.root_containing(file):
            return False
        if is_in_generation(file):
            return True
        for folder in file.parents:  # The nearest decides: conda's `base` holds all the others.
            if folder in self._target_folders:
                return False
            if any(os.path.exists(folder / marker) for marker in _OWNER_MARKERS):
                return True
        mount = self._mounts.find_mount(file)
        if not mount.can_execute:
            return True
        # A node's own disk is another disk on the next node.
        return self._is_target_on_shared_disk and not mount.is_shared


def is_in_generation(file: Path) -> bool:
    """Say whether a file is a copy made by an earlier fix, which `store prune` will remove."""
    return bool(_GENERATION_PATH.search(file.as_posix()))
