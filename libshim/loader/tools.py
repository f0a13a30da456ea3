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


def find_tool(need: Need, consumer: Consumer, loader: Loader, hooked: Path | None) -> NeedResult:
    """`hooked` is the root that the import hook would name."""
    family = loader.knowledge.family_of(need.name)
    tried: list[SearchAttempt] = []
    for place in dict.fromkeys(_tool_locations(family, need.name, consumer, loader, hooked)):
        if os.path.isfile(place.path):
            return NeedResult(need, family, place, (*tried, SearchAttempt(place)))
        tried.append(SearchAttempt(place, BadBinary(place.path, "absent", "does not exist")))
    return NeedResult(need, family, None, tuple(tried), can_load=False)


def _tool_locations(
    family: Family, name: str, consumer: Consumer, loader: Loader, hooked: Path | None
) -> Iterator[SearchLocation]:
    file, is_named = Path(family.folder, name), False
    system = loader.target.platform.system
    for stack in loader.knowledge.stack_with_dependencies(consumer.stack) if consumer.stack else ():
        if not (tools := stack.tools):
            continue
        is_first, roots = stack is consumer.tools, list(map(Path, tools.folders.get(system, ())))
        root = _parse_toolkit_root(loader.variables.get(tools.variable, ""), tools)
        if root and not is_named:  # The first stack hands its own choice to those that it uses.
            yield SearchLocation(root / file, tools.variable, from_shell=True)
        elif hooked and is_first:  # It never replaces the user's own value.
            yield SearchLocation(hooked / file, VIA_IMPORT_HOOK)
        roots = list(consumer.tool_folders) if is_first else roots
        yield from (SearchLocation(folder / file, f"{stack.title}'s own list") for folder in roots)
        is_named = is_named or bool(root or hooked or roots)
        for program in _path_candidates(tools.program, loader) if tools.program else ():
            if os.path.isfile(program):
                yield SearchLocation(program.parent.parent / file, f"`{tools.program}` on PATH")
    if family.need_kind == "program":
        yield from [SearchLocation(hooked / file, VIA_IMPORT_HOOK)] if hooked else []
        yield from (
            SearchLocation(path, "PATH", from_shell=True) for path in _path_candidates(name, loader)
        )


def _path_candidates(name: str, loader: Loader) -> list[Path]:
    folders = loader.variables.get("PATH", "").split(os.pathsep)
    return [Path(folder, name) for folder in folders if folder]


def _parse_toolkit_root(value: str, tools: Tools) -> Path | None:
    if not tools.flag:
        return Path(value) if value else None
    found = re.search(rf"""{re.escape(tools.flag)}=(?:"([^"]*)"|'([^']*)'|(\S*))""", value)
    return Path(found[1] or found[2] or found[3] or ".") if found else None
