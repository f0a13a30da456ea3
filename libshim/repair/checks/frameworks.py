"""Imports the GPU frameworks once their fix is in place.

Reading shows all the libraries that a framework needs, so no plan waits for its import. But it may
still fail for a reason that no library cures, such as a NumPy or protobuf that is too new.
"""

from collections.abc import Iterator, Mapping

from libshim.model.findings import Finding
from libshim.model.need import Consumer
from libshim.model.progress import Progress
from libshim.needs.import_evidence import ImportedPackage
from libshim.needs.import_plan import ImportPlan
from libshim.needs.import_record import FixInEffect, ImportCache, ImportRecord
from libshim.needs.packages import read_package
from libshim.repair.asking import import_and_remember, import_failure_finding, save_records
from libshim.repair.importer import ImportJob
from libshim.repair.outcome import Outcome
from libshim.repair.target_state import TargetState
from libshim.shims.installed import Shim, describe_fix_in_effect
from libshim.shims.placement import find_active_placement


def framework_import_findings(
    outcome: Outcome,
    records: Mapping[str, ImportRecord],
    target_state: TargetState,
    progress: Progress,
) -> Iterator[Finding]:
    """Yield a finding for each framework that has no error yet, and does not import.

    `records` are of the imports that have already run with this fix.
    """
    python = target_state.target.interpreter
    frameworks = _list_frameworks_without_errors(outcome)
    if not (frameworks and python and python.runs_here):
        return
    records = _import_frameworks(frameworks, records, target_state, progress)
    for name, record in records.items():
        if record.failures:
            yield import_failure_finding(name, record.failures[0], "error", target_state)


def _list_frameworks_without_errors(outcome: Outcome) -> list[Consumer]:
    """Return the frameworks in which reading has found no error.

    A CPU build that is no mistake is left out, since it is imported as any other package is.
    """
    frameworks = []
    for diagnosis in outcome.diagnoses:
        consumer = diagnosis.consumer
        if consumer.stack and consumer.wants_gpu and not diagnosis.has_error:
            frameworks.append(consumer)
    return frameworks


def _import_frameworks(
    frameworks: list[Consumer],
    known: Mapping[str, ImportRecord],
    target_state: TargetState,
    progress: Progress,
) -> dict[str, ImportRecord]:
    """Return the records of the frameworks that an earlier command has not seen to import."""
    shim = Shim.load(find_active_placement(target_state.target, target_state.request.host))
    fix = describe_fix_in_effect(shim)
    packages = _read_frameworks(frameworks, fix, target_state)
    records = {name: known[name] for name in packages if name in known}
    if records:
        save_records(records, packages, fix, target_state)
    jobs = []
    for framework in frameworks:
        imported = packages[framework.name]
        if not (framework.name in records or imported.is_known_to_import):
            jobs.append(ImportJob(framework.name, imported.plan, framework))
    if jobs:
        records |= import_and_remember(jobs, packages, shim, target_state, progress)
    return records


def _read_frameworks(
    frameworks: list[Consumer], fix: FixInEffect, target_state: TargetState
) -> dict[str, ImportedPackage]:
    """Return each framework as a package to import, with its record if that still holds."""
    cache = ImportCache(target_state.loader, target_state.request.host)
    packages = {}
    for framework in frameworks:
        package = read_package(framework.name, [framework.location], target_state.target)
        plan = ImportPlan(top_modules=(*framework.main_modules, *framework.opened_by))
        packages[framework.name] = ImportedPackage(package, plan, cache.get(package, fix))
    return packages
