"""The project that a folder or an environment belongs to."""

import os
import re
from pathlib import Path

from libshim.host import Host
from libshim.host.folders import glob_sorted, is_same_file, real_path
from libshim.host.text import read_text_or_empty
from libshim.host.trust import find_distrust_reason
from libshim.targets.interpreter import find_python

PROJECT_ENVIRONMENT_FOLDERS = (".venv", ".pixi/envs/default")  # uv's and pixi's.
_PROJECT_MARKERS = ("pyproject.toml", "pixi.toml", ".git")
_CONDA_FILES = ("environment.yml", "environment.yaml")
# A top-level `name:` or `prefix:`. A whole YAML parser is slow to import.
_CONDA_SETTING = re.compile(r"""^(name|prefix): *["']?([^"'#\r\n]+)""", re.MULTILINE)


def enclosing_projects(host: Host) -> list[Path]:
    """Return the current folder, then the projects above it, as far as the repository's top.

    A member of a workspace has its environment in the project above it.
    """
    projects = [host.cwd]
    for folder in host.cwd.parents:
        if os.path.exists(projects[-1] / ".git"):
            break
        if _has_trusted_project_marker(folder, host):
            projects.append(folder)
    return projects


def _has_trusted_project_marker(folder: Path, host: Host) -> bool:
    """Say whether a folder has a file that marks a project, and that the user can trust."""
    for name in _PROJECT_MARKERS:
        marker = folder / name
        if os.path.exists(marker) and not find_distrust_reason(marker, host.uid):
            return True
    return False


def project_python(host: Host) -> Path | None:
    """Return the Python of the nearest enclosing project that has an environment."""
    environment_folders = list(PROJECT_ENVIRONMENT_FOLDERS)
    if chosen := host.variables.get("UV_PROJECT_ENVIRONMENT"):
        environment_folders.insert(0, chosen)
    for project in enclosing_projects(host):
        if not any(os.path.exists(project / marker) for marker in _PROJECT_MARKERS):
            continue
        for folder in environment_folders:
            if python := find_python(project / folder):
                return python
    return None


def containing_project(prefix: Path) -> Path:
    """Return the folder that an environment lies in, or for pixi's the one that has `.pixi`."""
    if prefix.parent.match(".pixi/envs"):
        return prefix.parents[2]
    return prefix.parent


def is_in_project(target: Path, project: Path, host: Host) -> bool:
    """Say whether an environment or a program is a project's own."""
    if _is_managed_environment(target, project, host) or _is_linked_by_config(target, project):
        return True
    if _contains_home(project, host):
        return False
    if real_path(target).is_relative_to(real_path(project)):
        return True
    if any(is_same_file(child, target) for child in glob_sorted(project, "*")):
        return True  # A link, as where homes are small and environments lie on another disk.
    for workspace in enclosing_projects(host):
        is_above = workspace in project.parents and not _contains_home(workspace, host)
        if is_above and _is_managed_environment(target, workspace, host):
            return True
    return False


def _contains_home(folder: Path, host: Host) -> bool:
    """Say whether a folder is the home or above it, where every project's environments lie."""
    return real_path(host.home).is_relative_to(real_path(folder))


def _is_managed_environment(prefix: Path, project: Path, host: Host) -> bool:
    """Say whether an environment is where uv or pixi keeps one for a project."""
    places = [project / ".venv", *glob_sorted(project, ".pixi/envs/*")]
    chosen = host.variables.get("UV_PROJECT_ENVIRONMENT")
    if chosen and os.path.exists(project / "pyproject.toml"):
        places.append(project / chosen)
    return any(is_same_file(place, prefix) for place in places)


def _is_linked_by_config(prefix: Path, project: Path) -> bool:
    """Say whether an environment names a project, or the project's `environment.yml` names it.

    The environments of Pipenv and virtualenvwrapper name their project in `.project`.
    """
    recorded = read_text_or_empty(prefix / ".project").strip()
    if recorded and is_same_file(prefix / recorded, project):
        return True
    if not os.path.isdir(prefix / "conda-meta"):
        return False
    for file in _CONDA_FILES:
        for key, value in _CONDA_SETTING.findall(read_text_or_empty(project / file)):
            if key == "name" and value.strip() == prefix.name:
                return True
            if key == "prefix" and is_same_file(project / value.strip(), prefix):
                return True
    return False
