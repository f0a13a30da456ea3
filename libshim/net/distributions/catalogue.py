"""Which of a distribution's packages holds a library."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Container, Iterable
from functools import cached_property

import msgspec

from libshim.model.names import library_stem
from libshim.model.versions import parse_version
from libshim.net.distributions.package_names import LIBRARY_PACKAGE_NAME, PackageNames, is_named_for


class DistroPackage(msgspec.Struct, frozen=True, array_like=True):
    """The version of one package that the manager would install."""

    name: str
    version: str
    source_package: str
    repository: str  # The repository's name, where the manager needs it.
    filename: str
    size: int
    sha256: str | None  # dnf checks it, and does not tell.
    libraries: tuple[str, ...] = ()  # In the loader's folders, if the index says.
    private_libraries: tuple[str, ...] = ()  # In folders below those.
    links: tuple[str, ...] = ()  # Sonames. A package's name stands for those that are not known.
    companions: tuple[str, ...] = ()  # The packages that it depends on, and that hold no library.
    aliases: tuple[str, ...] = ()  # Other names of the package: `libjpeg62` of `libjpeg62-turbo`.
    dependents: int = 0  # How many packages depend on it by choice, if the index is read for that.
    recommended: tuple[str, ...] = ()  # As `companions`, but it can be installed without them.
    outranked: tuple[str, ...] = ()  # Those of `libraries` that are better had from another.

    @property
    def is_for_any_machine(self) -> bool:
        """Whether the package holds no compiled code."""
        return self.filename.endswith(("_all.deb", ".noarch.rpm"))


class Catalogue:
    """A distribution's library packages, to be looked up by the name of a library."""

    def __init__(
        self, records: Iterable[DistroPackage], problems: Iterable[str] = (), gap: str = ""
    ) -> None:
        self.packages = {record.name: record for record in records}
        self.problems = tuple(problems)  # Why some sources are left out.
        self.file_list_problem = gap  # Why some packages' files are not known.
        self._packages_by_library: dict[str, list[DistroPackage]] = defaultdict(list)
        self._packages_without_file_list: dict[str, list[DistroPackage]] = defaultdict(list)
        self._link_counts: Counter[str] = Counter()
        for record in self.packages.values():
            self._add_to_lookup_tables(record)
        self._names = PackageNames(self._packages_without_file_list)

    def find_packages_containing(self, name: str) -> list[DistroPackage]:
        """Return the packages that hold a library, the one that the distribution prefers first.

        Where the index lists no files, a package's name has to tell.
        """

        def sort_key(record: DistroPackage) -> tuple[bool, int, bool, int]:
            is_spare = name not in record.libraries or name in record.outranked
            return is_spare, -record.dependents, not is_named_for(record.name, name), record.size

        if name in self._packages_by_library:
            return sorted(self._packages_by_library[name], key=sort_key)
        return self._list_packages_called(self._names.find_namesakes(name))

    def guess_packages_containing(self, name: str) -> list[DistroPackage]:
        """Return the packages that may hold a library among others, if file lists are lacking."""
        if self._packages_by_library and not self.file_list_problem:
            return []
        return self._list_packages_called(self._names.find_by_prefix(name))

    def find_sonames(self, stem: str) -> list[str]:
        """Return the sonames with a stem such as `libmagic`, the most used first."""

        def sort_key(soname: str) -> tuple[int, int, int]:
            version = parse_version(soname[len(stem) :]) or (-1,)
            return -self._link_counts[soname], -version[0], len(version)

        sonames = self._listed_sonames.get(stem) or self._names.list_sonames(stem)
        return sorted((soname for soname in sonames if library_stem(soname) == stem), key=sort_key)

    def _add_to_lookup_tables(self, record: DistroPackage) -> None:
        """File a package under its libraries or, if none is listed, under its own names."""
        self._link_counts.update(record.links)
        libraries = (*record.libraries, *record.private_libraries)
        for library in libraries:
            self._packages_by_library[library].append(record)
        if not libraries:
            for name in (record.name, *record.aliases):
                self._packages_without_file_list[name].append(record)

    def _list_packages_called(self, names: Iterable[str]) -> list[DistroPackage]:
        """Return the packages with no list of files that have these names, the most used first.

        Their rivals count too: JACK 1 and JACK 2 both provide `libjack-0.125`. Among packages that
        nothing depends on, a smaller one only eases an upgrade.
        """
        records = []
        for name in names:
            records += self._packages_without_file_list[name]
            aliases = self.packages[name].aliases if name in self.packages else ()
            for alias in filter(LIBRARY_PACKAGE_NAME.fullmatch, aliases):
                records += self._packages_without_file_list[alias]
        return sorted(dict.fromkeys(records), key=lambda record: (-record.dependents, -record.size))

    @cached_property
    def _listed_sonames(self) -> dict[str, list[str]]:
        """The names of the libraries in the loader's folders, by what comes before `.so`."""
        sonames: dict[str, list[str]] = {}
        for name, records in self._packages_by_library.items():
            if any(name in record.libraries for record in records):
                sonames.setdefault(name.rpartition(".so")[0], []).append(name)
        return sonames


def dependency_closure(
    names: Iterable[str],
    available: Container[str],
    get_record: Callable[[str], DistroPackage],
) -> list[DistroPackage]:
    """Return some packages and whatever they may bring. For libraries, that is a sixth of all."""
    found = {name: get_record(name) for name in names if name in available}
    queue = deque(found.values())
    while queue:
        record = queue.popleft()
        for name in (*record.links, *record.companions, *record.recommended):
            if name in available and name not in found:
                found[name] = get_record(name)
                queue.append(found[name])
    return list(found.values())
