"""Unpack a distribution's packages into one tree, and make that work away from `/`.

No script of theirs is run. Their programs find libraries through one folder of links, and other
files through the overlay.
"""

import os
import platform
import posixpath
import re
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from libshim import overlay
from libshim.binaries.inspector import Inspector
from libshim.binaries.record import BadBinary, Binary
from libshim.host.child import run_child
from libshim.host.folders import glob_sorted, list_names
from libshim.model.errors import LibshimError
from libshim.model.package import Package
from libshim.store.archives.contents import cannot_unpack_error
from libshim.store.archives.formats import open_archive
from libshim.store.archives.limits import BadArchive, worker_count
from libshim.store.archives.members import ArchiveMember, LocalArchive
from libshim.store.prefixes import (
    LIBRARIES_FOLDER,
    ROOT_FOLDER,
    find_program_path,
    plain_program_name,
)
from libshim.store.program_launch import describe_distro_launch

_MERGED_FOLDERS = ("bin", "sbin", "lib", "lib64")  # Each is a link into `/usr`.
_DOCUMENTATION = re.compile(r"usr/share/(doc|man|info|lintian)/(?!.*/copyright$)")
_PROGRAM = re.compile(r"usr/(s?bin|games|lib(64)?/.+/bin)/[^/]+")
_LIBRARY = re.compile(r".*/[^/]+\.so(\.[\w.]+)?")
_PUBLIC_LIBRARY = re.compile(r"usr/lib(64|/\w+-linux-gnu\w*)?/[^/]+")
# Every file has this date, so that none looks older than its source. Guile would compile it again.
_FILE_TIME = 1_700_000_000
_SETUP_TIMEOUT_SECONDS = 300


@dataclass
class _Contents:
    """What one package has put into the tree, by path below the root."""

    files: list[str] = field(default_factory=list)
    links: dict[str, str] = field(default_factory=dict)  # Not made yet. With their targets.


def install_distro_packages(
    archives: Mapping[Package, Path], entry: Path, setup_commands: Sequence[Sequence[str]]
) -> dict[str, str]:
    """Install packages in an entry's folder, and return each program's path and package name."""
    root = entry / ROOT_FOLDER
    with ThreadPoolExecutor(worker_count(), "unpack") as pool:
        unpacked = list(pool.map(lambda archive: _unpack(archive, root), archives.values()))

    owners = {}
    links = {folder: f"usr/{folder}" for folder in _MERGED_FOLDERS}
    for package, contents in zip(archives, unpacked, strict=True):
        owners.update(dict.fromkeys([*contents.files, *contents.links], package.name))
        links.update(contents.links)
    _make_links(_find_default_settings(links, root) | links, root)
    _link_libraries(sorted(owners), entry)

    programs = {}
    for path, name in owners.items():
        if _PROGRAM.fullmatch(path) and os.path.isfile(root / path):
            programs[path] = name
    _link_alternatives(programs, root)
    for pattern, script in setup_commands:
        if files := glob_sorted(root, pattern):
            _run_setup(script, owners.get(files[0].relative_to(root).as_posix(), pattern), entry)
    return programs


def _unpack(archive: Path, root: Path) -> _Contents:
    """Write an archive's files below `root`. Its links are only noted, so none can be followed."""
    contents = _Contents()
    try:
        with open_archive(LocalArchive(archive)) as members:
            for member in members:
                path = _merged_path(member.path)
                if path.split("/")[0] in ("", ".", "..") or _DOCUMENTATION.match(path):
                    continue
                if member.link_target is not None:
                    contents.links[path] = _merged_path(member.link_target)
                else:
                    _write_file(member, root / path)
                    contents.files.append(path)
    except BadArchive as error:
        raise cannot_unpack_error(archive, error) from None
    return contents


def _merged_path(path: str) -> str:
    """Return a path in its normal form, and below `usr` if it is in a folder such as `bin`."""
    path = posixpath.normpath(path)
    return f"usr/{path}" if path.split("/")[0] in _MERGED_FOLDERS else path


