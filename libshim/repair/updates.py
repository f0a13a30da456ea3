"""Warns of the updates that a fix goes without."""

from libshim.model.findings import Finding
from libshim.model.formatting import format_name_list
from libshim.model.plan import Plan
from libshim.repair.state import RepairState


def waiting_update_findings(plan: Plan, state: RepairState) -> list[Finding]:
    """Return a warning if a fix keeps replaced packages only because nobody could be asked."""
    if state.mode.consent or state.mode.offline or state.pins:
        return []
    packages = filter(None, (choice.package for choice in plan.choices_with_form("file")))
    outdated = sorted({str(package) for package in packages if state.is_outdated(package)})
    if not outdated:
        return []
    message = f"The distribution has updated {format_name_list(outdated)}, perhaps for security."
    hint = f"`{state.target_state.request.as_fix_command()} --yes` downloads the update."
    return [Finding("stale-shim", "warning", message, hint)]
