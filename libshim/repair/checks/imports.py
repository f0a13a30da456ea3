"""The import test: a fix counts only if the broken package then imports, through the real hook."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from libshim.model.findings import Finding
from libshim.model.formatting import quote_for_shell
from libshim.model.need import Consumer, Need
from libshim.model.plan import Candidate, ConsumerPlan, Objection, Plan
from libshim.needs.import_plan import ImportPlan
from libshim.needs.import_record import FailedImport, ImportRecord
from libshim.repair.asking import is_fault_of_machine, save_records
from libshim.repair.feedback import Feedback, RejectedConsumer, SuspectedFiles
from libshim.repair.importer import Importer, ImportJob, index_consumers
from libshim.repair.state import RepairState
from libshim.shims.installed import Shim, describe_fix_in_effect
from libshim.shims.writer import StagedGeneration

_MAX_PLANS = 8  # For one package. An import may fail for reasons that no library has a part in.
_MAX_ROUNDS = 20  # Of imports that each get further, and show another need.


@dataclass
class _Retries:
    """One consumer's failed imports, and the files that are still to be suspected."""

    consumer: Consumer
    failures: list[FailedImport] = field(default_factory=list)
    tried_files: list[frozenset[Path]] = field(default_factory=list)  # Of each plan that failed.
    suspects: frozenset[Candidate] = frozenset()  # What the present plan does without.
    next_suspects: list[frozenset[Candidate]] = field(default_factory=list)


class ImportCheck:
    """Imports the packages that a plan fixes, and finds other plans for one that fails.

    An error seldom says which file is at fault. So it tries the plans that do without one of the
    failed plan's files, and then those that do without two.
    """

    def __init__(self, state: RepairState) -> None:
        self.records: Mapping[str, ImportRecord] = {}  # Of the imports with the plan that passed.
        self._state = state
        self._rounds = 0
        self._retries: dict[str, _Retries] = {}
        self._awaiting_plan: _Retries | None = None  # Whose suspects have just changed.

    def import_packages(self, plan: Plan, staged: StagedGeneration) -> Feedback | None:
        """Import each package that has new links, or that failed before.

        Return the further needs that they show or, if there are none, reject files of the first
        that fails.
        """
        target_state = self._state.target_state
        if not target_state.target.interpreter:
            return None
        relinked = [
            consumer.name
            for consumer in target_state.scan.consumers
            if self._should_import(consumer, plan, staged)
        ]
        jobs = self._list_jobs(relinked)
        progress = self._state.mode.progress
        with progress.task("Trying the fix"):
            records = Importer(target_state, staged.folder, staged.receipt).import_all(jobs)

        if new_needs := self._find_new_needs(records, plan):
            self._rounds += 1
            self._retries.clear()
            return Feedback(needs=(*target_state.request.discovered_needs, *new_needs))
        for job in jobs:
            failure = self._find_failure(job, records[job.name])
            if failure and job.consumer and job.name in relinked:
                progress.detail(f"`{failure.step}` did not load: {failure.error}.")
                return self._record_failure(job.consumer, failure, plan)

        self.records = records
        fix = describe_fix_in_effect(Shim(staged.place, staged.folder, staged.receipt))
        save_records(records, target_state.scan.imported, fix, target_state)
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

    def _list_jobs(self, relinked: list[str]) -> list[ImportJob]:
        """Return an import for each of these consumers, and each package that missed a library."""
        target_state = self._state.target_state
        imported = target_state.scan.imported
        names = list(relinked)
        for name, package in imported.items():
            if package.record and any(failure.misses for failure in package.record.failures):
                names.append(name)
        consumers = index_consumers(target_state)
        jobs = []
        for name in dict.fromkeys(names):
            earlier = imported[name].main_failure if name in imported else None
            if earlier and earlier.timed_out:
                continue
            import_plan = imported[name].plan if name in imported else ImportPlan()
            jobs.append(ImportJob(name, import_plan, consumers.get(name)))
        return jobs

    def _find_new_needs(self, records: Mapping[str, ImportRecord], plan: Plan) -> list[Need]:
        """Return what the imports have lacked, and no plan has yet been asked for."""
        target_state = self._state.target_state
        if self._state.pins or self._rounds == _MAX_ROUNDS:
            return []
        known = list(target_state.request.discovered_needs)
        for answers in target_state.answers.values():
            known += [answer.need for answer in answers.values()]

        new_needs = []
        for name in records.keys() & target_state.scan.imported.keys():
            imported = replace(target_state.scan.imported[name], record=records[name])
            for need in imported.list_needs(target_state.loader.knowledge):
                is_linked = need.name in plan.links_of(need.owner)
                if not (is_linked or _is_covered(need, known)):
                    new_needs.append(need)
        return sorted(new_needs, key=lambda need: need.key)

    def _find_failure(self, job: ImportJob, record: ImportRecord) -> FailedImport | None:
        """Return the failure of a required step, if the package's own links may be its cause."""
        failure = _find_required_failure(job, record)
        if not failure or failure.lacks_python_module:
            return None
        imported = self._state.target_state.scan.imported.get(job.name)
        earlier = imported.main_failure if imported else None
        if earlier and not earlier.misses and earlier.error == failure.error:
            return None  # It stops where it did before, which is not at a library.
        is_another_packages = any(miss.owner != job.name for miss in failure.blamed)
        if is_another_packages or is_fault_of_machine(job.name, failure, self._state.target_state):
            return None
        return failure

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

    def _record_failure(self, consumer: Consumer, failure: FailedImport, plan: Plan) -> Feedback:
        """Add each link of a failed plan to the suspects, and return the next that is to go."""
        consumer_plan = plan.find_consumer_plan(consumer.name)
        assert consumer_plan
        retries = self._retries.setdefault(consumer.name, _Retries(consumer))
        retries.failures.append(failure)
        retries.tried_files.append(_chosen_files(consumer_plan))

        # First those that the error names, then those that the package itself asks for.
        asked_for = self._state.target_state.answers[consumer.name]
        links = list(consumer_plan.links.values())
        links.sort(key=lambda link: (link.name not in failure.error, link.name not in asked_for))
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
        text = f"was tried, and the import failed: {last.error}"
        objections = dict.fromkeys(retries.suspects, Objection("verify-failed", text))
        return Feedback([SuspectedFiles(name, objections)])

    def _import_failed_finding(self, retries: _Retries) -> Finding:
        """Return the error for a consumer that no plan made importable."""
        consumer = retries.consumer
        first = retries.failures[0]
        count = len(retries.failures)
        tried = "the libraries that it lacks" if count == 1 else f"{count} choices of libraries"
        message = (
            f"Nothing was changed for {consumer.title}, because `{first.step}` did not load "
            f"with {tried}: {first.error}."
        )
        module = (*consumer.opened_by, *consumer.main_modules)[0]
        code = quote_for_shell(f"import {module}")
        command = self._state.target_state.request.as_fix_command()
        hint = (
            f"name other copies with `--search PATH`. If it lacks one more library, "
            f"`{command} -- python -c {code}` finds that."
        )
        return Finding("verify-failed", "error", message, hint, (consumer.name,))


