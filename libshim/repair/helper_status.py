"""Whether each consumer finds the programs that it starts, and what to say if it does not."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from libshim.formats.options import format_need
from libshim.model.findings import Finding, Severity
from libshim.model.need import Consumer, Need
from libshim.model.plan import HelperPlan, Plan
from libshim.needs.used_files import find_system_file
from libshim.repair.target_state import TargetState
from libshim.shims.placement import list_placements


def find_on_path(need: Need, target_state: TargetState) -> Path | None:
    """Return the machine's own program or file for a need.

    The environment's `bin` does not count, since only an activation puts that on `PATH`.
    """
    if need.is_system_file:
        return find_system_file(need, target_state.loader)
    host = target_state.request.host
    target = target_state.target
    ours = [place.root for place in list_placements(target, host)]
    if target.kind in ("venv", "conda"):
        ours.append(target.path)
    folders = []
    for folder in host.variables.get("PATH", os.defpath).split(os.pathsep):
        if not any(map(Path(folder).is_relative_to, ours)):
            folders.append(folder)
    for name in need.names:
        if found := shutil.which(name, path=os.pathsep.join(folders)):
            return Path(found)
    return None


def locate_helpers(consumer: Consumer, target_state: TargetState) -> dict[Need, Path | None]:
    """Return the program that a consumer gets for each of its helpers, or None if it gets none."""
    located = {}
    for need in consumer.helpers:
        located[need] = find_on_path(need, target_state) or _find_in_fix(
            need, consumer, target_state
        )
    return located


def missing_program_findings(
    consumer: Consumer,
    missing: list[Need],
    plan: Plan,
    fix_command: str,
    offline_hint: str | None,
) -> Iterator[Finding]:
    """Yield a finding for each program or file that a consumer does not find."""
    for need in missing:
        helper_plan = plan.find_helper_plan(consumer.name, need.name)
        severity: Severity = "error" if need.required else "warning"
        if need.is_system_file:
            sought = f"{need.serves} in `{need.name}`" if need.serves else f"`{need.name}`"
            message = f"{consumer.title} looks for {sought}, which this machine lacks."
            hint = _build_hint(helper_plan, fix_command, offline_hint)
            yield Finding("missing-data", severity, message, hint, need.names)
            continue
        verb = "starts" if need.required else "may start"
        message = f"{consumer.title} {verb} the program `{need.name}`, which is not installed."
        hint = _build_hint(helper_plan, fix_command, offline_hint)
        if not need.is_wanted:
            hint = f"if your work needs it, run `{fix_command} --need {format_need(need)}`."
        yield Finding("missing-program", severity, message, hint, need.names)


def _find_in_fix(need: Need, consumer: Consumer, target_state: TargetState) -> Path | None:
    """Return the program behind the wrapper that the import hook would offer for a need."""
    shim = target_state.shim
    section = shim.find_section(consumer.name) if shim else None
    if not (shim and section and shim.is_hook_working()):
        return None
    for helper in section.helpers:
        program = shim.place.from_recorded_path(helper.source)
        if helper.name in need.names and os.path.exists(program):
            return program
    return None


def _build_hint(plan: HelperPlan | None, fix_command: str, offline_hint: str | None) -> str:
    """Return what to do about a missing program, given what the plan has found for it."""
    if plan and plan.file:
        return f"`{fix_command}` repairs this without root."
    if not (plan and plan.misses):
        return offline_hint or f"`{fix_command}` downloads it, if a package source has it."
    reasons = ", and ".join(miss.text.rstrip(".") for miss in plan.misses)
    if any(miss.code == "download-failed" for miss in plan.misses):
        return f"{reasons}. Check the network and your package sources, and try again."
    if plan.need.is_system_file:
        return f"{reasons}. Tell the code where a copy is, or ask an administrator to install it."
    return f"{reasons}. Get it from its maker, and put its folder on `PATH`."
