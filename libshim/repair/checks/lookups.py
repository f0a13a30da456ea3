"""Catches a need that is unmet only because an index could not be read."""

from collections.abc import Collection

from libshim.model.errors import LibshimError
from libshim.model.findings import Finding
from libshim.model.plan import ConsumerPlan, Plan
from libshim.repair.feedback import Feedback, RejectedConsumer
from libshim.repair.state import RepairState


def check_index_lookups(plan: Plan, state: RepairState) -> Feedback | None:
    """Reject a consumer with a required need that an index might have met, had it answered."""
    for consumer_plan in plan.consumer_plans:
        is_rejected = consumer_plan.consumer in state.setbacks.skipped
        if is_rejected or not consumer_plan.lacks_a_required_need:
            continue
        for name in consumer_plan.provider_misses:
            error = find_lookup_error(consumer_plan, name)
            if error and consumer_plan.is_held_up_by(name):
                return Feedback([reject_after_download_error(consumer_plan, error, plan, state)])
    return None


def find_lookup_error(consumer_plan: ConsumerPlan, name: str) -> LibshimError | None:
    """Return an error that names each index which failed when it was asked for a name."""
    misses = consumer_plan.provider_misses.get(name, ())
    causes = [miss.text for miss in misses if miss.code == "download-failed"]
    if not causes:
        return None
    return LibshimError(
        "download-failed",
        f"could not look up `{name}`",
        cause="; ".join(causes),
        hint="check the network and your package sources, and try again. Or copy it to this "
        "machine, and run `libshim fix --search PATH`.",
    )


def reject_after_download_error(
    consumer_plan: ConsumerPlan,
    error: LibshimError,
    plan: Plan,
    state: RepairState,
    also_failed: Collection[str] = (),
) -> RejectedConsumer:
    """Return the rejection of a consumer, or raise the error if there is no other to go on for."""
    if not state.can_go_on_without([consumer_plan.consumer, *also_failed], plan):
        raise error
    message = f"Nothing was changed for {consumer_plan.title}: {error}."
    finding = Finding("download-failed", "error", message, error.hint)
    return RejectedConsumer(consumer_plan.consumer, finding)
