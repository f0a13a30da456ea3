"""Whether a shim's files will be there for every account, and after the next `store prune`."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from libshim.host.folders import real_path
from libshim.host.trust import find_unreadable_component
from libshim.model.errors import LibshimError
from libshim.model.findings import Finding
from libshim.shims.cloned_environments import find_linked_entries
from libshim.shims.installed import Shim
from libshim.store import Store


def shim_access_findings(shim: Shim, fix_command: str) -> Iterator[Finding]:
    """Yield warnings if `store prune` may remove a shim's files, or others cannot read them."""
    if _is_missing_store_claim(shim):
        yield Finding(
            "stale-shim",
            "warning",
            "This environment was copied or moved after its fix, so `libshim store prune` may "
            "remove files that it uses.",
            f"`{fix_command}` tells the store about it, and downloads nothing.",
        )
    if private := _find_paths_blocking_other_users(shim):
        yield Finding(
            "private-file",
            "warning",
            f"Other accounts can run this environment, but cannot read {len(private)} of the "
            f"fix's files, because `{min(private.values())}` is closed to them.",
            f"`{fix_command} --link-mode auto` puts those files in the environment.",
            tuple(private),
        )


def _is_missing_store_claim(shim: Shim) -> bool:
    """Say whether a shim links into a writable store that has no record of it."""
    with suppress(LibshimError):  # A store that this account may not list.
        generation = real_path(shim.generation)
        for store in map(Store, find_linked_entries(shim.generation)):
            if store.is_writable and generation not in store.targets_by_generation():
                return True
    return False


def _find_paths_blocking_other_users(shim: Shim) -> dict[str, Path]:
    """Return the file or folder that keeps other accounts from each linked file, by file name."""
    site = shim.place.hook_folder
    if not (site and shim.place.is_in_environment):
        return {}
    blockers: dict[str, Path | None] = {}
    for section, link in shim.links():
        path = shim.section_folder(section) / link.path
        closed_folder = find_unreadable_component(path.parent, site)
        blockers[path.name] = closed_folder or find_unreadable_component(path, site)
    return {name: blocker for name, blocker in blockers.items() if blocker}
