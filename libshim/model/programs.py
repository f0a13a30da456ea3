"""Helper programs: what the manifests know of them."""

from libshim.model.manifest_table import ManifestTable
from libshim.model.names import compile_globs


class ProgramRow(ManifestTable, frozen=True):
    """The packages that hold some programs, where a program's name does not tell."""

    names: tuple[str, ...]
    deb: tuple[str, ...] = ()  # The first holds the programs, and any others complete it.
    rpm: tuple[str, ...] = ()
    conda: tuple[str, ...] = ()
    setup: tuple[str, ...] = ()  # A command that a distribution's package needs to have run once.


class ProgramRules(ManifestTable, frozen=True):
    """The contents of `manifests/programs.toml`."""

    never_provided: tuple[str, ...]  # Glob patterns.
    row: tuple[ProgramRow, ...]

    def find_row(self, name: str) -> ProgramRow | None:
        """Return the row that names a program, if there is one."""
        return next((row for row in self.row if name in row.names), None)

    @property
    def setup_commands(self) -> list[tuple[str, ...]]:
        return [row.setup for row in self.row if row.setup]

    def can_provide(self, name: str) -> bool:
        """Say whether a program can be of use from the store, and to a user with no root."""
        return not compile_globs(self.never_provided).match(name)
