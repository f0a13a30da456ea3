"""Folders on `LD_LIBRARY_PATH` that replace the system's libraries in every program."""

import re
from pathlib import Path

from libshim.binaries.record import BadBinary
from libshim.host import Host
from libshim.host.folders import is_same_file, list_names, real_path
from libshim.knowledge import Knowledge
from libshim.loader.glibc import GlibcSearch
from libshim.loader.target_loader import Loader
from libshim.model.findings import Finding
from libshim.model.formatting import format_name_list
from libshim.model.names import compile_globs

# Named first, since these are the ones that break `ssh`, `git`, `curl` and the shell.
_CRITICAL_LIBRARY_PREFIXES = (
    "libc.so",
    "libssl.",
    "libcrypto.",
    "libtinfo.",
    "libcurl.",
    "libstdc++.",
)
_EMPTY_ENTRY_FINDING = Finding(
    "ld-path-pollution",
    "warning",
    "`LD_LIBRARY_PATH` has an empty entry, so every program loads libraries from whichever folder "
    "it is started in.",
    "take out the stray `:`. To add a folder without leaving one, write "
    "`LD_LIBRARY_PATH=FOLDER${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}`.",
)


def pollution_findings(host: Host, loader: Loader) -> list[Finding]:
    """Return a warning for each entry of `LD_LIBRARY_PATH` that affects every program."""
    search = loader.search
    if not isinstance(search, GlibcSearch) or not search.library_path:
        return []
    findings = []
    if "" in search.library_path:
        findings.append(_EMPTY_ENTRY_FINDING)

    system_names = _list_system_libraries(search)
    for folder in _list_added_folders(host, search):
        shared = [name for name in _list_versioned_libraries(folder) if name in system_names]
        names = _find_overriding_libraries(folder, shared, search, loader.knowledge)
        names.sort(key=_critical_first_sort_key)
        # The loader skips a folder of 32-bit libraries.
        if any(_is_loadable(folder / name, loader) for name in names):
            findings.append(_polluting_folder_finding(folder, names))
    return findings


def _list_system_libraries(search: GlibcSearch) -> set[str]:
    """Return the names in the loader's cache and in its default folders."""
    names = set(search.paths.ld_cache)
    for folder in search.paths.default_directories:
        names.update(_list_versioned_libraries(folder))
    return names


def _list_added_folders(host: Host, search: GlibcSearch) -> list[Path]:
    """Return each folder on `LD_LIBRARY_PATH` once, leaving out the system's own."""
    system_folders = set(search.paths.default_directories)
    for paths in search.paths.ld_cache.values():
        system_folders.update(path.parent for path in paths)

    seen = set(map(real_path, system_folders))
    folders = []
    for entry in filter(None, search.library_path):
        folder = host.cwd / entry
        real_folder = real_path(folder)
        if real_folder not in seen:
            seen.add(real_folder)
            folders.append(folder)
    return folders


def _list_versioned_libraries(folder: Path) -> list[str]:
    """Return a folder's library names that have a version, which are what programs ask for."""
    return [name for name in list_names(folder) if re.search(r"\.so\.[0-9]", name)]


def _find_overriding_libraries(
    folder: Path, names: list[str], search: GlibcSearch, knowledge: Knowledge
) -> list[str]:
    """Return the names that are not GPU libraries, and are not the system's file in `folder`."""
    is_for_gpu = compile_globs(knowledge.drivers.other_gpu_libraries).match
    overriding = []
    for name in names:
        if knowledge.family_of(name).kind not in ("general", "system") or is_for_gpu(name):
            continue
        system_files = list(search.paths.ld_cache.get(name, ()))
        system_files += [directory / name for directory in search.paths.default_directories]
        if not any(is_same_file(folder / name, path) for path in system_files):
            overriding.append(name)
    return overriding


def _is_loadable(path: Path, loader: Loader) -> bool:
    """Say whether a file is a binary for the platform that the loader runs."""
    try:
        return loader.inspector.read(path).platform == loader.search.platform
    except BadBinary:
        return False


def _critical_first_sort_key(name: str) -> tuple[int, str]:
    """Return a key that puts the critical libraries first, and the rest in order of name."""
    for rank, prefix in enumerate(_CRITICAL_LIBRARY_PREFIXES):
        if name.startswith(prefix):
            return rank, name
    return len(_CRITICAL_LIBRARY_PREFIXES), name


def _polluting_folder_finding(folder: Path, names: list[str]) -> Finding:
    """Return the warning for a folder whose libraries replace the system's."""
    message = (
        f"`{folder}` is on `LD_LIBRARY_PATH` and replaces the system's {format_name_list(names)} "
        "in every program that this shell starts."
    )
    hint = (
        "if it is there for the GPU, run `libshim fix`, which exposes only the files that are "
        "needed, and then take it out of `LD_LIBRARY_PATH`."
    )
    return Finding("ld-path-pollution", "warning", message, hint, tuple(names))
