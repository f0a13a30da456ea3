"""From what the user typed, or did not type, to a target."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from libshim.binaries.inspector import Inspector
from libshim.binaries.record import BadBinary, Binary
from libshim.host import Host
from libshim.host.folders import glob_sorted, real_path
from libshim.knowledge import Knowledge
from libshim.model.errors import InputError, describe_os_error
from libshim.model.formatting import format_name_list
from libshim.model.target import Target
from libshim.targets.conda import (
    conda_packages,
    find_environments_named,
    is_conda_prefix,
    list_conda_environments,
)
from libshim.targets.installed import list_distributions, watched_packages
from libshim.targets.interpreter import find_python, query_interpreter, read_windows_layout
from libshim.targets.project import PROJECT_ENVIRONMENT_FOLDERS, project_python

MAX_TARGET_FILES = 200_000  # In a folder of binaries.

_PYTHON_NAME = re.compile(r"(python|pypy)[\d.]*[mtw]?(\.exe)?", re.IGNORECASE)
_VENV_MARKER_FILES = (
    "pyvenv.cfg",
    "bin/activate_this.py",
)  # Old virtualenv writes only the second.
_TOOL_MARKER_FILES = ("pipx_metadata.json", "uv-receipt.toml")
_TARGET_HINT = "name an environment's folder, its Python, or a program or library."


def locate_target(
    path: str | Path | None,
    name: str | None,
    host: Host,
    inspector: Inspector,
    knowledge: Knowledge,
) -> Target:
    if host.system not in ("linux", "windows"):
        system = "macOS" if host.system == "darwin" else host.system
        raise InputError(
            "unsupported-platform",
            f"libshim does not work on {system}, for which NVIDIA has no CUDA",
            hint="run it on the Linux or Windows machine that has the GPU.",
        )
    if path is not None and name is not None:
        raise InputError("bad-usage", "both a target and `-n` were given", hint="give one of them.")
    if name is not None:
        return _target_from_path(_find_conda_prefix(name, host), host, inspector)
    if path is not None:
        return _target_from_path(host.absolute_path(path), host, inspector)
    for python, is_activated in _active_pythons(host):
        target = _target_from_path(python, host, inspector)
        if not _is_libshim_tool_environment(target, is_activated, knowledge):
            return target
    raise InputError("bad-target", "no Python environment is active", hint=_TARGET_HINT)


def _is_libshim_tool_environment(target: Target, is_activated: bool, knowledge: Knowledge) -> bool:
    """uvx and pipx put libshim's own environment on `PATH`. A user may also have installed it
    beside the packages that need it."""
    if (
        target.path != real_path(Path(sys.prefix))
        or target.kind != "venv"
        or watched_packages(target, knowledge)
    ):
        return False
    return not is_activated or any(
        os.path.exists(target.path / mark) for mark in _TOOL_MARKER_FILES
    )


def _active_pythons(host: Host) -> Iterator[tuple[Path, bool]]:
    """Best first. conda's `base` is active in every shell, so it says less than a project does."""
    venv, conda = (
        find_python(host.absolute_path(prefix))
        if (prefix := host.variables.get(variable))
        else None
        for variable in ("VIRTUAL_ENV", "CONDA_PREFIX")
    )
    is_base = host.variables.get("CONDA_DEFAULT_ENV") == "base"
    chosen = [host.kernel and host.kernel.python, venv, None if is_base else conda]
    yield from ((python, True) for python in chosen if python)
    yield from ((python, True) for python in (project_python(host), conda) if python)
    names = ("python.exe",) if host.system == "windows" else ("python", "python3")
    for folder in host.paths_in_variable("PATH"):
        for name in names:
            if os.access(folder / name, os.X_OK):
                yield folder / name, False
                break


def _find_conda_prefix(name: str, host: Host) -> Path:
    if found := find_environments_named(name, host):
        return found[0]
    known = [
        prefix.name for prefix in list_conda_environments(host) if prefix.parent.name == "envs"
    ]
    raise InputError(
        "bad-target",
        f"there is no conda environment named `{name}`",
        hint=f"name one of {format_name_list(known, most=8)}, or give a path."
        if known
        else _TARGET_HINT,
    )


def _target_from_path(path: Path, host: Host, inspector: Inspector) -> Target:
    if host.system == "windows" and not os.path.exists(path) and os.path.isfile(f"{path}.exe"):
        path = Path(f"{path}.exe")  # As a shell takes `venv\Scripts\python`.
    try:
        if not path.is_dir():
            path.stat()
        else:
            os.scandir(path).close()
    except (OSError, ValueError) as error:
        named = find_environments_named(path.name, host)
        raise InputError(
            "bad-target",
            f"cannot read `{path}`",
            cause=(error.strerror or describe_os_error(error))
            if isinstance(error, OSError)
            else str(error),
            hint=f"for the conda environment, write `-n {path.name}`." if named else _TARGET_HINT,
        ) from None
    if not path.is_dir():
        if _PYTHON_NAME.fullmatch(path.name):
            return _environment_target(path, host, inspector)
        return _binary_target(path, [_read_target_binary(path, inspector)], host)
    if python := _find_python_for_folder(path):
        return _environment_target(python, host, inspector)
    return _binary_target(path, list(_find_binaries(path, inspector)), host)


