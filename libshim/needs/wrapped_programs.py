"""The programs that a package exists to wrap, as its source and its metadata together show.

Source shows what a package can start, and most that can start `git` do well without it. Metadata
shows what the package is for.
"""

import os
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from libshim.host.text import read_text_or_empty
from libshim.model.need import Need, helper_program_need
from libshim.model.target import Distribution
from libshim.needs.command_literals import FAR, NEAR, CommandLiterals
from libshim.needs.loading_source import LoadingSource
from libshim.needs.program_names import can_provide_program, mentions_a_starter
from libshim.needs.python_source import parse_source_file
from libshim.needs.self_description import SelfDescription, read_self_description

_MAX_TINY_FILES = 12  # Such a package has one job, so what it starts serves that.
_MAX_SMALL_FILES = 40  # A larger package is read only if its metadata names a known program.
_MAX_FILES = 200
_MIN_SHARE = 0.15  # Of a package's files, so many mention a program that it is about.
_MIN_IMPORTER_SHARE = 0.05  # Of its files, so many import a package that it is built on.
_MAX_PREREQUISITES = 2  # A package that starts more programs has a choice of back ends.
_FIRST_WORD = re.compile(rb"""['"](\w[\w.+-]{1,40})['" ]""")
_SIDE_PACKAGES = ("tasks", "tools", "fabfile")  # A project's own chores, which a wheel may carry.
# These ask `git` for the package's version, or fetch something once.
_SIDE_FILES = re.compile(r"_*(version\w*|setup|conftest|\w*download\w*)_*\.py")


