"""Plans a target's consumers one after another, so that each can share with those before it."""

from collections.abc import Sequence

from libshim.model.plan import ConsumerPlan, Plan, Rank
from libshim.providers import Provider
from libshim.providers.folder import FolderProvider, SearchFolder
from libshim.resolve.assessment import is_working
from libshim.resolve.bundled import BundledLibraryClash, find_bundled_clashes
from libshim.resolve.case import ConsumerCase
from libshim.resolve.consumer_plan import build_consumer_plan
from libshim.resolve.consumer_problem import UpdateFilter
from libshim.resolve.problem_setup import create_problem, select_needs


def resolve(
    cases: Sequence[ConsumerCase], providers: Sequence[Provider], is_outdated: UpdateFilter
) -> Plan:
    """Return a plan for every consumer. Each may share the files of those before it."""
    plan = Plan(())
    for case in sorted(cases, key=_priority_key, reverse=True):
        # A bystander works as it is, so the fix is for another consumer.
        is_bystander = len(cases) > 1 and _is_working_without_fix(case)
        consumer_plan = _resolve_consumer(case, plan, providers, is_outdated, is_bystander)
        plan = Plan((*plan.consumer_plans, consumer_plan))
    return plan


def _priority_key(case: ConsumerCase) -> tuple[object, ...]:
    """Return a key that is largest for the consumer to plan first.

    Consumers that work come first, then the most demanding, so that the others can share with them.
    """
    consumer = case.rules.consumer
    families = case.rules.knowledge.families
    minimums = []
    for family_id, minimum in consumer.minimums.items():
        if minimum and families[family_id].separate:
            minimums.append(minimum)
    return is_working(case.answers), minimums, sorted(consumer.built_with.values())


def _is_working_without_fix(case: ConsumerCase) -> bool:
    """Say whether a consumer lacks nothing, and the last fix linked no library for it."""
    families = map(case.rules.knowledge.family_of, case.previous_links)
    was_fixed = any(family.need_kind == "library" for family in families)
    return is_working(case.answers) and not was_fixed


def _resolve_consumer(
    case: ConsumerCase,
    earlier_plan: Plan,
    providers: Sequence[Provider],
    is_outdated: UpdateFilter,
    is_bystander: bool,
) -> ConsumerPlan:
    """Return the plan for one consumer, given the plan for those before it.

    If its links would break a package that bundles the same library, a second plan is made with
    that package's copy. The second wins if it meets the same needs, and has fewer clashes.
    """

    def plan_with(offered: Sequence[Provider]) -> ConsumerPlan:
        problem = create_problem(case, earlier_plan, offered, is_outdated, is_bystander)
        needs = select_needs(case, earlier_plan, problem, is_bystander)
        return build_consumer_plan(case, needs, problem)

    first_plan = plan_with(providers)
    clashes = _find_clashes(first_plan, case)
    if not clashes:
        return first_plan
    second_plan = plan_with([_bundled_copy_provider(clashes, case), *providers])
    meets_the_same_needs = second_plan.unmet_needs.keys() <= first_plan.unmet_needs.keys()
    if meets_the_same_needs and len(_find_clashes(second_plan, case)) < len(clashes):
        return second_plan
    return first_plan


def _find_clashes(consumer_plan: ConsumerPlan, case: ConsumerCase) -> list[BundledLibraryClash]:
    files = {name: link.file for name, link in consumer_plan.links.items()}
    return find_bundled_clashes(files, case.rules.consumer, case.rules.loader)


def _bundled_copy_provider(clashes: Sequence[BundledLibraryClash], case: ConsumerCase) -> Provider:
    """Return a provider that offers other packages' own copies first, since one may suit both."""
    folders = []
    for clash in clashes:
        origin = f"what {clash.distribution.name} loads"
        folders.append(SearchFolder(clash.bundled_copy.parent, origin))
    return FolderProvider(Rank.LOADED_BY_OTHER_CONSUMER, case.rules.provenance, lambda: folders)
