"""Helper programs: what the manifests know of them."""

import msgspec

from libshim.model.manifest_table import ManifestTable
from libshim.model.names import compile_globs


class ProgramRow(ManifestTable, frozen=True):
    """The packages that hold some programs, where a program's name does not tell."""

    names: tuple[str, ...]  # The main one is first.
    deb: tuple[str, ...] = ()  # The first holds the programs, and any others complete it.
    rpm: tuple[str, ...] = ()
    conda: tuple[str, ...] | None = None  # If it is empty, no conda package will do.
    called: tuple[str, ...] = ()  # Other words for the software, as descriptions have them.
    runs: str = ""  # The suffix of the files that the main program runs: `.jar`.
    variable: str = ""  # Code that loads the software into its own process finds it by this.
    folders: tuple[str, ...] = ()  # Patterns for that variable's value, in a prefix.


class ProgramRules(ManifestTable, frozen=True):
    """The contents of `manifests/programs.toml`."""

    never_provided: tuple[str, ...]  # Glob patterns.
    row: tuple[ProgramRow, ...]
    needs_install_scripts: tuple[str, ...] = ()  # Distributions' packages that fail without those.
    never_inferred: tuple[str, ...] = ()  # Only a run, or the user, can show that one is needed.
    only_if_announced: tuple[str, ...] = ()  # Inferred only from a package's name or summary.
    namesakes: tuple[str, ...] = ()  # Well-known programs whose packages have their names.
    everyday_words: tuple[str, ...] = ()  # Programs whose name alone, in a package, proves little.
    also_libraries: tuple[str, ...] = ()  # Programs for which there is a `libNAME.so` too.
    interchangeable: tuple[tuple[str, ...], ...] = ()
    # Shell scripts that stand in for install scripts, by a pattern for a file that calls for each.
    setup: dict[str, str] = msgspec.field(default_factory=dict)

    def find_row(self, name: str) -> ProgramRow | None:
        """Return the row that names a program, if there is one."""
        return next((row for row in self.row if name in row.names), None)

    def list_known(self) -> dict[str, set[str]]:
        """Return each program that is named here, with the words that show a text to be about it.

        A row's main program comes before its others.
        """
        known: dict[str, set[str]] = {}
        for row in (*self.row, ProgramRow(names=self.namesakes)):
            for name in row.names:
                known[name] = set(row.called)
                if name not in self.everyday_words:
                    known[name].add(name.lower())
        return known

    def list_interchangeable(self, name: str) -> tuple[str, ...]:
        """Return a program and those that do its job, the best first."""
        return next((names for names in self.interchangeable if name in names), (name,))

    def can_provide(self, name: str) -> bool:
        """Say whether a program can be of use from the store, and to a user with no root."""
        return not compile_globs(self.never_provided).match(name)
