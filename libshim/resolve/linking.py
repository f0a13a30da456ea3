"""Which of the chosen files a shim has to deliver. The loader finds the others by itself."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from libshim.host.folders import is_same_file
from libshim.knowledge import Knowledge
from libshim.loader.need_result import NeedResult
from libshim.loader.target_loader import Loader
from libshim.model.plan import Candidate


def select_files_to_link(
    chosen: Mapping[str, Candidate],
    answers: Mapping[str, NeedResult],
    previous_links: Mapping[str, Path],
    loader: Loader,
) -> dict[str, Candidate]:
    """Return the chosen files that have to be linked.

    A toolkit's family is linked whole or not at all. A dependency, or the newer of two runtimes,
    is worth a link only beside a linked library that needs it.
    """
    knowledge = loader.knowledge
    lacks_nothing = all(each.is_satisfied for each in answers.values() if each.need.is_wanted)
    unaided = _UnaidedLoader(answers, previous_links, loader.after_login(), lacks_nothing)
    not_found = {name for name, candidate in chosen.items() if not unaided.finds(candidate)}

    linked = set()
    for name in not_found & answers.keys():
        if knowledge.family_of(name).kind != "general" or not answers[name].is_satisfied:
            linked.add(name)
    pending = list(linked)
    while pending:
        name = pending.pop()
        companions = _find_companions(name, chosen, not_found, knowledge) - linked
        linked |= companions
        pending += companions
    return {name: candidate for name, candidate in chosen.items() if name in linked}


@dataclass(frozen=True)
class _UnaidedLoader:
    """What the loader does for one consumer with no shim in effect."""

    answers: Mapping[str, NeedResult]
    previous_links: Mapping[str, Path]
    login_loader: Loader  # With none of this shell's variables.
    consumer_works: bool

    def finds(self, candidate: Candidate) -> bool:
        """Say whether the loader can be relied on to find a file with no link to it."""
        answer = self.answers.get(candidate.name)
        if answer and not _loads_as_it_is(candidate, answer):
            return False
        if candidate.is_on_default_path:
            return True
        if self._was_linked_before(candidate):  # It may cure a fault that this shell does not show.
            return False
        if answer:
            if answer.is_satisfied and (self.consumer_works or answer.need.kind != "library"):
                return True
            if answer.family.kind != "toolkit":
                return False
        system_copy = self.login_loader.find_system_library(candidate.name)
        return bool(system_copy and system_copy.binary.path == candidate.file)

    def _was_linked_before(self, candidate: Candidate) -> bool:
        """Say whether the last fix linked this very file, and it is not a general library."""
        file = self.previous_links.get(candidate.name)
        if not file or not is_same_file(file, candidate.file):
            return False
        return self.login_loader.knowledge.family_of(candidate.name).kind != "general"


def _loads_as_it_is(candidate: Candidate, answer: NeedResult) -> bool:
    """Say whether the loader arrives at this very file today, and needs no mended copy of it."""
    if not answer.candidate or not is_same_file(answer.candidate.file, candidate.file):
        return False
    # For a file that asks for an executable stack, the link is to a mended copy.
    return not (answer.lookup and answer.lookup.is_exec_stack_refused)


def _find_companions(
    name: str, chosen: Mapping[str, Candidate], not_found: set[str], knowledge: Knowledge
) -> set[str]:
    """Return the names to link along with one: its family, and what it needs and would not find."""
    family = knowledge.family_of(name)
    needed_names = {needed.lower() for needed in chosen[name].needed_with_plugins}
    used_families = {use.family for use in family.uses}
    companions = set()
    for other_name, other in chosen.items():
        is_sibling = family.is_taken_whole and other.family == family.id
        is_dependency = other_name.lower() in needed_names or other.family in used_families
        if is_sibling or (is_dependency and other_name in not_found):
            companions.add(other_name)
    return companions
