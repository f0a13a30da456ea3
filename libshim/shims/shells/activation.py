"""What every script is made from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path

from libshim.model.platform import System
from libshim.model.versions import Version

NOTICE = "Written by libshim, to put this environment's libraries on the search path."
_OLDEST_GLIBC = (2, 17)  # Every machine has this, so no shell needs to ask.


@dataclass(frozen=True)
class Activation:
    root: Path
    system: System
    prefix: Path  # The environment.
    sites: tuple[Path, ...]  # Its site-packages folders.
    watched_prefixes: tuple[
        str, ...
    ]  # How the `.dist-info` names of GPU packages begin, in lower case.
    installed_packages: tuple[str, ...]  # The names that match now.
    starts_hook: bool = False  # It could not be installed, so a second script extends `PYTHONPATH`.
    is_for_python: bool = False  # This is that script.
    glibc: Mapping[str, Version] = field(default_factory=dict)  # What each shared folder needs.

    @property
    def variable(self) -> str:
        if self.is_for_python:
            return "PYTHONPATH"
        return "PATH" if self.system == "windows" else "LD_LIBRARY_PATH"

    def relative_to_prefix(self, path: Path) -> str | None:
        """`path` as seen from the prefix, which stays true when the environment is moved."""
        if path.is_relative_to(self.prefix):
            return path.relative_to(self.prefix).as_posix()
        return None


def render_package_list(activation: Activation) -> str:
    """The `packages` file: a keyword and a value on each line, for a shell to read."""
    lines = []
    for site in activation.sites:
        relative = activation.relative_to_prefix(site)
        lines.append(f"inside {relative}" if relative else f"outside {site.as_posix()}")
    lines += [f"watch {_case_insensitive_glob(start)}*" for start in activation.watched_prefixes]
    lines += [f"expect {name}" for name in sorted(set(activation.installed_packages))]
    for folder, version in activation.glibc.items():
        if version > _OLDEST_GLIBC:
            lines.append(f"glibc {folder} {version[1]}")
    return "".join(f"{line}\n" for line in lines)


def read_template(name: str) -> str:
    return resources.files("libshim.shims.shells").joinpath(name).read_text(encoding="ascii")


def encode_script(text: str) -> bytes:
    """UTF-8, but a file name that is not UTF-8 gets its own bytes back."""
    return text.encode("utf-8", "surrogateescape")


def _case_insensitive_glob(text: str) -> str:
    return "".join(f"[{c}{c.upper()}]" if c.isalpha() else c for c in text)
