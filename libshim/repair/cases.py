"""Turns a target's state into the resolver's input: one case for each consumer."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from libshim.diagnosis.driver import CUDA, Driver, hardware_findings
from libshim.model.need import Consumer, Need
from libshim.model.pins import Pin
from libshim.model.plan import HelperPlan
from libshim.needs.named import is_forgotten
from libshim.repair.driver_plans import planned_driver
from libshim.repair.pins import PinSet
from libshim.repair.target_state import TargetState
from libshim.resolve import ConsumerCase
from libshim.resolve.assessment import assess_needs, is_unfixable
from libshim.resolve.retention import EarlierFix
from libshim.shims.installed import Shim


def build_cases(
    target_state: TargetState, pins: PinSet | None, *, is_thorough: bool
) -> list[ConsumerCase]:
    """Return a case for each consumer, as it would stand with no shim.

    A case that is not thorough only has to say what could be done, and to be quick.
    """
    shim = target_state.shim
    linked_files = shim.linked_files() if shim else {}
    cases = []
    for consumer in target_state.scan.consumers:
        if consumer.cpu_only:
            continue
        previous_links = {}
        for name, file in linked_files.get(consumer.name, {}).items():
            if not is_forgotten(Need(name, owner=consumer.name), target_state.request.forget):
                previous_links[name] = file
        driver = target_state.driver_for(consumer)
        case = ConsumerCase(
            rules=replace(target_state.rules(consumer), is_thorough=is_thorough),
            answers=target_state.answers[consumer.name],
            previous_links=previous_links,
            earlier_fix=_describe_earlier_fix(shim, consumer, previous_links),
            features=target_state.options.features,
            has_search_paths=bool(target_state.request.search),
            may_download=not has_blocking_fault(target_state, consumer, driver),
        )
        if pins:
            case = _pin_case(case, pins.for_consumer(consumer.name))
        elif shim:
            case = replace(case, answers=assess_needs(case.rules, target_state.loader))
        cases.append(case)
    return cases


def on_planned_driver(
    case: ConsumerCase, driver_plans: Sequence[HelperPlan], target_state: TargetState
) -> ConsumerCase:
    """Return a case whose limits are those of the driver that these plans give its consumer."""
    consumer = case.rules.consumer
    driver = planned_driver(driver_plans, consumer, target_state)
    rules = replace(case.rules, limits=target_state.limits_on(driver))
    may_download = not has_blocking_fault(target_state, consumer, driver)
    return replace(case, rules=rules, may_download=may_download)


def has_blocking_fault(target_state: TargetState, consumer: Consumer, driver: Driver) -> bool:
    """Say whether the driver, the GPU, glibc or its own damage defeats any download for it."""
    if CUDA in consumer.built_with:
        hardware = hardware_findings(driver, consumer, target_state.target.platform, ())
        if any(finding.severity == "error" for finding in (*driver.problems, *hardware)):
            return True
    answers = target_state.answers[consumer.name].values()
    return any(is_unfixable(answer, consumer) for answer in answers)


def _pin_case(case: ConsumerCase, pins: Mapping[str, Pin]) -> ConsumerCase:
    """Return a case in which every pinned file is wanted, and no extra that the pins lack."""
    rules = replace(case.rules, pins=pins)
    pinned_families = {rules.knowledge.family_of(name).id for name in pins}
    features = {*case.features, *pinned_families}
    answers = {}
    for name, answer in assess_needs(rules, rules.loader).items():
        is_at_hand = answer.status == "ok" or answer.family.is_runtime  # No lock names those.
        if answer.need.required or is_at_hand or answer.family.id in features:
            answers[name] = answer
    return replace(case, rules=rules, answers=answers, features=features)


def _describe_earlier_fix(
    shim: Shim | None, consumer: Consumer, files: Mapping[str, Path]
) -> EarlierFix:
    """Return what the last fix on this kind of machine did for a consumer."""
    if not shim or shim.is_from_other_machine:
        return EarlierFix()
    section = shim.find_section(consumer.name)
    if not section:
        return EarlierFix()
    dependencies = {group.id for group in section.groups if group.is_dependency}
    requested = {Path(link.path).name for link in section.links if link.group not in dependencies}
    return EarlierFix(files, frozenset(requested & files.keys()), shim.is_same_build(section))
