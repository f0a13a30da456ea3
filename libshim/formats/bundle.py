"""A bundle on disk: a zip file, uncompressed so that it is read and written at the disk's speed.

    libshim-bundle.json    the manifest
    files/SHA256           each library, archive and licence, once

Members are read by their hash. No member's name ever becomes a path.
"""

import hashlib
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from libshim.formats.bundle_manifest import (
    BundledFile,
    BundleManifest,
    NameFilter,
    decode_manifest,
)
from libshim.host.disk import atomic_write, encode_json
from libshim.host.hashing import read_file_chunks, sha256_of_file
from libshim.model.errors import InputError, LibshimError
from libshim.model.formatting import format_size
from libshim.model.progress import Progress, ProgressCallback

MANIFEST_NAME = "libshim-bundle.json"
_MAX_MANIFEST_BYTES = 4 << 20  # Forty libraries take 20 kB.
_MAX_LICENCE_BYTES = 16 << 20
_MAX_CONTENT_BYTES = 40 * 10**9
_CHUNK_BYTES = 1 << 20
_ZIP_SIGNATURE = b"PK\3\4"
_ZIP_HEADER_BYTES = 30  # What comes before a member's name.
# All that `zipfile` raises for bytes that it does not expect.
_CORRUPT_ZIP_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    KeyError,
    ValueError,
    RuntimeError,
    OSError,
)


@dataclass(frozen=True)
class Bundle:
    """An open bundle whose manifest is valid."""

    path: Path
    manifest: BundleManifest
    _archive: zipfile.ZipFile

    def verify(self, progress: Progress) -> None:
        """Read every file, and raise `InputError` if one does not match the manifest."""
        files = self.manifest.files
        total = sum(file.size for file in files)
        done = 0
        with progress.task(f"Checking {self.path.name}", total) as on_progress:
            for file in files:
                for chunk in self.read_chunks(file):
                    done += len(chunk)
                    on_progress(done)

    def read_chunks(self, file: BundledFile) -> Iterator[bytes]:
        """Yield a file's contents. Raise `InputError` if they are not what the manifest describes.

        A wrong hash shows only after the last chunk.
        """
        name = _member_name(file)
        try:
            if self._archive.getinfo(name).file_size != file.size:
                raise ValueError("another size")
            with self._archive.open(name) as member:
                chunks = iter(lambda: member.read(_CHUNK_BYTES), b"")
                yield from _verify_chunks(chunks, file)
        except _CORRUPT_ZIP_ERRORS:
            cause = f"`{file.name}` is missing from it, or does not match its SHA-256"
            raise _damaged_bundle_error(self.path, cause) from None


@contextmanager
def open_bundle(path: Path, can_provide: NameFilter) -> Iterator[Bundle]:
    """Yield the bundle at `path`. Raise `InputError` if it is unreadable, damaged or no bundle."""
    with _open_regular_file(path) as stream:
        try:
            archive = zipfile.ZipFile(stream)
            manifest = _read_manifest(archive, path, can_provide)
        except _CORRUPT_ZIP_ERRORS as error:
            raise _explain_open_failure(path, error) from None
        yield Bundle(path, manifest, archive)


def is_bundle(path: Path) -> bool:
    """Say whether a file is a bundle, whole or not: the manifest's name is in its first bytes."""
    try:
        if not path.is_file():
            return False
        with path.open("rb") as stream:
            header = stream.read(_ZIP_HEADER_BYTES + len(MANIFEST_NAME))
    except OSError:
        return False
    return header.startswith(_ZIP_SIGNATURE) and header.endswith(MANIFEST_NAME.encode())


def make_file_record(path: Path, name: str) -> BundledFile:
    """Return the size and hash of a file, as a bundle lists it under `name`."""
    return BundledFile(name, path.stat().st_size, sha256_of_file(path))


def write_bundle(
    path: Path, manifest: BundleManifest, sources: Mapping[str, Path], progress: Progress
) -> None:
    """Write a bundle, whole or not at all. The same manifest gives the same bytes.

    `sources` has the file behind each SHA-256.
    """
    total = sum(file.size for file in manifest.files)
    message = f"cannot write `{path}`"
    try:
        with (
            atomic_write(path) as stream,
            progress.task(f"Writing {path.name}", total) as on_progress,
            zipfile.ZipFile(stream, "w") as archive,
        ):
            _write_members(archive, manifest, sources, on_progress)
    except ValueError as error:
        hint = "run `libshim export` again."
        raise LibshimError("write-failed", message, cause=str(error), hint=hint) from None
    except OSError as error:
        hint = f"give `--output` a place where you can write {format_size(total)}."
        raise LibshimError("write-failed", message, cause=error.strerror, hint=hint) from None


