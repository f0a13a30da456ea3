"""The libraries that a package's compiled code may open by name, where no table lists them."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from libshim.binaries.inspector import iter_data_matches
from libshim.binaries.record import BadBinary, Binary
from libshim.loader.target_loader import Loader
from libshim.model.names import compile_globs, library_base_name, spelling_preference
from libshim.needs.dlopen_calls import DlopenCall
from libshim.needs.loading_source import LoadingSource
from libshim.needs.package_contents import list_shipped_binaries

# For a package with compiled modules. A larger binary names many libraries, and is slow to read.
_MAX_SCANNED_BYTES = 40 << 20
_VERSION_SUFFIX = re.compile(rb"\.so(\.\d+)*\0")
_NAME_BEFORE_SUFFIX = re.compile(rb"\0(lib[\w.+-]{1,60})$")
# matplotlib opens two of the window system's libraries, only to see whether there is a display.
_MIN_WINDOW_LIBRARIES = 3


def find_calls_from_c(source: LoadingSource) -> Iterator[DlopenCall]:
    """Yield a call for each library that a manifest says is opened, or that a binary names."""
    package = source.package
    loader = source.loader
    if loader.target.platform.system != "linux":
        return
    files = list_shipped_binaries(source)
    for row in loader.knowledge.parts.opens:
        is_opener = compile_globs(row.files).match
        for opener in [file for file in files if is_opener(file.as_posix())][:1]:
            yield DlopenCall(
                row.names,
                opener,
                uses_find_library=True,
                is_essential=True,
                is_vital=True,
                serves=row.serves,
            )
    for file in files:
        with suppress(BadBinary, OSError):
            if not package.modules or file.stat().st_size <= _MAX_SCANNED_BYTES:
                yield from _iter_named_libraries(file, loader)


def _iter_named_libraries(file: Path, loader: Loader) -> Iterator[DlopenCall]:
    """Yield a call for each library that is named in a binary that uses `dlopen`.

    Most are for one feature or another. But code that opens the window system is there to do so.
    """
    binary = loader.inspector.read(file)
    if binary.platform != loader.target.platform:
        return
    if "dlopen" not in loader.inspector.undefined_symbols(binary):
        return
    parts = loader.knowledge.parts
    by_library: defaultdict[str, list[str]] = defaultdict(list)
    for name in _find_sonames(binary):
        # A name with no version is mostly a plugin's, or a message's.
        is_soname = not name.endswith(".so") or name in parts.vital_libraries
        if is_soname and loader.knowledge.family_of(name).kind == "general":
            by_library[library_base_name(name)].append(name)

    is_window_library = compile_globs(parts.window_libraries).match
    window_libraries = [names for names in by_library.values() if is_window_library(names[0])]
    opens_windows = len(window_libraries) >= _MIN_WINDOW_LIBRARIES
    for names in by_library.values():
        is_vital = not set(names).isdisjoint(parts.vital_libraries)
        yield DlopenCall(
            tuple(sorted(names, key=spelling_preference, reverse=True)),
            file,
            uses_find_library=True,  # It may add a version of its own to a name that has none.
            is_essential=is_vital or (opens_windows and names in window_libraries),
            is_vital=is_vital,
            serves=f"`{file.name}`",
        )


def _find_sonames(binary: Binary) -> list[str]:
    """Return the libraries that a binary names in whole strings, and does not link."""
    own = {library_base_name(name) for name in (*binary.needed, binary.soname or "")}
    names = []
    for suffix in iter_data_matches(binary.path, _VERSION_SUFFIX):
        before = suffix.string[max(suffix.start() - 70, 0) : suffix.start()]
        if stem := _NAME_BEFORE_SUFFIX.search(before):
            names.append((stem[1] + suffix[0]).rstrip(b"\0").decode())
    return [name for name in dict.fromkeys(names) if library_base_name(name) not in own]
