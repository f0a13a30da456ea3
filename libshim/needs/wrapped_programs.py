"""The programs that a package exists to wrap, as its source and its metadata together show.

Source shows what a package can start, and most that can start `git` do well without it. Metadata
shows what the package is for, and so does how much of its source is about the program.
"""

import os
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from libshim.host.text import read_text_or_empty
from libshim.model.need import Need, helper_program_need, merge_needs
from libshim.model.target import Distribution
from libshim.needs.loading_source import LoadingSource
from libshim.needs.program_evidence import ProgramEvidence
from libshim.needs.self_description import SelfDescription, read_self_description

_MAX_TINY_FILES = 12  # Such a package has one job, so what it starts serves that.
_MAX_SMALL_FILES = 40  # A larger package is read only if its metadata names a known program.
_MAX_FILES = 200
_MIN_IMPORTER_SHARE = 0.05  # Of its files, so many import a package that it is built on.
_MAX_PREREQUISITES = 2  # A package that starts more programs has a choice of back ends.
_SIDE_PACKAGES = ("tasks", "tools", "fabfile")  # A project's own chores, which a wheel may carry.


def list_wrapped_programs(source: LoadingSource) -> list[Need]:
    """Return a need for each program that a package is of little use without.

    Each distribution in a namespace, such as `sphinxcontrib`, is judged by itself.
    """
    package = source.package
    if package.is_standard or package.name in _SIDE_PACKAGES:
        return []
    parts = source.installed.list_namespace_parts(package.location)
    if len(parts) < 2:
        distribution = source.installed.find_distribution(package.location)
        return _Wrapper(source, distribution, package.sources).list_needs()
    needs = []
    for distribution in parts:
        files = set(map(str, distribution.files_matching(r"\.py,")))
        sources = [path for path in package.sources if path in files]
        needs += _Wrapper(source, distribution, sources).list_needs()
    return list(merge_needs(needs))


