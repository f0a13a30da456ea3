"""Needs and providers in, a plan out. Nothing here writes."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from libshim.loader.need_result import NeedResult
from libshim.model.need import Need, SearchScope
from libshim.model.plan import ConsumerPlan, Plan, Rank
from libshim.providers import Provider
from libshim.providers.data_files import DATA_FOLDER
from libshim.providers.folder import FolderProvider, SearchFolder
from libshim.resolve.assessment import is_working
from libshim.resolve.bundled import BundledLibraryClash, find_bundled_clashes
from libshim.resolve.consumer_problem import ConsumerProblem, RuledOut, UpdateFilter
from libshim.resolve.linking import select_files_to_link
from libshim.resolve.retention import EarlierFix, add_retained_links
from libshim.resolve.rules import CandidateRules
from libshim.resolve.solve_order import add_rejection_reason, solve_needs
from libshim.resolve.solver import Solver


@dataclass(frozen=True)
class ConsumerCase:
    """One consumer, as it stands with no shim in effect."""

    rules: CandidateRules
    answers: Mapping[str, NeedResult]
    previous_links: Mapping[str, Path] = field(
        default_factory=dict
    )  # The last fix's files, by name.
    features: Collection[str] = ()  # The optional families that the user asks for.
    has_search_paths: bool = False  # The user has named a place to take files from.
    may_download: bool = True
    names_to_explain: Collection[
        str
    ] = ()  # Names for which every place on the machine is looked in.
    ruled_out: RuledOut = field(default_factory=dict)
    is_skipped: bool = False
    earlier_fix: EarlierFix = field(default_factory=EarlierFix)


def resolve(
    cases: Sequence[ConsumerCase], providers: Sequence[Provider], is_outdated: UpdateFilter
) -> Plan:
    """Return a plan for every consumer. Each may share the files of those before it."""
    plan = Plan(())
    for case in sorted(cases, key=_priority_key, reverse=True):
        is_bystander = len(cases) > 1 and _is_working_without_fix(case)
        part = _resolve_consumer(case, plan, providers, is_outdated, is_bystander)
        if clashes := _find_clashes(part, case):
            bundled = _bundled_copy_provider(clashes, case)
            other = _resolve_consumer(case, plan, [bundled, *providers], is_outdated, is_bystander)
            is_as_whole = other.unmet_needs.keys() <= part.unmet_needs.keys()
            if is_as_whole and len(_find_clashes(other, case)) < len(clashes):
                part = other
        plan = Plan((*plan.consumer_plans, part))
    return plan


def _resolve_consumer(
    case: ConsumerCase,
    plan: Plan,
    providers: Sequence[Provider],
    is_outdated: UpdateFilter,
    is_bystander: bool,
) -> ConsumerPlan:
    """Returns the plan for one consumer, given the `plan` for those before it."""
    mine = [*_iter_consumer_providers(case, plan, is_bystander), *providers]
    mine = [p for p in mine if case.may_download or p.rank != Rank.DOWNLOAD]
    mine.sort(key=lambda provider: provider.rank)
    spellings = {case.rules.loader.search.name_key(name): name for name in case.answers}
    coming = list(plan.choices_with_form("download"))
    choices = ConsumerProblem(case.rules, mine, case.ruled_out, spellings, is_outdated, coming)
    # What merely comes free must not take a name from another package.
    taken = {name for part in plan.consumer_plans for name in part.loads}
    needs = [
        choices.add_version_constraints(need)
        for need in _select_needs_to_resolve(case, is_bystander)
    ]
    needs = [
        need
        for need in needs
        if need.scope > SearchScope.ALREADY_SEARCHED or need.name not in taken
    ]
    return _build_consumer_plan(case, needs, choices)


def _find_clashes(part: ConsumerPlan, case: ConsumerCase) -> list[BundledLibraryClash]:
    files = {name: link.file for name, link in part.links.items()}
    return find_bundled_clashes(files, case.rules.consumer, case.rules.loader)


def _bundled_copy_provider(clashes: Sequence[BundledLibraryClash], case: ConsumerCase) -> Provider:
    """Offers other packages' own copies ahead of all others, since such a copy may suit both."""
    folders = [
        SearchFolder(c.bundled_copy.parent, f"what {c.distribution.name} loads") for c in clashes
    ]
    return FolderProvider(Rank.LOADED_BY_OTHER_CONSUMER, case.rules.provenance, lambda: folders)


def _priority_key(case: ConsumerCase) -> tuple[object, ...]:
    """Those that work, then the most demanding, so that the others can share with them."""
    consumer, families = case.rules.consumer, case.rules.knowledge.families
    minimums = [least for id, least in consumer.minimums.items() if least and families[id].separate]
    return is_working(case.answers), minimums, sorted(consumer.built_with.values())


def _is_working_without_fix(case: ConsumerCase) -> bool:
    families = map(case.rules.knowledge.family_of, case.previous_links)
    was_fixed = any(family.need_kind == "library" for family in families)
    return is_working(case.answers) and not was_fixed


