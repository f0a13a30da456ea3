"""The check behind `fix -- CMD`: provide what the command lacked, and run it again.

Each round goes through the repair loop. It begins with a plan for all that the last run missed,
which shows what can be had. It then picks the libraries to add, and runs the command with those.
The fix stays on trial, where only the command sees it, until the command has succeeded, somebody
has stopped it as one stops a server, or it cannot be run again.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from enum import Enum, auto

from libshim.host.foreground import ForegroundRunner
from libshim.model.findings import Finding
from libshim.model.formatting import format_name_list
from libshim.model.need import Need
from libshim.model.plan import Plan
from libshim.model.progress import Progress
from libshim.needs.observed import MissedLibrary
from libshim.needs.scripts import ANY_COMMAND
from libshim.repair.feedback import Feedback, StopRepair
from libshim.repair.findings import diagnose
from libshim.repair.outcome import Outcome
from libshim.repair.state import RepairState
from libshim.repair.target_state import TargetState
from libshim.repair.watch.command import Command, CommandRun, watch_command
from libshim.repair.watch.findings import has_error_about, lacks_consent, taken_back_finding
from libshim.repair.watch.guesses import Guesses
from libshim.repair.watch.misses import (
    add_predicted_misses,
    choose_one_helper_each,
    choose_one_version_each,
    merge_misses,
    widen_scope,
)
from libshim.shims.trial import Trial

_MAX_FIXES = 20


class _Purpose(Enum):
    """What the plan in hand is for."""

    SHORTLIST = auto()  # To see which of the missed libraries can be had.
    RUN = auto()  # To run the command with.
    EXPLAIN = auto()  # To say why a library that the command blames cannot be had.
    REWRITE = auto()  # To make the successful fix again, since the target changed during the run.


class CommandCheck:
    """Turns the runs of a failing command into needs, until it succeeds."""

    def __init__(
        self,
        command: Command,
        foreground: ForegroundRunner,
        first_run: CommandRun,
        before: TargetState,
        trial: Trial,
        progress: Progress,
    ) -> None:
        self.before = before  # The target with no fix on trial.
        self.last_run = first_run  # The latest that showed something new.
        self.findings: list[Finding] = []  # For the report, if the fix is taken back.
        self.rerun_obstacle: str | None = None  # Why the last fix could not be tried.
        self._command = command
        self._foreground = foreground
        self._trial = trial
        self._progress = progress
        self._provided: list[MissedLibrary] = []  # What the last run had.
        self._guesses = Guesses()
        self._unavailable: list[MissedLibrary] = []  # Guesses that could not be provided.
        self._fix_count = 0
        # These describe the present round.
        self._purpose = _Purpose.SHORTLIST
        self._planned_needs: tuple[Need, ...] = ()
        self._blamed: list[MissedLibrary] = []  # What the last run complains of, if it is new.
        self._shortlist: list[MissedLibrary] = []
        self._added: list[MissedLibrary] = []

    def start_round(self) -> Feedback:
        """Return the needs to plan for after a failed run. Raise `StopRepair` if none is left."""
        self._blamed = self._list_untried(self.last_run.blamed)
        self._shortlist = self._blamed or self._guesses.list_untried(self._list_possible_needs())
        if not self._shortlist:
            return self._choose_libraries(available=[])
        wanted = add_predicted_misses(self._shortlist)
        return self._request_plan(_Purpose.SHORTLIST, [*self._provided, *wanted])

    def review_plan(self, plan: Plan, state: RepairState) -> Feedback | None:
        """Read a plan that was made only to be looked at. Any other goes on to be staged."""
        if self._purpose is _Purpose.EXPLAIN:
            raise StopRepair(diagnose(state.target_state, plan, state.setbacks))
        if self._purpose is not _Purpose.SHORTLIST:
            return None
        unmet: set[str] = set()
        for consumer_plan in plan.consumer_plans:
            unmet.update(consumer_plan.unmet_needs)
        unmet.update(each.need.name for each in plan.helper_plans if each.is_unmet)
        met = [miss for miss in self._shortlist if miss.name not in unmet]
        available = [miss for miss in choose_one_version_each(met) if miss.name not in unmet]
        planned_needs = self._planned_needs
        feedback = self._choose_libraries(available)
        if feedback.needs == planned_needs:  # The next plan would be this one again.
            return self.review_plan(plan, state)
        return feedback

    def run_with_fix(self, outcome: Outcome) -> Feedback | None:
        """Run the command with the fix on trial, and return None if that fix is to be kept."""
        self._fix_count += 1
        if self._purpose is _Purpose.REWRITE:
            return None
        report = outcome.report
        if lacks_consent(report) and not report.changed:
            raise StopRepair(outcome)
        if has_error_about(report, self._added):
            if self._blamed and not self._has_another_helper_to_try():
                report = replace(report, changed=False, links=(), unlinked=())
                raise StopRepair(replace(outcome, report=report))
            self._unavailable += self._added
            return self.start_round()
        if not report.changed:
            return self._give_up()
        self.rerun_obstacle = self._foreground.rerun_obstacle()
        if self.rerun_obstacle:
            return None
        return self._run_again()

    def keep_fix(self, outcome: Outcome) -> Outcome:
        """Put the fix on trial in place for everyone, and return its report."""
        report = replace(outcome.report, changed=self._trial.commit())
        return replace(outcome, report=report)

    def _choose_libraries(self, available: Sequence[MissedLibrary]) -> Feedback:
        """Decide what this round adds: all that the command blames, or else one guess."""
        if self._blamed:
            self._added = choose_one_helper_each(available)
        else:
            possible = self._list_possible_needs()
            self._added = self._guesses.choose(possible, available, bool(self._provided))
        if not (self._added or self._may_have_an_unfit_library()):
            return self._give_up()
        if self._fix_count == _MAX_FIXES:
            return self._give_up()
        if self._is_guessing and self._foreground.rerun_obstacle():
            return self._give_up()
        return self._request_plan(_Purpose.RUN, merge_misses(self._provided, self._added))

    def _run_again(self) -> Feedback | None:
        """Run the command, and begin another round if it fails."""
        provided = merge_misses(self._provided, self._added)
        added = format_name_list(miss.name for miss in self._added) or "the fix"
        self._progress.note(f"Running it again with {added}.")
        under_run = any(miss.owner == ANY_COMMAND for miss in provided)
        with self._trial.release_lock_temporarily():
            run = watch_command(
                self._command,
                self._foreground,
                self.before.request,
                self.before.target,
                under_run=under_run,
            )

        has_failed = not (run.ok or run.stop_signal)
        known = {*self.last_run.misses, *self.last_run.probed_files}
        if has_failed and self._is_guessing and known.issuperset(run.misses):
            self._guesses.record_no_progress(self._added)
            return self.start_round()
        self._guesses.record_progress()
        self._provided = provided
        self.last_run = run
        if has_failed:
            return self.start_round()
        if self._trial.is_outdated:
            return self._request_plan(_Purpose.REWRITE, provided)
        return None

    def _give_up(self) -> Feedback:
        """End the repair, after one more plan if that can say why a blamed library is lacking."""
        if not self._blamed:
            self._trial.discard()
            if self._provided and not self.last_run.blamed:
                self.findings.append(taken_back_finding(self._provided, self.before.request))
            raise StopRepair
        blamed = choose_one_version_each(self._blamed)
        return self._request_plan(_Purpose.EXPLAIN, [*self._provided, *blamed])

    def _request_plan(self, purpose: _Purpose, misses: Sequence[MissedLibrary]) -> Feedback:
        """Take back the fix on trial, and return the feedback that has these planned for.

        What a plain `fix` covers is left out, so that the receipt does not remember it.
        """
        self._trial.discard()
        covered = self._list_required_needs()
        unseen = [
            miss for miss in misses if miss.in_child or (miss.owner, miss.name) not in covered
        ]
        self._purpose = purpose
        self._planned_needs = tuple(miss.as_need() for miss in unseen)
        return Feedback(needs=self._planned_needs)

    @property
    def _is_guessing(self) -> bool:
        return bool(self._added) and not self._blamed

    def _has_another_helper_to_try(self) -> bool:
        """Say whether the command blames a program or file that is left for the next round."""
        return any(not (miss.is_library or miss in self._added) for miss in self._blamed)

    def _may_have_an_unfit_library(self) -> bool:
        """Say whether a plain fix is worth a try: a library that is there but unfit is no miss."""
        if self._fix_count or self._blamed:
            return False
        return any(cause.names for cause in self.last_run.causes)

    def _list_untried(self, misses: Iterable[MissedLibrary]) -> list[MissedLibrary]:
        """Return the misses that are new, and those that a wider scope may yet meet."""
        at_widest_scope = {miss.name for miss in self._provided if miss.owner in ("", ANY_COMMAND)}
        untried = []
        for miss in misses:
            if miss.name in at_widest_scope or miss in self._unavailable:
                continue
            if miss in self._provided and miss.is_program:  # `PATH` has no wider scope.
                continue
            if miss in self._provided and miss.is_file and miss.script:
                miss = replace(miss, owner=miss.script)  # It may look before that import.
                if miss in self._provided:
                    continue
            if miss in self._provided:
                miss = widen_scope(miss, self._provided[self._provided.index(miss)])
            untried.append(miss)
        return untried

    def _list_possible_needs(self) -> list[MissedLibrary]:
        """Return what a run that blames nothing has missed, less a toolkit's optional extras."""
        if self.last_run.blamed:
            return []
        extras = set()
        for answers in self.before.answers.values():
            for name, answer in answers.items():
                if answer.family.kind == "toolkit" and not answer.need.required:
                    extras.add(name)
        untried = self._list_untried(self.last_run.unblamed)
        return [miss for miss in untried if miss.name not in extras]

    def _list_required_needs(self) -> set[tuple[str, str]]:
        """Return the owner and name of each need that is known to be required without a run."""
        required = set()
        for consumer, answers in self.before.answers.items():
            owner = consumer if self.before.target.interpreter else ""
            required |= {(owner, name) for name, answer in answers.items() if answer.need.required}
        return required
