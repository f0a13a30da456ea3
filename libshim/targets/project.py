"""The project that a folder or an environment belongs to."""

import os
import re
from pathlib import Path

from libshim.host import Host
from libshim.host.folders import matching, real, same_file
from libshim.host.text import text_or_nothing
from libshim.host.trust import distrust
from libshim.targets.interpreter import python_in

ENVIRONMENTS = (".venv", ".pixi/envs/default")  # uv's and pixi's.
_MARKS = ("pyproject.toml", "pixi.toml", ".git")
_CONDA_FILES = ("environment.yml", "environment.yaml")
# A top-level `name:` or `prefix:`. A whole YAML parser is slow to import.
_CONDA_SETTING = re.compile(r"""^(name|prefix): *["']?([^"'#\r\n]+)""", re.MULTILINE)


def projects_around(host: Host) -> list[Path]:
    """The current folder, then those above it that are projects, as far as the repository's top.
    A workspace's member has its environment in the one above."""
    found = [host.cwd]
    for folder in host.cwd.parents:
        if os.path.exists(found[-1] / ".git"):
            break
        marks = (folder / mark for mark in _MARKS)
        if any(os.path.exists(mark) and not distrust(mark, host.uid) for mark in marks):
            found.append(folder)
    return found


def project_python(host: Host) -> Path | None:
    names = (*filter(None, [host.variables.get("UV_PROJECT_ENVIRONMENT")]), *ENVIRONMENTS)
    prefixes = (
        folder / name
        for folder in projects_around(host)
        if any(os.path.exists(folder / mark) for mark in _MARKS)
        for name in names
    )
    return next(filter(None, map(python_in, prefixes)), None)


def project_holding(prefix: Path) -> Path:
    """The folder that an environment lies in."""
    return prefix.parents[2] if prefix.parent.match(".pixi/envs") else prefix.parent


def belongs_to(target: Path, project: Path, host: Host) -> bool:
    """Say whether an environment or a program is a project's own."""
    if _is_managed_for(target, project, host) or _is_named_by(target, project):
        return True
    if _holds_home(project, host):
        return False
    if real(target).is_relative_to(real(project)):
        return True
    if any(same_file(child, target) for child in matching(project, "*")):
        return True  # A link, as where homes are small and environments lie on another disk.
    for workspace in projects_around(host):
        is_above = workspace in project.parents and not _holds_home(workspace, host)
        if is_above and _is_managed_for(target, workspace, host):
            return True
    return False


def _holds_home(folder: Path, host: Host) -> bool:
    """Say whether a folder is the home or above it, where every project's environments lie."""
    return real(host.home).is_relative_to(real(folder))


def _is_managed_for(prefix: Path, project: Path, host: Host) -> bool:
    """Say whether an environment is where uv or pixi keeps one for a project."""
    places = [project / ".venv", *matching(project, ".pixi/envs/*")]
    chosen = host.variables.get("UV_PROJECT_ENVIRONMENT")
    if chosen and os.path.exists(project / "pyproject.toml"):
        places.append(project / chosen)
    return any(same_file(place, prefix) for place in places)


def _is_named_by(prefix: Path, project: Path) -> bool:
    """Say whether a project's `environment.yml` names an environment, or the environment names the
    project, as those of Pipenv and virtualenvwrapper do."""
    recorded = text_or_nothing(prefix / ".project").strip()
    if recorded and same_file(prefix / recorded, project):
        return True
    if not os.path.isdir(prefix / "conda-meta"):
        return False
    for file in _CONDA_FILES:
        for key, value in _CONDA_SETTING.findall(text_or_nothing(project / file)):
            if key == "name" and value.strip() == prefix.name:
                return True
            if key == "prefix" and same_file(project / value.strip(), prefix):
                return True
    return False
