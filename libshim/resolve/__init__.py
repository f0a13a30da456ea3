"""Needs and providers in, a plan out. Nothing here writes."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from libshim.loader.answer import Answer
from libshim.model.need import Need, Reach
from libshim.model.plan import Part, Plan, Rank
from libshim.providers import Provider
from libshim.providers.folder import Folder, Folders
from libshim.resolve.assessment import is_working, rehearse
from libshim.resolve.bundled import Clash, clashes_of
from libshim.resolve.choices import Choices, RuledOut
from libshim.resolve.linking import needing_links
from libshim.resolve.meeting import meet, with_setback
from libshim.resolve.retention import EarlierFix, with_retained
from libshim.resolve.rules import Rules
from libshim.resolve.solver import Solver


@dataclass(frozen=True)
class Case:
    """One consumer, as it stands with no shim in effect."""

    rules: Rules
    answers: Mapping[str, Answer]
    kept: Mapping[str, Path] = field(default_factory=dict)  # The last fix's files, by name.
    features: Collection[str] = ()  # The optional families that the user asks for.
    is_directed: bool = False  # The user has named a place to take files from.
    may_download: bool = True
    explained: Collection[str] = ()  # Names for which every place on the machine is looked in.
    refuted: RuledOut = field(default_factory=dict)  # For this consumer alone.
    is_held: bool = False
    earlier: EarlierFix = field(default_factory=EarlierFix)


def resolve(cases: Sequence[Case], providers: Sequence[Provider], ruled_out: RuledOut) -> Plan:
    plan = Plan(())
    for case in sorted(cases, key=_precedence, reverse=True):
        is_bystander = len(cases) > 1 and _works_by_itself(case)
        part = _solve(case, plan, providers, ruled_out, is_bystander)
        if clashes := _clashes(part, case):
            bundled = _bundled_copies(clashes, case)
            other = _solve(case, plan, [bundled, *providers], ruled_out, is_bystander)
            is_as_whole = other.unmet.keys() <= part.unmet.keys()
            if is_as_whole and len(_clashes(other, case)) < len(clashes):
                part = other
        plan = Plan((*plan.parts, part))
    return plan


def _solve(
    case: Case, plan: Plan, providers: Sequence[Provider], ruled_out: RuledOut, is_bystander: bool
) -> Part:
    """Returns the plan for one consumer, given the `plan` for those before it."""
    mine = [*_own_providers(case, plan, is_bystander), *providers]
    mine = [p for p in mine if case.may_download or p.rank != Rank.DOWNLOAD]
    mine.sort(key=lambda provider: provider.rank)
    spellings = {case.rules.loader.search.key(name): name for name in case.answers}
    coming = list(plan.choices("download"))
    choices = Choices(case.rules, mine, {**ruled_out, **case.refuted}, spellings, coming)
    # What merely comes free must not take a name from another package.
    taken = {name for part in plan.parts for name in part.loads}
    needs = [choices.complete(need) for need in _open_needs(case, is_bystander)]
    needs = [need for need in needs if need.reach > Reach.FREE or need.name not in taken]
    part = _part(case, needs, choices)
    while refuted := rehearse(part.links, case.rules):
        choices.rule_out(refuted)
        part = _part(case, needs, choices)
    return part


def _clashes(part: Part, case: Case) -> list[Clash]:
    files = {name: link.file for name, link in part.links.items()}
    return clashes_of(files, case.rules.consumer, case.rules.loader)


def _bundled_copies(clashes: Sequence[Clash], case: Case) -> Provider:
    """Offers other packages' own copies ahead of all others, since such a copy may suit both."""
    folders = [Folder(c.bundled.parent, f"what {c.distribution.name} loads") for c in clashes]
    return Folders(Rank.BYSTANDER, case.rules.provenance, lambda: folders)


def _precedence(case: Case) -> tuple[object, ...]:
    """Those that work, then the most demanding, so that the others can share with them."""
    consumer, families = case.rules.consumer, case.rules.knowledge.families
    minimums = [least for id, least in consumer.minimums.items() if least and families[id].separate]
    return is_working(case.answers), minimums, sorted(consumer.built_with.values())


def _works_by_itself(case: Case) -> bool:
    was_fixed = any(case.rules.knowledge.family_of(name).is_library for name in case.kept)
    return is_working(case.answers) and not was_fixed


