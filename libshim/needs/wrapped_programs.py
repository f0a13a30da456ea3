"""The programs that a package exists to wrap, as its source and its metadata together show.

Source shows what a package can start, and most that can start `git` do well without it. Metadata
shows what the package is for.
"""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from libshim.host.text import read_text_or_empty
from libshim.knowledge import Knowledge
from libshim.model.need import Need, helper_program_need
from libshim.model.target import Distribution
from libshim.needs.command_literals import FAR, NEAR, CommandLiterals
from libshim.needs.distributions import InstalledDistributions
from libshim.needs.packages import PythonPackage
from libshim.needs.program_names import can_provide_program, mentions_a_starter
from libshim.needs.python_source import parse_source_file
from libshim.needs.self_description import SelfDescription, read_self_description

_MAX_TINY_FILES = 12  # Such a package has one job, so what it starts serves that.
_MAX_SMALL_FILES = 40  # A larger package is read only if its metadata names a known program.
_MAX_FILES = 200
_MIN_SHARE = 0.15  # Of a package's files, so many mention a program that it is about.
_MIN_IMPORTER_SHARE = 0.05
_MAX_PREREQUISITES = 2  # A package that starts more programs has a choice of back ends.
_FIRST_WORD = re.compile(rb"""['"](\w[\w.+-]{1,40})['" ]""")
# These ask `git` for the package's version, or build or fetch something once.
_SIDE_FILES = re.compile(r"_*(version\w*|setup|conftest|build\w*|\w*download\w*)_*\.py")


class WrappedPrograms:
    """One package's evidence, each part of which is read only if a question needs it."""

    def __init__(
        self, package: PythonPackage, installed: InstalledDistributions, knowledge: Knowledge
    ) -> None:
        self._package = package
        self._installed = installed
        self._knowledge = knowledge
        self._rules = knowledge.programs
        self._distribution = installed.find_distribution(package.location)

    def list_needs(self) -> list[Need]:
        """Return a need for each program that the package is of little use without.

        It is optional if the package came only to serve one feature of another.
        """
        if not (self._may_be_wrapper() and self._starting_files):
            return []
        known = [name for name in self._candidates if name in self._known]
        names = list(filter(self._is_subject, known))
        if not names:
            names = [name for name in self._candidates if self._is_unlisted_subject(name)]
        if not (names or self._has_native_code):
            names = self._list_prerequisites(known)
        needs = []
        for best, *alternatives in self._group(names):
            if not self._is_shipped([best, *alternatives]):
                need = helper_program_need(best, self._package.name, "inferred")
                required = self._is_installed_for_use
                needs.append(replace(need, required=required, alternatives=tuple(alternatives)))
        return needs

    def _may_be_wrapper(self) -> bool:
        """Say whether the package is worth reading, from its size and its metadata."""
        if len(self._package.sources) > _MAX_FILES or self._package.is_standard:
            return False
        return self._is_small or any(map(self._is_described, self._known))

    def _is_described(self, name: str) -> bool:
        return self._is_announced(name) or self._is_demanded(name)

    def _is_announced(self, name: str) -> bool:
        """Say whether the package's name or its summary refers to a known program."""
        description = self._description
        terms = self._rules.list_terms(name)
        if name.lower() in description.name_parts | description.wrapped:
            return True
        return description.is_named_after(terms) or bool(terms & description.summary)

    def _is_demanded(self, name: str) -> bool:
        return bool(self._rules.list_terms(name) & self._description.demanded)

    def _is_subject(self, name: str) -> bool:
        """Say whether the package announces a known program, and uses it."""
        if not (self._is_announced(name) and (self._is_small or self._is_pervasive(name))):
            return False
        if self._ships_a_program and not self._description.is_named_after([name.lower()]):
            return False
        if name in self._rules.everyday_words:
            return self._is_used_as_command(name)
        return name in self._literals.words

    def _is_unlisted_subject(self, name: str) -> bool:
        """Say whether a small package starts a program that only its own metadata tells of."""
        description = self._description
        if name in self._known or not self._is_small or self._has_native_code:
            return False
        if name in description.wrapped:
            return self._is_used_as_command(name)
        if name in description.name_parts - description.names:
            return name in self._literals.list_started(FAR)
        return name in self._literals.list_started(NEAR) and self._is_pervasive(name)

    def _list_prerequisites(self, known: Iterable[str]) -> list[str]:
        """Return the programs that the package's work rests on, though it is not named for them."""
        used = list(filter(self._is_used_as_command, known))
        is_tiny = len(self._package.sources) <= _MAX_TINY_FILES
        names = []
        for name in used:
            is_demanded = self._is_demanded(name)
            is_pervasive = self._is_pervasive(name)
            if not self._is_small:
                is_needed = is_demanded and is_pervasive
            elif name in self._rules.everyday_words:
                is_needed = is_demanded
            else:
                is_needed = is_demanded or is_pervasive or is_tiny
            if is_needed:
                names.append(name)
        return names if len(self._group(names)) <= _MAX_PREREQUISITES else []

    def _is_used_as_command(self, name: str) -> bool:
        literals = self._literals
        return name in literals.list_started(FAR) or name in literals.list_kept_as_commands()

    def _group(self, names: Iterable[str]) -> list[tuple[str, ...]]:
        """Return one list of alternatives for each of the packages that hold these programs.

        The other programs of a package come with the first.
        """
        groups: dict[object, tuple[str, ...]] = {}
        for name in sorted(set(names), key=lambda each: (self._known.get(each, 0), each)):
            choices = self._rules.list_interchangeable(name)
            choices = tuple(each for each in choices if each in self._literals.words)
            groups.setdefault(self._rules.find_row(choices[0]) or choices[0], choices)
        return list(groups.values())

    def _is_shipped(self, names: Iterable[str]) -> bool:
        """Say whether the package, or one that it requires, brings one of these programs."""
        any_name = "|".join(map(re.escape, names))
        filename = rf"({any_name})([-_](linux|x86|v?\d)[\w.-]*)?"
        files = list(self._package.executables)
        own = self._distribution
        for distribution in self._installed.list_with_dependencies(own) if own else ():
            files += distribution.files_matching(rf"/{filename},")
        return any(re.fullmatch(filename, file.name) and _is_program(file) for file in files)

    def _is_pervasive(self, name: str) -> bool:
        """Say whether a good share of the package's files mention a program."""
        any_term = "|".join(map(re.escape, {name.lower(), *self._rules.list_terms(name)}))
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
    def _ships_a_program(self) -> bool:
        return any(map(_is_compiled, self._package.executables))

    @property
    def _has_native_code(self) -> bool:
        """Whether the package has a core of its own, so that other programs only add to it."""
        return bool(self._package.modules) or self._ships_a_program

    @cached_property
    def _known(self) -> dict[str, int]:
        """The programs that the manifests know, each with its place in their order."""
        return {name: place for place, name in enumerate(self._rules.known_names)}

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
        described = self._description.name_parts | self._description.wrapped
        described |= self._description.installed
        candidates = {}
        for quoted, files in files_by_word.items():
            name = quoted.decode()
            if name not in self._known and name not in described:
                continue
            if name not in self._rules.never_inferred and can_provide_program(
                name, self._knowledge
            ):
                candidates[name] = files
        return candidates

    @cached_property
    def _literals(self) -> CommandLiterals:
        """What is done with the literals of the files that may name or start a program."""
        paths = set(self._starting_files)
        for name, files in self._candidates.items():
            if name not in self._description.names or name in self._known:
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