def _find_required_failure(job: ImportJob, record: ImportRecord) -> FailedImport | None:
    """Return the first failure of a required step, but for a back end that refuses to start.

    Mitsuba has a compiled submodule for each. It loads, and then raises an error if there is no
    GPU, or no LLVM.
    """
    entries = job.consumer.entries if job.consumer and job.plan.top_modules else ()
    submodules = {entry.module for entry in entries} - set(job.plan.top_modules)
    failures = []
    for failure in record.failures:
        if failure.step not in submodules or _may_be_fault_of_links(failure, record):
            failures.append(failure)
    steps = [step.name for step in job.list_required_steps()]
    return replace(record, failures=tuple(failures)).find_failure(steps)


def _may_be_fault_of_links(failure: FailedImport, record: ImportRecord) -> bool:
    """Say whether an import hung, crashed or blamed a library, other than an absent extra."""
    for miss in (*failure.blamed, *record.tolerated):
        if not miss.linked_by and miss.name in failure.error:
            return False
    return failure.timed_out or failure.points_to_native_code


def _is_covered(need: Need, known: Iterable[Need]) -> bool:
    """Say whether one of the known needs has this one's owner and name, and counts as much."""
    for other in known:
        is_same = other.owner == need.owner and need.name in other.names
        if is_same and (other.is_wanted or not need.is_wanted):
            return True
    return False


def _is_worth_trying(consumer_plan: ConsumerPlan, retries: _Retries) -> bool:
    """Say whether a plan is whole and untried. Only the second may cost a download."""
    if consumer_plan.lacks_a_required_need:
        return False
    if consumer_plan.needs_a_download and len(retries.failures) > 1:
        return False
    return _chosen_files(consumer_plan) not in retries.tried_files


def _chosen_files(consumer_plan: ConsumerPlan) -> frozenset[Path]:
    return frozenset(choice.file for choice in consumer_plan.choices.values())
