"""The files that a library looks for at run time: a database, its configuration, its modules."""

import posixpath

import msgspec

from libshim.model.manifest_table import ManifestTable
from libshim.model.names import compile_globs, library_stem

FONT_FAMILY = "fonts"  # The id of the family that every font's file is in.


class RuntimeDataRow(ManifestTable, frozen=True):
    """The files that one library looks for, and how to tell it where they are."""

    libraries: tuple[str, ...]  # Glob patterns for its name.
    what: str  # For the reader: it looks for its ...
    files: tuple[str, ...]  # Patterns for their paths in a package.
    variable: str
    # The distribution's build needs this row too. Otherwise the overlay serves that build.
    for_distribution: bool = False
    conda_package: str = ""  # It has them, and the library's conda package does not depend on it.
    # A path. `{file}` is the first of the files, and `{folder}` the folder that holds it.
    value: str = "{file}"
    usual: str | None = None  # The variable is a search path, and this is its value when unset.
    texts: dict[str, str] = msgspec.field(default_factory=dict)  # Files to write, with `{folder}`.
    has_fonts: bool = False  # `value` is to be written as fontconfig's configuration for them.


class FontRules(ManifestTable, frozen=True):
    """The fonts that can be added, and how fontconfig is told of fonts in the store."""

    features: dict[str, tuple[str, ...]]  # The files' names, by the word that follows `--with`.
    complaint: str  # An expression for what code prints on a machine with no fonts.
    configuration: str  # `{folders}` stands for an element for each folder.


class SystemFileRow(ManifestTable, frozen=True):
    """The packages that hold some files, where their paths do not tell."""

    paths: tuple[str, ...]  # Glob patterns.
    packages: tuple[str, ...]  # In one distribution or another.
    source: str = ""  # A pattern for the package's file that an install script would put there.
    is_built: bool = False  # A setup script builds it, with programs that the package depends on.
    along: tuple[str, ...] = ()  # Those of these packages that the distribution has come too.


class SystemFileUse(ManifestTable, frozen=True):
    """How to tell, without a run, that a package is of little use without one of those files."""

    path: str
    serves: str  # For the reader: it looks for ... there.
    purpose: str  # An expression for the name or the summary of such a package.
    sign: str  # An expression for its source, its binaries or their names.
    own_copy: str = ""  # An expression for a line in the `RECORD` of a wheel that will do instead.
    # Patterns for other places at which the machine may have it. One may begin with `$VARIABLE`.
    found_at: tuple[str, ...] = ()
    # What leads a wheel's own build of a library there: paths in a package, such as `{file}`.
    variables: dict[str, str] = msgspec.field(default_factory=dict)


class SystemFileRules(ManifestTable, frozen=True):
    """What is known of the files that code looks for at a full path."""

    never_provided: tuple[str, ...]  # Glob patterns.
    row: tuple[SystemFileRow, ...]
    use: tuple[SystemFileUse, ...] = ()

    def find_use(self, path: str) -> SystemFileUse | None:
        """Return what tells that a package uses a path, if anything does."""
        return next((use for use in self.use if use.path == path), None)

    def find_row(self, path: str) -> SystemFileRow | None:
        """Return the row that is about a path, if there is one."""
        return next((row for row in self.row if compile_globs(row.paths).match(path)), None)


class RuntimeDataRules(ManifestTable, frozen=True):
    """The contents of `manifests/data.toml`."""

    never_linked: tuple[str, ...]  # Patterns for libraries, and for their packages.
    package_data: tuple[str, ...]  # Patterns for what is kept of a distribution's package.
    not_data: tuple[str, ...]  # Patterns for packages that no library is taken to need.
    plugin_packages: tuple[str, ...]  # Patterns for the names of packages of plugins.
    comes_with: dict[str, tuple[str, ...]]  # By package: others that hold its plugins.
    least_versions: dict[str, tuple[int, ...]]  # By package. An older release gives wrong results.
    in_package: dict[str, tuple[str, ...]]  # By file: its packages, in one distribution or another.
    links: dict[str, str]  # Those that install scripts make: by path in a package, the target's.
    fonts: FontRules
    system_files: SystemFileRules
    row: tuple[RuntimeDataRow, ...]

    def list_packages(self) -> list[str]:
        """Return the distributions' packages that are asked for by name."""
        names: set[str] = set()
        for packages in (*self.comes_with.values(), *self.in_package.values()):
            names.update(packages)
        return sorted(names)

    def list_link_commands(self) -> list[tuple[str, str]]:
        """Return the target of each of the `links`, with a script that makes it in a prefix."""
        commands = []
        for path, target in self.links.items():
            folder = posixpath.dirname(path)
            link = f"ln -sf {posixpath.relpath(target, folder)} {path}"
            commands.append((target, f"mkdir -p {folder}; {link}"))
        return commands

    def rows_for(self, *libraries: str) -> list[RuntimeDataRow]:
        """Return the rows that apply to any of these libraries."""
        rows = []
        for row in self.row:
            # A name that is guessed from a Debian package's is in lower case.
            pattern = compile_globs([*row.libraries, *map(str.lower, row.libraries)])
            if any(map(pattern.match, libraries)):
                rows.append(row)
        return rows

    def extract_patterns(self, *libraries: str) -> tuple[str, ...]:
        """Return the patterns for all that is kept of a package that holds these libraries."""
        patterns = ["lib*.so*"]
        for name in libraries:
            if not name.startswith("lib"):  # Such as `mod_spatialite.so`.
                patterns.append(f"{library_stem(name)}.so*")
        for row in self.rows_for(*libraries):
            patterns += row.files
        return tuple(dict.fromkeys(patterns))
