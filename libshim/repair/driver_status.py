"""What to say of the driver that a target gets, and of what forward compatibility can do."""

from collections.abc import Iterator
from dataclasses import replace

from libshim.diagnosis.driver import CUDA, Driver, hardware_findings
from libshim.diagnosis.driver.forward import (
    find_forward_obstacle,
    least_driver_version,
    may_forward_driver_help,
)
from libshim.loader.target_loader import Loader
from libshim.model.findings import Finding
from libshim.model.formatting import quote_for_shell
from libshim.model.forward_compatibility import DRIVER_LIBRARY
from libshim.model.need import Consumer
from libshim.model.plan import Objection, Plan
from libshim.model.versions import Version
from libshim.repair.driver_plans import planned_driver
from libshim.repair.target_state import TargetState

_PACKAGE = "NVIDIA's forward-compatibility package"


def find_driver_in_use(consumer: Consumer, target_state: TargetState, plan: Plan) -> Driver:
    """Return the driver that a consumer runs on: the node's own, if a plan found ours to fail."""
    if _list_misses(consumer, plan):
        return target_state.driver
    return target_state.driver_for(consumer)


def find_expected_driver(consumer: Consumer, target_state: TargetState, plan: Plan) -> Driver:
    """Return the driver that a fix should give a consumer, though no index may have been asked."""
    driver = planned_driver(plan.helper_plans, consumer, target_state)
    if _list_misses(consumer, plan) or not may_forward_driver_help(driver, consumer):
        return driver
    return driver.upgraded_to(consumer.built_with[CUDA])


def driver_findings(
    consumer: Consumer,
    target_state: TargetState,
    plan: Plan,
    cudnn: Version,
    offline_hint: str | None,
) -> list[Finding]:
    """Return what stops or slows a consumer on the driver and the GPUs that it would use."""
    driver = find_driver_in_use(consumer, target_state, plan)
    findings = hardware_findings(driver, consumer, target_state.target.platform, cudnn)
    if driver.own_version and not driver.sees_gpu:
        findings.append(_unproved_finding())
    if not least_driver_version(driver, consumer):
        return findings

    misses = _list_misses(consumer, plan)
    reasons = ", and ".join(miss.text.rstrip(".") for miss in misses)
    obstacle = find_forward_obstacle(target_state.driver, consumer) or reasons
    fix_command = target_state.request.as_fix_command()
    for index, finding in enumerate(findings):
        if finding.code != "driver-too-old":
            continue
        if any(miss.code == "download-failed" for miss in misses):
            message = f"{finding.message} {_PACKAGE} may help, but {reasons}."
            hint = "check the network and your conda channels, and try again."
        elif obstacle:
            message = f"{finding.message} {_PACKAGE} cannot help: {obstacle}."
            hint = finding.hint
        elif offline_hint:
            message = f"{finding.message} {_PACKAGE} may help."
            hint = f"{offline_hint} Or {finding.hint}"
        else:
            message = finding.message
            hint = (
                f"`{fix_command}` tries {_PACKAGE}, which runs a newer CUDA on a data-centre GPU "
                f"without root. Or {finding.hint}"
            )
        findings[index] = replace(finding, message=message, hint=hint)
    return findings


def unreachable_driver_findings(loader: Loader) -> Iterator[Finding]:
    """Yield a warning if the machine has the driver, and the target's own loader does not find it.

    It is no error, since a library that opens the driver may have a RUNPATH that leads there.
    """
    found = loader.for_system_programs().find_system_library(DRIVER_LIBRARY)
    if not found or loader.new_process().find(DRIVER_LIBRARY):
        return
    path = found.place.path
    message = f"The NVIDIA driver is `{path}`, where this target's own loader does not look."
    hint = (
        "use your site's way to expose the driver, such as a module. Failing that, run "
        f"`export LD_PRELOAD={quote_for_shell(str(path))}` on the GPU's node."
    )
    yield Finding("driver-not-visible", "warning", message, hint, (DRIVER_LIBRARY,))


def _list_misses(consumer: Consumer, plan: Plan) -> tuple[Objection, ...]:
    driver_plan = plan.find_helper_plan(consumer.name, DRIVER_LIBRARY)
    return driver_plan.misses if driver_plan else ()


def _unproved_finding() -> Finding:
    """Return the note that no GPU was at hand to try the package on."""
    return Finding(
        "not-checked",
        "info",
        f"No GPU here can show that {_PACKAGE} works. It refuses GeForce cards, among others.",
        "to try it, run `libshim fix` in a job that has a GPU, without `--driver`.",
    )
