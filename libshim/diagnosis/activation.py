"""What to say of a fix for a conda environment's programs, which its activation delivers."""

from collections.abc import Mapping
from dataclasses import replace

from libshim.diagnosis.libraries import UnmetNeedCause
from libshim.model.formatting import quote_for_shell
from libshim.model.target import CONDA_PROGRAMS
from libshim.shims.installed import Shim


def explain_withheld_links(
    causes: Mapping[str, UnmetNeedCause], shim: Shim
) -> dict[str, UnmetNeedCause]:
    """Return the causes, with another hint for each library that is linked and not exported."""
    section = shim.find_section(CONDA_PROGRAMS)
    if not (section and shim.receipt):
        return dict(causes)
    withheld = {link.path for link in section.links} - shim.receipt.exported.keys()
    explained = dict(causes)
    for name in withheld & causes.keys():
        hint = (
            f"activation leaves out `{name}`, since other programs in the shell would load it too. "
            f"Install it with conda, or use `{_run_command(shim)}`."
        )
        explained[name] = replace(causes[name], hint=hint)
    return explained


def describe_activation(shim: Shim) -> str | None:
    """Return how conda's programs get their fix, if they have one."""
    section = shim.find_section(CONDA_PROGRAMS)
    if not (section and shim.receipt):
        return None
    if not shim.place.is_in_environment:
        return f"Start its programs with `{_run_command(shim)}`."
    if section.folder in shim.receipt.exported.values():
        return "Its programs get the fix each time that you activate the environment."
    return None


def _run_command(shim: Shim) -> str:
    return f"libshim run --target {quote_for_shell(str(shim.place.target.path))} -- PROGRAM"
