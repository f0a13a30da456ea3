"""Which files a link may rely on, and which may vanish or cannot be run where they are."""

import os
import re
from contextlib import suppress
from pathlib import Path

from libshim.binaries.inspector import find_strings
from libshim.binaries.record import BadBinary
from libshim.host import Host
from libshim.host.folders import real_path
from libshim.host.mounts import MountTable
from libshim.model.family import Family
from libshim.model.plan import Candidate, Rank
from libshim.model.target import Target
from libshim.store import Store

_GENERATION_PATH = re.compile(r"/(\.libshim|shims/[^/]+)/[0-9a-f]{10}(-\d+)?/for/")
# What marks a folder as an environment, or as a package in conda's cache.
_OWNER_MARKERS = ("conda-meta", "pyvenv.cfg", "info/index.json")
_SCRATCH_FOLDERS = ("tmp", "var/tmp", "dev/shm")
_RANKS_OF_CHANCE_FINDS = (Rank.CURRENTLY_LOADED, Rank.DISK, Rank.HOME)
_LIBRARY_NAME = r"lib[\w+-]{1,60}\.so(?=\0)"


class CopyPolicy:
    """The rule for which files one target may link to where they lie."""

    def __init__(self, target: Target, host: Host) -> None:
        self._mounts = MountTable(host)
        self._is_target_on_shared_disk = self._mounts.find_mount(target.path).is_shared
        self._target_folders = {each.site_directory for each in target.distributions}
        self._home = real_path(host.home)
        scratch = [real_path(host.root / name) for name in _SCRATCH_FOLDERS]
        scratch.append(self._home / "Downloads")
        # One that holds the target lasts as long as that does.
        self._scratch_folders = [each for each in scratch if each not in target.path.parents]
        if target.kind != "system":
            self._target_folders.add(target.path)

    def needs_copy(self, link: Candidate, family: Family) -> bool:
        """Say whether a file must be kept in the store, since it may vanish or fail to run."""
        file = link.file
        if Store.root_containing(file):
            return False
        if is_in_generation(file):
            return True
        for folder in file.parents:  # The nearest decides: conda's `base` holds all the others.
            if folder in self._target_folders:
                return False
            if any(os.path.exists(folder / marker) for marker in _OWNER_MARKERS):
                return True
        if family.kind == "general" and self._is_in_scratch_folder(link):
            return True
        mount = self._mounts.find_mount(file)
        if not mount.can_execute:
            return True
        # A node's own disk is another disk on the next node.
        return self._is_target_on_shared_disk and not mount.is_shared

    def _is_in_scratch_folder(self, link: Candidate) -> bool:
        """Say whether a file lies where its owner may tidy it away, unaware that it is in use.

        That is a temporary folder, and any place in the home that the user has not named. A
        toolkit takes gigabytes, and people know where theirs is, so this is not asked of those.
        """
        if link.rank in _RANKS_OF_CHANCE_FINDS and link.file.is_relative_to(self._home):
            return True
        return any(map(link.file.is_relative_to, self._scratch_folders))


def find_companion_files(file: Path) -> list[Path]:
    """Return the libraries beside a file that it names, and those that they name in turn.

    NSS opens its modules from its own real folder, so a copy is of no use without them.
    """
    found = [file]
    for library in found:  # The list grows as it is read.
        with suppress(BadBinary):
            for name in sorted(find_strings(library, _LIBRARY_NAME)):
                companion = file.with_name(name)
                if companion.is_file() and real_path(companion) not in map(real_path, found):
                    found.append(companion)
    return found[1:]


def is_in_generation(file: Path) -> bool:
    """Say whether a file is a copy made by an earlier fix, which `store prune` will remove."""
    return bool(_GENERATION_PATH.search(file.as_posix()))
