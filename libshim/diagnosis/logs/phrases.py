"""The manifest's phrases as matchers that do not care where a line was wrapped."""

import itertools
import re
import string
from collections import deque
from collections.abc import Iterator
from functools import cache, cached_property

from libshim.diagnosis.logs.log_knowledge import LogKnowledge
from libshim.diagnosis.logs.mentions import find_adjacent_library_name

_CHOICE = re.compile(r"\{([^{}]*\|[^{}]*)\}")
_SLOT = re.compile(r"<([a-z]+|\.\.\.)(?:=(\w+))?>")
_NOT_LETTERS = bytes(set(range(256)) - set(string.ascii_letters.encode()))
_LOWERCASE_TABLE = bytes(range(256)).lower()

# Spaces, quotes of any kind or encoding, and punctuation that pasting changes.
_SEPARATOR_CHARACTER = r"""[\x00-\x20'"`*>|:;,\x80-\xff]"""
_CLOSING_QUOTE = r"""['"\x92\x94]|\xe2\x80[\x99\x9d]|\xa1[\xaf\xb1]"""  # cp1252, UTF-8 and GBK too.
_SEPARATORS = _SEPARATOR_CHARACTER + "{0,80}"
_VERSION_NUMBER = r"\d(?:\n?\d){0,5}(?:\n?\.\n?\d(?:\n?\d){0,5}){0,4}"
# A number may go on in the next line, but not if that line starts with a date or `3/100`.
_NUMBER_END = r"(?![\d/%-]|\n?\.\n?\d{1,6}(?![\d/%-])|\n\d\d?:\s)"
_FOLDER_PATTERN = r"(?:(?=[/~.@]|\w\n?:)[^;]{0,400}?(%s[/\\])\n?)??"
_FILE_PATTERN = (
    r"\w[\w+.\n-]{0,100}?\.\n?"
    rf"(?:s\n?o(?:\n?\.\n?{_VERSION_NUMBER})?{_NUMBER_END}|d\n?l\n?l|p\n?y\n?d|d\n?y\n?l\n?i\n?b)(?!\w)"
)
_SLOT_PATTERNS = {
    "lib": rf"{_FOLDER_PATTERN % '?P<folder>'}(?P<lib>{_FILE_PATTERN})",
    "dep": rf"{_FOLDER_PATTERN % '?:'}(?P<dep>{_FILE_PATTERN})",
    "libs": rf"(?P<libs>(?:{_FILE_PATTERN}(?:{_SEPARATOR_CHARACTER}|-){{0,400}}){{1,99}})",
    "have": rf"(?P<have>{_VERSION_NUMBER}){_NUMBER_END}",
    "want": rf"(?P<want>{_VERSION_NUMBER}){_NUMBER_END}",
    "word": r"(?P<word>\w[\w+./\n-]{0,200}?)",
    "symbol": r"(?P<symbol>\w[\w.\n]{0,400})",
    "tag": rf"(?P<tag>\w[\w+\n]{{0,40}}?_\n?{_VERSION_NUMBER}{_NUMBER_END}|\w[\w+.\n]{{0,80}})",
    "name": "",  # `find_adjacent_library_name` reads it.
    "release": rf"[-=\n]{{0,3}}{_VERSION_NUMBER}\n?[-=]?",
    "build": r"[a-z][\w.\n]{0,40}?_\n?\d",
    "answer": r"[()\s]{0,8}(?:out\s?\[\d+\])?",
    "colon": r"\n?:(?!\s?[\d:])",
    "plain": r"(?!.{0,300}?(?:gpu|cud|nvidia|driver|ptx|device|dll|\blib[a-z]|library))",
    "stop": r"(?![\w+-])",
    "end": rf"(?=\s|\Z)(?!\s?(?:[:)]|{_CLOSING_QUOTE}|not found))",
    "...": r".{0,200}?",
}
_MAX_SENTENCES_PER_WINDOW = 20  # In one window.
_ADJACENT_SLOTS = ("colon", "plain", "stop", "end")  # No space may come before these.
_OPEN_ENDED_SLOTS = (
    "symbol",
    "tag",
)  # At the end of a phrase, these may run on into the next line.
_FILE_END = re.compile(r"\.(?:so(?:\.\d+[a-z]?)*|dll|pyd|node)$", re.IGNORECASE)
_WHOLE_FILE = re.compile(rf"\w[\w+.-]*{_FILE_END.pattern}", re.IGNORECASE)
_LISTED_FILE = re.compile(_FILE_PATTERN.encode(), re.IGNORECASE)
_REVERSED_FILE = re.compile(rf"{_SEPARATORS}([\w+.\n-]{{4,120}})(.?)".encode(), re.DOTALL)


class PhrasePrefilter:
    """The letters of a text and nothing else, to rule out a phrase without running a regex."""

    def __init__(self, text: bytes, known: LogKnowledge) -> None:
        self._globs = known.library_globs
        self._all_letters = _extract_letters(text)
        # Logs repeat themselves, so cut at any common letter they leave few distinct pieces.
        self._pieces = b" ".join(set(self._all_letters.split(b"s")))

    def _contains(self, run: bytes) -> bool:
        return all(piece in self._pieces for piece in run.split(b"s")) and run in self._all_letters

    def may_contain(self, phrase: "Phrase") -> bool:
        return phrase.longest_piece in self._pieces and all(map(self._contains, phrase.letter_runs))

    @cached_property
    def may_name_known_library(self) -> bool:
        return any(
            self._contains(_extract_letters(glob.partition("*")[0].encode()))
            for glob in self._globs
        )


