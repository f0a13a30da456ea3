"""A consumer is one package or program. A need is one thing that it will ask for."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from pathlib import Path
from typing import Literal

from libshim.model.family import Family, NeedKind
from libshim.model.findings import Finding
from libshim.model.kernels import Kernels
from libshim.model.stack import Stack
from libshim.model.target import Distribution
from libshim.model.versions import Version


class SearchScope(IntEnum):
    """How far it is worth going for a need."""

    ALREADY_SEARCHED = 0  # To the places that have been looked in anyway.
    DISK = 1
    ANYWHERE = 2  # To aliases, stray archives and downloads too.


# How libshim knows of a need: from a binary's tables, a manifest, Python source, a run or the user.
NeedOrigin = Literal["linked", "declared", "inferred", "observed", "named"]


@dataclass(frozen=True)
class Need:
    """One thing that a consumer will ask for, and what a file must satisfy to be it."""

    name: str
    required: bool = True
    origin: NeedOrigin = "declared"
    linked_by: tuple[Path, ...] = ()  # A file must define what these binaries ask of it.
    kind: NeedKind = "library"
    owner: str = ""  # The consumer that asks. Empty until that is known.
    alternatives: tuple[str, ...] = ()  # Other names, any one of which will do as well.
    opener: Path | None = None  # The binary that opens it by name, whose search paths apply.
    asked_as: str | None = None  # The name that its code really uses, which shows no version.
    uses_find_library: bool = False  # So the system's copy serves, whatever its version.
    first: bool = False  # Opened before the consumer's own binaries are loaded.
    toolkit: Version = ()  # The version of its toolkit that a download should be from.
    minimum: Version = ()  # Of the file's own version.
    scope: SearchScope = SearchScope.ANYWHERE
    is_offered: bool = False  # It is not required, but ordinary work may stop without it.
    is_vital: bool = False  # It is no guess: the manifests say so, or the package has its name.
    serves: str = ""  # What it is for, if it is not required: "database drivers".
    module: str = ""  # The Python module that opens it, if that is known.
    # It is planned apart from the libraries, and comes in whole packages: a program that is looked
    # for on `PATH` and is no toolkit's, or a file that is looked for at its full path.
    is_helper: bool = False

    # These are for a need that was named or observed, which a receipt remembers.
    child_programs: tuple[str, ...] = ()  # The programs that the owner starts, and that lack it.
    is_for_all_children: bool = False  # A child lacks it that no command line names.
    # When it was saved, its owner could be seen to ask for it. None if the receipt does not say.
    is_evident: bool | None = False

    @property
    def key(self) -> tuple[str, str]:
        """The owner and the name, which tell it from a target's other needs."""
        return self.owner, self.name

    @property
    def names(self) -> tuple[str, ...]:
        """Every name that will do, the best first."""
        return self.name, *self.alternatives

    @property
    def is_wanted(self) -> bool:
        """Whether a fix goes and gets it, without being asked to."""
        return self.required or self.is_offered

    def is_fetched(self, takes_offers: bool) -> bool:
        """Say whether a plan downloads it, given whether that still takes what is only offered."""
        return self.required or (self.is_offered and takes_offers)

    @property
    def is_offered_by_name(self) -> bool:
        """Whether it is offered only because some code names it, or has looked for it."""
        return self.is_offered and not (self.is_vital or self.origin == "linked")

    @property
    def is_guess(self) -> bool:
        """Whether it is offered by name, and nothing requires it."""
        return self.is_offered_by_name and not self.required

    @property
    def is_library_data(self) -> bool:
        """Whether this is a file that a library looks for, and that comes in its package."""
        return self.kind == "data" and self.opener is not None

    @property
    def is_system_file(self) -> bool:
        """Whether this is a file or a folder at the path where a distribution would install it."""
        return self.is_helper and self.kind == "data"

    @property
    def accepts_any_version(self) -> bool:
        """Whether any version of the library will do.

        Code that opens `libzbar.so`, or has `find_library` look for it, names no version.
        """
        return self.name.endswith(".so") and self.origin in ("inferred", "observed", "named")


def helper_program_need(name: str, owner: str, origin: NeedOrigin) -> Need:
    """Return a required need for a program that `owner` starts by name."""
    return Need(name, origin=origin, kind="program", owner=owner, is_helper=True)


def system_file_need(path: str, owner: str, origin: NeedOrigin) -> Need:
    """Return a required need for a file that `owner` looks for at a full path."""
    return Need(path, origin=origin, kind="data", owner=owner, is_helper=True)


