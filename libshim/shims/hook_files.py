"""The Python files that a generation holds, made from the modules in `hook/`."""

import re
from pathlib import Path

from libshim.shims import hook, layout

# The hook has no package to import from, so these become one file, and share its namespace.
JOINED_MODULES = (
    "generation_files",
    "system_libraries",
    "staleness",
    "forward_driver",
    "loading",
    "variables",
    "callers",
    "serving",
)
_IMPORT_OF_SIBLING = re.compile(rb"^from libshim\.\S+ import (\([^)]*\)|.*)", re.MULTILINE)
# The hook runs each of these only for a package that has a use for it.
_SEPARATE_FILES = (layout.FINDING_SCRIPT, "children.py", "deferring.py")
HOOK_FILE_NAMES = (layout.HOOK_SCRIPT, *_SEPARATE_FILES)


def read_hook_files() -> dict[str, bytes]:
    """Return the Python files of a generation, by name."""
    folder = Path(hook.__file__).parent  # Some of them cannot be imported on Windows.
    script = b"# Written by libshim.\n"
    for module in JOINED_MODULES:
        source = (folder / f"{module}.py").read_bytes()
        script += b"\n\n" + _IMPORT_OF_SIBLING.sub(b"", source)
    files = {layout.HOOK_SCRIPT: script}
    for name in _SEPARATE_FILES:
        files[name] = (folder / name).read_bytes()
    return files
