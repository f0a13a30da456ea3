"""Turns a lock into pins."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from libshim.formats.lock import Lock, platform_name
from libshim.formats.options import parse_need
from libshim.model.errors import InputError, LibshimError
from libshim.model.findings import Finding
from libshim.model.formatting import format_name_list, quote_for_shell
from libshim.model.forward_compatibility import DRIVER_LIBRARY
from libshim.model.pins import LockedPackage
from libshim.model.plan import ConsumerPlan
from libshim.model.report import Report
from libshim.model.target import Target
from libshim.repair.checks.lookups import find_lookup_error
from libshim.repair.exporting import is_this_machines_runtime
from libshim.repair.pins import PinSet
from libshim.repair.request import Request
from libshim.repair.target_state import TargetState
from libshim.resolve.pins import NOT_PINNED
from libshim.store import entry_containing, prefix_containing


def describe_mismatch(lock: Lock, target: Target) -> str | None:
    """Return how a target differs from the one that a lock was written for, if it does."""
    platform = platform_name(target.platform)
    if lock.platform != platform:
        return f"it is for {lock.platform}, and this is {platform}"
    versions = {each.name: each.version for each in reversed(target.distributions)}
    differences = []
    for consumer, locked in lock.consumers.items():
        name = locked.distribution
        if name is not None and versions.get(name) != locked.version:
            here = f"{name} {versions[name]}" if name in versions else f"no `{name}`"
            differences.append(f"it is for {name} {locked.version}, and here is {here}")
        elif target.kind == "binary" and consumer != target.path.name:
            differences.append(f"it is for `{consumer}`, and this is `{target.path.name}`")
    return "; ".join(dict.fromkeys(differences)) or None


def require_lock_fits(lock: Lock, path: Path, request: Request) -> None:
    """Raise `InputError` if a lock was written for other packages or another platform."""
    target = request.locate()
    if mismatch := describe_mismatch(lock, target):
        raise InputError(
            "wrong-lock",
            f"the lock `{path}` does not fit `{target.path}`",
            cause=mismatch,
            hint=f"install those packages, or run `{request.as_fix_command()} --no-lock` and then "
            "`libshim lock`.",
        )


def add_lock_options(request: Request, lock: Lock, path: Path) -> Request:
    """Return a request with the flags that the locked fix was given."""
    return replace(
        request,
        lock=str(path),
        features=(*lock.features, *request.features),
        needs=(*map(parse_need, lock.needs), *request.needs),
        aliases={**lock.aliases, **request.aliases},
    )


def pins_from_lock(lock: Lock, path: Path, request: Request, *, offline: bool) -> PinSet:
    """Return a lock's files as pins. `request` is the user's own, without the lock's flags."""
    command = add_lock_options(request, lock, path).as_fix_command()
    return PinSet(
        files={consumer: locked.files for consumer, locked in lock.consumers.items()},
        explain_unmet=partial(_lock_unmet_error, lock, path, request, offline),
        offline_hint=f"run `{command}` without `--offline`.",
        prefixes={name: each.prefixes for name, each in lock.consumers.items() if each.prefixes},
    )


def unpinned_link_findings(
    report: Report, pins: PinSet, path: Path, target_state: TargetState
) -> list[Finding]:
    """Return a note if a fix has needed files that its lock does not name, and that one could."""
    names = []
    for link in report.links:
        if link.name == DRIVER_LIBRARY:  # Each machine chooses its own.
            continue
        if is_this_machines_runtime(link.name, Path(link.source), target_state):
            continue
        prefix = prefix_containing(Path(link.source))
        if prefix and any(prefix.consists_of(locked.packages) for locked in pins.all_prefixes):
            continue
        if any(link.name not in pins.for_consumer(consumer) for consumer in link.wanted_by):
            names.append(link.name)
    if not names:
        return []
    message = (
        f"This environment also needs {format_name_list(names)}, which the lock does not name."
    )
    hint = f"`libshim lock --output {quote_for_shell(str(path))}` adds that."
    return [Finding("stale-lock", "info", message, hint, tuple(names))]


def _lock_unmet_error(
    lock: Lock,
    path: Path,
    request: Request,
    offline: bool,
    consumer_plan: ConsumerPlan,
    lacking: Sequence[str],
) -> LibshimError:
    """Return the error for the pinned file that is at the root of the others' absence."""
    name = min(lacking, key=lambda name: _lacks_a_dependency(consumer_plan, name))
    if lookup_error := find_lookup_error(consumer_plan, name):
        return lookup_error

    pin = lock.consumers[consumer_plan.consumer].files[name]
    refusal = _find_refusal(consumer_plan, name)
    cause = f"no file on this machine has the SHA-256 {pin.sha256}"
    if pin.package:
        package = pin.package.filename or f"{pin.package.name} {pin.package.version}"
        obstacle = "`--offline` rules out" if offline else "none of your mirrors offers"
        cause = f"it is from `{package}`, which {obstacle}, and {cause}"
        if _package_has_other_file(consumer_plan, name, pin.package):
            refusal = f"the one in `{package}` has another SHA-256 than the lock's"
    return LibshimError(
        "lock-unmet",
        f"cannot get the `{name}` that `{path}` names",
        cause=refusal or cause,
        hint=f"nothing was changed. Copy it here and add `--search PATH`, or run "
        f"`{request.as_fix_command()} --no-lock` to take another.",
    )


def _lacks_a_dependency(consumer_plan: ConsumerPlan, name: str) -> bool:
    """Say whether a name had a sound candidate, which only another file's absence ruled out."""
    for candidate in consumer_plan.considered_candidates[name]:
        if not candidate.objection or candidate.objection.code == "missing-dependency":
            return True
    return False


def _package_has_other_file(consumer_plan: ConsumerPlan, name: str, package: LockedPackage) -> bool:
    """Say whether the locked package is in the store, with a file that is not the pinned one."""
    for candidate in consumer_plan.considered_candidates[name]:
        if candidate.is_packed or candidate.objection != NOT_PINNED:
            continue
        entry = entry_containing(candidate.file)
        if entry and package.is_release_of(entry.package):
            return True
    return False


def _find_refusal(consumer_plan: ConsumerPlan, name: str) -> str | None:
    """Return why a candidate that the lock does name was of no use, if there was one."""
    for candidate in consumer_plan.considered_candidates[name]:
        if candidate.objection != NOT_PINNED:
            reason = candidate.objection.text if candidate.objection else "cannot be used"
            return f"`{candidate.path}` {reason}"
    return None
