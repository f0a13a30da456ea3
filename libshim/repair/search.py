"""Widens the search, from this machine to the indexes, as far as a plan shows to be needed."""

from libshim.model.plan import Candidate, Plan
from libshim.repair.consent import must_download, refuse_optional_downloads
from libshim.repair.feedback import Feedback
from libshim.repair.state import RepairState, SearchStage


def widen_search(plan: Plan, state: RepairState) -> Feedback | None:
    """Move the search on to its next stage, or return None if the plan was made in the last.

    Before downloads are allowed, the user is asked about files that were found but not trusted.
    If nothing calls for a package index, the search ends early and optional downloads are dropped.
    """
    if state.search_stage is SearchStage.LOCAL:
        untrusted = _find_untrusted_files(plan)
        if untrusted and state.mode.trust and state.mode.trust(untrusted):
            state.add_search_paths([file.search_location for file in untrusted])
        state.allow_downloads()
        return Feedback()
    if state.search_stage is SearchStage.EXPECTED:
        if not _needs_an_index(plan, state):
            return refuse_optional_downloads(state)
        state.search_stage = SearchStage.INDEXES
        return Feedback()
    return None


def _find_untrusted_files(plan: Plan) -> list[Candidate]:
    """Return one file from each place that would have served, could no other account replace it."""
    by_location = {}
    for consumer_plan in plan.consumer_plans:
        if not consumer_plan.lacks_a_required_need:
            continue
        for name, candidates in consumer_plan.considered_candidates.items():
            untrusted = [candidate for candidate in candidates if candidate.is_untrusted]
            if untrusted and consumer_plan.is_held_up_by(name):
                by_location[untrusted[0].search_location] = untrusted[0]
    return list(by_location.values())


def _needs_an_index(plan: Plan, state: RepairState) -> bool:
    """Say whether the machine cannot do without a download.

    The manifests say which toolkits can be had. Only an index can tell for any other library.
    """
    knowledge = state.target_state.loader.knowledge
    for consumer_plan in plan.consumer_plans:
        for name, is_required in consumer_plan.unmet_needs.items():
            if is_required and knowledge.family_of(name).kind == "general":
                return True
    if any(each.is_unmet and each.need.required for each in plan.helper_plans):
        return True
    return must_download(plan, state)
