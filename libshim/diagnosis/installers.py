"""The commands that would change a package, in the words of the tool that installed it."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from libshim.host import Host
from libshim.host.text import read_text_or_empty
from libshim.model.target import Distribution, Target

_CONDA_CHANNEL_OPTIONS = ("-c", "conda-forge")
_MAX_HISTORY_BYTES = 32 << 20  # It gains some 30 kB with each large install.


@dataclass(frozen=True)
class Installer:
    install_prefix: tuple[str, ...]
    uninstall_prefix: tuple[str, ...]
    is_windows: bool
    note: str = ""  # What else it needs before it will take a CUDA build.

    def install_command(self, specs: Sequence[str]) -> str:
        return self._join_command(*self.install_prefix, *specs)

    def uninstall_command(self, names: Sequence[str]) -> str:
        return self._join_command(*self.uninstall_prefix, *names)

    def _join_command(self, *words: str) -> str:
        if not self.is_windows:
            return shlex.join(words)
        # Double quotes are the only kind that cmd and PowerShell share.
        return " ".join(
            word if re.fullmatch(r"[\w.:\\/-]+", word) else f'"{word}"' for word in words
        )


def conda_installer(target: Target, host: Host) -> Installer:
    windows = target.platform.system == "windows"
    if project := _pixi_manifest_options(target):
        note = 'pixi first needs `cuda = "12"` in its manifest\'s `system-requirements` table.'
        return Installer(("pixi", "add", *project), ("pixi", "remove", *project), windows, note)
    tool, place = _detect_conda_tool(target, host), ("-p", str(target.path))
    note = (
        "On a machine with no driver, first set `CONDA_OVERRIDE_CUDA` to the CUDA version that "
        "`nvidia-smi` shows on the GPU nodes."
    )
    return Installer(
        (tool, "install", *place, *_CONDA_CHANNEL_OPTIONS), (tool, "remove", *place), windows, note
    )


def wheel_installer(target: Target, distribution: Distribution | None) -> Installer:
    windows = target.platform.system == "windows"
    installer = distribution.installer if distribution else "pip"
    python = str(target.interpreter.executable) if target.interpreter else "python"
    if installer != "pip" and (project := _pixi_manifest_options(target)):
        options = ("--pypi", *project)
        return Installer(("pixi", "add", *options), ("pixi", "remove", *options), windows)
    if installer == "uv":
        place = ("--python", python)
        return Installer(
            ("uv", "pip", "install", *place), ("uv", "pip", "uninstall", *place), windows
        )
    user_site = target.interpreter.user_site if target.interpreter else None
    user = ("--user",) if distribution and distribution.site_directory == user_site else ()
    pip = (python, "-m", "pip")
    return Installer((*pip, "install", *user), (*pip, "uninstall", "-y"), windows)


def _pixi_manifest_options(target: Target) -> tuple[str, ...]:
    """The options that aim pixi at the target, which it keeps in `PROJECT/.pixi/envs/NAME`."""
    if target.path.parts[-3:-1] != (".pixi", "envs"):
        return ()
    project = target.path.parents[2]
    manifest = "pixi.toml" if os.path.exists(project / "pixi.toml") else "pyproject.toml"
    return ("--manifest-path", str(project / manifest))


def _detect_conda_tool(target: Target, host: Host) -> str:
    """The last one that changed the environment, else the one that this shell is set up for."""
    tools = re.findall(
        r"^# cmd: .*?\b(micromamba|mamba|conda)(?:\.exe|-script\.py|-env|[\\/]__main__\.py)?\"? ",
        read_text_or_empty(target.path / "conda-meta/history", _MAX_HISTORY_BYTES),
        re.MULTILINE,
    )
    if tools:
        return str(tools[-1])
    return "micromamba" if "micromamba" in host.variables.get("MAMBA_EXE", "") else "conda"