class Phrase:
    def __init__(self, source: str) -> None:
        source = source.lower()
        self.has_slots = bool(re.search("<(lib|dep|have|want|word|symbol|tag|name)", source))
        # A regex that starts with a name would be tried at every byte. Look back for it instead.
        self._starts_with_library = source.startswith("<lib>")
        self._name_side = -1 if source.startswith("<name>") else int("<name" in source)
        self._source = source.removeprefix("<lib>").removeprefix("<name>").lstrip(": ")
        literals = _SLOT.sub(lambda slot: f"{slot[2] or ''}\0", self._source).split("\0")
        self.letter_runs = sorted(
            (_extract_letters(run.encode()) for run in literals), key=len, reverse=True
        )
        self.longest_piece = max(
            (piece for run in self.letter_runs for piece in run.split(b"s")), key=len
        )

    def find_matches(
        self, text: bytes, lowered: bytes, known: LogKnowledge
    ) -> Iterator[tuple[int, int, dict[str, str]]]:
        """Where it starts and ends, and what fills its slots."""
        matches = self._regex.finditer(lowered)
        # Plain words are slow to read, and the failure that matters comes last.
        for match in deque(matches, _MAX_SENTENCES_PER_WINDOW) if self._name_side else matches:
            start, end = match.span()
            words = {
                slot: text[slice(*match.span(slot))] for slot in match.re.groupindex if match[slot]
            }
            slots = {
                slot: _remove_line_breaks(word) for slot, word in words.items() if slot != "libs"
            }
            if self._starts_with_library:
                name, start = _find_file_name_before(text, start, known)
                in_folder = text[max(0, start - 2) : start].rstrip().endswith((b"/", b"\\"))
                names = [name]
                slots |= {"folder": "/"} if in_folder else {}
            elif side := self._name_side:
                if match[0].isalpha():  # `DllNotFound` is no sentence.
                    continue
                names = [
                    find_adjacent_library_name(
                        text, end if side > 0 else start, side, known.logs.files
                    )
                ]
            elif "libs" in words:
                names = [
                    _remove_line_breaks(file[0]) for file in _LISTED_FILE.finditer(words["libs"])
                ]
            else:
                yield start, end, slots
                continue
            yield from ((start, end, {**slots, "lib": name}) for name in names if name)

    @cached_property
    def _regex(self) -> re.Pattern[bytes]:
        parts: list[str] = []
        for token in re.finditer(rf"{_SLOT.pattern}|\w+|(?!{_SEPARATOR_CHARACTER}).", self._source):
            slot, beginning = token.groups()
            if parts and slot not in _ADJACENT_SLOTS:
                parts.append(_SEPARATORS)
            if beginning:
                parts.append(f"(?={_allow_line_breaks(beginning)})")
            parts.append(_SLOT_PATTERNS[slot] if slot else _allow_line_breaks(token[0]))
        if slot in _OPEN_ENDED_SLOTS:
            parts[-1] = f"(?={parts[-1]})"
        if self._source[-1].isdigit():
            parts.append(r"(?!\d)")
        return re.compile("".join(parts).encode(), re.DOTALL)


@cache
def compile_phrases(sources: tuple[str, ...]) -> list[Phrase]:
    return [Phrase(spelling) for source in sources for spelling in expand_alternatives(source)]


def expand_alternatives(source: str) -> list[str]:
    """`{a|b} c` is `a c` and `b c`."""
    choices = [
        part.split("|") if index % 2 else [part] for index, part in enumerate(_CHOICE.split(source))
    ]
    return ["".join(parts) for parts in itertools.product(*choices)]


def _remove_line_breaks(word: bytes) -> str:
    return word.replace(b"\n", b"").decode()


def _extract_letters(text: bytes) -> bytes:
    return text.translate(_LOWERCASE_TABLE, _NOT_LETTERS)


def _allow_line_breaks(word: str) -> str:
    return r"\n?".join(map(re.escape, word))


def _find_file_name_before(
    text: bytes, position: int, known: LogKnowledge
) -> tuple[str | None, int]:
    """The file name that ends before `position`, and where it starts."""
    match = _REVERSED_FILE.match(text[max(0, position - 200) : position][::-1])
    if not match:
        return None, position
    # A line break may lie inside the name, or between it and the last word of the line before.
    token = match[1][::-1].decode()
    names: dict[str, int] = {}
    name, start = "", position - match.start(1) + 1
    lines = token.split("\n")
    while lines and not (names and _FILE_END.search("".join(lines))):
        line = lines.pop()
        name, start = line + name, start - len(line) - 1
        if _WHOLE_FILE.fullmatch(name):
            if (name.startswith("lib") and ".so" in name) or known.library_pattern.match(name):
                return name, start
            names[name] = start
    choose = max if match[2] in (b"/", b"\\") else min
    best = choose(names, key=len, default="")
    return best or None, names.get(best, position)
