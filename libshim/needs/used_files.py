"""The system's files that a package is there to use, such as fonts or a dictionary.

Such a package lacks no library, so its import shows nothing. Its code names the files, and its
summary tells it from the many that only can use them.
"""

import os
from dataclasses import replace
from glob import escape, iglob
from pathlib import Path

from libshim.loader.target_loader import Loader
from libshim.model.need import Need, system_file_need
from libshim.model.runtime_data import SystemFileUse
from libshim.needs.loading_source import LoadingSource
from libshim.needs.package_contents import any_file_matches, is_described_as
from libshim.overlay import overlay_library


def list_used_files(source: LoadingSource) -> list[Need]:
    """Return an offered need for each such file, whether or not the machine has it."""
    target = source.loader.target
    if target.platform.system != "linux" or not overlay_library(target.platform.machine):
        return []
    needs = []
    for use in source.loader.knowledge.data.system_files.use:
        if _is_used(use, source):
            need = system_file_need(use.path, source.package.name, "inferred")
            needs.append(replace(need, required=False, is_offered=True, serves=use.serves))
    return needs


def find_system_file(need: Need, loader: Loader) -> Path | None:
    """Return the machine's own file for a need. One that is only inferred may lie elsewhere."""
    if os.path.exists(need.name):
        return Path(need.name)
    use = loader.knowledge.data.system_files.find_use(need.name)
    if not use or need.origin != "inferred":
        return None
    for pattern in use.found_at:
        if pattern.startswith("$"):
            variable, slash, rest = pattern[1:].partition("/")
            value = loader.variables.get(variable)
            pattern = f"{escape(value)}{slash}{rest}" if value else ""
        if found := next(iglob(pattern), None):
            return Path(found)
    return None


def _is_used(use: SystemFileUse, source: LoadingSource) -> bool:
    """Say whether a package is there to use a file, of which the environment has no copy."""
    distribution = source.installed.find_distribution(source.package.location)
    # conda installs what a package needs, and its builds look in the environment.
    if not distribution or distribution.installer == "conda":
        return False
    if not (is_described_as(source, use.purpose) and any_file_matches(source, use.sign)):
        return False
    if not use.own_copy:
        return True
    distributions = source.loader.target.distributions
    return not any(each.files_matching(use.own_copy) for each in distributions)
