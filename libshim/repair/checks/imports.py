"""The import test: a fix counts only if the broken package then imports, through the real hook."""

from dataclasses import dataclass, field
from pathlib import Path

from libshim.diagnosis.import_test import ImportResult, try_import
from libshim.model.findings import Finding
from libshim.model.formatting import quote_for_shell
from libshim.model.need import Consumer
from libshim.model.plan import Candidate, ConsumerPlan, Objection, Plan
from libshim.repair.feedback import Feedback, RejectedConsumer, SuspectedFiles
from libshim.repair.state import RepairState
from libshim.shims.hook import startup
from libshim.shims.writer import StagedGeneration
from libshim.targets.interpreter import child_variables

IMPORT_TIMEOUT_SECONDS = 300
_MAX_PLANS = 8  # For one package. An import may fail for reasons that no library has a part in.


@dataclass
class _Retries:
    """One consumer's failed imports, and the files that are still to be suspected."""

    consumer: Consumer
    failures: list[ImportResult] = field(default_factory=list)
    tried_files: list[frozenset[Path]] = field(default_factory=list)  # Of each plan that failed.
    suspects: frozenset[Candidate] = frozenset()  # What the present plan does without.
    next_suspects: list[frozenset[Candidate]] = field(default_factory=list)


class ImportCheck:
    """Imports the packages that a plan fixes, and finds other plans for one that fails.

    An error seldom says which file is at fault. So it tries the plans that do without one of the
    failed plan's files, and then those that do without two.
    """

    def __init__(self, state: RepairState) -> None:
        self._state = state
        self._retries: dict[str, _Retries] = {}
        self._awaiting_plan: _Retries | None = None  # Whose suspects have just changed.

    def import_packages(self, plan: Plan, staged: StagedGeneration) -> Feedback | None:
        """Import each package whose links are new, and reject files of the first that fails."""
        target_state = self._state.target_state
        python = target_state.target.interpreter
        if not python:
            return None
        variables = child_variables(target_state.request.host)
        hook = [startup.__file__, str(staged.folder)]
        for section in staged.receipt.sections:
            hook += section.modules

        progress = self._state.mode.progress
        for consumer in target_state.scan.consumers:
            if not self._should_import(consumer, plan, staged):
                continue
            result = try_import(consumer, python, variables, IMPORT_TIMEOUT_SECONDS, hook)
            error = result.error_message
            # A login node lacks the driver, and that is no fault of the fix.
            if error and not any(name in error for name in staged.receipt.driver):
                progress.note(f"`{result.last_step}` did not load: {error}.")
                return self._record_failure(consumer, result, plan)
            if result.missing_module_message:
                fault = result.missing_module_message
                progress.note(f"{consumer.title} has a fault of another kind: {fault}.")
        return None

    def review_retry(self, plan: Plan) -> Feedback | None:
        """Pass a plan that was made without some suspects only if it is worth an import."""
        retries = self._awaiting_plan
        if not retries:
            return None
        consumer_plan = plan.find_consumer_plan(retries.consumer.name)
        if consumer_plan and _is_worth_trying(consumer_plan, retries):
            self._awaiting_plan = None
            return None
        return self._suspect_next(retries)

    def _should_import(self, consumer: Consumer, plan: Plan, staged: StagedGeneration) -> bool:
        """Say whether a consumer has new links, and an import would show that they work."""
        target_state = self._state.target_state
        consumer_plan = plan.find_consumer_plan(consumer.name)
        if not (consumer_plan and consumer_plan.links):
            return False
        shim = target_state.shim
        if shim and shim.find_section(consumer.name) in staged.receipt.sections:
            return False
        if consumer.built_with and target_state.driver.problems:  # A login node, perhaps.
            return False
        if not consumer.stack:
            return consumer.location.exists()
        # A framework opens most libraries by name, long after its import. The load test does that.
        answers = target_state.answers[consumer.name].values()
        lacked = [answer.need for answer in answers if not answer.is_satisfied]
        stopped_its_import = any(need.required and need.origin == "linked" for need in lacked)
        return stopped_its_import and not consumer_plan.lacks_a_required_need

    def _record_failure(self, consumer: Consumer, result: ImportResult, plan: Plan) -> Feedback:
        """Add each link of a failed plan to the suspects, and return the next that is to go."""
        consumer_plan = plan.find_consumer_plan(consumer.name)
        assert consumer_plan
        retries = self._retries.setdefault(consumer.name, _Retries(consumer))
        retries.failures.append(result)
        retries.tried_files.append(_chosen_files(consumer_plan))

        # First those that the error names, then those that the package itself asks for.
        error = result.error_message or ""
        asked_for = self._state.target_state.answers[consumer.name]
        links = list(consumer_plan.links.values())
        links.sort(key=lambda link: (link.name not in error, link.name not in asked_for))
        retries.next_suspects += [retries.suspects | {link} for link in links]
        return self._suspect_next(retries)

    def _suspect_next(self, retries: _Retries) -> Feedback:
        """Rule out the next suspects, or reject the consumer if none is left to try."""
        name = retries.consumer.name
        last = retries.failures[-1]
        if not retries.next_suspects or len(retries.failures) >= _MAX_PLANS or last.timed_out:
            self._awaiting_plan = None
            finding = self._import_failed_finding(retries)
            return Feedback([SuspectedFiles(name, {}), RejectedConsumer(name, finding)])
        self._awaiting_plan = retries
        retries.suspects = retries.next_suspects.pop(0)
        text = f"was tried, and the import failed: {last.error_message}"
        objections = dict.fromkeys(retries.suspects, Objection("verify-failed", text))
        return Feedback([SuspectedFiles(name, objections)])

    def _import_failed_finding(self, retries: _Retries) -> Finding:
        """Return the error for a consumer that no plan made importable."""
        consumer = retries.consumer
        first = retries.failures[0]
        count = len(retries.failures)
        tried = "the libraries that it lacks" if count == 1 else f"{count} choices of libraries"
        message = (
            f"Nothing was changed for {consumer.title}, because `{first.last_step}` did not load "
            f"with {tried}: {first.error_message}."
        )
        module = (*consumer.opened_by, *consumer.modules)[0]
        code = quote_for_shell(f"import {module}")
        command = self._state.target_state.request.as_fix_command()
        hint = (
            f"name other copies with `--search PATH`. If it lacks one more library, "
            f"`{command} -- python -c {code}` finds that."
        )
        return Finding("verify-failed", "error", message, hint)


def _is_worth_trying(consumer_plan: ConsumerPlan, retries: _Retries) -> bool:
    """Say whether a plan is whole and untried. Only the second may cost a download."""
    if consumer_plan.lacks_a_required_need:
        return False
    if consumer_plan.needs_a_download and len(retries.failures) > 1:
        return False
    return _chosen_files(consumer_plan) not in retries.tried_files


def _chosen_files(consumer_plan: ConsumerPlan) -> frozenset[Path]:
    return frozenset(choice.file for choice in consumer_plan.choices.values())
