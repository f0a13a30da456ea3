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
from libshim.loader.target_loader import Loader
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
    problem: ConsumerProblem,
) -> dict[str, Candidate]:
    """Return the planned links, and the last fix's files that another machine may still lack."""
    if not earlier.files:
        return dict(links)
    planned_families = {link.family for link in links.values()}
    all_links = dict(links)
    pending = list(links.values())  # The links whose dependencies have yet to be retained.

    def retain(name: str) -> None:
        """Add the last fix's file under a name, if it is still of use."""
        family = problem.rules.knowledge.family_of(name)
        is_replaced = family.is_taken_whole and family.id in planned_families
        if name in all_links or is_replaced or family.kind == "system":
            return
        previous = _find_previous_candidate(name, earlier, problem)
        if not previous:
            return
        loader = problem.rules.loader
        if family.is_runtime and _is_older_than_system_copy(previous, loader):
            return
        if not _is_in_target(name, answers.get(name), loader):
            all_links[name] = previous
            pending.append(previous)

    for name in sorted(earlier.requested):
        if _can_be_missing_elsewhere(answers.get(name), earlier):
            retain(name)
    while pending:
        link = pending.pop()
        for need in problem.list_dependencies(link, Need(link.name, kind=link.kind)):
            if not need.is_library_data:
                retain(need.name)
    return all_links


def _can_be_missing_elsewhere(answer: NeedResult | None, earlier: EarlierFix) -> bool:
    """Say whether a name may be lacking elsewhere. If it is lacking here, the plan has decided."""
    if answer:
        return answer.is_satisfied and (earlier.is_same_build or answer.family.kind == "general")
    return earlier.is_same_build


def _is_in_target(name: str, answer: NeedResult | None, loader: Loader) -> bool:
    """Say whether the environment itself provides a name, and so does on every machine."""
    target = loader.target
    if not target.interpreter:  # The RPATH of all that conda installs leads to `lib`.
        return target.kind == "conda" and (target.path / "lib" / name).exists()
    file = None
    if answer:
        if answer.is_satisfied:
            file = answer.file
    elif found := loader.after_login().new_process().find(name):
        file = found.binary.path
    has_own_prefix = target.kind != "system"
    return bool(file and has_own_prefix and file.is_relative_to(target.path))


def _find_previous_candidate(
    name: str, earlier: EarlierFix, problem: ConsumerProblem
) -> Candidate | None:
    """Return the file that the last fix linked under a name, if it is still sound."""
    if name not in earlier.files:
        return None
    kind = problem.rules.knowledge.family_of(name).need_kind
    need = problem.add_version_constraints(Need(name, origin="named", kind=kind))
    # A runtime is looked for first, because it is linked where it is, and never copied.
    for rank in (Rank.RUNTIME, Rank.PREVIOUS_FIX):
        for provider in problem.providers_with_rank(rank):
            for candidate in problem.get_offers(need, provider):
                if is_same_file(candidate.path, earlier.files[name]) and not candidate.objection:
                    return candidate
    return None


def _is_older_than_system_copy(runtime: Candidate, loader: Loader) -> bool:
    """Say whether a runtime would deny later imports the symbol versions that the system has."""
    system_copy = loader.after_login().find_system_library(runtime.name)
    own_versions = loader.inspector.read(runtime.file).defined_versions
    return bool(system_copy and set(system_copy.binary.defined_versions) - set(own_versions))
