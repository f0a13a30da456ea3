"""Finds the target that the user named, or the active one if none was named."""

import os
import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Literal

from libshim.binaries.inspector import Inspector
from libshim.binaries.record import BadBinary, Binary
from libshim.host import Host
from libshim.host.folders import glob_sorted, real_path
from libshim.knowledge import Knowledge
from libshim.model.errors import InputError, describe_os_error
from libshim.model.formatting import format_name_list
from libshim.model.target import Interpreter, Target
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
_BINARY_SUFFIX = re.compile(r"\.(so(\.\d+)*|dll|exe|pyd|node)$", re.IGNORECASE)
_VENV_MARKER_FILES = ("pyvenv.cfg", "bin/activate_this.py")  # Old virtualenv has only the second.
_TOOL_MARKER_FILES = ("pipx_metadata.json", "uv-receipt.toml")
_TARGET_HINT = "name an environment's folder, its Python, or a program or library."


def locate_target(
    path: str | Path | None,
    name: str | None,
    host: Host,
    inspector: Inspector,
    knowledge: Knowledge,
) -> Target:
    """Return the target at `path`, the conda environment called `name`, or the active one."""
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
    for python_or_prefix, is_activated in _active_environments(host):
        target = _target_from_path(python_or_prefix, host, inspector)
        if not _is_libshim_tool_environment(target, is_activated, knowledge):
            return target
    raise InputError("bad-target", "no Python environment is active", hint=_TARGET_HINT)


def _is_libshim_tool_environment(target: Target, is_activated: bool, knowledge: Knowledge) -> bool:
    """Say whether an environment is there only to run libshim, and so is not the one to repair.

    uvx and pipx put libshim's own environment on `PATH`. But a user may also have installed libshim
    beside the packages that need it.
    """
    is_own_venv = target.path == real_path(Path(sys.prefix)) and target.kind == "venv"
    if not is_own_venv or watched_packages(target, knowledge):
        return False
    if not is_activated:
        return True
    return any(os.path.exists(target.path / marker) for marker in _TOOL_MARKER_FILES)


def _active_environments(host: Host) -> Iterator[tuple[Path, bool]]:
    """Yield the environments that the user may mean, best first, and whether each was activated.

    Each is given by its Python, if it has one. Only one that is merely on `PATH` counts as not
    activated. conda's `base` is active in every shell, so it says less than a project does.
    """
    venv_python = _python_in_variable("VIRTUAL_ENV", host)
    conda = _python_in_variable("CONDA_PREFIX", host) or _active_conda_with_programs(host)
    if host.kernel and host.kernel.python:
        yield host.kernel.python, True
    if venv_python:
        yield venv_python, True
    if conda and host.variables.get("CONDA_DEFAULT_ENV") != "base":
        yield conda, True
    if python := project_python(host):
        yield python, True
    if conda:
        yield conda, True
    for python in _pythons_on_path(host):
        yield python, False


def _python_in_variable(variable: str, host: Host) -> Path | None:
    """Return the Python of the environment whose prefix is in a variable, if that is set."""
    prefix = host.variables.get(variable)
    if not prefix:
        return None
    return find_python(host.absolute_path(prefix))


def _active_conda_with_programs(host: Host) -> Path | None:
    """Return the active conda environment if it has programs, which micromamba's `base` has not."""
    for prefix in host.paths_in_variable("CONDA_PREFIX"):
        if conda_packages(prefix) and _find_conda_programs(prefix, Inspector()):
            return prefix
    return None


def _pythons_on_path(host: Host) -> Iterator[Path]:
    """Yield one Python from each folder on `PATH` that has any."""
    names = ("python.exe",) if host.system == "windows" else ("python", "python3")
    for folder in host.paths_in_variable("PATH"):
        for name in names:
            if os.access(folder / name, os.X_OK):
                yield folder / name
                break


def _find_conda_prefix(name: str, host: Host) -> Path:
    """Return the prefix of the conda environment of that name, or raise `InputError`."""
    if prefixes := find_environments_named(name, host):
        return prefixes[0]
    environments = list_conda_environments(host)
    known_names = [prefix.name for prefix in environments if prefix.parent.name == "envs"]
    hint = _TARGET_HINT
    if known_names:
        hint = f"name one of {format_name_list(known_names, most=8)}, or give a path."
    raise InputError("bad-target", f"there is no conda environment named `{name}`", hint=hint)


