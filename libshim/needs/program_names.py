"""The names of programs: which libshim may provide, and which a package's source has."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from libshim.knowledge import Knowledge
from libshim.needs.packages import PythonPackage, walk_files

PROGRAM_NAME = re.compile(r"\w[\w.+-]{0,100}", re.ASCII)

_STARTER_WORDS = (b"subprocess", b"os.system", b"os.popen", b"os.exec", b"os.spawn", b"pexpect")
_STARTER_PACKAGES = (b"easyprocess", b"plumbum", b"mirakuru", b"sarge", b"delegator")
_STARTER_IMPORTS = (b"import sh\n", b"from sh import")
_STARTER_CALLS = (b"open_process", b"run_process", b"which(", b"find_executable(")


def can_provide_program(name: str, knowledge: Knowledge) -> bool:
    """Say whether libshim may supply a helper program under this name.

    It may not if the name is a path, a toolkit's tool, or one that the manifests rule out.
    """
    if not PROGRAM_NAME.fullmatch(name) or knowledge.family_of(name).need_kind != "library":
        return False
    return knowledge.programs.can_provide(name)


def without_exe_suffix(name: str) -> str:
    """Return the name by which a program is known on any system: `dot` for `dot.EXE`."""
    return re.sub(r"(?i)\.exe$", "", name) if os.name == "nt" else name


def list_named_programs(package_location: Path, candidates: Iterable[str]) -> list[str]:
    """Return the candidates with which a string literal in a package's source begins, as a word."""
    names = list(dict.fromkeys(candidates))
    if not names:
        return []
    any_name = "|".join(map(re.escape, names))
    # A docstring begins with a word too, but after more than one quote.
    literal = re.compile(rf"""['"](?<!['"]{{2}})({any_name})['" ]""".encode())
    sources = [path for path in walk_files(str(package_location)) if path.endswith(".py")]
    found: set[bytes] = set()
    for text in _read_files(sources):
        found.update(literal.findall(text))
    return [name for name in names if name.encode() in found]


def may_start_program(package: PythonPackage, name: str) -> bool:
    """Say whether a package starts programs, and its source has this one's name."""
    if not any(map(mentions_a_starter, _read_files(package.sources))):
        return False
    return any(list_named_programs(location, [name]) for location in package.locations)


def mentions_a_starter(source: bytes) -> bool:
    """Say whether Python source mentions a way to start a program."""
    words = (*_STARTER_WORDS, *_STARTER_PACKAGES, *_STARTER_IMPORTS, *_STARTER_CALLS)
    return any(word in source for word in words)


def _read_files(paths: Iterable[str]) -> Iterator[bytes]:
    """Yield the contents of each file that can be read."""
    for path in paths:
        with suppress(OSError):
            yield Path(path).read_bytes()
