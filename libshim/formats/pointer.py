"""The file that says which generation is in use. Replacing it is the one step of a fix.

    0a1b2c3d4e              the default, for a kind of machine that has no line below
    cv2 magic               the imports that any of the generations serves
    debian-12=0a1b2c3d4e    the generation that was made on each kind of machine
    el9=5f6a7b8c9d

`hook/startup.py` and the shell scripts read it too. Releases before 0.3 wrote only two lines.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from libshim.host.text import read_text_or_empty


@dataclass(frozen=True)
class Pointer:
    """The generation that each kind of machine uses, and the imports that they serve."""

    default: str = ""
    modules: tuple[str, ...] = ()
    by_machine_kind: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path) -> "Pointer":
        """Read a pointer. One that is absent is empty, and a damaged one may name anything."""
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
        """Return the contents of the pointer's file."""
        lines = [self.default, " ".join(self.modules)]
        for kind, generation in sorted(self.by_machine_kind.items()):
            lines.append(f"{kind}={generation}")
        return ("\n".join(lines) + "\n").encode()

    def generation_for(self, machine_kind: str) -> str:
        """Return the name of the generation that a kind of machine uses."""
        return self.by_machine_kind.get(machine_kind, self.default)

    def is_borrowed_by(self, machine_kind: str) -> bool:
        """Say whether a kind of machine gets a generation that another kind made."""
        has_its_own = machine_kind in self.by_machine_kind
        return not has_its_own and self.default in self.by_machine_kind.values()
