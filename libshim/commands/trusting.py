"""Files that would have served, had other accounts not been able to replace them."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from libshim.commands.survey import TargetState
from libshim.model.plan import Candidate, Plan

Trust = Callable[[Sequence[Candidate]], bool]  # Sees one such file from each place.


def passed_over(plan: Plan) -> list[Candidate]:
    """For the required needs that nothing else on the machine meets."""
    by_place = {}
    for part in plan.consumer_plans:
        names = [
            name
            for name in part.considered_candidates
            if part.unmet_needs.get(name, name not in part.choices)
        ]
        for name in names if any(part.unmet_needs.values()) else ():
            if file := next((c for c in part.considered_candidates[name] if c.is_untrusted), None):
                by_place[file.search_location] = file
    return list(by_place.values())


def trusting(survey: TargetState, files: Sequence[Candidate]) -> TargetState:
    """As if `--search` had named their places, so that the answer is remembered."""
    search = (*survey.request.search, *(str(file.search_location) for file in files))
    request = replace(survey.request, search=search)
    return replace(
        survey, request=request, options=request.options().merge_with_saved(survey.options)
    )
