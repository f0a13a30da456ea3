"""Folders on `LD_LIBRARY_PATH` that replace the system's libraries in every program."""

import re
from collections.abc import Iterator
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


def pollution_findings(host: Host, loader: Loader) -> list[Finding]:
    search, knowledge = loader.search, loader.knowledge
    if not isinstance(search, GlibcSearch) or not search.library_path:
        return []
    findings = [_EMPTY_ENTRY_FINDING] if "" in search.library_path else []
    system = {*search.default_directories}
    system.update(path.parent for paths in search.ld_cache.values() for path in paths)
    seen = set(map(real_path, system))
    defaults = {
        name for folder in search.default_directories for name in _list_versioned_libraries(folder)
    }
    for folder in (host.cwd / entry for entry in search.library_path if entry):
        if real_path(folder) in seen:
            continue
        seen.add(real_path(folder))
        shared = [
            name
            for name in _list_versioned_libraries(folder)
            if name in search.ld_cache or name in defaults
        ]
        names = sorted(
            _find_overriding_libraries(folder, shared, search, knowledge),
            key=_critical_first_sort_key,
        )
        # The loader skips a folder of 32-bit libraries.
        if any(_is_loadable(folder / name, loader) for name in names):
            findings.append(_polluting_folder_finding(folder, names))
    return findings


_EMPTY_ENTRY_FINDING = Finding(
    "ld-path-pollution",
    "warning",
    "`LD_LIBRARY_PATH` has an empty entry, so every program loads libraries from whichever folder "
    "it is started in.",
    "take out the stray `:`. To add a folder without leaving one, write "
    "`LD_LIBRARY_PATH=FOLDER${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}`.",
)


def _polluting_folder_finding(folder: Path, names: list[str]) -> Finding:
    return Finding(
        "ld-path-pollution",
        "warning",
        f"`{folder}` is on `LD_LIBRARY_PATH` and replaces the system's {format_name_list(names)} in every "
        "program that this shell starts.",
        "if it is there for the GPU, run `libshim fix`, which exposes only the files that are "
        "needed, and then take it out of `LD_LIBRARY_PATH`.",
        tuple(names),
    )


def _list_versioned_libraries(folder: Path) -> list[str]:
    """Only names with a version, which are what programs ask for."""
    return [name for name in list_names(folder) if re.search(r"\.so\.[0-9]", name)]


def _find_overriding_libraries(
    folder: Path, names: list[str], search: GlibcSearch, knowledge: Knowledge
) -> Iterator[str]:
    is_for_gpu = compile_globs(knowledge.drivers.other_gpu_libraries).match
    for name in names:
        if knowledge.family_of(name).kind in ("general", "system") and not is_for_gpu(name):
            own = [
                *search.ld_cache.get(name, ()),
                *(at / name for at in search.default_directories),
            ]
            if not any(is_same_file(folder / name, path) for path in own):
                yield name


def _is_loadable(path: Path, loader: Loader) -> bool:
    try:
        return loader.inspector.read(path).platform == loader.search.platform
    except BadBinary:
        return False


def _critical_first_sort_key(name: str) -> tuple[int, str]:
    ranks = (
        rank for rank, start in enumerate(_CRITICAL_LIBRARY_PREFIXES) if name.startswith(start)
    )
    return next(ranks, len(_CRITICAL_LIBRARY_PREFIXES)), name
