"""Look into an archive, and write nothing."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from libshim.model.errors import InputError, describe_os_error
from libshim.model.names import compile_globs, normalize_package_name
from libshim.model.package import Package
from libshim.model.platform import Platform
from libshim.store.archives import limits
from libshim.store.archives.limits import BadArchive
from libshim.store.archives.members import ArchiveMember, LocalArchive
from libshim.store.archives.names import platform_from_name
from libshim.targets.conda import decode_conda_record

_WHEEL_METADATA_PATH = re.compile(r"(?P<name>[^/-]+)-(?P<version>[^/]+)\.dist-info/WHEEL")


@dataclass(frozen=True)
class ArchiveContents:
    """What an archive's members say about it."""

    package: Package | None  # None unless it is a wheel or a conda package.
    platform: Platform | None
    names: frozenset[str]  # Of its files and links, without their folders.
    texts: dict[str, str]  # By name.


class ArchiveMetadata:
    """A package's identity, gathered as its members pass by."""

    def __init__(self, filename: str) -> None:
        self._filename = filename.encode(errors="replace").decode()
        self.package: Package | None = None
        self.platform: Platform | None = None
        self.listed_paths: list[str] | None = None  # Every path, if the archive lists them.

    def try_read_member(self, member: ArchiveMember) -> bool:
        """Read the member if it is metadata, and say whether it was."""
        if member.link_target is not None:
            return False
        wheel = _WHEEL_METADATA_PATH.fullmatch(member.path)
        if member.path == "info/index.json":
            self._parse_conda_index(member.read())
        elif member.path == "info/files":
            self.listed_paths = member.read_text().replace("\\", "/").splitlines()
        elif wheel:
            self._parse_wheel(wheel["name"], wheel["version"], member.read_text())
        else:
            return False
        return True

    def _parse_wheel(self, name: str, version: str, text: str) -> None:
        """Set the package, and take the platform from the text of a `WHEEL` file."""
        name = normalize_package_name(name)
        self.package = Package("wheel", name, version, filename=self._filename)
        tag = re.search(r"^Tag: .*-(\S+)", text, re.MULTILINE)
        self.platform = platform_from_name(tag[1]) if tag else None

    def _parse_conda_index(self, text: bytes) -> None:
        """Set the package and platform from `info/index.json`, unless it is malformed."""
        if index := decode_conda_record(text):
            self.platform = platform_from_name(index.subdir or "")
            self.package = Package(
                kind="conda",
                name=index.name,
                version=index.version,
                filename=self._filename,
                licence=index.license,
                depends=tuple(index.depends),
            )


def read_contents(
    path: Path, read: Sequence[str] = (), enough: Callable[[Package], bool] = lambda _: False
) -> ArchiveContents:
    """Return what an archive holds, with the text of the small members whose names match `read`.

    Once the package is known and is `enough`, the rest is not read. Raises `InputError` if the
    file is damaged, or is no archive.
    """
    metadata = ArchiveMetadata(path.name)
    is_asked_for = compile_globs(read).match
    names = set()
    texts = {}
    with _open_local_archive(path) as members:
        for member in members:
            names.add(member.name)
            is_small = 0 < member.size <= limits.MAX_HEADER_BYTES
            is_metadata = metadata.try_read_member(member)
            if not is_metadata and is_small and is_asked_for(member.name):
                texts[member.name] = member.read_text()
                limits.check_header_size(sum(map(len, texts.values())))
            if metadata.package and enough(metadata.package):
                break
    return ArchiveContents(metadata.package, metadata.platform, frozenset(names), texts)


def check_opens(path: Path) -> None:
    """Raise as `read_contents` does, but read only the start. Unpacking finds later damage."""
    with _open_local_archive(path) as members:
        next(members, None)


@contextmanager
def _open_local_archive(path: Path) -> Iterator[Iterator[ArchiveMember]]:
    """Give an archive's members, and turn any failure into an `InputError`."""
    from libshim.store.archives.formats import open_archive  # A search needs no decompressors.

    try:
        check_archive_file(path)
        with open_archive(LocalArchive(path)) as members:
            yield members
    except (BadArchive, OSError) as error:
        raise cannot_unpack_error(path, error) from None


def check_archive_file(path: Path) -> int:
    """Return the archive's size, or raise if it is too large or not a regular file.

    Opening a pipe would wait for ever.
    """
    size = path.stat().st_size
    if not path.is_file():
        raise BadArchive("it is not a file")
    limits.check_archive_size(size)
    return size


def cannot_unpack_error(path: Path, error: BadArchive | OSError) -> InputError:
    """Return the error that tells the user why an archive is of no use, and what to do."""
    if isinstance(error, OSError):
        cause = describe_os_error(error)
        hint = "check the path, and that you may read the file."
    else:
        cause = str(error)
        hint = "download or copy it again, or unpack it yourself and give `--search` the folder."
    return InputError("broken-file", f"cannot unpack `{path}`", cause=cause, hint=hint)
