"""`fix --from LOCK`: an ordinary fix, in which only the lock's files will do for its names."""

import os
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from libshim.commands.acquire import lookup_failure
from libshim.commands.check import Outcome
from libshim.commands.fix import Consent, fix, repair
from libshim.commands.lock import platform_name
from libshim.commands.planning import RepairState, build_cases, local_providers, with_indexes
from libshim.commands.request import Request
from libshim.commands.survey import TargetState, held_survey, read_target_state
from libshim.commands.trusting import Trust
from libshim.host.trust import find_distrust_reason
from libshim.model.errors import InputError, LibshimError
from libshim.model.findings import Finding
from libshim.model.formatting import format_name_list, quote_for_shell
from libshim.model.lock import Lock, Pin
from libshim.model.plan import ConsumerPlan, Plan
from libshim.model.progress import NULL_PROGRESS, Progress
from libshim.model.target import Target
from libshim.resolve import ConsumerCase
from libshim.resolve.assessment import assess_needs
from libshim.resolve.pins import NOT_PINNED, PinnedRules
from libshim.shims.lockfile import LOCKFILE_NAME, read_lock
from libshim.targets.project import containing_project, enclosing_projects, is_in_project


def fix_as_project(
    request: Request,
    *,
    offline: bool = False,
    dry_run: bool = False,
    consent: Consent | None,
    trust: Trust | None = None,
    progress: Progress = NULL_PROGRESS,
) -> Outcome:
    """Plain `fix`. A lock that does not fit is no reason to leave the environment broken."""
    request = request.located()
    path = None
    findings = []
    if not (request.no_lock or request.forget):
        path = _projects_lock(request)
        findings = _unrelated_lock_findings(request)
    if path and (problem := find_distrust_reason(path, request.host.uid)):
        hint = f"`libshim fix --from {quote_for_shell(str(path))}` uses it anyway."
        message = f"The lock `{path}` was not used: {problem}."
        findings.append(Finding("untrusted-file", "warning", message, hint))
    elif path and (difference := _difference(read_lock(path), request.locate())):
        hint = "if this environment is now the project's own, `libshim lock` writes a new one."
        message = f"The lock `{path}` was not used: {difference}."
        findings.append(Finding("stale-lock", "warning", message, hint))
    elif path:
        outcome = reproduce(
            request, path, offline=offline, dry_run=dry_run, consent=consent, progress=progress
        )
        return outcome.with_findings(findings)
    outcome = fix(
        request, offline=offline, dry_run=dry_run, consent=consent, trust=trust, progress=progress
    )
    return outcome.with_findings(findings)


def _projects_lock(request: Request) -> Path | None:
    """Return the lock of the project that the target belongs to, if there is one.

    The folder that the target lies in comes before the project that this shell is in.
    """
    target = request.locate().path
    for folder in (containing_project(target), *enclosing_projects(request.host)):
        if os.path.exists(folder / LOCKFILE_NAME) and is_in_project(target, folder, request.host):
            return folder / LOCKFILE_NAME
    return None


def _unrelated_lock_findings(request: Request) -> list[Finding]:
    """Return a note if the lock nearest to the current folder is another project's than the
    target's. That lock is not read, so that a damaged one cannot stop the fix."""
    locks = (folder / LOCKFILE_NAME for folder in enclosing_projects(request.host))
    nearest = next(filter(os.path.exists, locks), None)
    target = request.locate().path
    if not nearest or is_in_project(target, nearest.parent, request.host):
        return []
    message = f"The lock `{nearest}` was not used: `{target}` does not belong to its project."
    command = replace(request, lock=str(nearest)).as_fix_command()
    return [Finding("stale-lock", "info", message, f"`{command}` applies it.")]


def reproduce(
    request: Request,
    path: Path,
    *,
    offline: bool = False,
    dry_run: bool = False,
    consent: Consent | None,
    progress: Progress = NULL_PROGRESS,
) -> Outcome:
    lock, request = read_lock(path), request.located()
    if difference := _difference(lock, target := request.locate()):
        raise InputError(
            "wrong-lock",
            f"the lock `{path}` does not fit `{target.path}`",
            cause=difference,
            hint=f"install those packages, or run `{request.as_fix_command()} --no-lock` and then "
            "`libshim lock`.",
        )
    holding = _Holding(lock, path, request.as_fix_command(), offline)
    request = replace(
        request,
        lock=str(path),
        features=(*lock.features, *request.features),
        needs=(*lock.needs, *request.needs),
        aliases=(*map("=".join, lock.aliases.items()), *request.aliases),
    )
    with (
        nullcontext(read_target_state(request))
        if dry_run
        else held_survey(request, progress) as survey
    ):
        cases, supply = (
            [holding.case(c, survey) for c in build_cases(survey)],
            local_providers(survey),
        )
        hint = f"run `{request.as_fix_command()}` without `--offline`."
        supply = supply.offline(hint) if offline else with_indexes(survey, supply, progress)
        supply = _AllOrNothing(**vars(replace(supply, may_update=False)))
        outcome = repair(
            survey, cases, supply, progress, dry_run=dry_run, consent=consent, review=holding.review
        )
    outcome = replace(outcome, remarks=(f"It follows the lock `{path}`.", *outcome.remarks))
    return outcome.with_findings(list(holding.extras(outcome)))


