"""A stack is knowledge, as data, about a framework or a toolkit. It is one file in manifests/."""

from typing import Literal

import msgspec

from libshim.model.family import Family
from libshim.model.findings import FindingCode
from libshim.model.kernels import Kernels
from libshim.model.manifest_rows import Alias, Row
from libshim.model.manifest_table import ManifestTable, validate_regex
from libshim.model.platform import System
from libshim.model.toolkit import Toolkit
from libshim.model.versions import Version, parse_version

FORMAT = 1


class Source(ManifestTable, frozen=True):
    """Something that one of the package's text files says."""

    file: str  # A glob pattern, relative to the package's folder.
    says: str  # A regular expression.

    def __post_init__(self) -> None:
        validate_regex("says", self.says)


class Preload(ManifestTable, frozen=True):
    """Libraries that the package opens by path where it finds them, ahead of any search."""

    when: Source  # The code that does so, which only some releases have.
    # The first that has the file is used. `{toolkit}` is its major, and `$NAME` a variable.
    folders: tuple[str, ...]
    stems: tuple[str, ...]  # In order: `libcublas`, `cublas64`.

    def __post_init__(self) -> None:
        for folder in self.folders:
            if "{" in folder.replace("{toolkit}", ""):
                raise ValueError("`folders` may hold `{toolkit}` and no other field")


class Extensions(ManifestTable, frozen=True):
    """The signs that another package's binary was built against this package."""

    folder: str
    libraries: tuple[str, ...]  # Glob patterns for those in it that such a binary links.
    symbols: str  # An expression for the symbols in them, which change from release to release.

    def __post_init__(self) -> None:
        validate_regex("symbols", self.symbols)


class Builds(ManifestTable, frozen=True):
    """One library for each version of a toolkit. The package takes that of the stack it extends."""

    extends: str
    file: str  # `{}` is the version with no dot: 124.
    variable: str = ""  # It gives those digits instead.
    any_minor: Source | None = None  # The code, in some releases, that takes the nearest minor.


class Files(ManifestTable, frozen=True):
    """The files that a package loads on one system, as glob patterns relative to its folder."""

    required: tuple[str, ...] = ()  # Loaded as Python loads a module, in this order.
    plugins: tuple[str, ...] = ()  # Required too, but opened later by the package's own code.
    optional: tuple[str, ...] = ()
    gpu_code: tuple[str, ...] = ()  # A build with none of these is for the CPU.
    # By platform, such as ROCm: a file of a build for it. Only what that links is then checked.
    other_gpus: dict[str, str] = msgspec.field(default_factory=dict)
    kernels: tuple[str, ...] = ()  # The first of these that has any shows which GPUs it is for.
    opener: tuple[str, ...] = ()  # The binary whose code opens libraries by name.
    strings: tuple[str, ...] = ()  # Expressions for the required names that the opener holds whole.
    # Source that gives names to ctypes. Those of a family that `--with` asks for are optional.
    named_in: Source | None = None
    # What it opens under names that no binary shows: families of the toolkit, or names in which
    # `{toolkit}` is the toolkit's major, and `{declared}` that of the wheel in its metadata.
    opens: tuple[str, ...] = ()
    may_open: tuple[str, ...] = ()
    # It has a library for each release of another, and needs one to load: the patterns of the two.
    one_of: dict[str, str] = msgspec.field(default_factory=dict)
    builds: Builds | None = None
    opens_bare: bool = False  # It asks for those as a linker would: `libcublas.so`.
    # Libraries of the driver that it has a C compiler link at run time, as with `-lcuda`.
    links_against: tuple[str, ...] = ()
    preloads: tuple[Preload, ...] = ()
    dll_folders: tuple[str, ...] = ()  # What it gives `os.add_dll_directory`: `$VARIABLE/bin`.

    def __post_init__(self) -> None:
        for expression in self.strings:
            validate_regex("strings", expression)
        if self.strings and not self.opener:
            raise ValueError("`strings` needs an `opener` to look in")


class ComposedName(ManifestTable, frozen=True):
    """One library whose name the package puts together from a stem and a version."""

    stem: str
    symbol: str  # Present in the opener only if the build uses the library.
    macros: tuple[str, ...] = ()  # The first that the header defines gives the version.
    required: bool = True
    also_bare: bool = False  # The name is tried without its version too.
    from_release: str = "0"  # Decides where the opener has no symbols to tell.
    until_release: str = "999"


class Composed(ManifestTable, frozen=True):
    """Names that the package puts together at run time from the macros it was built with."""

    header: str
    cudnn_header: str
    build_info: str
    names: tuple[ComposedName, ...]


class Release(ManifestTable, frozen=True):
    """One minor release, and those after it until the next row."""

    version: str
    cuda: str
    cudnn: str  # The least that it accepts.
    machine_code: tuple[str, ...] = ()
    ptx: tuple[str, ...] = ()
    suffixes: dict[str, str] = msgspec.field(default_factory=dict)  # Those in no header, by stem.

    @property
    def kernels(self) -> Kernels:
        """The GPUs that the release has code for."""
        return Kernels(
            machine_code=tuple(map(parse_version, self.machine_code)),
            ptx=tuple(map(parse_version, self.ptx)),
        )


