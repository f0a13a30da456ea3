"""What libshim knows about a program or library, whichever format it is in."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from libshim.model.platform import Platform
from libshim.model.versions import Version

CXX_RUNTIME_DLL = "msvcp140.dll"  # Visual C++'s, since 2015.

Defect = Literal["absent", "dangling", "loop", "unreadable", "not-binary", "flattened", "truncated"]


class BadBinary(Exception):
    """A file that no loader can use. `detail` completes the sentence "The file ..."."""

    def __init__(self, path: Path, defect: Defect, detail: str) -> None:
        super().__init__(f"{path} {detail}")
        self.path = path
        self.defect: Defect = defect
        self.detail = detail


@dataclass(frozen=True, eq=False)
class Binary:
    """The facts about one program or library that decide how it is loaded."""

    path: Path  # With every link resolved.
    platform: Platform
    size: int
    soname: str | None = None  # For a DLL, the name in its export table.
    needed: tuple[str, ...] = ()
    # Names that it may open later (`.note.dlopen`, delay imports), and whether it must have them.
    deferred_needs: Mapping[str, bool] = field(default_factory=dict)
    rpath: tuple[str, ...] = ()
    runpath: tuple[str, ...] | None = None  # Even an empty one turns `rpath` off.
    no_default_paths: bool = False
    executable_stack: bool = False  # It asks for one, or says nothing where that is the default.
    interpreter: str | None = None
    wanted_versions: Mapping[str, frozenset[str]] = field(default_factory=dict)  # By needed name.
    defined_versions: frozenset[str] = frozenset()
    file_version: Version = ()  # From a DLL's version resource.
