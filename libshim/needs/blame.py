"""Tells the misses that a failed command complains of from those that may be only probes."""

import re
from collections.abc import Sequence
from pathlib import PureWindowsPath

from libshim.model.names import library_stem
from libshim.model.system_files import MIN_LONG_WORD
from libshim.needs.absent_files import split_files_by_blame
from libshim.needs.observed import MissedLibrary

_TRACEBACK = "Traceback (most recent call last):"
_CHAINED = re.compile(r"(another exception occurred|the following exception):\s+Traceback")
_PYTEST_ERROR_LINE = re.compile(r"(?m)^E  .*\n")
_PACKAGE_IN_FRAME = re.compile(r'(?m)^  File ".*-packages[/\\](\w+)')
_NO_REASON = re.compile(r"AssertionError|IndexError|NoneType|not None|StopIteration|\A\s*\Z")
# A program's name may be any word, so an error counts only if it says that something is absent.
_ABSENCE = re.compile(
    r"not ?(found|exist|available|present|in\b|on\b)|no such file|install|missing|unavailable"
    r"|(n't|not|to) (find|locate|run|exec)|\brequire|\bneed|not recognized"
    r"|\bno \S+ (\w+ )?found|ENOENT|\b127\b|\bPATH\b",
    re.IGNORECASE,
)
_ABOUT_A_PROGRAM = re.compile(
    r"(?i:(?<!pip )install|\b(executable|binary|program|command|tool)s?\b)|\bPATH\b|\b127\b"
)
# An absent module, the stock phrases with `file`, and a suffix such as that of `graph.dot`.
_ABOUT_SOMETHING_ELSE = re.compile(
    r"(?m)^.*No module named.*$|FileNotFound|(such|executable) file|(?<=\w\.)[a-z]+"
)


def split_misses_by_blame(
    misses: Sequence[MissedLibrary], output: str, errors: str
) -> tuple[list[MissedLibrary], list[MissedLibrary]]:
    """Return the misses that stopped a command, and the others with the likeliest cause first."""
    final_error = _extract_final_error(errors.strip() or output.strip())
    final_error += "".join(_PYTEST_ERROR_LINE.findall(output))
    all_output = output + errors
    files = [miss for miss in misses if miss.is_file]
    misses = [
        miss for miss in misses if not miss.is_long_shot or _is_mentioned_in(all_output, miss)
    ]
    libraries = [miss for miss in misses if miss.is_library]
    blamed = [miss for miss in libraries if miss.is_fatal or _is_mentioned_in(final_error, miss)]
    blamed += _find_other_spellings(blamed, libraries)

    gives_no_reason = bool(_NO_REASON.search(final_error))
    named_files, likely_files = split_files_by_blame(
        files, final_error, all_output, gives_no_reason=gives_no_reason
    )

    programs = [miss for miss in misses if miss.is_program]
    failed_packages = list_packages_in_traceback(errors.strip() or output)
    suspects = [miss for miss in programs if miss.owner in failed_packages]
    if _ABSENCE.search(final_error):
        blamed += [miss for miss in programs if _is_mentioned_in(final_error, miss)]
        blamed += _find_similar_programs(blamed, programs)
        is_unexplained = not (blamed or named_files)
        if is_unexplained and len(suspects) == 1 and _ABOUT_A_PROGRAM.search(final_error):
            blamed += suspects

    # A package tries the program that it likes best first. Most other searches are probes.
    unsuspected = [miss for miss in reversed(programs) if miss not in suspects]
    drivers = [miss for miss in libraries if miss.graphics_api]  # Only drawing asks for one.
    ranked = dict.fromkeys([*drivers, *suspects, *reversed(libraries), *unsuspected])
    others = [miss for miss in ranked if miss not in blamed]
    others.sort(key=lambda miss: not _is_mentioned_in(all_output, miss))
    if blamed:
        return blamed, others

    mentioned = [miss for miss in others if _is_mentioned_in(all_output, miss) or miss.graphics_api]
    return named_files, list(dict.fromkeys([*mentioned, *likely_files, *others]))


def list_packages_in_traceback(text: str) -> list[str]:
    """Return the packages that a text's last traceback passes through, the innermost last."""
    return _PACKAGE_IN_FRAME.findall(text.rpartition(_TRACEBACK)[2])


def _find_other_spellings(
    blamed: Sequence[MissedLibrary], misses: Sequence[MissedLibrary]
) -> list[MissedLibrary]:
    """Return the misses that are further tries to open a blamed library.

    Code that complains of `libusb` has tried `libusb-1.0` as well.
    """
    prefixes: tuple[str, ...] = ()
    for miss in blamed:
        if not miss.linked_by:
            prefixes += (f"{library_stem(miss.name)}-",)
    spellings = []
    for miss in misses:
        if miss not in blamed and not miss.linked_by and miss.name.startswith(prefixes):
            spellings.append(miss)
    return spellings


def _find_similar_programs(
    blamed: Sequence[MissedLibrary], programs: Sequence[MissedLibrary]
) -> list[MissedLibrary]:
    """Return the programs that were tried in place of a blamed one, as `chromium` for `chrome`."""
    starts = {(miss.owner, miss.name[:MIN_LONG_WORD]) for miss in blamed if miss.is_program}
    similar = [miss for miss in programs if (miss.owner, miss.name[:MIN_LONG_WORD]) in starts]
    return [miss for miss in similar if miss not in blamed]


def _extract_final_error(text: str) -> str:
    """Return the messages of the last chain of exceptions, or else the last line."""
    if _TRACEBACK not in text:
        return text.rpartition("\n")[2] + "\n"
    last_chain = _CHAINED.sub("", text).rpartition(_TRACEBACK)[2]
    messages = []
    for line in last_chain.splitlines():
        if not line.startswith("  "):  # The frames are indented.
            messages.append(f"{line}\n")
    return "".join(messages)


def _is_mentioned_in(text: str, miss: MissedLibrary) -> bool:
    """Say whether a text names a missed program or library, or the file that links that.

    `libzbar.so.0` may be called `zbar`, and a plugin's need goes by the plugin's name.
    """
    if miss.is_program:  # It may be part of an exception's name, as in `PandocMissing`.
        word = rf"(?<![\w/-])(?i:{re.escape(miss.name)})(?![a-z0-9_/-]|\.\w)"
        return bool(re.search(word, _ABOUT_SOMETHING_ELSE.sub("", text)))
    if miss.graphics_api:  # It may begin a function's name, as in `eglInitialize`.
        return bool(re.search(rf"(?<![a-z])(lib)?{miss.graphics_api}", text, re.IGNORECASE))
    plugin = PureWindowsPath(miss.linked_by).name.partition(".")[0]
    words = []
    for name in filter(None, (miss.name, plugin)):
        words.append(re.escape(library_stem(name).removeprefix("lib")))
    any_word = "|".join(words)
    return bool(re.search(rf"(?<!\w)(lib)?({any_word})(?![a-z0-9])", text, re.IGNORECASE))