def _own_providers(case: Case, others: Plan, is_bystander: bool) -> Iterator[Provider]:
    """What this consumer could share, had before, and loads today."""
    works, provenance = is_working(case.answers), case.rules.provenance
    shared = [
        Folder(Path(), f"what {part.title} loads", only=part.loads)
        for part in others.parts
        if part.loads
    ]
    yield Folders(Rank.SHARED, provenance, lambda: () if works else shared)
    yield Folders(Rank.KEPT, provenance, lambda: [Folder(Path(), "the last fix", only=case.kept)])
    found = (
        a.candidate for a in case.answers.values() if a.candidate and a.family.kind != "system"
    )
    today = {file.path.parent: Folder(file.path.parent, file.origin) for file in found}
    rank = Rank.BYSTANDER if is_bystander else Rank.WORKING if works else Rank.DISK
    yield Folders(rank, provenance, today.values)


def _open_needs(case: Case, is_bystander: bool) -> list[Need]:
    """None for a consumer that lacks nothing, unless the user has shown an interest."""
    needs, has_work = [], not is_working(case.answers)
    for answer in filter(_is_open, case.answers.values()):
        family = answer.family
        is_wanted = answer.need.required or not family.is_library or family.id in case.features
        needs.append(replace(answer.need, reach=Reach.ANYWHERE if is_wanted else Reach.FREE))
        has_work |= is_wanted and not answer.is_settled
    was_fixed = case.kept and (case.rules.consumer.stack or case.kept.keys() & case.answers.keys())
    return needs if has_work or was_fixed or (case.is_directed and not is_bystander) else []


def _is_open(answer: Answer) -> bool:
    """Not what a toolkit's library needs, which depends on the one that is chosen; nor what
    nothing can replace, such as the C library or a damaged file of the consumer's own."""
    name, kind = answer.need.name, answer.family.kind
    if answer.wanted_by or kind == "system" or Path(name).name != name:
        return False
    return kind != "general" or answer.inherited or bool(answer.objection) or not answer.candidate


def _part(case: Case, needs: Sequence[Need], choices: Choices) -> Part:
    solver, knowledge = Solver(choices), case.rules.knowledge
    essential, chosen = meet(needs, choices, solver)
    downloads = {c.source: c for c in chosen.values() if c.form == "download" and c.package}
    if len(downloads) > 1:  # One that is fetched anyway may hold what another was chosen for.
        sizes = {c: len(knowledge.families_in(c.package_name)) for c in downloads.values()}
        choices.fetched_anyway = [*choices.fetched_anyway, *sorted(sizes, key=lambda c: -sizes[c])]
        essential, chosen = meet(needs, choices, solver)
    for provider in (provider for provider in choices.providers if provider.rank <= Rank.HOME):
        for name in case.explained:
            choices.offered(choices.complete(Need(name)), provider)

    files = {name: choice for name, choice in chosen.items() if not choice.is_packed}
    answers = {name: answer for answer in case.answers.values() for name in answer.need.names}
    answers |= case.answers
    links = needing_links(files, answers, case.kept, case.rules.loader)
    links = with_retained(links, case.earlier, answers, choices)
    unmet = [need for need in needs if not chosen.keys() & need.names]
    if is_held := case.is_held or any(_stops_the_import(need, case) for need in unmet):
        links, essential = {}, {}
    loads = {
        n: a.candidate.file for n, a in case.answers.items() if a.candidate and a.status == "ok"
    }
    loads |= {name: candidate.file for name, candidate in links.items()}
    requested = [name for name in links if _is_requested(name, answers.get(name), case)]
    objections = [answers[name].objection for name in requested if name in answers]
    return Part(
        consumer=case.rules.consumer.name,
        title=case.rules.consumer.title,
        choices=dict(chosen),
        needs_a_download=any(choice.form == "download" for choice in essential.values()),
        links=links,
        loads={name: file for name, file in loads.items() if knowledge.in_a_toolkit(name)},
        unmet={need.name: need.required for need in unmet},
        considered={
            name: tuple(with_setback(candidate, chosen, choices, solver) for candidate in seen)
            for name, seen in choices.seen.items()
        },
        misses={name: tuple(misses) for name, misses in choices.misses.items() if misses},
        is_held=is_held,
        requested=tuple(sorted(requested)),
        replaces_a_file=any(objections),
    )


def _is_requested(name: str, answer: Answer | None, case: Case) -> bool:
    """Says whether a link is there for the consumer itself, and not only for another link."""
    if answer and (not answer.is_settled or answer.family.kind != "general"):
        return True
    return name in case.earlier.requested


def _stops_the_import(need: Need, case: Case) -> bool:
    """Then its other libraries are of no use. A framework runs without some, and says which."""
    consumer = case.rules.consumer
    is_plain = bool(consumer.modules) and not consumer.stack
    return is_plain and need.required and need.known_as in ("linked", "inferred")
