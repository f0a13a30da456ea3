"""A family is a set of files that are released together, such as all parts of cuDNN."""

import re
from typing import Literal

import msgspec

from libshim.model.findings import FindingCode
from libshim.model.manifest_table import ManifestTable, validate_regex
from libshim.model.names import compile_globs
from libshim.model.platform import System
from libshim.model.versions import Version, parse_version

NeedKind = Literal["library", "program", "data"]


class Use(ManifestTable, frozen=True):
    """Another family that a family's libraries link or open."""

    family: str
    from_toolkit: str = "0"
    opened: bool = False  # At run time, so that no table in the file shows it.
    required: bool = True
    as_new: bool = False  # It must be from a toolkit that is at least as new as its user's.


class Family(ManifestTable, frozen=True):
    """Files that are released together: their names, what they need, and how to judge them."""

    id: str
    title: str
    # A `toolkit` family is taken whole from one place, and is exported to shells. `driver` and
    # `system` ones are never provided.
    kind: Literal["toolkit", "general", "tool", "data", "driver", "system"] = "toolkit"
    stack: str = ""  # The one whose manifest holds it. Filled in when that is loaded.
    linux: tuple[str, ...] = ()  # Glob patterns for its file names.
    windows: tuple[str, ...] = ()
    feature: str | None = None  # What `--with` calls it.
    separate: bool = False  # Released apart from its toolkit, and added to that folder by hand.
    is_runtime: bool = False  # Most processes load it, so a link to it is not worth showing.

    # What it needs in turn.
    parts: tuple[str, ...] = ()  # Patterns for the files that it opens or includes later.
    required_parts: dict[str, tuple[str, ...]] = msgspec.field(default_factory=dict)  # By major.
    uses: tuple[Use, ...] = ()  # What it links or opens, known before it is downloaded.
    bare_names: tuple[str, ...] = ()  # Libraries that it may open with no version in the name.

    # How to tell a file's version, and the version of the toolkit that it is from.
    version_text: str | None = None  # An expression that finds it in the file.
    version_function: str | None = None  # Returns it.
    # Patterns for the headers that define its `_MAJOR`, `_MINOR` and `_PATCHLEVEL`.
    headers: tuple[str, ...] = ()
    versioned_as_toolkit: bool = False
    toolkit_by_version: dict[str, str] = msgspec.field(default_factory=dict)  # From each on.
    toolkit_function: str | None = None
    named_in_part: str | None = None  # An expression for the toolkit's names in its first part.
    released_with: str | None = None  # A pattern for a file near it, from the same toolkit.

    # What a file must satisfy.
    too_old: FindingCode = "wrong-version"  # The finding for a version that the consumer refuses.
    refused: tuple[str, ...] = ()  # Versions with a known fault.
    functions: str | None = None  # An expression for its functions' names, to test an alias.
    # Two releases under one soname can share a process, since no library opens it by name.
    can_repeat: bool = False
    # The oldest GPU that it runs on, from each of its own versions on, and the newest by major.
    least_capability: dict[str, str] = msgspec.field(default_factory=dict)
    newest_capability: dict[str, str] = msgspec.field(default_factory=dict)
    # Its first version with code for a GPU, from each GPU on.
    first_for_capability: dict[str, str] = msgspec.field(default_factory=dict)
    compiles: bool = False  # It makes code for the GPU, so its toolkit must know of that GPU.

    # For a tool or a data file.
    folder: str = ""  # Where a toolkit keeps it.
    # Patterns for the files that come along with it, from that folder. Unlike `parts`, they may lie
    # in subfolders, and are no needs of their own.
    includes: tuple[str, ...] = ()
    missing: FindingCode | None = None  # The finding, if not that of the stack which looks for it.
    without: str = "cannot do the work that needs it"  # What its user does in its absence.

    def __post_init__(self) -> None:
        for key in ("version_text", "named_in_part", "functions"):
            validate_regex(key, getattr(self, key))

    def file_patterns(self, system: System) -> tuple[str, ...]:
        """Return the glob patterns for the family's file names on one system."""
        return self.linux if system == "linux" else self.windows

    def archive_patterns(self, system: System) -> tuple[str, ...]:
        """Return the patterns for all that is taken from a package for the family."""
        included = (f"*{self.folder}/{pattern}" for pattern in self.includes)
        return *self.file_patterns(system), *included

    @property
    def need_kind(self) -> NeedKind:
        """The kind of need that the family's files meet."""
        kinds: dict[str, NeedKind] = {"tool": "program", "data": "data"}
        return kinds.get(self.kind, "library")

    @property
    def is_taken_whole(self) -> bool:
        """Whether all of the family's files must come from one place."""
        return self.kind == "toolkit" or (self.kind == "data" and bool(self.parts))

    def oldest_gpu(self, version: Version) -> Version:
        """Return the least compute capability that a version of the family runs on, or `()`."""
        return _look_up_by_version(self.least_capability, version)

    def first_version_for_gpu(self, gpu: Version) -> Version:
        """Return the family's first version with code for a GPU, or `()`."""
        return _look_up_by_version(self.first_for_capability, gpu)

    def toolkit_version_for(self, version: Version) -> Version:
        """Return the version of the toolkit that a version of the family is from, or `()`."""
        return _look_up_by_version(self.toolkit_by_version, version)

    def dependencies_for_toolkit(self, toolkit: Version) -> list[Use]:
        """Return what the family uses in a version of its toolkit. An unknown one counts as 0."""
        toolkit = toolkit or (0,)
        return [use for use in self.uses if parse_version(use.from_toolkit) <= toolkit]

    def required_sublibraries(self, name: str) -> list[str]:
        """Return the sub-libraries without which the main library of this name fails."""
        match = re.fullmatch(r"([a-z]+)((?:\.so\.|64_)(\d+)(?:\.dll)?)", name.lower())
        if not match:
            return []
        stem, suffix, major = match.groups()
        return [f"{stem}_{part}{suffix}" for part in self.required_parts.get(major, ())]

    def is_part(self, name: str) -> bool:
        """Say whether a file is one of those that the family opens or includes later."""
        return bool(compile_globs(self.parts).match(name))


def _look_up_by_version(table: dict[str, str], version: Version) -> Version:
    """Return the highest value among the rows whose key is `version` or lower, or `()`."""
    highest: Version = ()
    for start, value in table.items():
        if parse_version(start) <= version:
            highest = max(highest, parse_version(value))
    return highest