def _difference(lock: Lock, target: Target) -> str | None:
    if lock.platform != platform_name(target.platform):
        return f"it is for {lock.platform}, and this is {platform_name(target.platform)}"
    versions = {found.name: found.version for found in reversed(target.distributions)}
    differences = []
    for consumer, build in lock.consumers.items():
        if (name := build.distribution) is not None and versions.get(name) != build.version:
            here = f"{name} {versions[name]}" if name in versions else f"no `{name}`"
            differences.append(f"it is for {name} {build.version}, and here is {here}")
        elif not target.interpreter and consumer != target.path.name:
            differences.append(f"it is for `{consumer}`, and this is `{target.path.name}`")
    return "; ".join(dict.fromkeys(differences)) or None


class _AllOrNothing(RepairState):
    """An ordinary fix sets aside a package that it cannot cure, and goes on with the others."""

    def holding(self, consumers: Iterable[str], why: Finding) -> RepairState:
        raise LibshimError(why.code, "nothing was changed", cause=why.message, hint=why.hint)


@dataclass(frozen=True)
class _Holding:
    lock: Lock
    path: Path
    command: str
    is_offline: bool

    def case(self, case: ConsumerCase, survey: TargetState) -> ConsumerCase:
        """The lock's files are all wanted, and no extra that it lacks is."""
        pins = self._pins(case.rules.consumer.name)
        rules = PinnedRules(**vars(case.rules), pins=pins)
        features = {*case.features, *(rules.knowledge.family_of(name).id for name in pins)}
        answers = {
            name: answer
            for name, answer in assess_needs(rules, survey.loader).items()
            if answer.need.required or answer.status == "ok" or answer.family.id in features
        }
        return replace(case, rules=rules, answers=answers, features=features)

    def review(self, plan: Plan) -> Plan:
        """If one of the lock's files has to be downloaded, every package waits for it."""
        for part in plan.consumer_plans:
            self._require_files(part)
        chosen = (
            part.choices.get(n) for part in plan.consumer_plans for n in self._pins(part.consumer)
        )
        if not any(choice and choice.form == "download" for choice in chosen):
            return plan
        return Plan(
            tuple(msgspec.structs.replace(p, needs_a_download=True) for p in plan.consumer_plans)
        )

    def extras(self, outcome: Outcome) -> Iterator[Finding]:
        links = outcome.report.links
        names = [k.name for k in links if any(k.name not in self._pins(c) for c in k.wanted_by)]
        if names:
            message = f"This environment also needs {format_name_list(names)}, which the lock does not name."
            hint = f"`libshim lock --output {quote_for_shell(str(self.path))}` adds that."
            yield Finding("stale-lock", "info", message, hint, tuple(names))

    def _pins(self, consumer: str) -> dict[str, Pin]:
        build = self.lock.consumers.get(consumer)
        return build.files if build else {}

    def _require_files(self, part: ConsumerPlan) -> None:
        """A name that was never looked for is one that this system provides, or does not need."""
        pins = self._pins(part.consumer)
        if lacking := [
            n for n in pins if n in part.considered_candidates and n not in part.choices
        ]:
            raise self._unobtainable(min(lacking, key=lambda n: _lacks_another(part, n)), part)

    def _unobtainable(self, name: str, part: ConsumerPlan) -> LibshimError:
        pin = self._pins(part.consumer)[name]
        if failure := lookup_failure(name, part.provider_misses.get(name, ())):
            return failure
        cause = f"no file on this machine has the SHA-256 {pin.sha256}"
        if source := pin.package:
            package = source.filename or f"{source.name} {source.version}"
            why = "`--offline` rules out" if self.is_offline else "none of your mirrors offers"
            cause = f"it is from `{package}`, which {why}, and {cause}"
        return LibshimError(
            "lock-unmet",
            f"cannot get the `{name}` that `{self.path}` names",
            cause=next(iter(_refusals(part, name)), cause),
            hint=f"nothing was changed. Copy it here and add `--search PATH`, or run "
            f"`{self.command} --no-lock` to take another.",
        )


def _lacks_another(part: ConsumerPlan, name: str) -> bool:
    objections = (candidate.objection for candidate in part.considered_candidates[name])
    return any(not why or why.code == "missing-dependency" for why in objections)


def _refusals(part: ConsumerPlan, name: str) -> list[str]:
    """Why each candidate that the lock does name was of no use."""
    named = (c for c in part.considered_candidates[name] if c.objection != NOT_PINNED)
    return [f"`{c.path}` {c.objection.text if c.objection else 'cannot be used'}" for c in named]
