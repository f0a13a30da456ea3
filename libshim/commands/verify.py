"""`verify`: imports packages in child processes, and has each framework compute on the GPU."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from libshim.diagnosis.verify import Verification, verify_consumer
from libshim.model.errors import InputError
from libshim.model.findings import Finding
from libshim.model.need import Consumer
from libshim.model.progress import Progress
from libshim.repair.engine import check_target
from libshim.repair.outcome import Outcome
from libshim.repair.request import Request
from libshim.repair.target_state import TargetState, read_target_state
from libshim.resolve.assessment import is_working


@dataclass(frozen=True)
class VerifiedConsumer:
    consumer: Consumer
    result: Verification


def verify(
    request: Request, progress: Progress, *, timeout: float, packages: Sequence[str] = ()
) -> tuple[Outcome, list[VerifiedConsumer]]:
    target_state = read_target_state(request)
    consumers = (
        _named_consumers(packages, target_state) if packages else _default_consumers(target_state)
    )
    outcome, results = check_target(target_state), []
    for consumer in consumers:

        def announce(stage: str, title: str = consumer.title) -> None:
            progress.note(f"{title}: {stage}")

        result = verify_consumer(
            consumer,
            target_state.target,
            request.host,
            request.knowledge,
            timeout=timeout,
            on_start=announce,
        )
        results.append(VerifiedConsumer(consumer, result))
    findings = [finding for item in results for finding in _new_findings(item, outcome)]
    return outcome.with_findings(findings), results


def _new_findings(item: VerifiedConsumer, outcome: Outcome) -> Iterator[Finding]:
    """What the machine shows is surer than what a log suggests, and its hint is the next step."""
    by_consumer = {diagnosis.consumer.name: diagnosis.findings for diagnosis in outcome.diagnoses}
    own = by_consumer.pop(item.consumer.name, ())
    others = set().union(*by_consumer.values()).difference(own)
    known = [finding for finding in outcome.report.findings if finding not in others]
    # An error about the driver explains a framework's failure, and no other package's.
    errors = [f for f in known if f.severity == "error" and (item.consumer.stack or f in own)]
    codes, names = {f.code for f in known}, {name for f in errors for name in f.names}
    for finding in item.result.findings:
        if finding.code == "verify-failed":
            is_explained = errors and finding.severity == "error"
            yield replace(finding, hint=errors[0].hint) if is_explained else finding
        elif finding.code not in codes and names.isdisjoint(finding.names):
            yield finding


def _default_consumers(target_state: TargetState) -> list[Consumer]:
    """The frameworks, and what lacks a library or was fixed. Failing that, all compiled code."""
    scan, shim = target_state.scan, target_state.shim
    stacks = [consumer for consumer in scan.consumers if consumer.stack]
    stacks = [consumer for consumer in stacks if consumer.wants_gpu] or stacks
    stacks = [c for c in stacks if c.stack and c.stack.verify_script] or stacks
    plain = [
        c
        for c in _importable_consumers(target_state)
        if not c.stack and c.name in target_state.answers
        if (shim and shim.find_section(c.name)) or not is_working(target_state.answers[c.name])
    ]
    compiled = {
        package.name for package in scan.healthy_packages if package.modules or package.libraries
    }
    compiled |= target_state.answers.keys()
    if found := [*stacks, *plain] or [
        c for c in _importable_consumers(target_state) if c.name in compiled
    ]:
        return found
    raise InputError(
        "bad-target",
        f"`{target_state.target.path}` has no package that loads a library",
        hint="name another environment, or a package with `--package NAME`.",
    )


def _named_consumers(names: Sequence[str], target_state: TargetState) -> list[Consumer]:
    by_import = {
        module: c for c in reversed(_importable_consumers(target_state)) for module in c.modules
    }
    if unknown := next((name for name in names if name not in by_import), None):
        raise InputError(
            "bad-usage",
            f"`{target_state.target.path}` has no package that is imported as `{unknown}`",
            hint="give `--package` the name that follows `import`.",
        )
    return [by_import[name] for name in dict.fromkeys(names)]


def _importable_consumers(target_state: TargetState) -> list[Consumer]:
    sound = (Consumer(p.name, p.location, (p.name,)) for p in target_state.scan.healthy_packages)
    consumers = (c for c in target_state.scan.consumers if c.modules and c.location.exists())
    return [*consumers, *(c for c in sound if c.name not in target_state.answers)]
