"""Where a stack finds a tool or a data file: below the root of a toolkit, or on `PATH`."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from libshim.binaries.record import BadBinary
from libshim.loader.model import VIA_IMPORT_HOOK, SearchAttempt, SearchLocation
from libshim.loader.need_result import NeedResult
from libshim.loader.target_loader import Loader
from libshim.model.family import Family
from libshim.model.need import Consumer, Need
from libshim.model.stack import Tools


def find_tool(need: Need, consumer: Consumer, loader: Loader, hook_root: Path | None) -> NeedResult:
    """Look for a program or a data file where the consumer would.

    `hook_root` is the toolkit root that the import hook would name.
    """
    family = loader.knowledge.family_of(need.name)
    attempts: list[SearchAttempt] = []
    for place in dict.fromkeys(_tool_locations(family, need.name, consumer, loader, hook_root)):
        if os.path.isfile(place.path):
            return NeedResult(need, family, place, (*attempts, SearchAttempt(place)))
        attempts.append(SearchAttempt(place, BadBinary(place.path, "absent", "does not exist")))
    return NeedResult(need, family, None, tuple(attempts), can_load=False)


def _tool_locations(
    family: Family, name: str, consumer: Consumer, loader: Loader, hook_root: Path | None
) -> Iterator[SearchLocation]:
    """Yield the files that are tried for a tool: below toolkit roots, and then on `PATH`."""
    file = Path(family.folder, name)
    yield from _locations_in_toolkits(file, consumer, loader, hook_root)
    if hook_root and (family.need_kind == "program" or not consumer.stack):
        yield SearchLocation(hook_root / file, VIA_IMPORT_HOOK)
    if family.need_kind != "program":
        return
    for path in _path_candidates(name, loader):
        yield SearchLocation(path, "PATH", from_shell=True)


def _locations_in_toolkits(
    file: Path, consumer: Consumer, loader: Loader, hook_root: Path | None
) -> Iterator[SearchLocation]:
    """Yield `file` below each root that the consumer's stack tries, then the stacks it uses."""
    if not consumer.stack:
        return
    system = loader.target.platform.system
    is_root_chosen = False  # The first stack hands its own choice to those that it uses.
    for stack in loader.knowledge.stack_with_dependencies(consumer.stack):
        tools = stack.tools
        if not tools:
            continue
        is_first_stack = stack is consumer.tools

        user_root = _parse_toolkit_root(loader.variables.get(tools.variable, ""), tools)
        if user_root and not is_root_chosen:
            yield SearchLocation(user_root / file, tools.variable, from_shell=True)
        elif hook_root and is_first_stack:  # The hook never replaces the user's own value.
            yield SearchLocation(hook_root / file, VIA_IMPORT_HOOK)

        if is_first_stack:
            listed_roots = consumer.tool_folders
        else:
            listed_roots = tuple(map(Path, tools.folders.get(system, ())))
        for root in listed_roots:
            yield SearchLocation(root / file, f"{stack.title}'s own list")
        if user_root or hook_root or listed_roots:
            is_root_chosen = True

        if tools.program:
            for program in _path_candidates(tools.program, loader):
                if os.path.isfile(program):
                    yield SearchLocation(program.parent.parent / file, f"`{tools.program}` on PATH")


def _path_candidates(name: str, loader: Loader) -> list[Path]:
    folders = loader.variables.get("PATH", "").split(os.pathsep)
    return [Path(folder, name) for folder in folders if folder]


def _parse_toolkit_root(value: str, tools: Tools) -> Path | None:
    """Return the toolkit root that a variable's value names, as a whole or in one of its flags."""
    if not tools.flag:
        return Path(value) if value else None
    match = re.search(rf"""{re.escape(tools.flag)}=(?:"([^"]*)"|'([^']*)'|(\S*))""", value)
    if not match:
        return None
    return Path(match[1] or match[2] or match[3] or ".")
