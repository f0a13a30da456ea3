"""Sets one consumer's problem: the providers that it may draw on, and the needs to be met."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from libshim.host.folders import glob_sorted
from libshim.loader.need_result import NeedResult
from libshim.model.need import Need, SearchScope
from libshim.model.plan import Plan, Rank
from libshim.providers import Provider
from libshim.providers.folder import FolderProvider, SearchFolder
from libshim.resolve.assessment import is_working
from libshim.resolve.case import ConsumerCase
from libshim.resolve.consumer_problem import ConsumerProblem, UpdateFilter


def create_problem(
    case: ConsumerCase,
    earlier_plan: Plan,
    providers: Sequence[Provider],
    is_outdated: UpdateFilter,
    is_bystander: bool,
) -> ConsumerProblem:
    """Return a consumer's problem, with its own providers ranked among the target's."""
    all_providers = [
        _shared_files_provider(case, earlier_plan),
        _previous_fix_provider(case),
        _loaded_files_provider(case, is_bystander),
        _own_files_provider(case),
        *providers,
    ]
    if not case.may_download:
        all_providers = [provider for provider in all_providers if provider.rank != Rank.DOWNLOAD]
    all_providers.sort(key=lambda provider: provider.rank)
    name_key = case.rules.loader.search.name_key
    return ConsumerProblem(
        rules=case.rules,
        providers=all_providers,
        ruled_out=case.ruled_out,
        spellings={name_key(name): name for name in case.answers},
        is_outdated=is_outdated,
        planned_downloads=list(earlier_plan.choices_with_form("download")),
    )


def select_needs(
    case: ConsumerCase, earlier_plan: Plan, problem: ConsumerProblem, is_bystander: bool
) -> list[Need]:
    """Return the needs to put to the solver, each with how far it is worth going for it."""
    answers = list(filter(_is_resolvable, case.answers.values()))
    if not _is_worth_resolving(case, answers, is_bystander):
        return []
    names_in_use: set[str] = set()
    for consumer_plan in earlier_plan.consumer_plans:
        names_in_use.update(consumer_plan.loads)

    needs = []
    for answer in answers:
        is_wanted = _is_wanted(answer, case)
        scope = SearchScope.ANYWHERE if is_wanted else SearchScope.ALREADY_SEARCHED
        need = problem.add_version_constraints(replace(answer.need, scope=scope))
        # What merely comes free must not take a name from another package.
        if is_wanted or need.name not in names_in_use:
            needs.append(need)
    return needs


def _shared_files_provider(case: ConsumerCase, earlier_plan: Plan) -> Provider:
    """Return a provider of what earlier consumers load. One that works is offered none of it."""
    folders = []
    if not is_working(case.answers):
        for consumer_plan in earlier_plan.consumer_plans:
            if consumer_plan.loads:
                origin = f"what {consumer_plan.title} loads"
                folders.append(SearchFolder(Path(), origin, explicit_files=consumer_plan.loads))
    return FolderProvider(Rank.SHARED, case.rules.provenance, lambda: folders)


def _previous_fix_provider(case: ConsumerCase) -> Provider:
    """Return a provider of the files that the last fix linked for a consumer."""
    folder = SearchFolder(Path(), "the last fix", explicit_files=case.previous_links)
    return FolderProvider(Rank.PREVIOUS_FIX, case.rules.provenance, lambda: [folder])


def _loaded_files_provider(case: ConsumerCase, is_bystander: bool) -> Provider:
    """Return a provider of the folders that a consumer loads from today."""
    folders = {}
    for answer in case.answers.values():
        if answer.candidate and answer.family.kind != "system":
            folder = answer.candidate.path.parent
            folders[folder] = SearchFolder(folder, answer.candidate.origin)
    if is_bystander:
        rank = Rank.LOADED_BY_OTHER_CONSUMER
    elif is_working(case.answers):
        rank = Rank.CURRENTLY_LOADED
    else:
        rank = Rank.DISK
    return FolderProvider(rank, case.rules.provenance, folders.values)


def _own_files_provider(case: ConsumerCase) -> Provider:
    """Return a provider of the libraries that a package ships, where its loader does not look."""

    def find_folders() -> Iterator[SearchFolder]:
        consumer = case.rules.consumer
        if consumer.stack or not consumer.modules:
            return
        for name, answer in case.answers.items():
            if answer.need.is_wanted and not answer.candidate:
                for file in glob_sorted(consumer.location, f"**/{name}"):
                    yield SearchFolder(file.parent, "the package's own folder")

    return FolderProvider(Rank.TARGET, case.rules.provenance, find_folders)


def _is_resolvable(answer: NeedResult) -> bool:
    """Say whether a need is one to put to the solver.

    What a toolkit's library needs is not, because that depends on the library that is chosen. Nor
    is what nothing can replace, such as the C library or a damaged file of the consumer's own.
    """
    name = answer.need.name
    is_path = Path(name).name != name
    if answer.wanted_by or answer.family.kind == "system" or is_path:
        return False
    if answer.family.kind != "general":
        return True
    return answer.depends_on_shell or bool(answer.objection) or not answer.candidate


def _is_wanted(answer: NeedResult, case: ConsumerCase) -> bool:
    """Say whether a need is worth a full search. An extra is only on request."""
    need = answer.need
    if need.is_offered and (case.takes_offers or answer.family.is_runtime):
        return True
    return need.required or need.kind != "library" or answer.family.id in case.features


def _is_worth_resolving(
    case: ConsumerCase, answers: Sequence[NeedResult], is_bystander: bool
) -> bool:
    """Say whether a consumer lacks something, or the user has shown an interest in it."""
    if not is_working(case.answers):
        return True
    if any(_is_wanted(answer, case) and not answer.is_satisfied for answer in answers):
        return True
    still_asks_for_a_link = bool(case.previous_links.keys() & case.answers.keys())
    if case.previous_links and (case.rules.consumer.stack or still_asks_for_a_link):
        return True
    return case.has_search_paths and not is_bystander
