"""The programs that a failed command's output calls missing, where no log shows them."""

import os
import re
import shutil
from collections.abc import Sequence

from libshim.loader.target_loader import Loader
from libshim.needs.blame import list_packages_in_traceback
from libshim.needs.observed import MissedLibrary
from libshim.needs.package_locations import find_package_locations
from libshim.needs.program_names import can_provide_program, without_exe_suffix
from libshim.needs.scripts import ANY_SCRIPT

_NAME = r"(?<![\w./+-])(\w[\w.+-]{0,100})"
_QUOTE = "['\"`\N{LEFT SINGLE QUOTATION MARK}\N{RIGHT SINGLE QUOTATION MARK}]"
_QUOTED_NAME = f"{_QUOTE}{_NAME}{_QUOTE}"
# The words of shells, launchers and other languages, which can only mean a program.
_MESSAGES = (
    rf"(?m): \d+: (?:exec: )?{_NAME}: not found$",
    rf"(?m): exec: {_NAME}: not found$",
    rf"(?m){_NAME}: [Cc]ommand not found\.?$",
    rf"command not found: {_NAME}",
    rf"{_QUOTED_NAME} is not recognized as",
    rf"\bmake(?:\[\d+\])?: {_NAME}: No such file",
    rf"\b(?:env|xargs): {_QUOTE}?{_NAME}{_QUOTE}?: No such file",
    rf"failed to run command {_QUOTED_NAME}: No such file",
    rf"exec: {_QUOTED_NAME}: executable file not found",
    rf"Cannot run program {_QUOTED_NAME}.*error=2,",
    rf"Can't exec {_QUOTED_NAME}: No such file",
    rf"spawn(?:Sync)? {_NAME} ENOENT",
    rf"CommandNotFound: \(?{_QUOTE}?{_NAME}",
    rf"(?:locate|find) (?:the )?{_QUOTED_NAME} (?:executable|binary|program|command)",
    rf"in _execute_child\n(?: .*\n)*FileNotFoundError: .*directory: {_QUOTED_NAME}",
)
# These may be about any file, so they count only for a name that the manifests know as a program.
_VAGUE_MESSAGES = (
    rf"No such file or directory: {_QUOTED_NAME}",
    rf"{_NAME}{_QUOTE}?:? (?:executable |binary |program )?(?:was |is )?not (?:found|installed)",
    rf"(?i:n't|not|to) (?:locate|find|run) (?:the |an? )?(?:\w+ )?\[?{_QUOTED_NAME}",
    rf"{_NAME}{_QUOTE}? (?:is|must be) (?:required|needed|missing|installed)",
    rf"(?i:(?:n't|not|to) (?:locate|find|run)|install) (?:the )?{_NAME}(?<!\.)",
    rf"{_NAME}{_QUOTE}? (?:executable|binary|program|command)\b",
)


def list_printed_misses(
    output: str, logged: Sequence[MissedLibrary], loader: Loader
) -> list[MissedLibrary]:
    """Return a miss for each absent program that a command's output names, and its log does not."""
    names = _find_names(_MESSAGES, output)
    known = loader.knowledge.known_programs
    for word in _find_names(_VAGUE_MESSAGES, output):  # Prose may give a name a capital.
        names += [name for name in dict.fromkeys([word, word.lower()]) if name in known][:1]
    for row in loader.knowledge.programs.row:
        if row.variable and row.variable in output:
            names.append(row.names[0])
    logged_names = {miss.name for miss in logged}
    path = loader.variables.get("PATH", os.defpath)
    misses = []
    for name in dict.fromkeys(map(without_exe_suffix, names)):
        is_new = name not in logged_names and can_provide_program(name, loader.knowledge)
        if is_new and not shutil.which(name, path=path):
            misses.append(MissedLibrary(_guess_owner(output, loader), name, is_program=True))
    return misses


def _find_names(patterns: Sequence[str], output: str) -> list[str]:
    names = []
    for pattern in patterns:
        names += re.findall(pattern, output)
    return names


def _guess_owner(output: str, loader: Loader) -> str:
    """Return the package that raised the command's last error, or else any script."""
    if not loader.target.interpreter:
        return ""
    installed = find_package_locations(loader.target, loader.knowledge)
    for package in reversed(list_packages_in_traceback(output)):
        if package in installed:
            return package
    return ANY_SCRIPT