def _find_python_for_folder(folder: Path) -> Path | None:
    """An environment's packages, judged as plain binaries, would seem to lack nothing."""
    prefixes = [folder, *(folder / inner for inner in PROJECT_ENVIRONMENT_FOLDERS)]
    if (
        {"site-packages", "dist-packages"} & set(folder.parts)
        or glob_sorted(folder, "site-packages")
        or glob_sorted(folder, "python3*/site-packages")
    ):
        prefixes += folder.parents
    if python := next(filter(None, map(find_python, prefixes)), None):
        return python
    inside = [child for child in glob_sorted(folder, "*") if find_python(child)]
    if len(inside) == 1 and os.path.exists(inside[0] / "pyvenv.cfg"):
        return find_python(inside[0])
    if inside:
        raise InputError(
            "bad-target",
            f"`{folder}` is not an environment, but holds {format_name_list(child.name for child in inside)}",
            hint="name the environment or the program that you mean.",
        )
    return None


def _environment_target(executable: Path, host: Host, inspector: Inspector) -> Target:
    is_for_windows = executable.suffix.lower() == ".exe"
    binary = _binary_or_none(executable, inspector)
    if is_for_windows and (host.system != "windows" or _is_32_bit(binary)):
        interpreter = read_windows_layout(executable)
    elif host.system == "windows" and not is_for_windows:
        raise InputError(
            "unsupported-platform",
            f"`{executable}` belongs to a Linux environment",
            hint="run libshim on that Linux system, or inside WSL2.",
        )
    elif binary and _uses_musl(binary):
        raise _musl_error(executable)
    else:
        interpreter = query_interpreter(executable, host)
    prefix = interpreter.prefix
    is_venv = any(os.path.exists(prefix / mark) for mark in _VENV_MARKER_FILES)
    return Target(
        path=prefix,
        kind="conda" if is_conda_prefix(prefix) else "venv" if is_venv else "system",
        platform=_read_target_binary(interpreter.program, inspector).platform,
        interpreter=interpreter,
        distributions=list_distributions(interpreter.import_path),
        conda_packages=conda_packages(prefix),
    )


def _binary_target(path: Path, found: list[Binary], host: Host) -> Target:
    if not found:
        raise InputError(
            "bad-target",
            f"`{path}` holds no Python environment, program or library",
            hint=_TARGET_HINT,
        )
    platforms = [binary.platform for binary in found]
    platforms = [item for item in platforms if item.system == host.system] or platforms
    platform = max(dict.fromkeys(platforms), key=platforms.count)
    native = [binary for binary in found if binary.platform == platform]
    if all(map(_uses_musl, native)):
        raise _musl_error(path)
    return Target(real_path(path), "binary", platform, binaries=tuple(b.path for b in native))


def _find_binaries(folder: Path, inspector: Inspector) -> Iterator[Binary]:
    count = 0
    for parent, subfolders, names in os.walk(real_path(folder)):
        subfolders[:] = sorted(
            n for n in subfolders if not (n.startswith(".") or find_python(Path(parent, n)))
        )
        count += len(names) + 1
        if count > MAX_TARGET_FILES:
            raise InputError(
                "bad-target",
                f"`{folder}` holds more than {MAX_TARGET_FILES:,} files",
                hint="name the folder that has the program, or the program itself.",
            )
        for path in (Path(parent, name) for name in sorted(names)):
            named_so = re.search(r"\.(so(\.\d+)*|dll|exe|pyd)$", path.name, re.IGNORECASE)
            is_program = os.name != "nt" and os.access(path, os.X_OK)
            if (named_so or is_program) and not path.is_symlink():
                try:
                    yield inspector.read(path)
                except BadBinary:
                    continue  # Scripts and data. A damaged library shows where it is needed.


def _read_target_binary(path: Path, inspector: Inspector) -> Binary:
    try:
        return inspector.read(path)
    except BadBinary as problem:
        damaged = problem.defect in ("truncated", "flattened")
        hint = "download or copy it again." if damaged else _TARGET_HINT
        raise InputError("bad-target", f"`{path}` {problem.detail}", hint=hint) from None


def _binary_or_none(executable: Path, inspector: Inspector) -> Binary | None:
    try:
        return inspector.read(executable)
    except BadBinary:
        return None  # A wrapper script, such as pyenv's.


def _is_32_bit(binary: Binary | None) -> bool:
    """There is no fix for such a Python, so its files tell all that a report needs."""
    return binary is not None and binary.platform.machine == "x86"


def _uses_musl(binary: Binary) -> bool:
    return any("musl" in name for name in (binary.interpreter or "", *binary.needed))


def _musl_error(path: Path) -> InputError:
    return InputError(
        "unsupported-platform",
        f"`{path}` is built on musl (Alpine Linux), and NVIDIA's libraries need glibc",
        hint="use a system or container image with glibc, such as Debian or Ubuntu.",
    )
