"""Builds one consumer's plan: what the solver chose, what to link, and why the rest lost."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from libshim.loader.need_result import NeedResult
from libshim.model.need import Need
from libshim.model.plan import Candidate, ConsumerPlan, Objection, Rank
from libshim.resolve.case import ConsumerCase
from libshim.resolve.consumer_problem import ConsumerProblem
from libshim.resolve.linking import select_files_to_link
from libshim.resolve.retention import add_retained_links
from libshim.resolve.solve_order import add_rejection_reason, solve_needs
from libshim.resolve.solver import ChosenCandidates, Solver


def build_consumer_plan(
    case: ConsumerCase, needs: Sequence[Need], problem: ConsumerProblem
) -> ConsumerPlan:
    """Solve a consumer's needs, and return its plan."""
    solver = Solver(problem)
    essential, chosen = _solve_with_few_downloads(needs, problem, solver)
    _collect_offers_to_explain(case, problem)

    answers = _answers_by_any_name(case)
    links = _select_links(chosen, answers, case, problem)
    unmet = [need for need in needs if not chosen.keys() & need.names]
    is_skipped = case.is_skipped or any(_is_fatal_to_import(need, case) for need in unmet)
    if is_skipped:
        links = {}
    requested = [name for name in links if _is_requested(name, answers.get(name), case)]
    return ConsumerPlan(
        consumer=case.rules.consumer.name,
        title=case.rules.consumer.title,
        choices=dict(chosen),
        needs_a_download=not is_skipped and _needs_a_download(essential, chosen, case),
        links=links,
        loads=_toolkit_files_after_fix(links, case),
        unmet_needs={need.name: need.required for need in unmet},
        considered_candidates=_considered_candidates(chosen, problem, solver),
        provider_misses=_provider_misses(problem),
        is_skipped=is_skipped,
        requested_links=tuple(sorted(requested)),
        replaces_a_file=any(answers[name].objection for name in requested if name in answers),
    )


def _solve_with_few_downloads(
    needs: Sequence[Need], problem: ConsumerProblem, solver: Solver
) -> tuple[ChosenCandidates, ChosenCandidates]:
    """Return the choices for the required needs, and those for all.

    A package that is fetched anyway may hold what another was chosen for. So with several
    downloads, the needs are solved again with those planned, the broadest first.
    """
    essential, chosen = solve_needs(needs, problem, solver)
    downloads = {}
    for choice in chosen.values():
        if choice.form == "download" and choice.package:
            downloads[choice.source] = choice
    if len(downloads) <= 1:
        return essential, chosen

    def breadth(download: Candidate) -> tuple[int, int]:
        prefix_size = problem.download_size(download) if download.is_whole else 0
        return prefix_size, len(problem.rules.knowledge.families_in_package(download.package_name))

    largest_first = sorted(downloads.values(), key=breadth, reverse=True)
    problem.planned_downloads = [*problem.planned_downloads, *largest_first]
    return solve_needs(needs, problem, solver)


def _collect_offers_to_explain(case: ConsumerCase, problem: ConsumerProblem) -> None:
    """Ask every provider on this machine for the names to explain, so the plan lists all copies."""
    for provider in problem.providers:
        if provider.rank > Rank.HOME:
            continue
        for name in case.names_to_explain:
            need = Need(name)
            if name in case.answers:
                need = Need(name, kind=case.answers[name].need.kind)
            problem.get_offers(problem.add_version_constraints(need), provider)


def _answers_by_any_name(case: ConsumerCase) -> dict[str, NeedResult]:
    """Return the answers, also under the other names that will do for each need."""
    answers = {}
    for answer in case.answers.values():
        for name in answer.need.names:
            answers[name] = answer
    answers.update(case.answers)
    return answers


def _select_links(
    chosen: ChosenCandidates,
    answers: Mapping[str, NeedResult],
    case: ConsumerCase,
    problem: ConsumerProblem,
) -> dict[str, Candidate]:
    """Return the chosen files that a shim has to deliver, and those kept from the last fix."""
    files = {}
    for name, choice in chosen.items():
        if not choice.is_packed:
            files[name] = choice
    links = select_files_to_link(files, answers, case.previous_links, case.rules.loader)
    return add_retained_links(links, case.earlier_fix, answers, problem)


def _is_fatal_to_import(unmet_need: Need, case: ConsumerCase) -> bool:
    """Say whether an unmet need stops a package's import, so its other libraries are of no use.

    A framework runs without some of its libraries, and says which.
    """
    consumer = case.rules.consumer
    is_plain_package = bool(consumer.modules) and not consumer.stack
    return is_plain_package and unmet_need.required and unmet_need.origin in ("linked", "inferred")


def _is_requested(name: str, answer: NeedResult | None, case: ConsumerCase) -> bool:
    """Say whether a link is there for the consumer itself, and not only for another link."""
    if answer and (not answer.is_satisfied or answer.family.kind != "general"):
        return True
    return name in case.earlier_fix.requested


def _needs_a_download(
    essential: ChosenCandidates, chosen: ChosenCandidates, case: ConsumerCase
) -> bool:
    """Say whether the choice for a required need, or for a pinned name, is a download."""
    required = dict(essential)
    for name in chosen.keys() & case.rules.pins:
        required[name] = chosen[name]
    return any(choice.form == "download" for choice in required.values())


def _toolkit_files_after_fix(links: Mapping[str, Candidate], case: ConsumerCase) -> dict[str, Path]:
    """Return the file behind each toolkit library's name, once the links are in place."""
    files = {}
    for name, answer in case.answers.items():
        if answer.candidate and answer.status == "ok":
            files[name] = answer.candidate.file
    for name, link in links.items():
        files[name] = link.file
    knowledge = case.rules.knowledge
    return {name: file for name, file in files.items() if knowledge.is_toolkit_library(name)}


def _considered_candidates(
    chosen: ChosenCandidates, problem: ConsumerProblem, solver: Solver
) -> dict[str, tuple[Candidate, ...]]:
    """Return, by name, every candidate that was offered, each with whatever ruled it out."""
    considered = {}
    for name, candidates in problem.seen_candidates.items():
        explained = [add_rejection_reason(each, chosen, problem, solver) for each in candidates]
        considered[name] = tuple(explained)
    return considered


def _provider_misses(problem: ConsumerProblem) -> dict[str, tuple[Objection, ...]]:
    """Return, by name, the reasons that providers gave for having nothing to offer."""
    return {name: tuple(misses) for name, misses in problem.provider_objections.items() if misses}
