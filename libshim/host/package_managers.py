"""The distribution's package managers that are installed, found without running any of them."""

import os
import shutil

APT = "apt-get"
DNF = "dnf"


def find_manager_programs() -> dict[str, str]:
    """Return the path of each installed manager by its name. An environment's copy is ignored."""
    paths = {}
    for name in (APT, DNF):
        if path := shutil.which(name, path=os.defpath):
            paths[name] = path
    return paths
