"""The files that a library looks for at run time: a database, its configuration, its modules."""

import msgspec

from libshim.model.manifest_table import ManifestTable
from libshim.model.names import compile_globs, library_stem


class RuntimeDataRow(ManifestTable, frozen=True):
    """The files that one library looks for, and how to tell it where they are."""

    library: str  # A glob pattern for its name.
    what: str  # Completes "it looks for its ...".
    files: tuple[str, ...]  # Patterns for their paths in a package.
    in_dependency: bool = False  # A distribution may keep them in a package that it depends on.
    conda_package: str = ""  # It has them, and the library's conda package does not depend on it.
    variable: str = ""  # With none, the library cannot work from the store.
    # A path. `{file}` is the first of the files, and `{folder}` the folder that holds it.
    value: str = "{file}"
    usual: str | None = None  # The variable is a search path, and this is its value when unset.
    texts: dict[str, str] = msgspec.field(default_factory=dict)  # Files to write, with `{folder}`.


class RuntimeDataRules(ManifestTable, frozen=True):
    """The contents of `manifests/data.toml`."""

    never_linked: tuple[str, ...]
    row: tuple[RuntimeDataRow, ...]

    def rows_for(self, *libraries: str) -> list[RuntimeDataRow]:
        """Return the rows that apply to any of these libraries."""
        rows = []
        for row in self.row:
            # A name that is guessed from a Debian package's is in lower case.
            pattern = compile_globs([row.library, row.library.lower()])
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

    def relocation_problem(self, library: str) -> str | None:
        """Return why a library cannot work from the store, or None if it can.

        The text completes the sentence "The file ...".
        """
        for row in self.rows_for(library):
            if not row.variable:
                return (
                    f"looks for its {row.what} in a folder that is compiled in, "
                    "and that nothing overrides"
                )
        return None
