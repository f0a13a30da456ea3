"""Packages that each work alone, but cannot both have their libraries in one process."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

from libshim.host.folders import is_same_file
from libshim.knowledge import Knowledge
from libshim.loader.need_result import NeedResult
from libshim.loader.target_loader import Loader
from libshim.model.findings import Finding
from libshim.model.formatting import format_name_list
from libshim.model.need import Consumer
from libshim.model.plan import Candidate
from libshim.resolve.bundled import find_bundled_clashes
from libshim.resolve.sharing import can_keep_own_copy
from libshim.shims.installed import Shim


def toolkit_conflict_findings(
    consumers: Sequence[Consumer],
    answers: Mapping[str, Mapping[str, NeedResult]],
    shim: Shim | None,
    knowledge: Knowledge,
) -> Iterator[Finding]:
    """Yield a warning for each pair of consumers that load different files under one name."""
    for one, other in combinations(consumers, 2):
        names = _find_conflicting_names(answers[one.name], answers[other.name])
        if not names:
            continue
        effect = "In one process, the one imported second gets the other's."
        hint = "use them in separate processes, or install builds for the same CUDA version."
        if first := _find_consumer_to_import_first(one, other, names, shim, knowledge):
            effect = f"Imported second, {first.title} gets the other's."
            hint = f"import `{first.modules[-1]}` first, and each keeps its own."
        message = (
            f"{one.title} and {other.title} need different files under {format_name_list(names)}."
        )
        yield Finding("framework-conflict", "warning", f"{message} {effect}", hint, tuple(names))


def bundled_conflict_findings(
    consumers: Sequence[Consumer], shim: Shim, loader: Loader, fix_command: str | None
) -> Iterator[Finding]:
    """Yield a warning for each package that a fix breaks, if it is imported after the fixed one.

    `fix_command` is None if a fix has just looked for a file that suits both.
    """
    for consumer in consumers:
        section = shim.find_section(consumer.name)
        if not section:
            continue
        links = {link.path: shim.section_folder(section) / link.path for link in section.links}
        for clash in find_bundled_clashes(links, consumer, loader):
            other = f"{clash.distribution.name} {clash.distribution.version}"
            message = (
                f"{other} cannot load after {consumer.title} in one process: it has its own "
                f"`{clash.name}`, and the fix's lacks {format_name_list(clash.missing_symbols)}."
            )
            hint = "use them in separate processes, or name a copy for both with `--search PATH`."
            if fix_command:
                hint = f"`{fix_command}` takes a copy that suits both, if there is one."
            yield Finding("framework-conflict", "warning", message, hint, (clash.name,))


def _find_conflicting_names(
    answers: Mapping[str, NeedResult], other_answers: Mapping[str, NeedResult]
) -> list[str]:
    """Return the toolkit libraries of which two consumers load different releases."""
    other_libraries = _resolved_toolkit_libraries(other_answers)
    names = []
    for name, library in _resolved_toolkit_libraries(answers).items():
        if name in other_libraries and _is_different_release(library, other_libraries[name]):
            names.append(name)
    return names


def _resolved_toolkit_libraries(answers: Mapping[str, NeedResult]) -> dict[str, Candidate]:
    """Return the file behind each toolkit library that loads, by name."""
    libraries = {}
    for name, answer in answers.items():
        if answer.candidate and answer.status == "ok" and answer.family.kind == "toolkit":
            libraries[name] = answer.candidate
    return libraries


def _is_different_release(one: Candidate, other: Candidate) -> bool:
    """Say whether two files are of different releases. Two copies of one are as good as one."""
    is_same_version = len(one.version) > 2 and one.version[:3] == other.version[:3]
    is_one_release = is_same_version and one.toolkit[:1] == other.toolkit[:1]
    return not (is_one_release or is_same_file(one.file, other.file))


def _find_consumer_to_import_first(
    one: Consumer, other: Consumer, names: Sequence[str], shim: Shim | None, knowledge: Knowledge
) -> Consumer | None:
    """Return the consumer to import first so that each keeps its own files, if an order works."""
    if not shim:
        return None
    for first, second in ((one, other), (other, one)):
        is_preloaded = shim.preloads_own_copies(first, second)
        if is_preloaded and _can_import_in_order(first, second, names, knowledge):
            return first
    return None


def _can_import_in_order(
    first: Consumer, second: Consumer, names: Sequence[str], knowledge: Knowledge
) -> bool:
    """Say whether both keep their own copies of `names` when `first` is imported first.

    If `first` links a name too, a module that it loads late would bind to `second`'s copy.
    """
    for name in names:
        if not can_keep_own_copy(second, name, knowledge):
            return False
        if can_keep_own_copy(first, name, knowledge):
            return False
    return True
