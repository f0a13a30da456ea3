"""Checks that a plan has every file that a lock or a bundle pins."""

from libshim.model.plan import Plan
from libshim.repair.state import RepairState


def require_pinned_files(plan: Plan, state: RepairState) -> None:
    """Raise `LibshimError` if a pinned file cannot be had. No other plan could do better.

    A name that was never looked for is one that this system provides, or does not need.
    """
    if not state.pins:
        return
    for consumer_plan in plan.consumer_plans:
        unmet = consumer_plan.considered_candidates.keys() - consumer_plan.choices.keys()
        lacking = [
            name for name in state.pins.for_consumer(consumer_plan.consumer) if name in unmet
        ]
        if lacking:
            raise state.pins.explain_unmet(consumer_plan, lacking)
