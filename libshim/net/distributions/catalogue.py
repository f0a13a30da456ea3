"""Which of a distribution's packages holds a library."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Container, Iterable

import msgspec

from libshim.model.names import library_stem
from libshim.model.versions import parse_version

LIBRARY_PACKAGE_NAME = re.compile(r"z?lib.*\d[a-z]{0,2}")
# Debian adds these to a package's name when its library changes and the soname does not.
_ABI_TRANSITION_SUFFIX = re.compile(r"(?<=\d)(t64|v5|c2a?|gf|[a-z])$")
_PUNCTUATION = str.maketrans("", "", "-_.")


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
        self._dependent_counts: Counter[str] = Counter()
        for record in self.packages.values():
            self._add_to_lookup_tables(record)

    def find_packages_containing(self, name: str) -> list[DistroPackage]:
        """Return the packages that hold a library, the best first.

        Where the index lists no files, a package's name has to tell.
        """

        def sort_key(record: DistroPackage) -> tuple[bool, bool, int]:
            return name not in record.libraries, not is_named_for(record.name, name), record.size

        if name in self._packages_by_library:
            return sorted(self._packages_by_library[name], key=sort_key)
        namesakes = self._packages_without_file_list.get(_normalize_name(name))
        if not namesakes:  # `libxml2` has no second number.
            stem = _normalize_name(library_stem(name))
            namesakes = self._packages_without_file_list.get(stem, [])
        # A namesake that is smaller only eases an upgrade.
        return sorted(namesakes, key=lambda record: -record.size)

    def find_sonames(self, stem: str) -> list[str]:
        """Return the sonames with a stem such as `libmagic`, the most used first."""

        def sort_key(soname: str) -> tuple[int, int, int]:
            version = parse_version(soname[len(stem) :]) or (-1,)
            return -self._dependent_counts[soname], -version[0], len(version)

        sonames = self._find_listed_sonames(stem) or self._guess_sonames_with_stem(stem)
        return sorted((soname for soname in sonames if library_stem(soname) == stem), key=sort_key)

    @staticmethod
    def guess_sonames(record: DistroPackage) -> tuple[str, ...]:
        """Return the soname that a package's name suggests, for an index that lists no files."""
        name = _ABI_TRANSITION_SUFFIX.sub("", record.name)
        return (re.sub(r"-?(\d+)$", r".so.\1", name),)

    def _add_to_lookup_tables(self, record: DistroPackage) -> None:
        """File a package under its libraries or, if none is listed, under its own names."""
        for link in record.links:
            self._dependent_counts[link] += 1
        libraries = (*record.libraries, *record.private_libraries)
        for library in libraries:
            self._packages_by_library[library].append(record)
        if not libraries:
            for name in filter(LIBRARY_PACKAGE_NAME.fullmatch, (record.name, *record.aliases)):
                self._packages_without_file_list[_normalize_name(name)].append(record)

    def _find_listed_sonames(self, stem: str) -> list[str]:
        """Return the names that begin with a stem, and that lie in the loader's folders."""
        prefix = stem + ".so"
        sonames = []
        for name, records in self._packages_by_library.items():
            if name.startswith(prefix) and any(name in record.libraries for record in records):
                sonames.append(name)
        return sonames

    def _guess_sonames_with_stem(self, stem: str) -> list[str]:
        """Return the sonames that Debian's rule gives for packages whose files are not known."""
        words = map(re.escape, re.split(r"[-_]", stem.lower()))
        package_name = re.compile("-?".join([*words, r"(\d[\d.]*)"]))
        sonames = []
        for records in self._packages_without_file_list.values():
            if match := package_name.fullmatch(_ABI_TRANSITION_SUFFIX.sub("", records[0].name)):
                sonames.append(f"{stem}.so.{match[1]}")
        return sonames


def dependency_closure(
    libraries: Iterable[str],
    available: Container[str],
    get_record: Callable[[str], DistroPackage],
) -> list[DistroPackage]:
    """Return the library packages and whatever they may bring: a sixth of a distribution."""
    found = {name: get_record(name) for name in libraries}
    queue = deque(found.values())
    while queue:
        record = queue.popleft()
        for name in (*record.links, *record.companions):
            if name in available and name not in found:
                found[name] = get_record(name)
                queue.append(found[name])
    return list(found.values())


def is_named_for(package: str, soname: str) -> bool:
    """Say whether a package is named after a soname, by Debian's rule.

    `libfoo.so.1` is in `libfoo1`, and `libglib-2.0.so.0` is in `libglib2.0-0`.
    """
    return _normalize_name(package) == _normalize_name(soname)


def main_library(package: str, names: Iterable[str]) -> str:
    """Return the library that stands for all of a package's: the one named most like it."""

    def sort_key(name: str) -> tuple[bool, bool, bool, int, str]:
        is_alike = _normalize_name(library_stem(name)).startswith(_normalize_name(package))
        return not is_named_for(package, name), not is_alike, name.endswith(".so"), len(name), name

    return min(names, key=sort_key)


def _normalize_name(name: str) -> str:
    """Return the spelling that a soname and the package named after it have in common."""
    name = name.replace(".so", "") if ".so" in name else _ABI_TRANSITION_SUFFIX.sub("", name)
    return name.lower().translate(_PUNCTUATION)
