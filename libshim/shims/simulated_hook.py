"""Does to a simulated process what the import hook would do to a real one."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import msgspec

from libshim.formats.receipt import Group, Section
from libshim.loader.model import LoadResult
from libshim.loader.process import SimulatedProcess
from libshim.loader.trace import SimulatedHook
from libshim.model.platform import System
from libshim.shims.hook import loading


def simulate_hook(
    section: Section, groups: Sequence[Group], folder: Path, system: System
) -> SimulatedHook:
    """Return the model of a hook that loads these groups of a section from `folder`."""
    toolkit_root = folder if _has_tools(section) else None
    if system == "windows":
        return SimulatedHook(partial(_load_on_windows, groups, folder), toolkit_root)
    generation = str(folder.parents[1])
    own_copies = loading.find_environment_copies(generation, msgspec.to_builtins(section))
    return SimulatedHook(partial(_load_on_linux, groups, folder, own_copies), toolkit_root)


def _load_on_linux(
    groups: Sequence[Group], folder: Path, own_copies: Sequence[str], process: SimulatedProcess
) -> list[LoadResult]:
    """Open the environment's own copies, then each group that does not come with another."""
    process.hook_folder = folder
    results = [process.open(file) for file in own_copies]
    for group in groups:
        if loading.is_loaded_directly(msgspec.to_builtins(group)):
            results.append(process.open(str(folder / group.loader)))
    return results


def _load_on_windows(
    groups: Sequence[Group], folder: Path, process: SimulatedProcess
) -> list[LoadResult]:
    """Add the folder to the search, and load by path each group that the search would miss."""
    process.add_directory(folder)
    shadowed = [group for group in groups if _is_shadowed(group, folder, process)]
    results = []
    for group in shadowed:
        for name in group.names:
            if not process.find_loaded(name):
                results.append(process.import_module(folder / name))
    return results


def _is_shadowed(group: Group, folder: Path, process: SimulatedProcess) -> bool:
    """Say whether a search for any of a group's names would not end in `folder`."""
    for name in group.names:
        found = process.find(name)
        if not found or found.place.path.parent != folder:
            return True
    return False


def _has_tools(section: Section) -> bool:
    """Say whether any of a section's variables leads to one of its links, as those for tools do."""
    paths = {link.path for link in section.links}
    return any(paths.intersection(variable.links) for variable in section.variables)
