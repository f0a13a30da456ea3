"""Keeps the links of the last fix that this machine or this shell happens not to need.

A login node may have a library that the compute nodes lack, and a shell may lack the manifest that
asked for one. So a link stays until the package no longer asks for it, the environment itself
holds the library, or the user has it forgotten.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from libshim.host.folders import is_same_file
from libshim.loader.need_result import NeedResult
from libshim.model.need import Need
from libshim.model.plan import Candidate, Rank
from libshim.resolve.consumer_problem import ConsumerProblem


@dataclass(frozen=True)
class EarlierFix:
    """What the last fix on this kind of machine did for one consumer."""

    files: Mapping[str, Path] = field(default_factory=dict)  # By the name of the link.
    requested: frozenset[str] = frozenset()  # Those names, without the dependencies.
    is_same_build: bool = False


def add_retained_links(
    links: Mapping[str, Candidate],
    earlier: EarlierFix,
    answers: Mapping[str, NeedResult],
    choices: ConsumerProblem,
) -> dict[str, Candidate]:
    """Returns the planned links, and the last fix's files that another machine may still lack."""
    if not earlier.files:
        return dict(links)
    knowledge = choices.rules.knowledge
    families = {link.family for link in links.values()}
    result = dict(links)
    pending = list(links.values())

    def retain(name: str) -> None:
        family = knowledge.family_of(name)
        is_replaced = family.is_taken_whole and family.id in families
        if name in result or is_replaced or family.kind == "system":
            return
        kept = _find_previous_candidate(name, earlier, choices)
        if kept and family.is_runtime and _is_older_than_system_copy(kept, choices):
            return
        if kept and not _is_in_target(name, answers.get(name), choices):
            result[name] = kept
            pending.append(kept)

    for name in sorted(earlier.requested):
        if _can_be_missing_elsewhere(answers.get(name), earlier):
            retain(name)
    while pending:
        link = pending.pop()
        for need in choices.list_dependencies(link, Need(link.name, kind=link.kind)):
            if not need.is_library_data:
                retain(need.name)
    return result


def _can_be_missing_elsewhere(answer: NeedResult | None, earlier: EarlierFix) -> bool:
    """Says whether a name may be lacking elsewhere. If it is lacking here, the plan has decided."""
    if answer:
        return answer.is_satisfied and (earlier.is_same_build or answer.family.kind == "general")
    return earlier.is_same_build


def _is_in_target(name: str, answer: NeedResult | None, choices: ConsumerProblem) -> bool:
    """Says whether the environment itself provides a name, and so does on every machine."""
    loader = choices.rules.loader
    if not loader.target.interpreter:
        return False
    if answer:
        file = answer.file if answer.is_satisfied else None
    else:
        found = loader.after_login().new_process().find(name)
        file = found.binary.path if found else None
    is_own_prefix = loader.target.kind != "system"
    return bool(file and is_own_prefix and file.is_relative_to(loader.target.path))


def _find_previous_candidate(
    name: str, earlier: EarlierFix, choices: ConsumerProblem
) -> Candidate | None:
    """Returns the file that the last fix linked under a name, if it is still sound."""
    if name not in earlier.files:
        return None
    need = choices.add_version_constraints(
        Need(name, origin="named", kind=choices.rules.knowledge.family_of(name).need_kind)
    )
    for rank in (
        Rank.RUNTIME,
        Rank.PREVIOUS_FIX,
    ):  # The first is linked where it is, and never copied.
        for provider in choices.providers:
            for candidate in choices.get_offers(need, provider) if provider.rank == rank else ():
                if is_same_file(candidate.path, earlier.files[name]) and not candidate.objection:
                    return candidate
    return None


def _is_older_than_system_copy(kept: Candidate, choices: ConsumerProblem) -> bool:
    """Says whether a runtime would deny later imports the symbol versions that the system has."""
    loader = choices.rules.loader
    system = loader.after_login().find_system_library(kept.name)
    own_versions = loader.inspector.read(kept.file).defined_versions
    return bool(system and set(system.binary.defined_versions) - set(own_versions))
