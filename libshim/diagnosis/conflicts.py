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
    for one, other in combinations(consumers, 2):
        mine, theirs = (
            _resolved_toolkit_libraries(answers[one.name]),
            _resolved_toolkit_libraries(answers[other.name]),
        )
        names = [
            name
            for name in mine
            if name in theirs and _is_different_release(mine[name], theirs[name])
        ]
        if not names:
            continue
        cost = "In one process, the one imported second gets the other's."
        hint = "use them in separate processes, or install builds for the same CUDA version."
        for first, second in ((one, other), (other, one)):
            if (
                shim
                and shim.preloads_own_copies(first, second)
                and _can_import_in_order(first, second, names, knowledge)
            ):
                cost = f"Imported second, {first.title} gets the other's."
                hint = f"import `{first.modules[-1]}` first, and each keeps its own."
        message = (
            f"{one.title} and {other.title} need different files under {format_name_list(names)}."
        )
        yield Finding("framework-conflict", "warning", f"{message} {cost}", hint, tuple(names))


def bundled_conflict_findings(
    consumers: Sequence[Consumer], shim: Shim, loader: Loader, fix_command: str | None
) -> Iterator[Finding]:
    """Yields a warning for each package that a fix breaks, if it is imported after the fixed one.

    `fix_command` is None if a fix has just looked for a file that suits both.
    """
    for consumer in consumers:
        if not (section := shim.find_section(consumer.name)):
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


def _can_import_in_order(
    first: Consumer, second: Consumer, names: Sequence[str], knowledge: Knowledge
) -> bool:
    """If `first` links a name too, a module that it loads late would bind to `second`'s copy."""
    return all(
        can_keep_own_copy(second, name, knowledge) and not can_keep_own_copy(first, name, knowledge)
        for name in names
    )


def _is_different_release(one: Candidate, other: Candidate) -> bool:
    """Two copies of one release are as good as one."""
    is_same_version = len(one.version) > 2 and one.version[:3] == other.version[:3]
    is_one_release = is_same_version and one.toolkit[:1] == other.toolkit[:1]
    return not (is_one_release or is_same_file(one.file, other.file))


def _resolved_toolkit_libraries(answers: Mapping[str, NeedResult]) -> dict[str, Candidate]:
    return {
        name: item.candidate
        for name, item in answers.items()
        if item.candidate and item.status == "ok" and item.family.kind == "toolkit"
    }
