"""`fix -- CMD` and `check -- CMD`: run it, provide what it lacked, and run it again."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from libshim.commands.check import Outcome, check, check_state, diagnose
from libshim.commands.fix import Consent, add_remote_providers, repair
from libshim.commands.planning import RepairState, build_cases, local_providers
from libshim.commands.reproduce import fix_as_project
from libshim.commands.request import Request
from libshim.commands.run import infer_target
from libshim.commands.survey import TargetState, hold_target, read_target_state, without_trial
from libshim.commands.verdict import add_command_findings, has_error_about, lacks_consent
from libshim.commands.watch import Command, CommandRun, watch_command
from libshim.host.foreground import ForegroundRunner
from libshim.model.findings import Finding
from libshim.model.formatting import format_name_list
from libshim.model.names import library_stem
from libshim.model.plan import Rank
from libshim.model.progress import Progress
from libshim.needs.observed import MissedLibrary
from libshim.needs.scripts import ANY_COMMAND
from libshim.providers import Provider
from libshim.resolve import ConsumerCase
from libshim.shims.staging import StagedFix

_MOST_RUNS = 20
_MOST_IDLE_GUESSES = 3
_MOST_PROGRAMS = 4  # For one library. A package may give its child a new name each time.


def check_command(request: Request, command: Command) -> Outcome:
    request = infer_target(request, command.words[0])
    with command.foreground(request.host) as foreground:
        run = watch_command(command, foreground, request, request.locate())
    outcome = check(_needing(request, _one_of_each(run.blamed)))
    return add_command_findings(outcome, run, command, request)


def fix_command(
    request: Request,
    command: Command,
    *,
    offline: bool,
    dry_run: bool,
    consent: Consent | None,
    progress: Progress,
) -> Outcome:
    request = without_trial(infer_target(request, command.words[0]))
    target = request.locate()
    progress.note(f"Running `{command}`." + ("" if dry_run else " It may run several times."))
    with command.foreground(request.host) as foreground:
        run = watch_command(command, foreground, request, target)
        asked = _needing(request, _one_of_each(run.blamed))
        if run.stop_signal:
            return add_command_findings(check(asked), run, command, request)
        if run.ok or dry_run:
            outcome = fix_as_project(
                asked, offline=offline, dry_run=dry_run, consent=consent, progress=progress
            )
            return add_command_findings(outcome, run, command, request)
        target = request.locate()  # The command may have installed packages.
        with StagedFix(
            target, request.host, lambda: hold_target(request, target, progress)
        ) as trial:
            survey = read_target_state(request, target)
            rounds = _Rounds(survey, trial, command, foreground, offline, consent, progress, run)
            outcome = rounds.play()
        return add_command_findings(
            outcome,
            rounds.run,
            command,
            request,
            rerun_obstacle=rounds.rerun_obstacle,
            has_stale_output=foreground.has_stale_output(),
        )


@dataclass
class _Rounds:
    """Each fix is on trial, where only the command sees it, until the command has succeeded or
    somebody has stopped it, as one stops a server.

    A command that has succeeded has done its work, and is never run again. So each guess is tried
    alone, and those that did not help are tried together only at the end.
    """

    before: TargetState
    trial: StagedFix
    command: Command
    foreground: ForegroundRunner
    offline: bool
    consent: Consent | None
    progress: Progress
    run: CommandRun  # The latest that showed something new.
    needs: list[MissedLibrary] = field(default_factory=list)
    idle: list[list[MissedLibrary]] = field(
        default_factory=list
    )  # Guesses that took it no further.
    has_joined_idle: bool = False  # They have been tried together, with the present needs.
    failed: list[MissedLibrary] = field(default_factory=list)  # Guesses that could not be provided.
    indexes: list[Provider] = field(default_factory=list)  # Kept, so that each is read once.
    outcomes: list[Outcome] = field(default_factory=list)
    rerun_obstacle: str | None = None  # Why the last fix could not be tried.

    def play(self) -> Outcome:
        while not (self.run.ok or self.run.stop_signal):
            blamed = self._untried(self.run.blamed)
            step = self._available(blamed) if blamed else self._guess()
            # A library that is there but unfit is no miss. The survey knows of those.
            may_be_unfit = not (self.outcomes or blamed) and any(c.names for c in self.run.causes)
            if not (step or may_be_unfit) or len(self.outcomes) == _MOST_RUNS:
                return self._give_up(blamed)
            is_guess = bool(step) and not blamed
            obstacle = self.foreground.rerun_obstacle()
            if obstacle and is_guess:
                return self._give_up(blamed)
            needs = _with_step(self.needs, step)
            outcome = self._try(needs)
            if lacks_consent(outcome.report) and not outcome.report.changed:
                return outcome
            if has_error_about(outcome.report, step):
                if blamed:
                    report = replace(outcome.report, changed=False, links=(), unlinked=())
                    return replace(outcome, report=report)
                self.failed += step
                continue
            if not outcome.report.changed:
                return self._give_up(blamed)
            if obstacle:
                self.rerun_obstacle = obstacle
                return self._keep()
            run = self._run_again(needs, step)
            has_failed = not (run.ok or run.stop_signal)
            if is_guess and has_failed and {*run.misses} <= {*self.run.misses}:
                self.idle += [] if self.has_joined_idle else [step]
                continue
            self.needs = needs
            self.run = run
            self.has_joined_idle = False
        return self._keep()

    def _keep(self) -> Outcome:
        """Puts the last trial's fix in place."""
        if self.trial.is_outdated:
            self._try(self.needs)
        outcome = self.outcomes[-1]
        downloads = dict.fromkeys(d for each in self.outcomes for d in each.report.downloads)
        report = replace(outcome.report, changed=self.trial.commit(), downloads=tuple(downloads))
        return replace(outcome, report=report)

    def _untried(self, misses: Iterable[MissedLibrary]) -> list[MissedLibrary]:
        """Returns the misses that are new, and those that a wider scope may yet meet."""
        names = {miss.name for miss in self.needs if miss.owner in ("", ANY_COMMAND)}
        untried = []
        for miss in misses:
            if miss.name in names or miss in self.failed:
                continue
            if miss in self.needs:
                miss = _with_wider_scope(miss, self.needs[self.needs.index(miss)])
            untried.append(miss)
        return untried

    def _available(self, misses: Sequence[MissedLibrary]) -> list[MissedLibrary]:
        """Those that a plan can meet, and what their files would miss next."""
        wanted = [each for miss in misses for each in miss.expand_predicted()]
        if not wanted:
            return []
        _, cases, supply = self._prepare([*self.needs, *wanted])
        unmet = {name for part in supply.plan(cases).consumer_plans for name in part.unmet_needs}
        chosen = _one_of_each(miss for miss in misses if miss.name not in unmet)
        return [miss for miss in chosen if miss.name not in unmet]

    def _guess(self) -> list[MissedLibrary]:
        """Returns what to try for a command that does not say what stopped it."""
        if self.run.blamed or self.has_joined_idle:
            return []
        tried = [miss for guess in self.idle for miss in guess]
        doubtful = [miss for miss in self._untried(self.run.doubtful) if self._may_matter(miss)]
        fresh = [miss for miss in doubtful if miss not in tried]
        available = self._available(fresh) if len(self.idle) < _MOST_IDLE_GUESSES else []
        for miss in fresh:
            if miss in available:
                return [each for each in miss.expand_predicted() if each in available]
        still_missed = [guess for guess in self.idle if guess[0] in doubtful]
        if len(still_missed) < (1 if self.needs else 2):
            return []
        self.has_joined_idle = True
        return [miss for guess in still_missed for miss in guess]

    def _may_matter(self, miss: MissedLibrary) -> bool:
        """Says whether a name is more than one of the extras that a toolkit probes for."""
        for answers in self.before.answers.values():
            answer = answers.get(miss.name)
            if answer and answer.family.kind == "toolkit" and not answer.need.required:
                return False
        return True

    def _prepare(
        self, needs: Sequence[MissedLibrary]
    ) -> tuple[TargetState, list[ConsumerCase], RepairState]:
        """From the state before the first round. What a plain `fix` covers is not remembered."""
        self.trial.discard()
        required = {
            (consumer if self.before.target.interpreter else "", name)
            for consumer, answers in self.before.answers.items()
            for name, answer in answers.items()
            if answer.need.required
        }
        unseen = [m for m in needs if m.in_child or (m.owner, m.name) not in required]
        survey = read_target_state(_needing(self._request, unseen), self.before.target)
        cases = build_cases(survey)
        flags = {"offline": self.offline, "is_eager": bool(self.consent)}
        supply = add_remote_providers(
            local_providers(survey), survey, cases, self.progress, **flags
        )
        indexes = [provider for provider in supply.providers if provider.rank == Rank.DOWNLOAD]
        self.indexes = self.indexes or indexes
        others = [provider for provider in supply.providers if provider not in indexes]
        return survey, cases, replace(supply, providers=[*others, *(indexes and self.indexes)])

    @property
    def _request(self) -> Request:
        return replace(self.before.request, host=self.trial.host)

    def _try(self, needs: Sequence[MissedLibrary]) -> Outcome:
        self.outcomes.append(repair(*self._prepare(needs), self.progress, consent=self.consent))
        return self.outcomes[-1]

    def _run_again(
        self, needs: Sequence[MissedLibrary], step: Sequence[MissedLibrary]
    ) -> CommandRun:
        added = format_name_list(miss.name for miss in step) or "the fix"
        self.progress.note(f"Running it again with {added}.")
        under_run = any(miss.owner == ANY_COMMAND for miss in needs)
        with self.trial.release_lock_temporarily():
            target = self.before.target
            return watch_command(
                self.command, self.foreground, self._request, target, under_run=under_run
            )

    def _give_up(self, blamed: Sequence[MissedLibrary]) -> Outcome:
        if blamed:
            survey, cases, supply = self._prepare([*self.needs, *_one_of_each(blamed)])
            return diagnose(survey, supply.plan(cases), supply)
        outcome = check_state(self.before)
        if not self.needs or self.run.blamed:
            return outcome
        names = format_name_list(miss.name for miss in self.needs)
        message = f"It got further with {names}, but that was taken back."
        needs = tuple(miss.need_spec for miss in self.needs)
        command = replace(self._request, needs=needs).as_fix_command()
        hint = f"to keep that much, run `{command}`."
        return outcome.with_findings([Finding("missing-library", "warning", message, hint)])


