"""What a generation holds and why. The import hook reads the same file with plain `json`."""

import json
import re
from pathlib import Path
from typing import Literal

import msgspec

from libshim.formats.options import StoredOptions
from libshim.formats.receipt_migration import migrate_receipt
from libshim.formats.version import require_known_format
from libshim.host.text import read_text
from libshim.model.forward_compatibility import ForwardRelease
from libshim.model.package import Package

FORMAT = 3
RECEIPT_FILE = "receipt.json"
RECEIPT_FILES = (RECEIPT_FILE, "spare.json")
UPGRADE_HINT = "upgrade libshim. The environment keeps working meanwhile."
_MAX_RECEIPT_BYTES = 16 << 20
_MAX_NAME_LENGTH = 255

LinkMethod = Literal["symlink", "hardlink", "copy"]


class Link(msgspec.Struct, frozen=True):
    """One file that a shim provides, and where it comes from."""

    path: str  # In the consumer's folder: `libcudnn.so.8`, `bin/ptxas`.
    source: str
    size: int
    group: str
    method: LinkMethod  # What is tried first. A file system may allow only another.
    alias_of: str | None = None
    origin: str = ""
    package: Package | None = None
    version: tuple[int, ...] = ()
    toolkit: tuple[int, ...] = ()
    is_mended: bool = False  # A copy that no longer asks for an executable stack.

    @property
    def content_key(self) -> tuple[str, int, bool]:
        """A key that is equal for links with the same contents."""
        return self.source, self.size, self.is_mended


class Group(msgspec.Struct, frozen=True):
    """Libraries that are loaded together, or not at all."""

    id: str
    loader: str
    names: tuple[str, ...]
    after: tuple[str, ...]
    can_repeat: bool = False  # Another package's copy can be loaded beside it.
    is_carried: bool = False  # From the last fix, since this one failed. It is not tested again.
    is_needed: bool = False  # By a later group, which may define symbols that this one uses.
    is_dependency: bool = False  # Only other links ask for it, and the consumer does not.


class ConflictingPackage(msgspec.Struct, frozen=True):
    """Another package that links other files under some of a section's names."""

    module: str
    distribution: str
    files: tuple[str, ...]  # Each after those that it links.


class Variable(msgspec.Struct, frozen=True):
    """A variable that is set when the consumer is imported, never in place of the user's value."""

    name: str
    value: str
    # If there are any, `value` is a path in the consumer's folder, and is set while one is there.
    links: tuple[str, ...] = ()
    flag: str = ""  # The variable holds flags, and the value is added as this one's.
    prepend: bool = False  # The variable is a search path.
    # If given, it tells this link where its data is. It is set only once that is loaded, and child
    # programs do not inherit it.
    library: str = ""
    append: bool = False  # The variable is a search path, and the value comes last in it.
    system_library: str = ""  # If given, it is set only on a machine that has this library.
    unless_files: tuple[str, ...] = ()  # Patterns. It is not set on a machine with such a file.


class ShortName(msgspec.Struct, frozen=True):
    """What `ctypes.util.find_library` answers once the consumer is imported."""

    library: str
    is_fallback: bool  # The consumer is not known to ask, so the system's own answer comes first.


class Helper(msgspec.Struct, frozen=True):
    """A program that the consumer finds on `PATH`, after all of the machine's own.

    If its name is a full path, the overlay shows it there: as its wrapper, or among the `data`.
    """

    name: str
    source: str
    package: Package | None = None
    wrapper: str = ""  # The script that starts it. A program of the environment's own is linked.

    @property
    def is_system_file(self) -> bool:
        return self.name.startswith("/")


class ForwardDriver(msgspec.Struct, frozen=True):
    """NVIDIA's forward-compatibility package, for the nodes whose own driver is too old."""

    release: ForwardRelease
    least_version: tuple[int, ...]  # A node whose own driver is this new keeps it.
    links: tuple[Link, ...]  # `libcuda.so.1`, `libcuda.so`, and then what that opens by name.


