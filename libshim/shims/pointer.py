"""The file that says which generation is in use. Replacing it is the one step of a fix.

    0a1b2c3d4e              the default, for a kind of machine that has no line below
    cv2 magic               the imports that any of the generations serves
    debian-12=0a1b2c3d4e    the generation that was made on each kind of machine
    el9=5f6a7b8c9d

`hook/startup.py` and the shell scripts read it too. Releases before 0.3 wrote only two lines.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from libshim.host.folders import glob_sorted
from libshim.host.text import read_text_or_empty
from libshim.shims import layout
from libshim.shims.hook.startup import machine_kind


@dataclass(frozen=True)
class Pointer:
    default: str = ""
    modules: tuple[str, ...] = ()
    by_machine_kind: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path) -> "Pointer":
        """Reads a pointer. One that is absent is empty, and a damaged one may name anything."""
        words = read_text_or_empty(path).split()
        if not words:
            return cls()
        modules = []
        by_kind = {}
        for word in words[1:]:
            kind, is_kind, generation = word.partition("=")
            if is_kind:
                by_kind[kind] = generation
            else:
                modules.append(word)
        return cls(words[0], tuple(modules), by_kind)

    def encode(self) -> bytes:
        lines = [self.default, " ".join(self.modules)]
        lines += [
            f"{kind}={generation}" for kind, generation in sorted(self.by_machine_kind.items())
        ]
        return "".join(f"{line}\n" for line in lines).encode()

    @property
    def generation_name(self) -> str:
        return self.by_machine_kind.get(machine_kind(), self.default)

    @property
    def is_from_other_machine(self) -> bool:
        """Says whether this machine gets a generation that another kind of machine made."""
        return (
            machine_kind() not in self.by_machine_kind
            and self.default in self.by_machine_kind.values()
        )


def generation_in_use(root: Path, pointer: str = layout.POINTER_FILE) -> Path | None:
    """Returns the generation that this machine uses."""
    name = Pointer.read(root / pointer).generation_name
    return root / name if layout.is_generation_name(name) else None


def generations_in_use(root: Path, pointer: str = layout.POINTER_FILE) -> list[Path]:
    """Returns the generations that any kind of machine uses."""
    read = Pointer.read(root / pointer)
    names = dict.fromkeys([read.default, *read.by_machine_kind.values()])
    return [root / name for name in names if layout.is_generation_name(name)]


def find_current_or_newest_generation(
    root: Path, pointer: str = layout.POINTER_FILE
) -> Path | None:
    """Returns the generation in use or, if the pointer is damaged, the newest with a receipt."""
    named = generation_in_use(root, pointer)
    if named and os.path.isdir(named):
        return named
    receipts = [
        path for folder in layout.list_generations(root) for path in glob_sorted(folder, "*.json")
    ]
    return max(receipts, key=os.path.getmtime).parent if receipts else named
