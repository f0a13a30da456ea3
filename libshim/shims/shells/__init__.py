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

__all__ = ["SHELLS", "Activation", "conda_scripts", "generation_files", "render_script"]

_SHELLS_BY_SYSTEM = {
    "linux": ("sh", "bash", "zsh", "fish", "csh", "tcsh", "modulefile", "lua"),
    "windows": ("cmd", "powershell", "sh", "bash"),
}
SHELLS = ("sh", "bash", "zsh", "fish", "csh", "tcsh", "cmd", "powershell", "modulefile", "lua")

_WRITERS = {
    "sh": posix.render_sh,
    "bash": posix.render_sh,
    "zsh": posix.render_sh,
    "fish": posix.render_fish,
    "csh": posix.render_csh,
    "tcsh": posix.render_csh,
    "cmd": windows.render_cmd,
    "powershell": windows.render_powershell,
}
_MODULE_WRITERS = {"modulefile": modules.render_tcl, "lua": modules.render_lua}

_CONDA_SUFFIXES = {
    "linux": {"sh": "sh", "fish": "fish", "csh": "csh"},
    "windows": {"bat": "cmd", "ps1": "powershell", "sh": "sh"},
}


def generation_files(activation: Activation) -> dict[str, bytes]:
    """What the scripts read inside a generation, by relative name."""
    files = {layout.PACKAGES_FILE: encode_script(render_package_list(activation))}
    if activation.system == "windows":
        files[windows.PACKAGE_CHECK_FILE] = encode_script(windows.render_package_check(activation))
    return files


def conda_scripts(activation: Activation) -> dict[str, bytes]:
    """The scripts that conda runs, by path relative to the prefix."""
    return {
        f"etc/conda/{action}.d/libshim.{suffix}": encode_script(
            _WRITERS[shell](activation, deactivate=action == "deactivate", in_conda=True)
        )
        for action in ("activate", "deactivate")
        for suffix, shell in _CONDA_SUFFIXES[activation.system].items()
    }


def render_script(
    shell: str, activation: Activation, *, generation: str, deactivate: bool = False
) -> str:
    """What `libshim activate` prints. It must go out as UTF-8, with its line ends untouched."""
    fitting = _SHELLS_BY_SYSTEM[activation.system]
    if shell not in fitting:
        raise InputError(
            "bad-usage",
            f"there is no `{shell}` script for a {activation.system.title()} environment",
            hint=f"give `--shell` one of {', '.join(f'`{name}`' for name in fitting)}.",
        )
    if not deactivate:
        _require_valid_search_path_entry(activation, generation)
    steps = [activation]
    if activation.starts_hook:
        steps.append(replace(activation, is_for_python=True))
    if shell in _WRITERS:
        return "".join(_WRITERS[shell](s, deactivate=deactivate, in_conda=False) for s in steps)
    if deactivate:
        raise InputError(
            "bad-usage",
            "a module file has no separate script for deactivating",
            hint="run `module unload` with the name that you loaded.",
        )
    return "".join(map(_MODULE_WRITERS[shell], steps))


def _require_valid_search_path_entry(activation: Activation, generation: str) -> None:
    """The scripts pass over such a folder in silence. Someone who asks for one is told why."""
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
