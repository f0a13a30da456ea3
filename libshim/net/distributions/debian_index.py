"""From Debian's Packages and Contents indexes to records.

python-debian is not used: without python-apt it takes ten times as long over a whole release.
"""

import gzip
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import IO

from libshim.net.distributions.catalogue import (
    LIBRARY_PACKAGE_NAME,
    DistroPackage,
    dependency_closure,
    is_named_for,
    main_library,
)

Stanza = dict[str, str]

_FIELD = re.compile(r"\n([\w-]+): *(.*)")
# The rest, such as descriptions, would take several times the memory.
_PACKAGE_FIELD = re.compile(
    r"\n(Package|Version|Source|Architecture|Section|Filename|Size|SHA256|Provides"
    r"|Depends|Pre-Depends): *(.*)"
)
_RELATION = re.compile(r"(?:^|\|)\s*([\w.+-]+)")
_LIBRARY_LINE = re.compile(
    r"(?:usr/)?lib(?:64)?/(?:\w+-linux-gnu\w*/(?P<below>(?:[\w.+-]+/){1,2})?)?"
    r"(?P<name>lib[\w.+-]*\.so(?:\.[\w.]+)?)\s+(?P<packages>\S+)$"
)
_LIBRARY_SECTIONS = ("libs", "oldlibs")


def parse_stanzas(text: str, field: re.Pattern[str] = _FIELD) -> Iterator[Stanza]:
    """Only the first line of each field."""
    return filter(None, (dict(field.findall("\n" + stanza)) for stanza in text.split("\n\n")))


def read_package_stanzas(index: IO[str]) -> Iterator[Stanza]:
    rest = ""
    while piece := index.read(1 << 20):
        whole, _, rest = (rest + piece).rpartition("\n\n")
        yield from parse_stanzas(whole, _PACKAGE_FIELD)
    yield from parse_stanzas(rest, _PACKAGE_FIELD)


def read_library_lines(contents: Path) -> Iterator[str]:
    with gzip.open(contents, "rt", encoding="utf-8", errors="replace") as lines:
        yield from (line for line in lines if ".so" in line and _LIBRARY_LINE.match(line))


def build_records(available: Iterable[Stanza], contents: Iterable[str]) -> list[DistroPackage]:
    """Of the libraries, and whatever they may bring."""
    packages = {stanza["Package"]: stanza for stanza in available if "SHA256" in stanza}
    public, private = _libraries_by_package(packages, contents)
    aliases = {
        name: tuple(names[0] for names in _parse_relations(stanza.get("Provides", "")))
        for name, stanza in packages.items()
    }
    providers = {alias: name for name in reversed(packages) for alias in aliases[name]}
    providers |= {name: name for name in packages}

    def is_named_as_library(name: str) -> bool:
        return any(map(LIBRARY_PACKAGE_NAME.fullmatch, (name, *aliases[name])))

    @cache
    def as_link(name: str) -> str | None:
        if name in public:
            return main_library(name, public[name])
        has_code = packages[name]["Architecture"] != "all"
        return name if name not in private and has_code and is_named_as_library(name) else None

    def record(name: str) -> DistroPackage:
        stanza = packages[name]
        relations = _parse_relations(
            f"{stanza.get('Pre-Depends', '')}, {stanza.get('Depends', '')}"
        )
        met = (next(filter(None, map(providers.get, choices)), None) for choices in relations)
        others = list(dict.fromkeys(filter(None, met)))
        return DistroPackage(
            name=name,
            version=stanza["Version"],
            source_package=stanza.get("Source", name).split()[0],
            repository="",
            filename=posixpath.basename(stanza["Filename"]),
            size=int(stanza["Size"]),
            sha256=stanza["SHA256"],
            libraries=tuple(sorted(public.get(name, ()))),
            private_libraries=tuple(sorted(private.get(name, ()))),
            links=tuple(dict.fromkeys(filter(None, map(as_link, others)))),
            companions=tuple(other for other in others if not as_link(other)),
            aliases=aliases[name],
        )

    libraries = [n for n in packages if n in public or n in private or is_named_as_library(n)]
    return dependency_closure(libraries, packages, record)


def _libraries_by_package(
    packages: dict[str, Stanza], contents: Iterable[str]
) -> tuple[dict[str, set[str]], dict[str, set[str]]]:
    """By package: those that the loader finds, and those that only their own users do."""
    public, private = defaultdict(set), defaultdict(set)
    for line in filter(None, map(_LIBRARY_LINE.match, contents)):
        for package in map(posixpath.basename, line["packages"].split(",")):
            # What a `-dev` package holds is a link into another.
            if package in packages and not package.endswith(("-dev", "-dbg")):
                # libblas.so.3 lies below, behind a link that an install script makes.
                if not line["below"] or is_named_for(package, line["name"]):
                    public[package].add(line["name"])
                elif _section_name(packages[package]) in _LIBRARY_SECTIONS:
                    private[package].add(line["name"])
    return public, private


def _parse_relations(field: str) -> list[list[str]]:
    """`a (>= 1) | b:any, c` is `[[a, b], [c]]`."""
    return list(filter(None, map(_RELATION.findall, field.split(",")))) if field else []


def _section_name(stanza: Stanza) -> str:
    return posixpath.basename(stanza.get("Section", ""))
