"""The system's files that a watched command looked for in vain, and those that may have stopped it.

Every program probes for files that it can do without. One counts only if the failure hints at it.
"""

import os
import re
from collections.abc import Sequence
from dataclasses import replace

from libshim.loader.target_loader import Loader
from libshim.model.system_files import MIN_LONG_WORD, list_telling_words, program_at
from libshim.needs.observed import MissedLibrary, find_absent_system_path
from libshim.needs.scripts import ANY_SCRIPT

_PRINTED_PATH = re.compile(
    r"(?<![\w/.-])/(?:usr/(?:share|lib\w*|s?bin|games)|etc|var/lib)/[\w./+-]*[\w+]"
)
_ABSENCE = re.compile(
    r"(?i)no such|not (found|exist)|(n't|not|to) (find|open|access|read|load)|failed|should have"
)
_IN_PRIVATE_FOLDER = re.compile(r"/usr/lib\w*/(\w+-linux-gnu\w*/)?(?!\w+-linux-gnu).+/.+\.so")
_MAX_GUESSES = 8


def list_printed_paths(output: str) -> list[str]:
    """Return the system's files that are absent, and that some output complains of."""
    paths = []
    for line in filter(_ABSENCE.search, output.splitlines()):
        for path in _PRINTED_PATH.findall(line):
            if not os.path.lexists(path):
                paths.append(path)
    return list(dict.fromkeys(paths))


def split_files_by_blame(
    misses: Sequence[MissedLibrary], final_error: str, output: str, *, gives_no_reason: bool
) -> tuple[list[MissedLibrary], list[MissedLibrary]]:
    """Return the absent files that an error names, and the others that are worth a try.

    Those share a word with the output. Where a failure gives no reason, any may be the cause.
    So may a plugin, since its host tends to go on with another and to report that one's error.
    """
    named = [miss for miss in misses if _is_named_in(final_error, miss.name)]
    named.sort(key=lambda miss: "-linux-gnu" not in miss.name)  # Debian's folder, of several tried.
    blamed = []
    for miss in named:  # Many packages may share a folder, and a file in it tells which is meant.
        blamed += [each for each in misses if each.name.startswith(f"{miss.name}/")][:1] or [miss]
    printed = list_printed_paths(output)
    ranked = []
    for miss in misses:
        in_error = _count_shared_words(miss.name, final_error)
        in_output = _count_shared_words(miss.name, output)
        may_be_unspoken = gives_no_reason and not program_at(miss.name)
        is_plugin = miss.is_plugin and bool(_IN_PRIVATE_FOLDER.fullmatch(miss.name))
        if miss not in blamed and (in_output or may_be_unspoken or is_plugin):
            unshared = len(list_telling_words(miss.name)) - in_output
            ranked.append(((miss.name in printed, is_plugin, in_error, in_output, -unshared), miss))
    ranked.sort(key=lambda pair: pair[0], reverse=True)
    return list(dict.fromkeys(blamed)), [miss for _, miss in ranked[:_MAX_GUESSES]]


def list_unlogged_files(
    printed_paths: Sequence[str], logged: Sequence[MissedLibrary], loader: Loader
) -> list[MissedLibrary]:
    """Return a miss for each absent file that a command's output names, and its log does not."""
    owner = ANY_SCRIPT if loader.target.interpreter else ""
    logged_names = {miss.name for miss in logged}
    misses = []
    for printed in printed_paths:
        path = find_absent_system_path(printed, loader)
        if path and path not in logged_names:
            misses.append(MissedLibrary(owner, path, is_file=True, script=owner))
    return misses


def drop_searches_of_path(misses: Sequence[MissedLibrary]) -> list[MissedLibrary]:
    """Return the misses, less each `/usr/bin/NAME` that was only one try in a search of `PATH`."""
    programs = {miss.name for miss in misses if miss.is_program}
    return [miss for miss in misses if program_at(miss.name) not in programs]


def assign_to_package(misses: Sequence[MissedLibrary], package: str) -> list[MissedLibrary]:
    """Return the misses, with a script's own absent files given to the package that it called.

    The loader cannot tell whose Python code is running. Other scripts then get those files too.
    """
    assigned = []
    for miss in misses:
        if miss.is_file and miss.script and not miss.in_child:
            miss = replace(miss, owner=package)
        assigned.append(miss)
    return assigned


def _count_shared_words(path: str, text: str) -> int:
    """Return how many of a path's telling words a text has. A long one may be part of a name."""
    count = 0
    for word in list_telling_words(path):
        singular = word.removesuffix("s")
        pattern = singular if len(word) >= MIN_LONG_WORD else rf"(?<![a-z]){singular}s?(?![a-z])"
        count += bool(re.search(pattern, text, re.IGNORECASE))
    return count


def _is_named_in(text: str, path: str) -> bool:
    """Say whether a text has a path or, if that is a library's, its file name."""
    name = os.path.basename(path) if ".so" in path else path
    return bool(re.search(rf"{re.escape(name)}(?![\w.-]*\w)", re.sub("/+", "/", text)))
