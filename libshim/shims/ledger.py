"""Writes and removes the files and folders that a shim has outside its root.

Each is entered in the ledger before it is made.
"""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from libshim.formats.ledger import Ledger, read_ledger_file
from libshim.host.disk import encode_json
from libshim.host.folders import glob_sorted, is_same_file
from libshim.host.text import read_text_or_empty
from libshim.model.errors import LibshimError
from libshim.shims import files, layout
from libshim.shims.placement import Placement

_HOOK_FILE = re.compile(r"_libshim_[0-9a-f]{8}\.(py|pth|start|.+\.pyc)")
# The folder that holds one version's site-packages. Windows has `Python311` in a user's own.
_VERSION_FOLDER = re.compile(r"(python|pypy)3\.?\d+t?", re.IGNORECASE)
_OWNERSHIP_MARKER = "Written by libshim"


def read_ledger(place: Placement) -> Ledger:
    """Return a shim's ledger. It is empty if the file is absent or damaged."""
    return read_ledger_file(place.root / layout.LEDGER_FILE)


def install(place: Placement, contents: Mapping[Path, bytes]) -> bool:
    """Write these files in order, remove our outdated ones, and say if anything changed."""
    for path in contents:
        if os.path.lexists(path) and not _is_written_by_libshim(path):
            raise LibshimError(
                "file-in-the-way",
                f"`{path}` is in the way, and libshim did not write it",
                hint="rename or remove that file, then run `libshim fix` again.",
            )
    ledger = _enter_in_ledger(place, contents)
    written = [files.write_atomically(path, data) for path, data in contents.items()]
    files.relax_permissions(*map(place.from_recorded_path, ledger.folders))
    removed = _remove_files(_find_outdated_files(place, contents))
    return any(written) or bool(removed)


def is_installed(place: Placement) -> bool:
    """Say whether any file of a shim's is left outside its root."""
    return any(map(_exists_and_is_ours, _find_installed_files(place)))


def uninstall(place: Placement) -> None:
    """Remove a shim's files outside its root, and the folders that were made for them."""
    ledger = read_ledger(place)
    removed = _remove_files(_find_installed_files(place))
    folders = set(map(place.from_recorded_path, ledger.folders))
    for path in removed:
        if path.suffix == ".pyc":
            folders.add(path.parent)
        # With no ledger, the folders of conda's scripts are taken to be ours.
        if not ledger.files and path.stem == "libshim":
            folders.update(path.parents[:3])
    for folder in sorted(folders, reverse=True):
        is_real_folder = os.path.isdir(folder) and not os.path.islink(folder)
        if is_real_folder and not os.listdir(folder):  # Something else may have come to use it.
            folder.rmdir()


def _enter_in_ledger(place: Placement, paths: Collection[Path]) -> Ledger:
    """Add these files, and the folders that they will bring about, to the ledger. Return it."""
    before = read_ledger(place)
    folders: list[Path] = []
    for path in paths:
        folders += reversed(path.parents)
    folders += [path.parent / "__pycache__" for path in paths if path.suffix == ".py"]
    absent = [folder for folder in folders if not os.path.lexists(folder)]
    for path in paths if not before.files else ():
        if path.stem == "libshim" and os.path.lexists(path):  # `undo` left it for an active shell.
            absent += path.parents[:3]
    ledger = Ledger(
        files=tuple(dict.fromkeys([*before.files, *map(place.to_recorded_path, paths)])),
        folders=tuple(dict.fromkeys([*before.folders, *map(place.to_recorded_path, absent)])),
    )
    files.write_atomically(place.root / layout.LEDGER_FILE, encode_json(ledger))
    return ledger


def _find_outdated_files(place: Placement, wanted: Collection[Path]) -> list[Path]:
    """Return our installed files that are neither wanted nor the hook of another Python version."""
    outdated = []
    for path in _find_installed_files(place):
        source = _source_of_bytecode(path)
        if any(_is_same_entry(source, other) for other in wanted):
            continue
        if _is_for_another_python(source.parent, place):
            continue
        outdated.append(path)
    return outdated


def _is_same_entry(one: Path, other: Path) -> bool:
    """Say whether two paths name one entry of one folder.

    A folder can have several paths: conda links `lib/python3.1` to `lib/python3.11`, and a venv
    links `lib64` to `lib`. The files themselves are not compared, since two entries can be hard
    links to one file.
    """
    return one.name == other.name and is_same_file(one.parent, other.parent)


def _is_for_another_python(folder: Path, place: Placement) -> bool:
    """Say whether a folder is the site-packages of another version than the target's Python.

    A venv on a shared home can be Python 3.11 on one machine and 3.13 on the next, and each
    machine needs its hook.
    """
    python = place.target.interpreter
    if not python or folder.name not in ("site-packages", "dist-packages"):
        return False
    own_site = place.hook_folder or python.site
    if is_same_file(folder, own_site):
        return False
    version_folder = folder.parent.name
    if not _VERSION_FOLDER.fullmatch(version_folder):
        return False
    return version_folder != own_site.parent.name


def _find_installed_files(place: Placement) -> list[Path]:
    """Return the files that the ledger lists, and those that are named as ours are.

    The names matter when the ledger is damaged or gone.
    """
    target = place.target
    paths = list(map(place.from_recorded_path, read_ledger(place).files))
    sites = []
    if place.hook_folder:
        sites.append(place.hook_folder)
    if place.root.parent == target.path:
        sites += glob_sorted(target.path, "lib/python*/site-packages")
        sites += glob_sorted(target.path, "Lib/site-packages")
        paths += glob_sorted(target.path, "etc/conda/*activate.d/libshim.*")
    known_modules = [path for path in paths if path.suffix == ".py"]

    # A user's site-packages holds the hooks of other environments too.
    hook_pattern = "_libshim_*" if place.is_in_environment else place.hook_name
    for site in sites:
        paths += _files_of_module(site, hook_pattern)
    for module in known_modules:
        paths += _files_of_module(module.parent, module.stem)
    return list(dict.fromkeys(paths))


def _files_of_module(folder: Path, name: str) -> list[Path]:
    """Return a module's source, startup files and bytecode. `name` may be a glob pattern."""
    return glob_sorted(folder, f"{name}.*") + glob_sorted(folder, f"__pycache__/{name}.*")


def _remove_files(paths: Iterable[Path]) -> list[Path]:
    """Remove those of these files that libshim wrote, and return them.

    Modules go last: a `.pth` file whose module is gone prints a traceback at every start.
    """
    removed = []
    for path in sorted(paths, key=lambda path: path.suffix == ".py"):
        files.temporary_path_for(path).unlink(missing_ok=True)
        if _exists_and_is_ours(path):
            files.remove_file(path)
            removed.append(path)
    return removed


def _exists_and_is_ours(path: Path) -> bool:
    return os.path.lexists(path) and _is_written_by_libshim(path)


def _is_written_by_libshim(path: Path) -> bool:
    """Say whether a file has a hook's name, has been emptied, or says that libshim wrote it."""
    is_emptied = os.path.isfile(path) and not os.path.getsize(path)
    if _HOOK_FILE.fullmatch(path.name) or is_emptied:
        return True
    return _OWNERSHIP_MARKER in read_text_or_empty(path)


def _source_of_bytecode(path: Path) -> Path:
    """Return the module that a `.pyc` file was compiled from, and any other path as it is."""
    if path.suffix != ".pyc":
        return path
    module_name = path.name.partition(".")[0]
    return path.parent.with_name(f"{module_name}.py")