def _target_from_path(path: Path, host: Host, inspector: Inspector) -> Target:
    """Return the target for a Python, an environment's folder, a binary or a folder of binaries."""
    if host.system == "windows" and not os.path.exists(path) and os.path.isfile(f"{path}.exe"):
        path = Path(f"{path}.exe")  # As a shell takes `venv\Scripts\python`.
    _require_readable(path, host)
    if not path.is_dir():
        if _PYTHON_NAME.fullmatch(path.name):
            return _environment_target(path, host, inspector)
        return _binary_target(path, [_read_target_binary(path, inspector)], host)
    if not find_python(path) and (programs := _find_conda_programs(path, inspector)):
        target = _binary_target(path, programs, host)
        return replace(target, kind="conda", conda_packages=conda_packages(target.path))
    if python := _find_python_for_folder(path):
        return _environment_target(python, host, inspector)
    return _binary_target(path, list(_find_binaries(path, inspector)), host)


def _require_readable(path: Path, host: Host) -> None:
    """Raise `InputError` if a path does not exist, or is a folder that cannot be listed."""
    try:
        if path.is_dir():
            os.scandir(path).close()
        else:
            path.stat()
    except (OSError, ValueError) as error:
        hint = _TARGET_HINT
        if find_environments_named(path.name, host):
            hint = f"for the conda environment, write `-n {path.name}`."
        if isinstance(error, OSError):
            cause = error.strerror or describe_os_error(error)
        else:
            cause = str(error)
        raise InputError("bad-target", f"cannot read `{path}`", cause=cause, hint=hint) from None


def _find_python_for_folder(folder: Path) -> Path | None:
    """Return the Python of the environment that a folder is, holds or is a part of.

    An environment's packages, judged as plain binaries, would seem to lack nothing. So a folder
    that holds environments, and is not clearly meant as one of them, raises `InputError`.
    """
    prefixes = [folder]
    prefixes += [folder / name for name in PROJECT_ENVIRONMENT_FOLDERS]
    if _is_near_site_packages(folder):
        prefixes += folder.parents
    for prefix in prefixes:
        if python := find_python(prefix):
            return python

    environments = [child for child in glob_sorted(folder, "*") if find_python(child)]
    if not environments:
        return None
    if len(environments) == 1 and os.path.exists(environments[0] / "pyvenv.cfg"):
        return find_python(environments[0])
    names = format_name_list(environment.name for environment in environments)
    raise InputError(
        "bad-target",
        f"`{folder}` is not an environment, but holds {names}",
        hint="name the environment or the program that you mean.",
    )


def _is_near_site_packages(folder: Path) -> bool:
    """Say whether a folder is a site-packages folder, is inside one, or is just above one."""
    if "site-packages" in folder.parts or "dist-packages" in folder.parts:
        return True
    if glob_sorted(folder, "site-packages"):
        return True
    return bool(glob_sorted(folder, "python3*/site-packages"))


def _environment_target(executable: Path, host: Host, inspector: Inspector) -> Target:
    """Return the target for the environment that a Python belongs to."""
    interpreter = _describe_interpreter(executable, host, inspector)
    return Target(
        path=interpreter.prefix,
        kind=_environment_kind(interpreter.prefix),
        platform=_read_target_binary(interpreter.program, inspector).platform,
        interpreter=interpreter,
        distributions=list_distributions(interpreter.import_path),
        conda_packages=conda_packages(interpreter.prefix),
    )


def _describe_interpreter(executable: Path, host: Host, inspector: Inspector) -> Interpreter:
    """Describe a Python by running it or from its files, or raise `InputError` if unsupported."""
    is_for_windows = executable.suffix.lower() == ".exe"
    binary = _binary_or_none(executable, inspector)
    if is_for_windows and (host.system != "windows" or _is_32_bit(binary)):
        return read_windows_layout(executable)
    if host.system == "windows" and not is_for_windows:
        raise InputError(
            "unsupported-platform",
            f"`{executable}` belongs to a Linux environment",
            hint="run libshim on that Linux system, or inside WSL2.",
        )
    if binary and _uses_musl(binary):
        raise _musl_error(executable)
    return query_interpreter(executable, host)


