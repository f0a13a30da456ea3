"""The commands that would change a package, in the words of the tool that installed it."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from libshim.host import Host
from libshim.model.target import Distribution, Target
from libshim.targets.conda import read_conda_history

_CONDA_CHANNEL_OPTIONS = ("-c", "conda-forge")


@dataclass(frozen=True)
class Installer:
    """A package manager, as the commands that aim it at one environment."""

    install_prefix: tuple[str, ...]
    uninstall_prefix: tuple[str, ...]
    is_windows: bool
    note: str = ""  # What else it needs before it will take a CUDA build.

    def install_command(self, specs: Sequence[str]) -> str:
        return self._join_command(*self.install_prefix, *specs)

    def uninstall_command(self, names: Sequence[str]) -> str:
        return self._join_command(*self.uninstall_prefix, *names)

    def _join_command(self, *words: str) -> str:
        """Return a command line, quoted for the target's shell."""
        if self.is_windows:
            return " ".join(map(_quote_for_windows, words))
        return shlex.join(words)


def conda_installer(target: Target, host: Host) -> Installer:
    """Return the tool that manages a target's conda packages: pixi, conda, mamba or micromamba."""
    is_windows = target.platform.system == "windows"
    if project := _pixi_manifest_options(target):
        note = 'pixi first needs `cuda = "12"` in its manifest\'s `system-requirements` table.'
        return Installer(("pixi", "add", *project), ("pixi", "remove", *project), is_windows, note)

    tool = _detect_conda_tool(target, host)
    install = (tool, "install", "-p", str(target.path), *_CONDA_CHANNEL_OPTIONS)
    uninstall = (tool, "remove", "-p", str(target.path))
    note = (
        "On a machine with no driver, first set `CONDA_OVERRIDE_CUDA` to the CUDA version that "
        "`nvidia-smi` shows on the GPU nodes."
    )
    return Installer(install, uninstall, is_windows, note)


def wheel_installer(target: Target, distribution: Distribution | None) -> Installer:
    """Return the tool that installed a wheel: pixi, uv or, by default, pip."""
    is_windows = target.platform.system == "windows"
    tool = distribution.installer if distribution else "pip"
    project = _pixi_manifest_options(target)
    if project and tool != "pip":
        options = ("--pypi", *project)
        return Installer(("pixi", "add", *options), ("pixi", "remove", *options), is_windows)

    python = str(target.interpreter.executable) if target.interpreter else "python"
    if tool == "uv":
        return Installer(
            ("uv", "pip", "install", "--python", python),
            ("uv", "pip", "uninstall", "--python", python),
            is_windows,
        )

    pip = (python, "-m", "pip")
    install = [*pip, "install"]
    user_site = target.interpreter.user_site if target.interpreter else None
    if distribution and distribution.site_directory == user_site:
        install.append("--user")
    return Installer(tuple(install), (*pip, "uninstall", "-y"), is_windows)


def _quote_for_windows(word: str) -> str:
    """Quote a word if needed. Double quotes are the only kind that cmd and PowerShell share."""
    if re.fullmatch(r"[\w.:\\/-]+", word):
        return word
    return f'"{word}"'


def _pixi_manifest_options(target: Target) -> tuple[str, ...]:
    """Return the options that aim pixi at the target, or `()` if pixi did not make it.

    pixi keeps its environments in `PROJECT/.pixi/envs/NAME`.
    """
    if target.path.parts[-3:-1] != (".pixi", "envs"):
        return ()
    project = target.path.parents[2]
    manifest = "pixi.toml" if os.path.exists(project / "pixi.toml") else "pyproject.toml"
    return ("--manifest-path", str(project / manifest))


def _detect_conda_tool(target: Target, host: Host) -> str:
    """Return the last tool that changed the environment, or the one this shell is set up for."""
    history = read_conda_history(target.path)
    tools = re.findall(
        r"^# cmd: .*?\b(micromamba|mamba|conda)(?:\.exe|-script\.py|-env|[\\/]__main__\.py)?\"? ",
        history,
        re.MULTILINE,
    )
    if tools:
        return str(tools[-1])
    if "micromamba" in host.variables.get("MAMBA_EXE", ""):
        return "micromamba"
    return "conda"
