"""What the source of one package shows of the programs that it may start."""

import os
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from libshim.knowledge import Knowledge
from libshim.needs.command_literals import FAR, NEAR, CommandLiterals
from libshim.needs.program_names import can_provide_program, mentions_a_starter
from libshim.needs.python_source import parse_source_file

_MIN_SHARE = 0.15  # Of a package's files, so many mention a program that it is about.
_MAX_BYTES_PER_MENTION = 2000  # A program that serves one feature is mentioned more rarely.
_MIN_MENTIONS = 4
_FIRST_WORD = re.compile(rb"""['"](\w[\w.+-]{1,40}|R)['" ]""")
# These ask `git` for the package's version, or fetch something once.
_SIDE_FILES = re.compile(r"_*(version\w*|setup|conftest|\w*download\w*)_*\.py")
_UNPACKS = re.compile(rb"\b(tarfile|zipfile)\b")
_DOWNLOADS = re.compile(rb"\b(urlopen|urlretrieve|requests\.get)\b")


class ProgramEvidence:
    """A package's source files, which are read and parsed only if a question needs that."""

    def __init__(
        self, sources: Sequence[str], described: Collection[str], knowledge: Knowledge
    ) -> None:
        self._sources = sources
        self._described = described  # The words of its metadata that may be programs' names.
        self._knowledge = knowledge
        self._known = knowledge.known_programs

    @property
    def candidates(self) -> list[str]:
        """The quoted words that are known programs, or that the metadata has."""
        return list(self._files_by_candidate)

    @property
    def starts_programs(self) -> bool:
        """Whether any file mentions a way to start a program."""
        return bool(self._starting_files)

    @property
    def size(self) -> int:
        """The source's size in bytes."""
        return sum(map(len, self._texts.values()))

    def contains(self, text: str) -> bool:
        return any(text.encode() in source for source in self._texts.values())

    def is_literal(self, name: str) -> bool:
        """Say whether a name is a string literal, or begins one that is a command line."""
        return name in self._literals.words

    def is_surely_started(self, name: str) -> bool:
        """Say whether a name goes almost straight to a call that starts or finds a program."""
        return name in self._literals.list_started(NEAR)

    def may_be_started(self, name: str) -> bool:
        """Say whether a name reaches such a call, through several variables if need be."""
        return name in self._literals.list_started(FAR)

    def is_used_as_command(self, name: str) -> bool:
        """Say whether a name may be started, or is kept in a variable such as `tesseract_cmd`."""
        return self.may_be_started(name) or name in self._literals.list_kept_as_commands()

    def is_pervasive(self, name: str) -> bool:
        """Say whether a good share of the files mention a program."""
        counts = self._count_mentions(name)
        return sum(map(bool, counts)) >= _MIN_SHARE * len(counts)

    def is_frequent(self, name: str) -> bool:
        """Say whether a program is mentioned often, and in more than a line or two."""
        count = sum(self._count_mentions(name))
        return count >= _MIN_MENTIONS and count * _MAX_BYTES_PER_MENTION >= self.size

    def downloads(self, name: str) -> bool:
        """Say whether a file downloads and unpacks something from a site named after a program."""
        site = re.compile(rf"\b{re.escape(name.lower())}\w*\.(org|com|io|net)\b".encode())
        for text in self._texts.values():
            if site.search(text) and _DOWNLOADS.search(text) and _UNPACKS.search(text):
                return True
        return False

    def _count_mentions(self, name: str) -> list[int]:
        """Return how often each file has a program's name, or another word for its software."""
        any_term = "|".join(map(re.escape, {name.lower(), *self._known.get(name, ())}))
        word = re.compile(rf"(?<![a-z])({any_term})(?![a-z])".encode())
        return [len(word.findall(text.lower())) for text in self._texts.values()]

    @cached_property
    def _texts(self) -> dict[str, bytes]:
        texts = {}
        for path in self._sources:
            if _SIDE_FILES.fullmatch(os.path.basename(path)):
                continue
            with suppress(OSError):
                texts[path] = Path(path).read_bytes()
        return texts

    @cached_property
    def _starting_files(self) -> list[str]:
        return [path for path, text in self._texts.items() if mentions_a_starter(text)]

    @cached_property
    def _files_by_candidate(self) -> dict[str, list[str]]:
        files_by_word: dict[bytes, list[str]] = {}
        for path, text in self._texts.items():
            for quoted in set(_FIRST_WORD.findall(text)):
                files_by_word.setdefault(quoted, []).append(path)
        candidates = {}
        for quoted, files in files_by_word.items():
            name = quoted.decode()
            if name in self._knowledge.programs.never_inferred:
                continue
            is_of_interest = name in self._known or name in self._described
            if is_of_interest and can_provide_program(name, self._knowledge):
                candidates[name] = files
        return candidates

    @cached_property
    def _literals(self) -> CommandLiterals:
        """What is done with the literals of the files that may name or start a program."""
        paths = set(self._starting_files)
        for files in self._files_by_candidate.values():
            paths.update(files)
        literals = CommandLiterals()
        for tree in filter(None, map(parse_source_file, paths)):
            literals.add_file(tree)
        return literals
