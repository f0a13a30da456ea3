"""Build toy packages, laid out as the real ones are.

`files` maps a path in the archive to its content: bytes, the `Path` of a file, a `Symlink` or a
`HardLink`. Each builder returns the archive's path.
"""

import hashlib
import io
import json
import stat
import struct
import sys
import tarfile
import zipfile
from dataclasses import dataclass
from pathlib import Path

import msgspec

from libshim.model.package import Download
from libshim.model.progress import NULL_PROGRESS
from libshim.providers.archive_names import identify_archive, identify_archive_by_name
from tests.support.hosts import KNOWLEDGE

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

LICENCE = b"A toy licence.\n"
# The folder that a conda package was built in. Installing replaces it in each file that has it.
PLACEHOLDER = ("/build/_h_env" + "_placehold" * 25)[:255]


@dataclass(frozen=True)
class Symlink:
    """Stand for a symbolic link in `files`."""

    target: str


@dataclass(frozen=True)
class HardLink:
    """Stand for a hard link in `files`."""

    target: str  # From the archive's root.


def tar_bytes(files, compression=""):
    """Return a tar archive of `files`."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=f"w:{compression}") as tar:
        for name, content in files.items():
            info = tarfile.TarInfo(name)
            data = b""
            info.mode = 0o755
            if isinstance(content, Symlink | HardLink):
                info.type = tarfile.SYMTYPE if isinstance(content, Symlink) else tarfile.LNKTYPE
                info.linkname = content.target
            else:
                data = _bytes(content)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def archive(path, files):
    """Write a tar or zip file, by the extension of `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix in (".zip", ".whl", ".conda"):
        method = zipfile.ZIP_STORED if path.suffix == ".conda" else zipfile.ZIP_DEFLATED
        with zipfile.ZipFile(path, "w") as output:
            for name, content in files.items():
                info = zipfile.ZipInfo(name)
                is_link = isinstance(content, Symlink)
                file_type = stat.S_IFLNK if is_link else stat.S_IFREG
                info.external_attr = (file_type | 0o644) << 16
                output.writestr(info, content.target if is_link else _bytes(content), method)
    else:
        compression = {".tar": "", ".xz": "xz", ".bz2": "bz2"}.get(path.suffix, "gz")
        path.write_bytes(tar_bytes(files, compression))
    return path


def wheel(folder, name, version, files, *, platform="manylinux1_x86_64"):
    """Write a wheel with its metadata and a licence."""
    stem = f"{name.replace('-', '_')}-{version}"
    metadata = {
        "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n".encode(),
        "WHEEL": f"Wheel-Version: 1.0\nTag: py3-none-{platform}\n".encode(),
        "License.txt": LICENCE,
        "RECORD": "".join(f"{path},,\n" for path in files).encode(),
    }
    everything = dict(files)
    for filename, text in metadata.items():
        everything[f"{stem}.dist-info/{filename}"] = text
    return archive(folder / f"{stem}-py3-none-{platform}.whl", everything)


def conda_package(
    folder, name, version, files, *, suffix=".conda", build="h0_0", subdir="linux-64", depends=()
):
    """Write a conda package. `suffix` is `.conda` or `.tar.bz2`."""
    index = {"name": name, "version": version, "build": build, "build_number": 0}
    index |= {"subdir": subdir, "depends": list(depends), "license": "Toy"}
    info = {
        "info/index.json": json.dumps(index).encode(),
        "info/files": "".join(f"{path}\n" for path in files).encode(),
        "info/paths.json": conda_paths_json(files),
        "info/licenses/LICENSE": LICENCE,
    }
    stem = f"{name}-{version}-{build}"
    if suffix == ".tar.bz2":
        return archive(folder / (stem + suffix), {**info, **files})
    parts = {
        "metadata.json": b'{"conda_pkg_format_version": 2}',
        f"pkg-{stem}.tar.zst": zstd.compress(tar_bytes(files)),
        f"info-{stem}.tar.zst": zstd.compress(tar_bytes(info)),
    }
    return archive(folder / (stem + suffix), parts)


def conda_paths_json(files):
    """Return a conda package's `info/paths.json`, which marks the files with `PLACEHOLDER`."""
    paths = []
    for path, content in files.items():
        item = {"_path": path, "path_type": "hardlink"}
        if isinstance(content, Symlink):
            item["path_type"] = "softlink"
        elif not isinstance(content, HardLink) and PLACEHOLDER.encode() in _bytes(content):
            item["prefix_placeholder"] = PLACEHOLDER
            item["file_mode"] = "binary" if b"\0" in _bytes(content) else "text"
        paths.append(item)
    return json.dumps({"paths": paths, "paths_version": 1}).encode()


def cudnn_archive(folder, version, cuda, libraries, *, suffix=".tgz"):
    """Write a `.tgz`, `.tar.xz` or `.zip`, named and laid out as NVIDIA does.

    `libraries` is by base name.
    """
    if suffix == ".tar.xz":
        stem = f"cudnn-linux-x86_64-{version}_cuda{cuda}-archive"
        top = stem
        place = "lib"
    else:
        system = "windows10" if suffix == ".zip" else "linux"
        place = "bin" if suffix == ".zip" else "lib64"
        stem = f"cudnn-{cuda}-{system}-x64-v{version}"
        top = "cuda"
    numbers = zip(("MAJOR", "MINOR", "PATCHLEVEL"), version.split("."), strict=False)
    header = "".join(f"#define CUDNN_{part} {number}\n" for part, number in numbers)
    files = {
        f"{top}/include/cudnn.h": header.encode(),
        f"{top}/NVIDIA_SLA_cuDNN_Support.txt": LICENCE,
        **{f"{top}/{place}/{name}": content for name, content in libraries.items()},
    }
    return archive(folder / (stem + suffix), files)


def zstd_rpm(path, files):
    """Write the least that reads as an rpm with a zstd payload. `files` holds only bytes."""
    payload = b""
    for name, data in {**files, "TRAILER!!!": b""}.items():
        fields = [0, stat.S_IFREG | 0o644, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(name) + 1, 0]
        header = "070701" + "".join(f"{field:08x}" for field in fields)
        for piece in (f"{header}{name}\0".encode(), data):
            payload += piece + bytes(-len(piece) % 4)
    lead = b"\xed\xab\xee\xdb".ljust(96, b"\0")
    header_magic = b"\x8e\xad\xe8\x01" + bytes(4)
    signature = header_magic + struct.pack(">2I", 0, 0)
    compressor_tag = struct.pack(">4I", 1125, 6, 0, 1) + b"zstd\0"
    tags = header_magic + struct.pack(">2I", 1, 5) + compressor_tag
    path.write_bytes(lead + signature + tags + zstd.compress(payload))
    return path


def wanted(families, system):
    """Return the manifests' file patterns for each of `families`."""
    return {family: KNOWLEDGE.families[family].file_patterns(system) for family in families}


def unpack(store, path, families, system="linux"):
    """Unpack an archive into `store`, and return the entries.

    `families` are the manifests' by id, or a mapping to patterns.
    """
    taken = families if isinstance(families, dict) else wanted(families, system)
    return store.unpack(
        path, identify_archive(path, KNOWLEDGE).package, taken, system, NULL_PROGRESS
    )


def download_of(path, url, families, system="linux"):
    """Return what an index would say about the archive at `path`."""
    with path.open("rb") as file:
        digest = hashlib.sha256()
        for chunk in iter(lambda: file.read(1 << 20), b""):
            digest.update(chunk)
    package = msgspec.structs.replace(
        identify_archive_by_name(path, KNOWLEDGE).package, sha256=digest.hexdigest()
    )
    return Download(package, wanted(families, system), path.stat().st_size, "the test server", url)


def _bytes(content):
    return content.read_bytes() if isinstance(content, Path) else content