def _write_members(
    archive: zipfile.ZipFile,
    manifest: BundleManifest,
    sources: Mapping[str, Path],
    on_progress: ProgressCallback,
) -> None:
    """Write the manifest and then each file. Raise `ValueError` if a file has changed."""
    archive.writestr(_make_zip_info(MANIFEST_NAME), encode_json(manifest))
    done = 0
    for file in manifest.files:
        header = _make_zip_info(_member_name(file))
        with archive.open(header, "w", force_zip64=True) as member:
            for chunk in _verify_chunks(read_file_chunks(sources[file.sha256]), file):
                done += member.write(chunk)
                on_progress(done)


def _open_regular_file(path: Path) -> BinaryIO:
    """Open the file that `--from` names. Raise `InputError` if it cannot be read."""
    try:
        if path.exists() and not path.is_file():  # Opening a named pipe would wait for ever.
            raise OSError(0, "Not a regular file")
        return path.open("rb")
    except OSError as error:
        hint = "give `--from` a file that `libshim export` or `libshim lock` wrote."
        message = f"cannot read `{path}`"
        raise InputError("bad-bundle", message, cause=error.strerror, hint=hint) from None


def _explain_open_failure(path: Path, error: Exception) -> InputError:
    """Return the error for a file that did not open: it is no bundle, is cut short, or is bad."""
    if not is_bundle(path):
        hint = "`libshim export` writes one. Any other archive goes with `--search`."
        return InputError("bad-bundle", f"`{path}` is not a libshim bundle", hint=hint)
    if isinstance(error, zipfile.BadZipFile) and not zipfile.is_zipfile(path):
        return _damaged_bundle_error(path, "it is cut short")
    return _damaged_bundle_error(path, str(error))


def _read_manifest(archive: zipfile.ZipFile, path: Path, can_provide: NameFilter) -> BundleManifest:
    """Return an archive's manifest. Raise `ValueError` if it is bad, or exceeds a size limit."""
    if any(item.compress_type > zipfile.ZIP_DEFLATED for item in archive.infolist()):
        raise ValueError("it was compressed again, in a way that libshim does not read")
    with archive.open(MANIFEST_NAME) as member:
        data = member.read(_MAX_MANIFEST_BYTES + 1)
    if len(data) > _MAX_MANIFEST_BYTES:
        raise ValueError(f"its manifest is larger than {format_size(_MAX_MANIFEST_BYTES)}")
    manifest = decode_manifest(data, path, can_provide)
    if _lists_oversized_files(manifest):
        raise ValueError("it lists files that are larger than any shim's")
    return manifest


def _lists_oversized_files(manifest: BundleManifest) -> bool:
    """Say whether any one licence, or all the other files together, are over their limit."""
    total_bytes = 0
    for package in manifest.packages:
        if package.licence and package.licence.size > _MAX_LICENCE_BYTES:
            return True
        total_bytes += sum(abs(library.file.size) for library in package.libraries)
        total_bytes += sum(abs(file.size) for file in package.data)
    for prefix in manifest.prefixes:
        total_bytes += sum(abs(archive.size) for archive in prefix.archives)
    return total_bytes > _MAX_CONTENT_BYTES


def _member_name(file: BundledFile) -> str:
    return f"files/{file.sha256}"


def _make_zip_info(name: str) -> zipfile.ZipInfo:
    """Return a member's header, whose date and mode are always the same."""
    header = zipfile.ZipInfo(name)
    header.external_attr = 0o644 << 16
    return header


def _verify_chunks(chunks: Iterable[bytes], file: BundledFile) -> Iterator[bytes]:
    """Yield the chunks, and then raise `ValueError` if their hash is not the file's."""
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
        yield chunk
    if digest.hexdigest() != file.sha256:
        raise ValueError(f"`{file.name}` changed while it was being read")


def _damaged_bundle_error(path: Path, cause: str) -> InputError:
    hint = "copy it here again, or run `libshim export` again. The environment is as it was."
    return InputError("bad-bundle", f"the bundle `{path}` is damaged", cause=cause, hint=hint)
