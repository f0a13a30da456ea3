"""What a conda channel's index does not say of its packages."""

from libshim.model.manifest_table import ManifestTable
from libshim.model.names import library_stem


class CondaRules(ManifestTable, frozen=True):
    """The contents of `manifests/conda.toml`."""

    # Packages that have their folder compiled in, and are still not worth installing whole.
    work_alone: tuple[str, ...]
    dlls_work_alone: tuple[str, ...]  # More of those, for Windows.
    # By the path of an interpreter in an environment: patterns for the modules that it opens.
    modules: dict[str, tuple[str, ...]]
    # By package: the libraries whose names give no clue to it, without `.so` or `.dll`.
    libraries: dict[str, tuple[str, ...]]

    def packages_holding(self, library: str) -> list[str]:
        """Return the packages that are listed with a library."""
        stem = library_stem(library).lower().removeprefix("lib")
        packages = []
        for package, names in self.libraries.items():
            if any(name.lower().removeprefix("lib") == stem for name in names):
                packages.append(package)
        return packages