class WrappedPrograms:
    """One package's evidence, each part of which is read only if a question needs it."""

    def __init__(self, source: LoadingSource) -> None:
        self._source = source
        self._package = source.package
        self._installed = source.installed
        self._knowledge = source.loader.knowledge
        self._rules = self._knowledge.programs
        self._distribution = source.installed.find_distribution(source.package.location)

    def list_needs(self) -> list[Need]:
        """Return a need for each program that the package is of little use without.

        It is optional if the package came only to serve one feature of another.
        """
        if not self._may_be_wrapper():
            return []
        known = [name for name in self._candidates if name in self._known]
        names = list(filter(self._is_subject, known))
        if not names and self._starting_files and not self._has_native_code:
            names = list(filter(self._is_unlisted_subject, self._candidates))
            names = names or self._list_prerequisites(known)
        groups = self._group(names)
        groups += [(name,) for name in self._list_embedded() if name not in names]
        needs = []
        for best, *alternatives in groups:
            if not (self._is_shipped([best, *alternatives]) or self._description.fetches(best)):
                need = helper_program_need(best, self._package.name, "inferred")
                required = self._is_installed_for_use
                needs.append(replace(need, required=required, alternatives=tuple(alternatives)))
        return needs

    def _may_be_wrapper(self) -> bool:
        """Say whether the package is worth parsing, from its size and its metadata."""
        package = self._package
        if len(package.sources) > _MAX_FILES or package.is_standard:
            return False
        if package.name in _SIDE_PACKAGES or self._lists_back_ends:
            return False
        if any(map(self._is_announced, self._known)):
            return True
        is_worth_reading = self._is_small or any(map(self._is_demanded, self._known))
        return is_worth_reading and bool(self._starting_files)

    def _list_embedded(self) -> list[str]:
        """Return the runtimes that the package announces, and finds by a variable to load them."""
        names = []
        for row in self._rules.row:
            if not (row.variable and self._is_announced(row.names[0])):
                continue
            if any(row.variable.encode() in text for text in self._texts.values()):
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
        if not (self._is_announced(name) and (self._is_small or self._is_pervasive(name))):
            return False
        is_everyday = name in self._rules.everyday_words
        if not self._starting_files:  # It may hand its command line to another package.
            return not is_everyday and self._is_used_as_command(name)
        if not self._is_titled(name) and self._has_native_code:
            return False
        if is_everyday and not self._is_titled(name):
            return name in self._literals.list_started(FAR)
        if is_everyday or (name in self._rules.also_libraries and self._calls_libraries):
            return self._is_used_as_command(name)
        return name in self._literals.words

    def _is_unlisted_subject(self, name: str) -> bool:
        """Say whether a small package starts a program that only its own metadata tells of."""
        description = self._description
        if name in self._known or not self._is_small:
            return False
        if name in description.wrapped:
            return self._is_used_as_command(name)
        if name in description.name_parts - {description.own_name, self._package.name}:
            return name in self._literals.list_started(FAR)
        return name in self._literals.list_started(NEAR) and self._is_pervasive(name)

    def _list_prerequisites(self, known: Iterable[str]) -> list[str]:
        """Return the programs that the package's work rests on, though it is not named for them."""
        used = list(filter(self._is_used_as_command, known))
        has_back_ends = len(self._group(used)) > _MAX_PREREQUISITES
        names = []
        for name in used:
            if self._is_small and self._known[name] & self._description.installed:
                is_needed = True
            elif self._is_demanded(name):
                is_needed = self._is_tiny or self._is_pervasive(name)
            elif has_back_ends or name in self._rules.everyday_words or not self._is_small:
                is_needed = False
            else:
                is_needed = self._is_tiny or self._is_pervasive(name)
            if is_needed:
                names.append(name)
        return names if len(self._group(names)) <= _MAX_PREREQUISITES else []

    def _is_used_as_command(self, name: str) -> bool:
        literals = self._literals
        return name in literals.list_started(FAR) or name in literals.list_kept_as_commands()

    def _group(self, names: Collection[str]) -> list[tuple[str, ...]]:
        """Return one list of alternatives for each of the packages that hold these programs.

        The other programs of a package come with the first.
        """
        groups: dict[object, tuple[str, ...]] = {}
        known = [name for name in self._known if name in names]
        for name in (*known, *sorted(set(names).difference(known))):
            choices = self._rules.list_interchangeable(name)
            choices = tuple(each for each in choices if each in self._literals.words)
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

    def _is_pervasive(self, name: str) -> bool:
        """Say whether a good share of the package's files mention a program."""
        any_term = "|".join(map(re.escape, {name.lower(), *self._known.get(name, ())}))
        word = re.compile(rf"(?<![a-z])({any_term})(?![a-z])".encode())
        count = sum(1 for text in self._texts.values() if word.search(text.lower()))
        return count >= _MIN_SHARE * len(self._texts)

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

    @cached_property
    def _known(self) -> dict[str, set[str]]:
        return self._rules.list_known()

    @property
    def _is_tiny(self) -> bool:
        return len(self._package.sources) <= _MAX_TINY_FILES

    @property
    def _is_small(self) -> bool:
        return len(self._package.sources) <= _MAX_SMALL_FILES

    @cached_property
    def _description(self) -> SelfDescription:
        return read_self_description(self._package.name, self._distribution)

    @cached_property
    def _texts(self) -> dict[str, bytes]:
        texts = {}
        for path in self._package.sources:
            if _SIDE_FILES.fullmatch(os.path.basename(path)):
                continue
            with suppress(OSError):
                texts[path] = Path(path).read_bytes()
        return texts

    @cached_property
    def _starting_files(self) -> list[str]:
        return [path for path, text in self._texts.items() if mentions_a_starter(text)]

    @cached_property
    def _candidates(self) -> dict[str, list[str]]:
        """The quoted words that are known programs or in the metadata, with the files of each."""
        files_by_word: dict[bytes, list[str]] = {}
        for path, text in self._texts.items():
            for quoted in set(_FIRST_WORD.findall(text)):
                files_by_word.setdefault(quoted, []).append(path)
        described = self._description.name_parts - {self._description.own_name}
        described |= self._description.wrapped | self._description.installed
        candidates = {}
        for quoted, files in files_by_word.items():
            name = quoted.decode()
            if name in self._rules.never_inferred or not (name in self._known or name in described):
                continue
            if can_provide_program(name, self._knowledge):
                candidates[name] = files
        return candidates

    @cached_property
    def _literals(self) -> CommandLiterals:
        """What is done with the literals of the files that may name or start a program."""
        paths = set(self._starting_files)
        for name, files in self._candidates.items():
            if name != self._package.name or name in self._known:
                paths.update(files)
        literals = CommandLiterals()
        for tree in filter(None, map(parse_source_file, paths)):
            literals.add_file(tree)
        return literals


def _is_built_on(distribution: Distribution, package: str) -> bool:
    """Say whether a distribution imports a package in its top module, or in many of its files."""
    files = distribution.files_matching(r"^(?!.*\btests?/)[^,]*\.py,")
    import_line = re.compile(rf"(?m)^\s*(from|import) {package}\b")
    importers = [file for file in files if import_line.search(read_text_or_empty(file))]
    for file in importers:
        if file.name == "__init__.py" and file.parent.parent == distribution.site_directory:
            return True
    return len(importers) >= max(1, _MIN_IMPORTER_SHARE * len(files))


def _is_compiled(file: Path) -> bool:
    with suppress(OSError), open(file, "rb") as stream:
        return stream.read(4) == b"\x7fELF"
    return False


def _is_program(file: Path) -> bool:
    return file.is_file() and os.access(file, os.X_OK)