def _write_file(member: ArchiveMember, path: Path) -> None:
    """Write a member. It is executable if it is code, or lies where programs do."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w+b") as file:
        file.writelines(member.chunks())
        file.seek(0)
        is_code = file.read(4).startswith((b"\x7fELF", b"#!"))
    if is_code or path.parent.name == "bin":
        path.chmod(0o755)
    os.utime(path, (_FILE_TIME, _FILE_TIME))


def _find_default_settings(links: Mapping[str, str], root: Path) -> dict[str, str]:
    """Return the links that put default settings into `etc`, where an install script copies them.

    The defaults lie beside the package's own link into `etc`, as `.NAME` or `NAME.ucf`.
    """
    settings = {}
    for path, target in links.items():
        if not target.startswith("etc/"):
            continue
        folder, name = posixpath.split(path)
        if (root / f"{path}.ucf").is_file():
            settings[target] = f"{path}.ucf"
        for default in list_names(root / folder / f".{name}"):
            settings[f"{target}/{default}"] = f"{folder}/.{name}/{default}"
    return settings


def _link_alternatives(programs: Collection[str], root: Path) -> None:
    """Give each program the plain name in `usr/bin` that an install script would give it."""
    for name in {plain_program_name(path) for path in programs}:
        link = root / "usr/bin" / name
        path = find_program_path(name, programs)
        if path and not os.path.lexists(link) and not link.parent.is_symlink():
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(os.path.relpath(root / path, link.parent))


def _make_links(links: Mapping[str, str], root: Path) -> None:
    """Make links that lead within the tree where it has their target, and else to the machine's."""
    made = {}
    for path, target in links.items():
        link = root / path
        lies_behind_a_link = any(parent in links for parent in _iter_parents(path))
        if lies_behind_a_link or os.path.lexists(link) or target.startswith(".."):
            continue
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(os.path.relpath(root / target, link.parent))
        made[link] = target
    dangling = [link for link in made if not os.path.exists(link)]
    for link in dangling:
        is_built_later = made[link].startswith("var/lib/") and not os.path.exists(f"/{made[link]}")
        if not (made[link] in links or is_built_later):  # Only the last link of a chain is turned.
            link.unlink()
            link.symlink_to(f"/{made[link]}")


def _iter_parents(path: str) -> Iterator[str]:
    while path := posixpath.dirname(path):
        yield path


def _link_libraries(paths: Sequence[str], entry: Path) -> None:
    """Make the folder from which the tree's programs load libraries, with the overlay in it."""
    root = entry / ROOT_FOLDER
    public = {}
    private: dict[str, str] = {}
    for path in filter(_LIBRARY.fullmatch, paths):
        # One that only stands for a private file has to be loaded from that file's own folder.
        is_private = (root / path).resolve().parent != (root / path).parent.resolve()
        if _PUBLIC_LIBRARY.fullmatch(path) and not is_private:
            public[posixpath.basename(path)] = path
        else:
            private.setdefault(posixpath.basename(path), path)
    binaries = _read_binaries(root, paths)
    for binary in binaries:
        for name in binary.needed:
            if name in private and not _searches_beside_itself(binary):
                public.setdefault(name, private[name])

    folder = entry / LIBRARIES_FOLDER
    folder.mkdir()
    for name, path in public.items():
        if (root / path).resolve().is_relative_to(root.resolve()):
            (folder / name).symlink_to(f"../{ROOT_FOLDER}/{path}")
    (folder / overlay.ROOT_FOLDER).symlink_to(f"../{ROOT_FOLDER}")
    if build := overlay.overlay_library(platform.machine()):
        shutil.copyfile(build, folder / overlay.LIBRARY_NAME)


def _read_binaries(root: Path, paths: Sequence[str]) -> list[Binary]:
    """Return the programs and libraries among some files."""
    inspector = Inspector()
    binaries = []
    for path in paths:
        file = root / path
        if not file.is_symlink() and os.access(file, os.X_OK):
            with suppress(BadBinary):  # A script.
                binaries.append(inspector.read(file))
    return binaries


def _searches_beside_itself(binary: Binary) -> bool:
    """Say whether a binary finds private libraries by `$ORIGIN`, which works in any folder.

    Others name a folder in `/usr`, or rely on a link that an install script makes, as for BLAS.
    """
    return any("ORIGIN" in folder for folder in binary.runpath or binary.rpath)


def _run_setup(script: str, package: str, entry: Path) -> None:
    """Run one of our scripts with the tree's programs, or raise `LibshimError` if it fails."""
    root = entry / ROOT_FOLDER
    launch = describe_distro_launch(Path("/bin/sh"), entry)
    with TemporaryDirectory(dir=entry) as home:
        variables = launch.apply_to({"HOME": home, "TMPDIR": home})
        variables["PATH"] += os.pathsep + os.defpath  # The tree's own programs come first.
        command = [*launch.command, "-ec", script]
        result = run_child(command, variables, root, _SETUP_TIMEOUT_SECONDS)
    if result.status != 0:
        raise LibshimError(
            "verify-failed",
            f"`{package}` could not be set up",
            cause=result.output.decode(errors="replace").strip() or result.exit_description,
            hint="nothing was changed. Set `LIBSHIM_DISTRIBUTION=off` to use conda-forge.",
        )