class CpuBuild(ManifestTable, frozen=True):
    """One reason for a build to have no GPU code, and what to do about it."""

    why: str  # `{package}` is the one at fault.
    # It applies where all of these hold.
    system: System | None = None
    machine: str | None = None
    from_conda: bool = False
    distributions: tuple[str, ...] = ()  # Any one is installed, not by conda.
    from_release: str = "0"
    until_release: str = "999"
    # What to install in its place, with one tool or the other. `{version}` is the installed one.
    conda: tuple[str, ...] = ()
    pip: tuple[str, ...] = ()
    pythons: tuple[str, str] | None = None  # The oldest and newest that it is built for.
    conda_conflicts: tuple[str, ...] = ()  # To be removed first.
    advice: str = ""


class OwnCopy(ManifestTable, frozen=True):
    """A package's own copy of its tools, which serves with one release of a library."""

    file: str  # Relative to the package's folder.
    for_library: str  # A name that only that release has.


class Tools(ManifestTable, frozen=True):
    """Programs and data files that a stack looks for, below the root of a toolkit."""

    families: tuple[str, ...]
    variable: str  # It names that root, ahead of the folders below.
    flag: str = ""  # If the variable holds flags, the one whose value is that root.
    # Where it looks next. A relative one is a glob pattern in site-packages.
    folders: dict[System, tuple[str, ...]] = msgspec.field(default_factory=dict)
    wheel_folders: tuple[str, ...] = ()  # More of those, for a build that declares the wheel.
    program: str = ""  # The root above this program, if it is on `PATH`, is the last resort.
    from_toolkit: str = "0"  # Builds for an older toolkit do without.
    # Families that only some work needs. They are offered if a fix makes the root.
    extras: tuple[str, ...] = ()
    own_copies: tuple[OwnCopy, ...] = ()  # With one of these, `families` are only offered.
    required: bool = True
    missing: FindingCode = "missing-dependency"  # The finding.

    def __post_init__(self) -> None:
        if not self.families:
            raise ValueError("`families` needs an entry")


class Manifest(ManifestTable, frozen=True, kw_only=True):
    """The rows that any manifest may hold."""

    format: Literal[1] = 1
    family: tuple[Family, ...] = ()
    package: tuple[Row, ...] = ()
    alias: tuple[Alias, ...] = ()


class Stack(Manifest, frozen=True, kw_only=True):
    """A manifest that describes one framework or toolkit."""

    name: str
    title: str
    toolkit: Toolkit | None = None  # If its families are one.
    tools: Tools | None = None
    uses: tuple[str, ...] = ()  # The stacks whose toolkit or tools it relies on, after its own.

    # A framework is a stack that is installed as a package.
    distributions: tuple[str, ...] = ()  # Glob patterns of normalized names, most telling first.
    modules: tuple[str, ...] = ()  # Top-level imports. The first that exists holds the binaries.
    when: Source | None = None  # Other releases are looked at as any package is.
    files: dict[System, Files] = msgspec.field(default_factory=dict)
    toolkit_stated: Source | None = None  # Its first group is the version that it was built with.
    minimums: dict[str, str] = msgspec.field(default_factory=dict)  # By family.
    declared_minimums: tuple[str, ...] = ()  # Families that it refuses if older than it declares.
    variables: dict[str, str] = msgspec.field(default_factory=dict)  # Set when it is imported.
    # Packages that show a wish for the GPU. Without this key, installing it at all does.
    gpu_signs: tuple[str, ...] | None = None
    extensions: Extensions | None = None
    falls_back: bool = False  # It is mostly used on the CPU, so an unfit GPU is only a warning.
    links_its_wheels: bool = False  # It brings its toolkit's wheels, and links what they hold.
    composed: Composed | None = None
    releases: tuple[Release, ...] = ()
    releases_on: tuple[System, ...] = ("linux", "windows")  # Where those rows hold.
    verify_script: str | None = None  # In diagnosis/verify/scripts.
    last_gpu_release: dict[System, str] = msgspec.field(default_factory=dict)
    conda_packages: tuple[str, ...] = ()  # Those not named like a distribution.
    cpu_builds: tuple[CpuBuild, ...] = ()  # The first that applies is used.

    def __post_init__(self) -> None:
        framework_values = (self.distributions, self.modules, self.files)
        if any(framework_values) and not all(framework_values):
            raise ValueError("`distributions`, `modules` and `files` each need an entry")
        if self.toolkit_stated:
            validate_regex("toolkit_stated", self.toolkit_stated.says, with_group=True)
        versions = [parse_version(release.version) for release in self.releases]
        if versions != sorted(set(versions)):
            raise ValueError("`releases` must be in order, oldest first")

    @property
    def can_conflict(self) -> bool:
        """Whether the stack may want other files than another has, under a toolkit's names."""
        has_toolkit = bool(self.uses or self.toolkit)
        follows_another_stack = any(files.builds for files in self.files.values())
        return has_toolkit and not follows_another_stack and not self.falls_back

    def find_release(self, version: Version) -> Release | None:
        """Return the row of `releases` that covers a version, or None if all are newer."""
        for release in reversed(self.releases):
            if parse_version(release.version) <= version:
                return release
        return None
