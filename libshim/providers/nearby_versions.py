"""Reads a library's version, or its toolkit's, from the files that lie around it."""

import re
from pathlib import Path

from libshim.binaries.inspector import find_strings
from libshim.binaries.record import Binary
from libshim.host.folders import glob_sorted, list_names, real_path
from libshim.host.text import read_text_or_empty
from libshim.model.family import Family
from libshim.model.names import library_major_version, library_stem
from libshim.model.toolkit import Toolkit, extract_major_minor
from libshim.model.versions import Version, format_version, parse_version

_VERSION_DEFINE = r"#define\s+[A-Z]+_(?:MAJOR|MINOR|PATCHLEVEL)\s+(\d{1,9})"


def version_from_nearby_header(file: Path, family: Family, binary: Binary) -> Version:
    """Return the version that a C header in `../include` states, if its major is the library's.

    A header left by another release gives itself away by its major version, at best.
    """
    major = library_major_version(binary.soname or file.name)
    for pattern in family.headers:
        for header in glob_sorted(file.parent, f"../include/{pattern}"):
            version = parse_header_version(read_text_or_empty(header))
            if version and version[:1] == major:
                return version
    return ()


def parse_header_version(header: str) -> Version:
    """Return the version that the text of a C header defines, or `()`."""
    return tuple(map(int, re.findall(_VERSION_DEFINE, header)))


def toolkit_version_from_sublibrary(file: Path, family: Family, toolkit: Toolkit) -> Version:
    """Return the toolkit version whose libraries the family's first sub-library names."""
    major = library_major_version(file.name)
    required_parts = family.required_parts.get(format_version(major), ())
    if not (required_parts and family.named_in_part):
        return ()
    for name in list_names(file.parent):
        is_first_part = family.is_part(name) and required_parts[0] in name
        if is_first_part and library_major_version(name) == major:
            mentions = find_strings(real_path(file.parent / name), family.named_in_part)
            return toolkit.version_from_file_names(map(_mention_as_file_name, mentions))
    return ()


def toolkit_version_from_nearby_files(file: Path, toolkit: Toolkit) -> Version:
    """Return the version of the toolkit that a file seems to be installed in.

    The toolkit's runtime beside the file is the best witness, then the toolkit's own note or name.
    """
    runtimes = [name for name in list_names(file.parent) if library_stem(name) in toolkit.runtime]
    versions = set()
    for name in runtimes:
        real_name = real_path(file.parent / name).name
        has_full_version = real_name.count(".") > 3
        if has_full_version:
            versions.add(parse_version(real_name)[:2])
    if len(versions) == 1:
        return versions.pop()

    for parent in file.parents[:4]:
        notes = "".join(read_text_or_empty(parent / name) for name in toolkit.notes)
        if version := extract_major_minor(toolkit.stated, notes):
            return version
        if version := extract_major_minor(toolkit.folder, parent.as_posix()):
            return version
    return toolkit.version_from_file_names(runtimes)


def _mention_as_file_name(mention: str) -> str:
    """Return the file name for a library's name as it was found in a binary, with no `lib`."""
    if mention.endswith(".dll"):
        return mention
    return f"lib{mention}"
