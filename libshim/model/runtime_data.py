"""The files that a library looks for at run time: a database, its configuration, its modules."""

import msgspec

from libshim.model.manifest_table import ManifestTable
from libshim.model.names import compile_globs


class RuntimeDataRow(ManifestTable, frozen=True):
    library: str  # A glob pattern for its name.
    what: str  # Completes "it looks for its ...".
    files: tuple[str, ...]  # Patterns for their paths in a package.
    in_dependency: bool = False  # A distribution may keep them in a package that it depends on.
    variable: str = ""  # With none, the library cannot work from the store.
    # A path. `{file}` is the first of the files, and `{folder}` the folder that holds it.
    value: str = "{file}"
    usual: str | None = None  # The variable is a search path, and this is its value when unset.
    texts: dict[str, str] = msgspec.field(default_factory=dict)  # Files to write, with `{folder}`.


class RuntimeDataRules(ManifestTable, frozen=True):
    never_linked: tuple[str, ...]
    row: tuple[RuntimeDataRow, ...]

    def rows_for(self, *libraries: str) -> list[RuntimeDataRow]:
        return [r for r in self.row if any(map(compile_globs([r.library]).match, libraries))]

    def extract_patterns(self, *libraries: str) -> tuple[str, ...]:
        """The patterns for all that is kept of a package that holds these."""
        files = (pattern for row in self.rows_for(*libraries) for pattern in row.files)
        return ("lib*.so*", *files)

    def relocation_problem(self, library: str) -> str | None:
        """Why it cannot work from the store. Completes the sentence "The file ..."."""
        fixed = [row.what for row in self.rows_for(library) if not row.variable]
        text = "looks for its {} in a folder that is compiled in, and that nothing overrides"
        return text.format(fixed[0]) if fixed else None
