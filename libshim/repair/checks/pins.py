"""Checks that a plan has every file that a lock or a bundle pins."""

from libshim.model.package import Package
from libshim.model.pins import LockedPackage
from libshim.model.plan import Plan
from libshim.repair.pins import PinnedPackageReplaced
from libshim.repair.state import RepairState


def require_pinned_files(plan: Plan, state: RepairState) -> None:
    """Raise `LibshimError` if a pinned file cannot be had. No other plan could do better.

    A name that was never looked for is one that this system provides, or does not need.
    """
    if not state.pins:
        return
    for consumer_plan in plan.consumer_plans:
        unmet = consumer_plan.considered_candidates.keys() - consumer_plan.choices.keys()
        pins = state.pins.for_consumer(consumer_plan.consumer)
        lacking = [name for name in pins if name in unmet]
        if not lacking:
            continue
        error = state.pins.explain_unmet(consumer_plan, lacking)
        for locked in (pins[name].package for name in lacking):
            if locked and _is_replaced(locked, state):
                raise PinnedPackageReplaced(error, locked)
        raise error


def _is_replaced(locked: LockedPackage, state: RepairState) -> bool:
    package = Package(locked.kind, locked.name, locked.version)
    return any(provider.has_replacement_for(package) for provider in state.providers)
