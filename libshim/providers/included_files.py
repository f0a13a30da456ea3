"""The files that come along with a data file, such as the headers that one header includes."""

from pathlib import Path

from libshim.model.family import Family
from libshim.needs.package_files import glob_patterns


def find_included_files(file: Path, family: Family) -> dict[str, Path]:
    """Return the files that go with one of a family's, by their paths from its folder."""
    if not family.includes:
        return {}
    folder = file.parent / family.folder  # As a bundle has them.
    if not folder.is_dir():
        folder = file.parent
    included = {}
    for path in glob_patterns(folder, family.includes):
        if path != file and path.is_file():
            included[path.relative_to(folder).as_posix()] = path
    return included