class _Wrapper:
    """One distribution's share of a package, which may exist to wrap a program."""

    def __init__(
        self, source: LoadingSource, distribution: Distribution | None, sources: Sequence[str]
    ) -> None:
        self._source = source
        self._distribution = distribution
        self._sources = sources
        self._package = source.package
        self._installed = source.installed
        self._knowledge = source.loader.knowledge
        self._rules = self._knowledge.programs

    def list_needs(self) -> list[Need]:
        """Return a need for each program that the package is of little use without.

        It is optional if the package came only to serve one feature of another.
        """
        groups = self._list_program_groups() if self._may_be_wrapper() else []
        for name in self._list_interpreters():
            if not any(name in group for group in groups):
                groups.append((name,))
        needs = []
        for best, *alternatives in groups:
            if not (self._is_shipped([best, *alternatives]) or self._downloads(best)):
                need = helper_program_need(best, self._package.name, "inferred")
                required = self._is_installed_for_use
                needs.append(replace(need, required=required, alternatives=tuple(alternatives)))
        return needs

    def _may_be_wrapper(self) -> bool:
        """Say whether the package is worth parsing, from its size and its metadata."""
        if len(self._sources) > _MAX_FILES or self._lists_back_ends:
            return False
        if any(map(self._is_announced, self._known)):
            return True
        is_worth_reading = self._is_small or any(map(self._is_demanded, self._known))
        return is_worth_reading and self._evidence.starts_programs

    def _list_program_groups(self) -> list[tuple[str, ...]]:
        """Return the programs that the source names or loads, each with its alternatives."""
        candidates = self._evidence.candidates
        known = [name for name in candidates if name in self._known]
        names = list(filter(self._is_subject, known))
        if not names and self._evidence.starts_programs and not self._has_native_code:
            names = self._list_prerequisites(known) or list(
                filter(self._is_unlisted_subject, candidates)
            )
        groups = self._group(names)
        return groups + [(name,) for name in self._list_embedded() if name not in names]

    def _list_embedded(self) -> list[str]:
        """Return the runtimes that the package announces, and finds by a variable to load them."""
        names = []
        for row in self._rules.row:
            is_announced = row.variable and self._is_announced(row.names[0])
            if is_announced and self._evidence.contains(row.variable):
                names.append(row.names[0])
        return names

    def _list_interpreters(self) -> list[str]:
        """Return the programs that run most of what the package holds, as `java` does PySpark's."""
        own = self._distribution
        if not own or not self._sources or own.binaries:
            return []
        names = []
        for row in self._rules.row:
            files = own.files_matching(rf"{re.escape(row.runs)},") if row.runs else []
            files = list(filter(self._package.contains, files))
            if files and _total_size(files) > _total_size(self._sources):
                names.append(row.names[0])
        return names

    def _is_announced(self, name: str) -> bool:
        """Say whether the package's name or its summary refers to a known program."""
        terms = {name.lower(), *self._known[name]}
        return self._is_titled(name) or bool(terms & self._description.summary)

    def _is_titled(self, name: str) -> bool:
        """Say whether the package is named after a known program, or calls itself its wrapper."""
        description = self._description
        terms = self._known[name]
        if {name.lower(), *terms} & (description.name_parts | description.wrapped):
            return True
        return description.is_named_after(terms)

    def _is_demanded(self, name: str) -> bool:
        return bool(self._known[name] & self._description.demanded)

    def _is_subject(self, name: str) -> bool:
        """Say whether the package announces a known program, and uses it."""
        evidence = self._evidence
        if not (self._is_announced(name) and (self._is_small or evidence.is_pervasive(name))):
            return False
        is_everyday = name in self._rules.everyday_words
        if not evidence.starts_programs:  # It may hand its command line to another package.
            return not is_everyday and evidence.is_used_as_command(name)
        if not self._is_titled(name) and (self._has_native_code or self._description.is_pure):
            return False
        if is_everyday and not self._is_titled(name):
            return evidence.may_be_started(name)
        if is_everyday or (name in self._rules.also_libraries and self._calls_libraries):
            return evidence.is_used_as_command(name)
        return evidence.is_literal(name)

    def _is_unlisted_subject(self, name: str) -> bool:
        """Say whether a small package starts a program that only its own metadata tells of."""
        description = self._description
        evidence = self._evidence
        if name in self._known or not self._is_small:
            return False
        if name in description.wrapped:
            return evidence.is_used_as_command(name)
        if name in description.name_parts:
            return evidence.may_be_started(name)
        is_central = evidence.is_pervasive(name) if self._is_tiny else evidence.is_frequent(name)
        return evidence.is_surely_started(name) and is_central

    def _list_prerequisites(self, known: Iterable[str]) -> list[str]:
        """Return the programs that the package's work rests on, though it is not named for them."""
        used = list(filter(self._evidence.is_used_as_command, known))
        has_back_ends = len(self._group(used)) > _MAX_PREREQUISITES
        names = [name for name in used if self._is_prerequisite(name, has_back_ends)]
        return names if len(self._group(names)) <= _MAX_PREREQUISITES else []

    def _is_prerequisite(self, name: str, has_back_ends: bool) -> bool:
        """Say whether the package's work rests on a known program that it uses as a command."""
        evidence = self._evidence
        is_everyday = name in self._rules.everyday_words
        if name in self._rules.only_if_announced:
            return False
        if self._known[name] & self._description.installed:
            return self._is_small or not is_everyday
        is_stressed = evidence.is_frequent(name) or (self._is_demanded(name) and not is_everyday)
        if self._is_small and is_stressed and evidence.is_surely_started(name):
            return True
        is_plain = not (has_back_ends or is_everyday)
        if self._is_demanded(name) or (self._is_small and is_plain):
            return self._is_tiny or evidence.is_pervasive(name)
        return False

    def _group(self, names: Collection[str]) -> list[tuple[str, ...]]:
        """Return one list of alternatives for each of the packages that hold these programs.

        The other programs of a package come with the first.
        """
        groups: dict[object, tuple[str, ...]] = {}
        known = [name for name in self._known if name in names]
        for name in (*known, *sorted(set(names).difference(known))):
            choices = self._rules.list_interchangeable(name)
            choices = tuple(filter(self._evidence.is_literal, choices))
            groups.setdefault(self._rules.find_row(choices[0]) or choices[0], choices)
        return list(groups.values())

    def _is_shipped(self, names: Iterable[str]) -> bool:
        """Say whether the package, or one that it requires, brings one of these programs."""
        any_name = "|".join(map(re.escape, names))
        filename = rf"({any_name})([-_](linux|win|x86|v?\d)[\w.-]*)?(\.exe)?"
        files = list(self._package.executables)
        own = self._distribution
        for distribution in self._installed.list_with_dependencies(own) if own else ():
            files += distribution.files_matching(rf"/{filename},")
        return any(re.fullmatch(filename, file.name) and _is_program(file) for file in files)

    def _downloads(self, name: str) -> bool:
        """Say whether the package, or a tiny one that it requires, downloads a program itself."""
        if self._description.fetches(name) or self._evidence.downloads(name):
            return True
        own = self._distribution
        for distribution in self._installed.list_with_dependencies(own)[1:] if own else ():
            sources = list(map(str, distribution.files_matching(r"\.py,")))
            is_tiny = len(sources) <= _MAX_TINY_FILES
            if is_tiny and ProgramEvidence(sources, (), self._knowledge).downloads(name):
                return True
        return False

    @cached_property
    def _is_installed_for_use(self) -> bool:
        """Whether no distribution requires the package, or one that does is built on it."""
        own = self._distribution
        dependents = self._installed.list_dependents(own) if own else []
        return not dependents or any(_is_built_on(each, self._package.name) for each in dependents)

    @cached_property
    def _calls_libraries(self) -> bool:
        own = self._distribution
        return bool(self._package.modules or (own and own.binaries) or self._source.calls)

    @cached_property
    def _lists_back_ends(self) -> bool:
        """Whether the summary names more programs than a package would need at once."""
        words = set()
        packages = set()
        for name in self._known:
            if found := self._known[name] & self._description.summary:
                words |= found
                packages.add(self._rules.find_row(name) or name)
        return min(len(words), len(packages)) > _MAX_PREREQUISITES

    @cached_property
    def _has_native_code(self) -> bool:
        """Whether the package has a core of its own, so that other programs only add to it."""
        return self._calls_libraries or any(map(_is_compiled, self._package.executables))

    @property
    def _known(self) -> dict[str, set[str]]:
        return self._knowledge.known_programs

    @property
    def _is_tiny(self) -> bool:
        return len(self._sources) <= _MAX_TINY_FILES

    @property
    def _is_small(self) -> bool:
        return len(self._sources) <= _MAX_SMALL_FILES

    @cached_property
    def _description(self) -> SelfDescription:
        return read_self_description(self._package.name, self._distribution)

    @cached_property
    def _evidence(self) -> ProgramEvidence:
        description = self._description
        described = description.name_parts - {description.own_name, self._package.name}
        described |= description.wrapped | description.installed
        return ProgramEvidence(self._sources, described, self._knowledge)


def _is_built_on(distribution: Distribution, package: str) -> bool:
    """Say whether a distribution imports a package in its top module, or in many of its files."""
    files = distribution.files_matching(r"^(?!.*\btests?/)[^,]*\.py,")
    import_line = re.compile(rf"(?m)^\s*(from|import) {package}\b")
    importers = [file for file in files if import_line.search(read_text_or_empty(file))]
    for file in importers:
        if file.name == "__init__.py" and file.parent.parent == distribution.site_directory:
            return True
    return len(importers) >= max(1, _MIN_IMPORTER_SHARE * len(files))


def _total_size(files: Iterable[str | Path]) -> int:
    total = 0
    for file in files:
        with suppress(OSError):
            total += os.path.getsize(file)
    return total


def _is_compiled(file: Path) -> bool:
    with suppress(OSError), open(file, "rb") as stream:
        return stream.read(4) == b"\x7fELF"
    return False


def _is_program(file: Path) -> bool:
    return file.is_file() and os.access(file, os.X_OK)
