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

from libshim.host.folders import matching
from libshim.host.text import text_or_nothing
from libshim.shims import layout
from libshim.shims.hook.startup import machine_kind


@dataclass(frozen=True)
class Pointer:
    default: str = ""
    modules: tuple[str, ...] = ()
    by_kind: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path) -> "Pointer":
        """Reads a pointer. One that is absent is empty, and a damaged one may name anything."""
        words = text_or_nothing(path).split()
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
        lines += [f"{kind}={generation}" for kind, generation in sorted(self.by_kind.items())]
        return "".join(f"{line}\n" for line in lines).encode()

    @property
    def for_this_machine(self) -> str:
        return self.by_kind.get(machine_kind(), self.default)

    @property
    def is_borrowed(self) -> bool:
        """Says whether this machine gets a generation that another kind of machine made."""
        return machine_kind() not in self.by_kind and self.default in self.by_kind.values()


def generation_in_use(root: Path, pointer: str = layout.POINTER) -> Path | None:
    """Returns the generation that this machine uses."""
    name = Pointer.read(root / pointer).for_this_machine
    return root / name if layout.is_generation(name) else None


def generations_in_use(root: Path, pointer: str = layout.POINTER) -> list[Path]:
    """Returns the generations that any kind of machine uses."""
    read = Pointer.read(root / pointer)
    names = dict.fromkeys([read.default, *read.by_kind.values()])
    return [root / name for name in names if layout.is_generation(name)]


def last_generation(root: Path, pointer: str = layout.POINTER) -> Path | None:
    """Returns the generation in use or, if the pointer is damaged, the newest with a receipt."""
    named = generation_in_use(root, pointer)
    if named and os.path.isdir(named):
        return named
    receipts = [path for folder in layout.generations(root) for path in matching(folder, "*.json")]
    return max(receipts, key=os.path.getmtime).parent if receipts else named
