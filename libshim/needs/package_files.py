"""Finds and reads the files of an installed package that a manifest's patterns name."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from string import Template

from libshim.binaries.inspector import Inspector
from libshim.binaries.record import BadBinary, Binary
from libshim.host.folders import glob_sorted
from libshim.host.text import read_text_or_empty
from libshim.model.kernels import Kernels
from libshim.model.stack import Source


def glob_patterns(folder: Path, patterns: Iterable[str]) -> list[Path]:
    """Return the paths that match any of the patterns, each once, in the patterns' order."""
    paths = []
    for pattern in patterns:
        paths += glob_sorted(folder, pattern)
    return list(dict.fromkeys(paths))


def find_first_match(folder: Path, patterns: Iterable[str]) -> Path | None:
    """Return the first path that `glob_patterns` finds, if there is one."""
    return next(iter(glob_patterns(folder, patterns)), None)


def expand_folder_patterns(
    base: Path, patterns: Iterable[str], variables: Mapping[str, str]
) -> list[Path]:
    """Return the folders that patterns name, with each `$VARIABLE` filled in.

    A relative pattern is matched below `base`. An absolute one stands as it is, so that a report
    can say that it was tried.
    """
    folders = []
    for pattern in patterns:
        try:
            text = Template(pattern).substitute(variables)
        except KeyError:  # The variable is not set.
            continue
        if os.path.isabs(text):
            folders.append(Path(text))
        else:
            folders += glob_sorted(base, text)
    return folders


def search_source_files(location: Path, source: Source) -> re.Match[str] | None:
    """Return the first match of a manifest's expression in the text files that it names."""
    for file in glob_sorted(location, source.file):
        if match := re.search(source.says, read_text_or_empty(file)):
            return match
    return None


def read_valid_binaries(paths: Iterable[Path], inspector: Inspector) -> Iterator[Binary]:
    """Yield the binaries that can be read. The others are reported when the import is traced."""
    for path in paths:
        with suppress(BadBinary):
            yield inspector.read(path)


def list_linked_names(binaries: Iterable[Binary]) -> list[str]:
    """Return the names that these binaries link, in order."""
    names: list[str] = []
    for binary in binaries:
        names += binary.needed
    return names


def read_gpu_kernels(paths: Iterable[Path], inspector: Inspector) -> Kernels:
    """Return the GPU kernels of the first of these binaries that has any."""
    for binary in read_valid_binaries(paths, inspector):
        with suppress(BadBinary):  # A table that the loader ignores may be damaged.
            kernels = inspector.kernels(binary)
            if kernels.oldest_capability:
                return kernels
    return Kernels()
