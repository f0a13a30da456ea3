"""Which of the chosen files a shim has to deliver. The loader finds the others by itself."""

from collections.abc import Mapping
from pathlib import Path

from libshim.host.folders import is_same_file
from libshim.loader.need_result import NeedResult
from libshim.loader.target_loader import Loader
from libshim.model.plan import Candidate
from libshim.resolve.assessment import is_working


def select_files_to_link(
    chosen: Mapping[str, Candidate],
    answers: Mapping[str, NeedResult],
    kept: Mapping[str, Path],
    loader: Loader,
) -> dict[str, Candidate]:
    """A toolkit's family is linked whole or not at all. A dependency, or the newer of two
    runtimes, is worth a link only beside a linked library that needs it."""
    works, login = is_working(answers), loader.after_login()
    families = {name: loader.knowledge.family_of(name) for name in chosen}

    def is_kept(candidate: Candidate) -> bool:
        file = kept.get(candidate.name)
        return (
            bool(file and is_same_file(file, candidate.file))
            and families[candidate.name].kind != "general"
        )

    def is_found_anyway(candidate: Candidate) -> bool:
        today = answers.get(candidate.name)
        if today and not (today.candidate and is_same_file(today.candidate.file, candidate.file)):
            return False
        if (
            today and today.lookup and today.lookup.is_exec_stack_refused
        ):  # The link is to a mended copy.
            return False
        if candidate.is_on_default_path:
            return True
        if is_kept(candidate):  # It may cure a fault that this shell does not show.
            return False
        if today and today.is_satisfied and (works or today.need.kind != "library"):
            return True
        if today and today.family.kind != "toolkit":
            return False
        system = login.find_system_library(candidate.name)
        return bool(system and system.binary.path == candidate.file)

    lacking = {name for name, candidate in chosen.items() if not is_found_anyway(candidate)}
    linked = [
        name
        for name in lacking & answers.keys()
        if families[name].kind != "general" or not answers[name].is_satisfied
    ]
    for name in linked:
        family, needed = families[name], {other.lower() for other in chosen[name].needed}
        used = {use.family for use in family.uses}
        linked += [
            other
            for other, candidate in chosen.items()
            if other not in linked
            and (
                (family.is_taken_whole and candidate.family == family.id)
                or (other in lacking and (other.lower() in needed or candidate.family in used))
            )
        ]
    return {name: candidate for name, candidate in chosen.items() if name in linked}