def _with_wider_scope(miss: MissedLibrary, provided: MissedLibrary) -> MissedLibrary:
    """Returns the next thing to try for a library that was provided, and is still missed.

    Links go first to the child programs that were seen to lack them, then to every program that
    their owner starts, and last to the whole command, through `libshim run`.
    """
    if not provided.programs:
        return MissedLibrary(ANY_COMMAND, miss.name, predicted_misses=miss.predicted_misses)
    programs = tuple(dict.fromkeys(provided.programs + miss.programs))
    if programs != provided.programs and len(provided.programs) < _MOST_PROGRAMS:
        return replace(miss, programs=programs)
    return replace(miss, programs=())


def _with_step(
    needs: Sequence[MissedLibrary], step: Sequence[MissedLibrary]
) -> list[MissedLibrary]:
    """Returns the needs with a step's, which replace those that they give a wider scope."""
    kept = [miss for miss in needs if {miss, replace(miss, owner=ANY_COMMAND)}.isdisjoint(step)]
    return [*kept, *step]


def _one_of_each(misses: Iterable[MissedLibrary]) -> list[MissedLibrary]:
    """Versions of one library are alternatives, and a version that was named is the best."""
    first: dict[tuple[str, str], MissedLibrary] = {}
    for miss in sorted(misses, key=lambda miss: miss.name.endswith(".so")):
        stem = library_stem(miss.name)  # `libMagickWand-6.Q16` and `-6.Q16HDRI` are versions too.
        first.setdefault((miss.owner, stem if miss.linked_by else re.split(r"-\d", stem)[0]), miss)
    return list(dict.fromkeys(each for miss in first.values() for each in miss.expand_predicted()))


def _needing(request: Request, misses: Sequence[MissedLibrary]) -> Request:
    """Returns the request with the needs that a run has shown, and the children that have them."""
    programs: list[str] = []
    parents: list[str] = []
    for miss in misses:
        programs += [f"{miss.owner}:{program}" for program in miss.programs]
        if miss.in_child and not miss.programs:
            parents.append(miss.owner)
    return replace(
        request,
        observed=tuple(miss.need_spec for miss in misses),
        programs=tuple(dict.fromkeys(programs)),
        parents=tuple(dict.fromkeys(parents)),
    )
