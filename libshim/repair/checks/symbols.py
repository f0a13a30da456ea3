"""Checks on paper that a plan's links define the symbols that are asked of them."""

from libshim.model.plan import Plan
from libshim.repair.feedback import Feedback, MismatchedFiles
from libshim.repair.state import RepairState
from libshim.resolve.assessment import check_links_together


def check_symbols(plan: Plan, state: RepairState) -> Feedback | None:
    """Reject each link that would lack a symbol once all of its consumer's links are loaded."""
    rejections = []
    for case in state.cases:
        consumer = case.rules.consumer.name
        objections = check_links_together(plan.links_of(consumer), case.rules)
        if objections:
            rejections.append(MismatchedFiles(consumer, objections))
    return Feedback(rejections) if rejections else None