def _iter_consumer_providers(
    case: ConsumerCase, others: Plan, is_bystander: bool
) -> Iterator[Provider]:
    """What this consumer could share, had before, and loads today."""
    works, provenance = is_working(case.answers), case.rules.provenance
    shared = [
        SearchFolder(Path(), f"what {part.title} loads", explicit_files=part.loads)
        for part in others.consumer_plans
        if part.loads
    ]
    yield FolderProvider(Rank.SHARED, provenance, lambda: () if works else shared)
    yield FolderProvider(
        Rank.PREVIOUS_FIX,
        provenance,
        lambda: [SearchFolder(Path(), "the last fix", explicit_files=case.previous_links)],
    )
    found = (
        a.candidate for a in case.answers.values() if a.candidate and a.family.kind != "system"
    )
    today = {file.path.parent: SearchFolder(file.path.parent, file.origin) for file in found}
    rank = (
        Rank.LOADED_BY_OTHER_CONSUMER
        if is_bystander
        else Rank.CURRENTLY_LOADED
        if works
        else Rank.DISK
    )
    yield FolderProvider(rank, provenance, today.values)


def _select_needs_to_resolve(case: ConsumerCase, is_bystander: bool) -> list[Need]:
    """None for a consumer that lacks nothing, unless the user has shown an interest."""
    needs, has_work = [], not is_working(case.answers)
    for answer in filter(_is_resolvable, case.answers.values()):
        family = answer.family
        is_wanted = (
            answer.need.required or answer.need.kind != "library" or family.id in case.features
        )
        needs.append(
            replace(
                answer.need,
                scope=SearchScope.ANYWHERE if is_wanted else SearchScope.ALREADY_SEARCHED,
            )
        )
        has_work |= is_wanted and not answer.is_satisfied
    was_fixed = case.previous_links and (
        case.rules.consumer.stack or case.previous_links.keys() & case.answers.keys()
    )
    return needs if has_work or was_fixed or (case.has_search_paths and not is_bystander) else []


def _is_resolvable(answer: NeedResult) -> bool:
    """Not what a toolkit's library needs, which depends on the one that is chosen; nor what
    nothing can replace, such as the C library or a damaged file of the consumer's own."""
    name, kind = answer.need.name, answer.family.kind
    if answer.wanted_by or kind == "system" or Path(name).name != name:
        return False
    return (
        kind != "general"
        or answer.depends_on_shell
        or bool(answer.objection)
        or not answer.candidate
    )


def _build_consumer_plan(
    case: ConsumerCase, needs: Sequence[Need], choices: ConsumerProblem
) -> ConsumerPlan:
    solver, knowledge = Solver(choices), case.rules.knowledge
    essential, chosen = solve_needs(needs, choices, solver)
    downloads = {c.source: c for c in chosen.values() if c.form == "download" and c.package}
    if len(downloads) > 1:  # One that is fetched anyway may hold what another was chosen for.
        sizes = {c: len(knowledge.families_in_package(c.package_name)) for c in downloads.values()}
        choices.planned_downloads = [
            *choices.planned_downloads,
            *sorted(sizes, key=lambda c: -sizes[c]),
        ]
        essential, chosen = solve_needs(needs, choices, solver)
    for provider in (provider for provider in choices.providers if provider.rank <= Rank.HOME):
        for name in case.names_to_explain:
            choices.get_offers(
                choices.add_version_constraints(
                    Need(name, kind=case.answers[name].need.kind)
                    if name in case.answers
                    else Need(name)
                ),
                provider,
            )

    files = {
        name: choice
        for name, choice in chosen.items()
        if not choice.is_packed and choice.family != DATA_FOLDER
    }
    answers = {name: answer for answer in case.answers.values() for name in answer.need.names}
    answers |= case.answers
    links = select_files_to_link(files, answers, case.previous_links, case.rules.loader)
    links = add_retained_links(links, case.earlier_fix, answers, choices)
    unmet = [need for need in needs if not chosen.keys() & need.names]
    if is_held := case.is_skipped or any(_is_fatal_to_import(need, case) for need in unmet):
        links, essential = {}, {}
    else:
        pinned = {name: chosen[name] for name in chosen.keys() & case.rules.pins}
        essential = {**essential, **pinned}
    loads = {
        n: a.candidate.file for n, a in case.answers.items() if a.candidate and a.status == "ok"
    }
    loads |= {name: candidate.file for name, candidate in links.items()}
    requested = [name for name in links if _is_requested(name, answers.get(name), case)]
    objections = [answers[name].objection for name in requested if name in answers]
    return ConsumerPlan(
        consumer=case.rules.consumer.name,
        title=case.rules.consumer.title,
        choices=dict(chosen),
        needs_a_download=any(choice.form == "download" for choice in essential.values()),
        links=links,
        loads={name: file for name, file in loads.items() if knowledge.is_toolkit_library(name)},
        unmet_needs={need.name: need.required for need in unmet},
        considered_candidates={
            name: tuple(
                add_rejection_reason(candidate, chosen, choices, solver) for candidate in seen
            )
            for name, seen in choices.seen_candidates.items()
        },
        provider_misses={
            name: tuple(misses) for name, misses in choices.provider_objections.items() if misses
        },
        is_skipped=is_held,
        requested_links=tuple(sorted(requested)),
        replaces_a_file=any(objections),
    )


def _is_requested(name: str, answer: NeedResult | None, case: ConsumerCase) -> bool:
    """Says whether a link is there for the consumer itself, and not only for another link."""
    if answer and (not answer.is_satisfied or answer.family.kind != "general"):
        return True
    return name in case.earlier_fix.requested


def _is_fatal_to_import(need: Need, case: ConsumerCase) -> bool:
    """Then its other libraries are of no use. A framework runs without some, and says which."""
    consumer = case.rules.consumer
    is_plain = bool(consumer.modules) and not consumer.stack
    return is_plain and need.required and need.origin in ("linked", "inferred")
