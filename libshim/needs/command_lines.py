"""Reads a shell's command line for the programs that it would look for on `PATH`."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress

_SHELLS = frozenset({"sh", "ash", "bash", "dash", "ksh", "zsh"})
# The word after one of these, and after its options, is the name of a program.
_PREFIXES = frozenset(
    """! { command do elif else env exec hash if nice nohup setsid then time timeout type until
    whereis which while xargs""".split()  # noqa: SIM905
)
_BUILT_INS = frozenset(
    """alias break case cd continue declare done echo esac eval exit export false fi for function
    getopts kill let local module popd printf pushd pwd read readonly return set shift shopt source
    test trap true ulimit umask unset wait""".split()  # noqa: SIM905
)
_OPTION_OR_ASSIGNMENT = re.compile(r"-.*|\w+=.*|[\d.]+[smh]?", re.DOTALL)
_SEPARATORS = ";&|()`\n"


def list_sought_programs(line: str) -> list[str]:
    """Return the names that a command line starts, or asks `which` or `command -v` about."""
    names = []
    for words in _split_into_commands(line):
        names += _list_programs_of(words)
    return names


def _split_into_commands(line: str) -> Iterator[list[str]]:
    """Yield the words of each simple command, up to a here-document or an unclosed quote."""
    lexer = shlex.shlex(line.partition("<<")[0], posix=True, punctuation_chars=_SEPARATORS)
    lexer.whitespace = " \t"
    lexer.whitespace_split = True
    words: list[str] = []
    with suppress(ValueError):
        for token in lexer:
            is_redirection = token == "&" and words and words[-1].endswith(">")
            if token.strip(_SEPARATORS) or not token or is_redirection:
                words.append(token)
            else:
                yield words
                words = []
    yield words


def _list_programs_of(words: Sequence[str]) -> list[str]:
    """Return the program of one simple command, or those of the line that it gives to a shell."""
    for index, word in enumerate(words):
        name = os.path.basename(word)
        if name in _PREFIXES or _OPTION_OR_ASSIGNMENT.fullmatch(word):
            continue
        arguments = words[index + 1 :]
        if name in _SHELLS and len(arguments) > 1 and re.fullmatch(r"-[a-z]*c", arguments[0]):
            return list_sought_programs(arguments[1])
        return [] if word in _BUILT_INS else [word]
    return []