class Section(msgspec.Struct, frozen=True):
    """All that a generation provides for one consumer."""

    consumer: str
    title: str
    folder: str
    modules: tuple[str, ...]
    site: str
    distribution: str | None
    evidence: tuple[str, ...]
    fingerprint: str
    links: tuple[Link, ...]
    groups: tuple[Group, ...]
    forwarders: dict[str, str]  # Bare names, and the library that each stands for.
    variables: tuple[Variable, ...]
    guests: tuple[ConflictingPackage, ...] = ()
    # The consumer's own, with their sizes. They show a new build that has the old one's version.
    binaries: dict[str, int] = msgspec.field(default_factory=dict)
    short_names: dict[str, ShortName] = {}
    data: tuple[Link, ...] = ()  # Files that its libraries look for, and folders of such files.
    has_overlay: bool = False  # The overlay library leads them to those.
    overlay_serves_python: bool = False  # The consumer wraps one of them, and may read its files.
    texts: dict[str, str] = msgspec.field(default_factory=dict)  # Others, to be written. By path.
    glibc: tuple[int, ...] = ()  # The oldest that can load its links.
    # A system that has these libraries needs none of the links. `libz.so.` stands for any version.
    lacked: tuple[str, ...] = ()
    defers_to_system: bool = False  # Such a system's own are used, as these are a distribution's.
    programs: tuple[str, ...] = ()  # The child programs that get its links.
    is_parent: bool = False  # Every program that the consumer starts gets them.
    helpers: tuple[Helper, ...] = ()
    # Where conda would install the libraries that were lacking. A file there is used instead.
    gives_way_to: tuple[str, ...] = ()
    forward_driver: ForwardDriver | None = None


class Receipt(msgspec.Struct, frozen=True):
    """The contents of `receipt.json`.

    Paths inside the environment are relative to the shim's root.
    """

    format: int
    options: StoredOptions
    sites: tuple[str, ...]
    watched: tuple[str, ...]
    installed: tuple[str, ...]
    sections: tuple[Section, ...]
    exported: dict[str, str]  # Each name, and the folder of the section whose file it is.
    # How the names of the driver's files begin. A login node lacks them, and that is fine.
    driver: tuple[str, ...]
    wheels: tuple[str, ...]  # How the `.dist-info` of each toolkit's own wheels begins.
    # How the `.dist-info` of each package that links its own wheels begins, and its import.
    linkers: dict[str, str] = msgspec.field(default_factory=dict)
    on_request: dict[str, str] = {}  # As `exported`, for what only `run` and `activate` add.
    sums: tuple[str, ...] = ()  # The SHA-256 of each Python file of the hook.


def read_receipt(generation: Path) -> Receipt | None:
    """Return a generation's receipt or else its spare, or None if both are absent or damaged."""
    for name in RECEIPT_FILES:
        if receipt := read_receipt_file(generation / name):
            return receipt
    return None


def read_receipt_file(path: Path) -> Receipt | None:
    """Return the receipt in a file, or None if it is absent or damaged.

    Raise `NewerFormatError` if a newer libshim wrote it.
    """
    try:
        document = json.loads(read_text(path, _MAX_RECEIPT_BYTES))
        require_known_format(document, FORMAT, path, UPGRADE_HINT)
        document = migrate_receipt(document)
        if not _has_valid_paths(document):
            return None
        return msgspec.convert(document, Receipt)
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None


def _has_valid_paths(value: object) -> bool:
    """Say whether every string in a parsed receipt could be a path.

    The strings become paths, and the system takes none with a NUL or an overlong name.
    """
    if isinstance(value, str):
        names = re.split(r"[/\\]", value)
        return "\0" not in value and max(map(len, names)) <= _MAX_NAME_LENGTH
    if isinstance(value, list):
        return all(map(_has_valid_paths, value))
    if isinstance(value, dict):
        for key, item in value.items():
            if key == "wrapper":
                continue
            if key == "texts":
                item = list(item)  # Its keys are paths, but the files' contents are not.
            if not (_has_valid_paths(key) and _has_valid_paths(item)):
                return False
    return True
