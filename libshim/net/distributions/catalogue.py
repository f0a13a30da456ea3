"""Which of a distribution's packages holds a library."""

import re
from collections import Counter, defaultdict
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
    source_package: str  # The source package.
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
    def __init__(
        self, records: Iterable[DistroPackage], problems: Iterable[str] = (), gap: str = ""
    ) -> None:
        self.packages = {record.name: record for record in records}
        self.problems = tuple(problems)  # Why some sources are left out.
        self.file_list_problem = gap  # Why some packages' files are not known.
        self._packages_by_library: dict[str, list[DistroPackage]] = defaultdict(list)
        self._packages_without_file_list: dict[str, list[DistroPackage]] = defaultdict(list)
        self._dependent_counts = Counter(
            name for record in self.packages.values() for name in record.links
        )
        for record in self.packages.values():
            for name in (*record.libraries, *record.private_libraries):
                self._packages_by_library[name].append(record)
            is_listed = record.libraries or record.private_libraries
            names = () if is_listed else (record.name, *record.aliases)
            for name in filter(LIBRARY_PACKAGE_NAME.fullmatch, names):
                self._packages_without_file_list[_normalize_name(name)].append(record)

    def find_packages_containing(self, name: str) -> list[DistroPackage]:
        """The best first. Where the index lists no files, a package's name has to tell."""

        def order(record: DistroPackage) -> tuple[bool, bool, int]:
            return name not in record.libraries, not is_named_for(record.name, name), record.size

        if name in self._packages_by_library:
            return sorted(self._packages_by_library[name], key=order)
        # `libxml2` has no second number. A namesake that is smaller only eases an upgrade.
        named = self._packages_without_file_list.get(
            _normalize_name(name)
        ) or self._packages_without_file_list.get(_normalize_name(library_stem(name)), [])
        return sorted(named, key=lambda record: -record.size)

    def find_sonames(self, stem: str) -> list[str]:
        """The sonames that begin as `libmagic` does, the most used first."""
        names = [
            name
            for name, records in self._packages_by_library.items()
            if name.startswith(stem + ".so") and any(name in r.libraries for r in records)
        ]
        words = map(re.escape, re.split(r"[-_]", stem.lower()))
        by_rule = re.compile("-?".join([*words, r"(\d[\d.]*)"]))
        for records in () if names else self._packages_without_file_list.values():
            if match := by_rule.fullmatch(_ABI_TRANSITION_SUFFIX.sub("", records[0].name)):
                names.append(f"{stem}.so.{match[1]}")

        def order(name: str) -> tuple[int, int, int]:
            version = parse_version(name[len(stem) :]) or (-1,)
            return -self._dependent_counts[name], -version[0], len(version)

        return sorted((name for name in names if library_stem(name) == stem), key=order)

    @staticmethod
    def guess_sonames(record: DistroPackage) -> tuple[str, ...]:
        """The soname that a package's name suggests, for an index that lists no files."""
        return (re.sub(r"-?(\d+)$", r".so.\1", _ABI_TRANSITION_SUFFIX.sub("", record.name)),)


def dependency_closure(
    libraries: Iterable[str], available: Container[str], record: Callable[[str], DistroPackage]
) -> list[DistroPackage]:
    """Those packages and whatever they may bring, which is a sixth of a distribution."""
    found = {name: record(name) for name in libraries}
    waiting = list(found.values())
    for known in waiting:
        for name in (*known.links, *known.companions):
            if name in available and name not in found:
                waiting.append(found.setdefault(name, record(name)))
    return waiting


def is_named_for(package: str, soname: str) -> bool:
    """Debian's rule: `libfoo.so.1` is in `libfoo1`, and `libglib-2.0.so.0` in `libglib2.0-0`."""
    return _normalize_name(package) == _normalize_name(soname)


def main_library(package: str, names: Iterable[str]) -> str:
    """The one that stands for all of a package's."""

    def order(name: str) -> tuple[bool, bool, bool, int, str]:
        is_alike = _normalize_name(library_stem(name)).startswith(_normalize_name(package))
        return not is_named_for(package, name), not is_alike, name.endswith(".so"), len(name), name

    return min(names, key=order)


def _normalize_name(name: str) -> str:
    name = name.replace(".so", "") if ".so" in name else _ABI_TRANSITION_SUFFIX.sub("", name)
    return name.lower().translate(_PUNCTUATION)
