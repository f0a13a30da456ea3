"""Finds out whether a library that a package seems only to probe for stops its import."""

import re

from libshim.diagnosis.import_test import try_import
from libshim.model.names import library_stem
from libshim.model.need import Consumer, Need
from libshim.repair.checks.imports import IMPORT_TIMEOUT_SECONDS
from libshim.repair.feedback import Feedback
from libshim.repair.target_state import TargetState
from libshim.resolve.assessment import is_working


def confirm_optional_needs(target_state: TargetState) -> Feedback | None:
    """Import each package that lacks only optional libraries, and require those its error names."""
    confirmed = []
    for consumer in target_state.scan.consumers:
        if consumer.may_fail:
            confirmed += _find_needs_named_in_error(consumer, target_state)
    if not confirmed:
        return None
    return Feedback(needs=(*target_state.request.discovered_needs, *confirmed))


def _find_needs_named_in_error(consumer: Consumer, target_state: TargetState) -> list[Need]:
    """Import a package, and return a need for each missing library that its error names."""
    python = target_state.target.interpreter
    answers = target_state.answers[consumer.name]
    missing = [name for name, answer in answers.items() if not answer.candidate]
    if not (python and python.runs_here and missing and is_working(answers)):
        return []
    variables = target_state.request.host.variables
    result = try_import(consumer, python, variables, IMPORT_TIMEOUT_SECONDS)
    if not result.error_message:
        return []

    # Not the traceback's indented lines, which quote source that merely mentions a name.
    lines = result.output.decode(errors="replace").splitlines()
    error = "\n".join(line for line in lines if not line.startswith("  "))
    needs = []
    for name in missing:
        word = re.escape(library_stem(name).removeprefix("lib"))
        if re.search(rf"\b(lib)?{word}\b", error):
            needs.append(Need(name, origin="named", owner=consumer.name))
    return needs
