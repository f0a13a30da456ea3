"""Scripts that put a shim's exported folder on a shell's search path, and take it off again.

No script names a generation: each reads `current` when it runs, so a new fix leaves it as it is.
"""

import os
from dataclasses import replace

from libshim.loader.glibc import DYNAMIC_STRING_TOKEN
from libshim.model.errors import InputError
from libshim.shims import layout
from libshim.shims.shells import modules, posix, windows
from libshim.shims.shells.activation import Activation, encode_script, render_package_list

__all__ = ["Activation", "conda_scripts", "generation_files", "render_script"]

_SHELLS_BY_SYSTEM = {
    "linux": ("sh", "bash", "zsh", "fish", "csh", "tcsh", "modulefile", "lua"),
    "windows": ("cmd", "powershell", "sh", "bash"),
}

_SHELL_RENDERERS = {
    "sh": posix.render_sh,
    "bash": posix.render_sh,
    "zsh": posix.render_sh,
    "fish": posix.render_fish,
    "csh": posix.render_csh,
    "tcsh": posix.render_csh,
    "cmd": windows.render_cmd,
    "powershell": windows.render_powershell,
}
_MODULE_RENDERERS = {"modulefile": modules.render_tcl, "lua": modules.render_lua}

# The shell of each of conda's scripts, by its suffix.
_CONDA_SUFFIXES = {
    "linux": {"sh": "sh", "fish": "fish", "csh": "csh"},
    "windows": {"bat": "cmd", "ps1": "powershell", "sh": "sh"},
}


def generation_files(activation: Activation) -> dict[str, bytes]:
    """Return the files that the scripts read inside a generation, by relative name."""
    files = {layout.PACKAGES_FILE: encode_script(render_package_list(activation))}
    if activation.system == "windows":
        files[windows.PACKAGE_CHECK_FILE] = encode_script(windows.render_package_check(activation))
    return files


def conda_scripts(activation: Activation) -> dict[str, bytes]:
    """Return the scripts that conda runs, by path relative to the prefix."""
    scripts = {}
    for action in ("activate", "deactivate"):
        for suffix, shell in _CONDA_SUFFIXES[activation.system].items():
            render = _SHELL_RENDERERS[shell]
            text = render(activation, deactivate=action == "deactivate", in_conda=True)
            scripts[f"etc/conda/{action}.d/libshim.{suffix}"] = encode_script(text)
    return scripts


def render_script(
    shell: str, activation: Activation, *, generation: str, deactivate: bool = False
) -> str:
    """Return the script that `libshim activate` prints.

    The script must go out as UTF-8, with its line ends untouched.
    """
    _require_supported_shell(shell, activation)
    if not deactivate:
        _require_valid_search_path_entry(activation, generation)
    steps = [activation]
    if activation.starts_hook:
        steps.append(replace(activation, is_for_python=True))
    if shell in _SHELL_RENDERERS:
        render = _SHELL_RENDERERS[shell]
        return "".join(render(step, deactivate=deactivate, in_conda=False) for step in steps)
    if deactivate:
        raise InputError(
            "bad-usage",
            "a module file has no separate script for deactivating",
            hint="run `module unload` with the name that you loaded.",
        )
    return "".join(map(_MODULE_RENDERERS[shell], steps))


def _require_supported_shell(shell: str, activation: Activation) -> None:
    """Raise `InputError` if there is no script for this shell on the target's system."""
    supported = _SHELLS_BY_SYSTEM[activation.system]
    if shell not in supported:
        choices = ", ".join(f"`{name}`" for name in supported)
        raise InputError(
            "bad-usage",
            f"there is no `{shell}` script for a {activation.system.title()} environment",
            hint=f"give `--shell` one of {choices}.",
        )


def _require_valid_search_path_entry(activation: Activation, generation: str) -> None:
    """Raise `InputError` if the folder of links has a path that a search path cannot hold.

    The scripts pass over such a folder in silence. Someone who asks for a script is told why.
    """
    folder = os.path.join(os.path.realpath(activation.root), generation, layout.COMPLETE_FOLDER)
    separators = ";" if activation.system == "windows" else ":;"
    obstacles = [separator for separator in separators if separator in folder]
    if activation.system == "linux":
        obstacles += [token[0] for token in DYNAMIC_STRING_TOKEN.finditer(folder)]
    if obstacles:
        raise InputError(
            "unusable-path",
            f"`{folder}` cannot go on `{activation.variable}`",
            cause=f"`{obstacles[0]}` has a meaning of its own there",
            hint=f"move the environment to a path without `{obstacles[0]}`, then run "
            "`libshim fix` again.",
        )
