"""A bundle on disk: a zip file, uncompressed so that it is read and written at the disk's speed.

    libshim-bundle.json    the manifest
    files/SHA256           each library and licence, once

Members are read by their hash. No member's name ever becomes a path.
"""

import hashlib
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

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
from libshim.model.progress import Progress

MANIFEST_NAME = "libshim-bundle.json"
_MAX_MANIFEST_BYTES = 4 << 20  # Forty libraries take 20 kB.
_MAX_LICENCE_BYTES = 16 << 20
_MAX_CONTENT_BYTES = 40 * 10**9
_CHUNK_BYTES = 1 << 20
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
    path: Path
    manifest: BundleManifest
    _archive: zipfile.ZipFile

    def verify(self, progress: Progress) -> None:
        files, done = self.manifest.files, 0
        with progress.task(f"Checking {self.path.name}", sum(f.size for f in files)) as meter:
            for chunk in (chunk for file in files for chunk in self.read_chunks(file)):
                meter(done := done + len(chunk))

    def read_chunks(self, file: BundledFile) -> Iterator[bytes]:
        """Raises after the last one if they were not the file that the manifest describes."""
        try:
            if self._archive.getinfo(_member_name(file)).file_size != file.size:
                raise ValueError("another size")
            with self._archive.open(_member_name(file)) as member:
                yield from _verify_chunks(iter(lambda: member.read(_CHUNK_BYTES), b""), file)
        except _CORRUPT_ZIP_ERRORS:
            cause = f"`{file.name}` is missing from it, or does not match its SHA-256"
            raise _damaged_bundle_error(self.path, cause) from None


@contextmanager
def open_bundle(path: Path, can_provide: NameFilter) -> Iterator[Bundle]:
    try:
        if path.exists() and not path.is_file():  # Opening a named pipe would wait for ever.
            raise OSError(0, "Not a regular file")
        stream = path.open("rb")
    except OSError as error:
        hint = "give `--from` a file that `libshim export` or `libshim lock` wrote."
        message = f"cannot read `{path}`"
        raise InputError("bad-bundle", message, cause=error.strerror, hint=hint) from None
    with stream:
        try:
            archive = zipfile.ZipFile(stream)
            manifest = _read_manifest(archive, path, can_provide)
        except _CORRUPT_ZIP_ERRORS as error:
            if is_bundle(path):
                is_cut = isinstance(error, zipfile.BadZipFile) and not zipfile.is_zipfile(path)
                raise _damaged_bundle_error(
                    path, "it is cut short" if is_cut else str(error)
                ) from None
            hint = "`libshim export` writes one. Any other archive goes with `--search`."
            raise InputError("bad-bundle", f"`{path}` is not a libshim bundle", hint=hint) from None
        yield Bundle(path, manifest, archive)


def is_bundle(path: Path) -> bool:
    """Whole or not: the manifest's name is in the first bytes."""
    try:
        if not path.is_file():
            return False
        with path.open("rb") as stream:
            header = stream.read(30 + len(MANIFEST_NAME))
    except OSError:
        return False
    return header.startswith(b"PK\3\4") and header.endswith(MANIFEST_NAME.encode())


def make_file_record(path: Path, name: str) -> BundledFile:
    """Return the size and hash of a file, as a bundle lists it under `name`."""
    return BundledFile(name, path.stat().st_size, sha256_of_file(path))


def write_bundle(
    path: Path, manifest: BundleManifest, sources: Mapping[str, Path], progress: Progress
) -> None:
    """`sources` has the file behind each SHA-256. The same manifest gives the same bytes."""
    done = 0
    total = sum(file.size for file in manifest.files)
    try:
        with (
            atomic_write(path) as stream,
            progress.task(f"Writing {path.name}", total) as meter,
            zipfile.ZipFile(stream, "w") as archive,
        ):
            archive.writestr(_make_zip_info(MANIFEST_NAME), encode_json(manifest))
            for file in manifest.files:
                with archive.open(
                    _make_zip_info(_member_name(file)), "w", force_zip64=True
                ) as member:
                    for chunk in _verify_chunks(read_file_chunks(sources[file.sha256]), file):
                        meter(done := done + member.write(chunk))
    except ValueError as error:
        message, hint = f"cannot write `{path}`", "run `libshim export` again."
        raise LibshimError("write-failed", message, cause=str(error), hint=hint) from None
    except OSError as error:
        hint = f"give `--output` a place where you can write {format_size(total)}."
        message = f"cannot write `{path}`"
        raise LibshimError("write-failed", message, cause=error.strerror, hint=hint) from None


def _read_manifest(archive: zipfile.ZipFile, path: Path, can_provide: NameFilter) -> BundleManifest:
    if any(item.compress_type > zipfile.ZIP_DEFLATED for item in archive.infolist()):
        raise ValueError("it was compressed again, in a way that libshim does not read")
    with archive.open(MANIFEST_NAME) as member:
        data = member.read(_MAX_MANIFEST_BYTES + 1)
    if len(data) > _MAX_MANIFEST_BYTES:
        raise ValueError(f"its manifest is larger than {format_size(_MAX_MANIFEST_BYTES)}")
    manifest = decode_manifest(data, path, can_provide)
    written = (library.file.size for part in manifest.packages for library in part.libraries)
    licences = (part.licence.size for part in manifest.packages if part.licence)
    if sum(map(abs, written)) > _MAX_CONTENT_BYTES or max(licences, default=0) > _MAX_LICENCE_BYTES:
        raise ValueError("it lists files that are larger than any shim's")
    return manifest


def _member_name(file: BundledFile) -> str:
    return f"files/{file.sha256}"


def _make_zip_info(name: str) -> zipfile.ZipInfo:
    header = zipfile.ZipInfo(name)
    header.external_attr = 0o644 << 16
    return header


def _verify_chunks(chunks: Iterable[bytes], file: BundledFile) -> Iterator[bytes]:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
        yield chunk
    if digest.hexdigest() != file.sha256:
        raise ValueError(f"`{file.name}` changed while it was being read")


def _damaged_bundle_error(path: Path, cause: str) -> InputError:
    hint = "copy it here again, or run `libshim export` again. The environment is as it was."
    return InputError("bad-bundle", f"the bundle `{path}` is damaged", cause=cause, hint=hint)
