"""The facts that every script is made from, and what the scripts of all shells share."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path

from libshim.model.platform import System
from libshim.model.versions import Version
from libshim.shims import layout

NOTICE = "Written by libshim, to put this environment's libraries on the search path."
_OLDEST_GLIBC = (2, 17)  # Every machine has this, so no shell needs to ask.


@dataclass(frozen=True)
class Activation:
    """All that a script needs to know of one shim."""

    root: Path
    system: System
    prefix: Path  # The environment.
    sites: tuple[Path, ...]  # Its site-packages folders.
    # How the `.dist-info` names of GPU packages begin, in lower case.
    watched_prefixes: tuple[str, ...]
    installed_packages: tuple[str, ...]  # The installed names that begin so.
    # The import hook could not be installed, so a second script extends `PYTHONPATH`.
    starts_hook: bool = False
    is_for_python: bool = False  # This is that second script.
    # The fix is gone. The script removes itself once it has run, and then these folders if empty.
    leftover_folders: tuple[Path, ...] | None = None
    glibc: Mapping[str, Version] = field(default_factory=dict)  # What each shared folder needs.

    @property
    def variable(self) -> str:
        """The name of the search path that the script changes."""
        if self.is_for_python:
            return "PYTHONPATH"
        return "PATH" if self.system == "windows" else "LD_LIBRARY_PATH"

    def relative_to_prefix(self, path: Path) -> str | None:
        """Return a path as seen from the prefix, or None if it lies outside.

        Such a path stays true when the environment is moved.
        """
        if path.is_relative_to(self.prefix):
            return path.relative_to(self.prefix).as_posix()
        return None


def shared_folder_name(*, in_conda: bool) -> str:
    """Return the folder of a generation that a script adds: conda's scripts get the smaller one."""
    return layout.EXPORTED_FOLDER if in_conda else layout.COMPLETE_FOLDER


def action_name(*, deactivate: bool) -> str:
    return "deactivate" if deactivate else "activate"


def render_package_list(activation: Activation) -> str:
    """Return the `packages` file: a keyword and a value on each line, for a shell to read."""
    lines = []
    for site in activation.sites:
        if relative := activation.relative_to_prefix(site):
            lines.append(f"inside {relative}")
        else:
            lines.append(f"outside {site.as_posix()}")
    for prefix in activation.watched_prefixes:
        lines.append(f"watch {_case_insensitive_glob(prefix)}*")
    for name in sorted(set(activation.installed_packages)):
        lines.append(f"expect {name}")
    for folder, version in activation.glibc.items():
        if version > _OLDEST_GLIBC:
            lines.append(f"glibc {folder} {version[1]}")
    return "".join(f"{line}\n" for line in lines)


def read_template(name: str) -> str:
    """Return the text of one of the shell programs that lie beside this module."""
    return resources.files("libshim.shims.shells").joinpath(name).read_text(encoding="ascii")


def encode_script(text: str) -> bytes:
    """Encode a script as UTF-8, but give a file name that is not UTF-8 its own bytes back."""
    return text.encode("utf-8", "surrogateescape")


def _case_insensitive_glob(text: str) -> str:
    """Return a glob pattern that matches a lower-case text in any case."""
    pattern = ""
    for character in text:
        if character.isalpha():
            pattern += f"[{character}{character.upper()}]"
        else:
            pattern += character
    return pattern