def merge_needs(needs: Iterable[Need]) -> tuple[Need, ...]:
    """Return one need for each owner and name, with all that runs have shown of it."""
    merged: dict[tuple[str, str], Need] = {}
    for need in needs:
        earlier = merged.setdefault(need.key, need)
        origin: NeedOrigin = "observed" if earlier.origin == "observed" else need.origin
        merged[need.key] = replace(
            need,
            origin=origin,
            kind=earlier.kind if earlier.is_helper else need.kind,
            is_helper=earlier.is_helper or need.is_helper,
            required=earlier.required or need.required,
            is_offered=earlier.is_offered or need.is_offered,
            is_vital=earlier.is_vital or need.is_vital,
            alternatives=tuple(dict.fromkeys(earlier.alternatives + need.alternatives)),
            child_programs=tuple(dict.fromkeys(earlier.child_programs + need.child_programs)),
            is_for_all_children=earlier.is_for_all_children or need.is_for_all_children,
        )
    return tuple(merged.values())


@dataclass(frozen=True)
class ConsumerBinary:
    """A binary of the consumer's own. What it links is needed as much as it is."""

    path: Path
    required: bool = True
    preloaded: bool = False  # Opened by path ahead of the others, and dropped if that fails.
    is_module: bool = True  # If not, its package's code opens it, and Windows then searches PATH.
    is_program: bool = False  # Its package starts it.
    module: str = ""  # The name that it is imported by, if it is a package's broken module.
    # The rest is for a package's binary that does not load as things stand.
    is_broken: bool = False
    lacks: tuple[str, ...] = ()  # The libraries that are absent, or too old.
    wants_executable_stack: bool = False  # A shell's `GLIBC_TUNABLES` can hide that from a run.
    is_offered: bool = False  # These two are as for a `Need`, and pass to all that it links.
    serves: str = ""

    @property
    def is_plugin(self) -> bool:
        """Whether it is named like a Python module, but has no module's entry point.

        Loaded out of turn, TensorFlow's plugins abort the process.
        """
        return self.is_module and not self.module


@dataclass(frozen=True)
class Consumer:
    """One package or program in a target, with all that is known of what it will load."""

    name: str
    location: Path  # The package's folder, or the binary.
    modules: tuple[str, ...] = ()  # The top-level imports that bring it in.
    distribution: Distribution | None = None
    stack: Stack | None = None
    cpu_only: bool = False
    wants_gpu: bool = True  # False for a CPU build that nothing shows to be a mistake.
    entries: tuple[ConsumerBinary, ...] = ()
    needs: tuple[Need, ...] = ()  # Besides what its entries link.
    helpers: tuple[Need, ...] = ()  # The programs that it starts by name, and the system's files.
    draws_with: tuple[str, ...] = ()  # The graphics APIs that it is there to use.
    built_with: Mapping[str, Version] = field(default_factory=dict)  # By toolkit, where known.
    minimums: Mapping[str, Version] = field(default_factory=dict)  # By family.
    # By family: the release of a main library that it bundles, which the other parts must match.
    bundled: Mapping[str, Version] = field(default_factory=dict)
    declared: Mapping[str, str] = field(default_factory=dict)  # By family: "==8.9.7.29".
    kernels: Kernels = field(default_factory=Kernels)
    tools: Stack | None = None  # The stack that says how it looks for tools.
    tool_folders: tuple[Path, ...] = ()  # The toolkits in which it does, in order.
    dll_folders: tuple[str, ...] = ()  # Those that it adds on Windows: `$VARIABLE/bin`.
    evidence: tuple[Path, ...] = ()  # While these files are the same, so are its needs.
    opened_by: tuple[str, ...] = ()  # The Python modules whose import fails without its needs.
    notes: tuple[Finding, ...] = ()
    called: str = ""  # Its title, where neither its distribution nor its name makes a clear one.

    @property
    def title(self) -> str:
        """The name for messages, such as `tensorflow 2.2.0`."""
        if self.distribution and not self.called:
            return f"{self.distribution.name} {self.distribution.version}"
        return self.called or self.name

    @property
    def main_modules(self) -> tuple[str, ...]:
        """The one of its modules that users import, if it has any.

        That is `tensorflow`, although `tensorflow_core` comes first and may not exist.
        """
        return (self.name,) if self.name in self.modules else self.modules[:1]

    def toolkit_for(self, family: Family) -> Version:
        """Return the version of a family's toolkit that the consumer was built with, or `()`."""
        return self.built_with.get(family.stack, ())
