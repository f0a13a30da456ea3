"""Prepares the receipt for a plan whose files are all on the machine, and tidies up after it."""

from dataclasses import replace
from pathlib import Path

from libshim.diagnosis.driver import needs_jit_compilation
from libshim.formats.receipt import Receipt
from libshim.host.folders import real_path
from libshim.model.options import Options
from libshim.model.plan import Candidate, Plan, Rank
from libshim.model.progress import Progress
from libshim.providers.copy_policy import CopyPolicy, find_companion_files, is_in_generation
from libshim.providers.included_files import find_included_files
from libshim.repair.changes import installed_links
from libshim.repair.driver_plans import planned_driver
from libshim.repair.state import RepairState
from libshim.repair.target_state import TargetState
from libshim.shims import registry, writer
from libshim.shims.placement import Placement
from libshim.shims.receipt_builder import ReceiptBuilder


def build_receipt(plan: Plan, state: RepairState, place: Placement) -> Receipt:
    """Return the receipt of the generation that carries out a plan.

    Files that may vanish are first copied into the store, so that it can name those copies.
    """
    target_state = state.target_state
    builder = ReceiptBuilder(
        place=place,
        loader=target_state.loader,
        consumers=target_state.scan.consumers,
        options=_options_to_remember(plan, target_state),
        store_copies=_copy_volatile_files(plan, target_state, state.mode.progress),
        jit_consumers=_find_jit_consumers(plan, target_state),
        previous_shim=target_state.shim,
    )
    return builder.build(plan)


def needs_writing(receipt: Receipt, place: Placement, target_state: TargetState) -> bool:
    """Say whether a receipt has anything to add or to take away."""
    if not receipt.sections and not place.current_generation():
        return False
    # An administrator's shim in a read-only environment may already do all that this one would.
    shim = target_state.shim
    if not shim or shim.place == place or shim.list_problems() or not shim.receipt:
        return True
    existing = set(installed_links(shim.place, shim.receipt))
    return not existing.issuperset(installed_links(place, receipt))


def register_fix(place: Placement, target_state: TargetState) -> bool:
    """Add a committed fix to the registry. Say whether it replaced one outside the target."""
    host = target_state.request.host
    shim = target_state.shim
    is_for_everyone = place.is_in_environment and not place.trial_pointer_name
    has_retired = False
    if shim and is_for_everyone and not shim.place.is_in_environment:
        writer.retire_shim(shim.place, host)
        has_retired = True
    registry.register(place, host)
    return has_retired


def _options_to_remember(plan: Plan, target_state: TargetState) -> Options:
    """Return the options for the receipt.

    A new `--need` that nothing met is left out, since it may be a slip of the hand. The needs of a
    package that is not installed stay, since it may be back in a minute.
    """
    unmet: set[str] = set()
    for consumer_plan in plan.consumer_plans:
        unmet.update(consumer_plan.unmet_needs)
        if consumer_plan.is_skipped:
            unmet.update(consumer_plan.choices)
    unmet.update(each.need.name for each in plan.helper_plans if each.is_unmet)
    saved_needs = target_state.shim.options.needs if target_state.shim else ()
    saved = {need.key: need for need in saved_needs}
    needs = []
    for need in target_state.scan.needs:
        links = plan.links_of(need.owner)
        linked_name = next((name for name in need.names if name in links), None)
        if need.key in saved:
            was_unseen = need.origin == "observed" and saved[need.key].is_evident is False
            needs.append(replace(need, is_evident=False) if was_unseen else need)
        elif linked_name and linked_name != need.name:  # The next fix asks for that one.
            needs.append(replace(need, name=linked_name, is_evident=False))
        elif linked_name or (need.required and need.name not in unmet):
            needs.append(need)
    needs += target_state.needs_of_absent_packages()
    return replace(target_state.options, needs=tuple(needs))


def _copy_volatile_files(
    plan: Plan, target_state: TargetState, progress: Progress
) -> dict[Path, Path]:
    """Put the linked files that may vanish into the store, and return each one's new place."""
    link_mode = target_state.options.link_mode
    if target_state.target.platform.system == "windows" or link_mode in ("hardlink", "copy"):
        return {}
    policy = CopyPolicy(target_state.target, target_state.request.host)
    knowledge = target_state.loader.knowledge

    def may_vanish(link: Candidate) -> bool:
        if link_mode == "symlink":
            return is_in_generation(link.file)
        return policy.needs_copy(link, knowledge.family_of(link.name))

    copies: dict[Path, Path] = {}
    for consumer_plan in plan.consumer_plans:
        by_family: dict[str, list[Candidate]] = {}
        for link in consumer_plan.links.values():
            if link.rank != Rank.RUNTIME and may_vanish(link):
                by_family.setdefault(link.family, []).append(link)
        for family, links in by_family.items():
            files = {link.file.name: link.file for link in links}
            kept = dict(files)
            if knowledge.family_of(links[0].name).kind == "general":
                kept |= {each.name: each for each in find_companion_files(links[0].file)}
            kept |= find_included_files(links[0].file, knowledge.family_of(links[0].name))
            entry = target_state.store.adopt_files(family, kept, links[0].package, progress)
            for name, file in files.items():
                copies[file] = real_path(entry.directory) / name
    return copies


def _find_jit_consumers(plan: Plan, target_state: TargetState) -> list[str]:
    """Return the consumers whose code the driver has to compile for this GPU."""
    driver = target_state.driver
    previous = target_state.shim.receipt if target_state.shim else None
    names = []
    if driver.capabilities or not previous:
        for each in target_state.scan.consumers:
            if needs_jit_compilation(planned_driver(plan.helper_plans, each, target_state), each):
                names.append(each.name)
        return names
    # A login node cannot tell, so what the last fix found stands.
    for section in previous.sections:
        if any(variable.name in driver.toolkit.jit_variables for variable in section.variables):
            names.append(section.consumer)
    return names