def _environment_kind(prefix: Path) -> Literal["conda", "venv", "system"]:
    """Return the kind of environment that is at `prefix`."""
    if is_conda_prefix(prefix):
        return "conda"
    if any(os.path.exists(prefix / marker) for marker in _VENV_MARKER_FILES):
        return "venv"
    return "system"


def _binary_target(path: Path, binaries: list[Binary], host: Host) -> Target:
    """Return the target for those of the binaries at `path` that share the commonest platform.

    A platform of the host's own system is preferred to any other.
    """
    if not binaries:
        raise InputError(
            "bad-target",
            f"`{path}` holds no Python environment, program or library",
            hint=_TARGET_HINT,
        )
    all_platforms = [binary.platform for binary in binaries]
    native_platforms = [platform for platform in all_platforms if platform.system == host.system]
    platforms = native_platforms or all_platforms
    commonest = max(dict.fromkeys(platforms), key=platforms.count)
    chosen = [binary for binary in binaries if binary.platform == commonest]
    if all(map(_uses_musl, chosen)):
        raise _musl_error(path)
    # npm packages bring a build for musl beside the one for glibc.
    paths = tuple(binary.path for binary in chosen if not _uses_musl(binary))
    return Target(real_path(path), "binary", commonest, binaries=paths)


def _find_binaries(folder: Path, inspector: Inspector) -> Iterator[Binary]:
    """Yield the programs and libraries below a folder, or raise `InputError` if it is too large."""
    file_count = 0
    for parent, subfolders, names in os.walk(real_path(folder)):
        subfolders[:] = sorted(name for name in subfolders if _should_descend(parent, name))
        file_count += len(names) + 1
        if file_count > MAX_TARGET_FILES:
            raise InputError(
                "bad-target",
                f"`{folder}` holds more than {MAX_TARGET_FILES:,} files",
                hint="name the folder that has the program, or the program itself.",
            )
        for name in sorted(names):
            path = Path(parent, name)
            has_binary_suffix = _BINARY_SUFFIX.search(name)
            is_executable = os.name != "nt" and os.access(path, os.X_OK)
            if (has_binary_suffix or is_executable) and not path.is_symlink():
                try:
                    yield inspector.read(path)
                except BadBinary:
                    continue  # Scripts and data. A damaged library shows where it is needed.


def _find_conda_programs(folder: Path, inspector: Inspector) -> list[Binary]:
    """Return the Linux programs of a conda environment, or none for any other folder."""
    if not is_conda_prefix(folder):
        return []
    binaries = _find_binaries(folder / "bin", inspector)
    return [binary for binary in binaries if binary.platform.system == "linux"]


def _should_descend(parent: str, name: str) -> bool:
    """Say whether a subfolder is to be searched: it is neither hidden nor an environment."""
    return not name.startswith(".") and not find_python(Path(parent, name))


def _read_target_binary(path: Path, inspector: Inspector) -> Binary:
    """Read a binary that the target depends on, or raise `InputError`."""
    try:
        return inspector.read(path)
    except BadBinary as problem:
        is_damaged = problem.defect in ("truncated", "flattened")
        hint = "download or copy it again." if is_damaged else _TARGET_HINT
        raise InputError("bad-target", f"`{path}` {problem.detail}", hint=hint) from None


def _binary_or_none(executable: Path, inspector: Inspector) -> Binary | None:
    """Read a Python's executable, or return None if it is not a binary."""
    try:
        return inspector.read(executable)
    except BadBinary:
        return None  # A wrapper script, such as pyenv's.


def _is_32_bit(binary: Binary | None) -> bool:
    """Say whether a Python is a 32-bit one, which need not be run.

    There is no fix for such a Python, so its files tell all that a report needs.
    """
    return binary is not None and binary.platform.machine == "x86"


def _uses_musl(binary: Binary) -> bool:
    return any("musl" in name for name in (binary.interpreter or "", *binary.needed))


def _musl_error(path: Path) -> InputError:
    """Return the error for a target that is built on musl."""
    return InputError(
        "unsupported-platform",
        f"`{path}` is built on musl (Alpine Linux), and NVIDIA's libraries need glibc",
        hint="use a system or container image with glibc, such as Debian or Ubuntu.",
    )
