"""Carries out a plan whose files are all on the machine."""

from functools import partial

import msgspec

from libshim.commands.acquire import rescue
from libshim.commands.changes import installed_links
from libshim.commands.proof import prove
from libshim.commands.survey import TargetState
from libshim.diagnosis.driver import needs_jit_compilation
from libshim.model.options import Options
from libshim.model.plan import Plan
from libshim.model.progress import Progress
from libshim.needs.named import split_need
from libshim.shims import registry, writer
from libshim.shims.placement import Placement
from libshim.shims.receipt import Receipt
from libshim.shims.receipt_builder import ReceiptBuilder


def apply(
    plan: Plan, survey: TargetState, place: Placement, progress: Progress
) -> tuple[Receipt, bool]:
    """Says whether anything changed. Raises `LoadFailure` or `Disproved`, and then nothing has."""
    drafter = ReceiptBuilder(
        place=place,
        loader=survey.loader,
        consumers=survey.census.consumers,
        options=_worth_remembering(plan, survey),
        store_copies=rescue(plan, survey, progress),
        jit_consumers=_compiling(survey),
        previous_shim=survey.shim,
    )
    receipt, host = drafter.build(plan), survey.request.host
    if not (receipt.sections or place.current_generation()) or _is_served(receipt, place, survey):
        return receipt, False
    # On trial, the user's own command is the proof, and may still be on its way to success.
    proof = (
        (lambda _: None)
        if place.trial_pointer_name
        else partial(prove, plan, receipt, survey, progress)
    )
    changed = writer.install_shim(place, receipt, host, proof)
    if (
        survey.shim
        and place.is_in_environment
        and not (survey.shim.place.is_in_environment or place.trial_pointer_name)
    ):
        writer.retire_shim(survey.shim.place, host)
        changed = True
    registry.register(place, host)
    return receipt, changed


def _worth_remembering(plan: Plan, survey: TargetState) -> Options:
    """Returns the options for the receipt.

    A new `--need` that nothing met is left out, since it may be a slip of the hand. The needs of a
    package that is not installed stay, since it may be back in a minute.
    """
    unmet = {name for part in plan.consumer_plans for name in part.unmet_needs}
    unmet |= {name for part in plan.consumer_plans if part.is_skipped for name in part.choices}
    saved = survey.shim.options if survey.shim else Options()
    needs = [n for n in survey.census.needs if n in saved.needs or split_need(n)[1] not in unmet]
    waiting = survey.needs_of_absent_packages()
    evident = [need for need in waiting if need in (saved.evident or ())]
    return msgspec.structs.replace(
        survey.options, needs=(*needs, *waiting), evident=(*survey.census.evident_needs, *evident)
    )


def _compiling(survey: TargetState) -> list[str]:
    driver, previous = survey.driver, survey.shim.receipt if survey.shim else None
    if driver.capabilities or not previous:
        return [c.name for c in survey.census.consumers if needs_jit_compilation(driver, c)]
    # A login node cannot tell, so what the last fix found stands.
    return [
        section.consumer
        for section in previous.sections
        if any(variable.name in driver.toolkit.jit_variables for variable in section.variables)
    ]


def _is_served(receipt: Receipt, place: Placement, survey: TargetState) -> bool:
    """An administrator's shim in a read-only environment may already do all that this one would."""
    shim = survey.shim
    if not shim or shim.place == place or shim.list_problems() or not shim.receipt:
        return False
    theirs = set(installed_links(shim.place, shim.receipt))
    return theirs.issuperset(installed_links(place, receipt))
