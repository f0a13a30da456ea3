"""A walk of a folder that nobody described, bounded in depth and time."""

import heapq
import os
import re
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from libshim.host.folders import glob_sorted, real_path
from libshim.loader.target_loader import Loader
from libshim.store.archives import is_archive_name

MAX_DEPTH = 8

_SKIPPED_FOLDER_NAME = re.compile(
    r"node_modules$|__pycache__$|AppData$|\.(?!local$|venv$|virtualenvs$|pyenv$)"
)
_ENVIRONMENT_MARKERS = ("conda-meta", "pyvenv.cfg")


@dataclass(frozen=True)
class SearchGap:
    """Where a search was cut short."""

    text: str
    hit_limit: bool = False  # Of time, as opposed to passing over a folder.


@dataclass
class WalkResult:
    folders: list[Path] = field(default_factory=list)  # Those that hold a library or a tool.
    archives: list[Path] = field(default_factory=list)
    search_gaps: list[SearchGap] = field(default_factory=list)


def walk_for_libraries(
    root: Path,
    loader: Loader,
    seconds: float,
    skip: frozenset[Path] = frozenset(),
    *,
    follows_links: bool = False,
) -> WalkResult:
    """Folders with promising names go first, so that a full home rarely hides a library. Links with
    such names are always followed."""
    knowledge = loader.knowledge
    promising = re.compile(knowledge.places[loader.target.platform.system].promising, re.IGNORECASE)
    followed = re.compile("") if follows_links else promising
    found, deadline = WalkResult(), time.monotonic() + seconds
    queue, too_deep, unreadable = [(0, 0, str(root))], [], []
    seen = {str(path) for path in (root, *skip)}
    while queue and time.monotonic() < deadline:
        priority, depth, folder = heapq.heappop(queue)
        try:
            files, subfolders = _scan_folder(folder, deadline, followed)
        except OSError:
            unreadable.append(folder)
            continue
        if any(mark in files or mark in subfolders for mark in _ENVIRONMENT_MARKERS):
            found.folders += environment_library_folders(Path(folder), loader)
            subfolders = {name: subfolders[name] for name in ("envs", "pkgs") if name in subfolders}
        elif any(map(knowledge.is_library_name, files)):
            found.folders.append(Path(folder))
        found.archives += [Path(folder, name) for name in sorted(filter(is_archive_name, files))]
        for name in subfolders:
            path = os.path.join(folder, name)
            path = os.path.realpath(path) if subfolders[name] else path
            if _SKIPPED_FOLDER_NAME.match(name) or path in seen:
                continue
            seen.add(path)
            if depth == MAX_DEPTH:
                too_deep.append(path)
            else:
                step = -1 if promising.search(name) else 1
                heapq.heappush(queue, (priority + step, depth + 1, path))
    if time.monotonic() >= deadline:
        left = f", before `{queue[0][2]}` and {len(queue) - 1:,} more folders" if queue else ""
        text = f"the walk of `{root}` stopped after {seconds:g} s{left}"
        found.search_gaps.append(SearchGap(text, hit_limit=True))
    for folders, why in ((too_deep, f"over {MAX_DEPTH} levels down"), (unreadable, "not readable")):
        if folders:
            more = f" and {len(folders) - 1:,} more" if len(folders) > 1 else ""
            found.search_gaps.append(
                SearchGap(f"not searched, being {why}: `{min(folders)}`{more}")
            )
    return found


def _scan_folder(
    folder: str, deadline: float, followed: re.Pattern[str]
) -> tuple[list[str], dict[str, bool]]:
    """Its files, and its folders with whether each is a link."""
    files: list[str] = []
    subfolders: dict[str, bool] = {}
    with os.scandir(folder) as entries:
        for count, entry in enumerate(entries, start=1):
            if entry.is_dir(follow_symlinks=False):
                subfolders[entry.name] = False
            elif entry.is_symlink() and followed.search(entry.name) and os.path.isdir(entry):
                subfolders[entry.name] = True
            else:
                files.append(entry.name)
            if count % 4096 == 0 and time.monotonic() > deadline:
                break
    return files, subfolders


def glob_real_paths(roots: Iterable[Path], patterns: Iterable[str]) -> Iterator[Path]:
    return (
        real_path(path)
        for root in roots
        for pattern in patterns
        for path in glob_sorted(root, pattern)
    )


def environment_library_folders(prefix: Path, loader: Loader) -> Iterator[Path]:
    """An environment is not walked: its libraries are in a few known places."""
    system = loader.target.platform.system
    places = loader.knowledge.places[system]
    sites = glob_sorted(
        prefix, "lib/python3*/site-packages" if system == "linux" else "Lib/site-packages"
    )
    yield from glob_real_paths([prefix], places.in_toolkit)
    yield from glob_real_paths(sites, places.in_site_packages)
