"""A fix counts only if the package that failed then loads, through the real hook."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from libshim.commands.planning import RepairState
from libshim.commands.survey import TargetState, read_target_state
from libshim.diagnosis.import_test import ImportResult, try_import
from libshim.model.findings import Finding
from libshim.model.formatting import quote_for_shell
from libshim.model.names import library_stem
from libshim.model.need import Consumer
from libshim.model.plan import Candidate, ConsumerPlan, Objection, Plan
from libshim.model.progress import Progress
from libshim.resolve import ConsumerCase
from libshim.resolve.assessment import is_working
from libshim.shims.hook import startup
from libshim.shims.receipt import Receipt
from libshim.targets.interpreter import child_variables

_SECONDS = 300
_MOST_PLANS = 8  # For one package. An import may fail for reasons that no library has a part in.


@dataclass
class Disproved(Exception):
    consumer: Consumer
    attempt: ImportResult


def prove(
    plan: Plan, receipt: Receipt, survey: TargetState, progress: Progress, generation: Path
) -> None:
    """Raises `Disproved`. The generation is written, and not yet in use."""
    if not (python := survey.target.interpreter):
        return
    variables = child_variables(survey.request.host)
    modules = [module for section in receipt.sections for module in section.modules]
    hook = (startup.__file__, str(generation), *modules)
    sections = {section.consumer: section for section in receipt.sections}
    for consumer in survey.census.consumers:
        part, before = (
            plan.find_consumer_plan(consumer.name),
            survey.shim and survey.shim.find_section(consumer.name),
        )
        is_new = sections.get(consumer.name) != before
        if not (part and part.links and is_new and _can_prove(consumer, part, survey)):
            continue
        attempt = try_import(consumer, python, variables, _SECONDS, hook)
        if attempt.error_message and not any(
            name in attempt.error_message for name in receipt.driver
        ):
            raise Disproved(consumer, attempt)
        if attempt.missing_module_message:
            progress.note(
                f"{consumer.title} has a fault of another kind: {attempt.missing_module_message}."
            )


def _can_prove(consumer: Consumer, part: ConsumerPlan, survey: TargetState) -> bool:
    """A framework opens most libraries by name, long after its import. The load test does that."""
    if consumer.built_with and survey.driver.problems:  # A login node, perhaps.
        return False
    if not consumer.stack:
        return consumer.location.exists()
    needs = (a.need for a in survey.answers[consumer.name].values() if not a.is_satisfied)
    failed = any(need.required and need.known_as == "linked" for need in needs)
    return failed and not any(part.unmet_needs.values())


class Retrial:
    """After a plan is disproved, tries the plans that do without one of its files, then two.
    Only the second plan may cost a download."""

    def __init__(self, cases: Sequence[ConsumerCase], survey: TargetState) -> None:
        self._cases, self._survey = cases, survey
        self._doubts: dict[str, list[frozenset[Candidate]]] = {}
        self._failures: dict[str, list[tuple[frozenset[Path], Disproved]]] = {}

    def after(self, failure: Disproved, plan: Plan, supply: RepairState) -> RepairState:
        name, complaint = failure.consumer.name, failure.attempt.error_message or ""
        doubts, failures = self._doubts.setdefault(name, []), self._failures.setdefault(name, [])
        links, asked = plan.links_of(name).values(), self._survey.answers[name]
        failures.append((_files(plan, name), failure))
        # First those that the complaint names, then those that the package itself asks for.
        suspects = sorted(links, key=lambda c: (c.name not in complaint, c.name not in asked))
        doubts += (frozenset([*supply.refuted.get(name, ()), suspect]) for suspect in suspects)
        objection = Objection("verify-failed", f"was tried, and the import failed: {complaint}")
        while doubts and len(failures) < _MOST_PLANS and not failure.attempt.timed_out:
            refuted = {**supply.refuted, name: dict.fromkeys(doubts.pop(0), objection)}
            other = replace(supply, refuted=refuted).plan(self._cases)
            part = other.find_consumer_plan(name)
            if (
                not part
                or any(part.unmet_needs.values())
                or (part.needs_a_download and failures[1:])
            ):
                continue
            if all(files != _files(other, name) for files, _ in failures):
                return replace(supply, refuted=refuted)
        supply = replace(supply, refuted={**supply.refuted, name: {}})
        return supply.holding([name], self._finding(failures[0][1], len(failures)))

    def _finding(self, failure: Disproved, plans: int) -> Finding:
        consumer, attempt = failure.consumer, failure.attempt
        tried = "the libraries that it lacks" if plans == 1 else f"{plans} choices of libraries"
        message = (
            f"Nothing was changed for {consumer.title}, because `{attempt.last_step}` did not load "
            f"with {tried}: {attempt.error_message}."
        )
        code = quote_for_shell(f"import {(*consumer.opened_by, *consumer.modules)[0]}")
        command = self._survey.request.as_fix_command()
        hint = (
            f"name other copies with `--search PATH`. If it lacks one more library, "
            f"`{command} -- python -c {code}` finds that."
        )
        return Finding("verify-failed", "error", message, hint)


def _files(plan: Plan, consumer: str) -> frozenset[Path]:
    part = plan.find_consumer_plan(consumer)
    return frozenset(choice.file for choice in part.choices.values()) if part else frozenset()


def confirm_optional_needs(survey: TargetState) -> TargetState:
    """A name that looks like a probe may stop the import after all. Then its error says so."""
    needs = tuple(_stopping(survey))
    request = replace(survey.request, needs=(*survey.request.needs, *needs))
    return (
        replace(read_target_state(request, survey.target), request=survey.request)
        if needs
        else survey
    )


def _stopping(survey: TargetState) -> Iterator[str]:
    python, host = survey.target.interpreter, survey.request.host
    for consumer in (consumer for consumer in survey.census.consumers if consumer.may_fail):
        answers = survey.answers[consumer.name]
        names = [name for name, answer in answers.items() if not answer.candidate]
        if not (python and python.runs_here and names and is_working(answers)):
            continue
        attempt = try_import(consumer, python, host.variables, _SECONDS)
        output = attempt.output.decode(errors="replace") if attempt.error_message else ""
        # Not the traceback's own lines, which quote source that merely mentions it.
        said = "\n".join(line for line in output.splitlines() if not line.startswith("  "))
        for name in names:
            if re.search(rf"\b(lib)?{re.escape(library_stem(name).removeprefix('lib'))}\b", said):
                yield f"{consumer.name}:{name}"
