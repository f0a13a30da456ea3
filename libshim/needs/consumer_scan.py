"""What in a target needs looking at: its stacks, and the packages that lack something."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from libshim.host import Host
from libshim.loader.copies import CXX_RUNTIME
from libshim.loader.target_loader import Loader
from libshim.model.need import Consumer, Need, merge_needs
from libshim.needs.classification import classify_need
from libshim.needs.conda_programs import build_conda_programs_consumer
from libshim.needs.cxx_runtime import build_runtime_consumer, find_older_runtime
from libshim.needs.environment import EnvironmentPackages
from libshim.needs.import_evidence import ImportedPackage
from libshim.needs.import_record import FixInEffect, ImportRecord
from libshim.needs.named import (
    add_helpers,
    add_named_needs,
    add_needs_and_helpers,
    is_obsolete_need,
    mark_observed_needs,
)
from libshim.needs.owners import NeedOwners
from libshim.needs.packages import PythonPackage
from libshim.needs.programs import build_program_consumer
from libshim.needs.scripts import ANY_COMMAND, ANY_EXTENSION, build_script_consumers, is_script


@dataclass(frozen=True)
class ScanRequest:
    """What a scan is told, besides what it can read from the target."""

    needs: Sequence[Need] = ()  # The named and observed ones.
    fix: FixInEffect = field(default_factory=FixInEffect)
    # By package. These go before the records that were saved.
    import_records: Mapping[str, ImportRecord] = field(default_factory=dict)
    about: str | None = None  # A library, whose users are consumers even if they lack nothing.
    module: str | None = None  # The one that the user has named, of which all is to load.


@dataclass(frozen=True)
class ConsumerScan:
    """The consumers of one target."""

    consumers: tuple[Consumer, ...]
    needs: tuple[Need, ...]  # The named and observed ones. In an environment, each has its owner.
    healthy_packages: tuple[PythonPackage, ...] = ()  # Looked at, and found to lack nothing.
    # By name: the packages that only a run can judge.
    imported: Mapping[str, ImportedPackage] = field(default_factory=dict)
    named_package: str | None = None
    focus: frozenset[str] | None = None  # The named package, and all that it depends on.

    def is_in_focus(self, name: str) -> bool:
        return self.focus is None or name in self.focus


def scan_consumers(loader: Loader, host: Host, request: ScanRequest) -> ConsumerScan:
    """Find a target's consumers, and give each the named and observed needs that are its own.

    A package that has been fixed is a consumer even if it lacks nothing here.
    """
    if loader.target.interpreter:
        scan = _scan_environment(loader, host, request)
        scan = replace(scan, consumers=(*scan.consumers, *_scan_beside_python(loader, request)))
    else:
        needs = [classify_need(need, loader, None) for need in request.needs]
        needs = [replace(need, owner="", is_evident=False) for need in needs]
        is_conda = loader.target.kind == "conda"
        build = build_conda_programs_consumer if is_conda else build_program_consumer
        program = add_needs_and_helpers(build(loader), merge_needs(needs))
        scan = ConsumerScan((program,), merge_needs(needs))
    consumers = [mark_observed_needs(consumer, scan.needs) for consumer in scan.consumers]
    return replace(scan, consumers=tuple(consumers))


def _scan_beside_python(loader: Loader, request: ScanRequest) -> list[Consumer]:
    """Return the consumer for a conda environment's other programs, if they need looking at."""
    if (loader.target.kind, loader.target.platform.system) != ("conda", "linux"):
        return []
    consumer = build_conda_programs_consumer(loader)
    return [consumer] if consumer.entries or consumer.name in request.fix.consumers else []


def _scan_environment(loader: Loader, host: Host, request: ScanRequest) -> ConsumerScan:
    """Find the frameworks, packages and scripts of an environment that need looking at."""
    packages = EnvironmentPackages(
        loader, host, request.fix, request.import_records, request.module
    )
    owners = NeedOwners(packages, loader)
    given_needs = [classify_need(need, loader, owners) for need in request.needs]
    package_needs: list[Need] = []
    script_needs = []
    runtime_needs = []
    for need in (*packages.list_needs_from_imports(), *given_needs):
        if _is_for_whole_process(need, packages, loader):
            runtime_needs.append(replace(need, owner=ANY_EXTENSION, is_evident=False))
        elif is_script(need.owner):
            script_needs.append(replace(need, is_evident=False))
        elif not _is_obsolete(need, owners):
            package_needs += owners.assign(need)
    package_needs = list(merge_needs(package_needs))
    helpers = [need for need in package_needs if need.is_helper]
    other_needs = [need for need in package_needs if not need.is_helper]

    consumers = {}
    for name, framework in packages.frameworks.items():
        consumers[name] = add_named_needs(framework, _needs_of(name, other_needs))

    healthy = []
    for name, inspection in packages.inspections.items():
        own_needs = _needs_of(name, other_needs)
        is_wanted = name in request.fix.consumers and name not in packages.lacking and not own_needs
        if request.about and owners.is_about(name, request.about):
            is_wanted = True
        consumer = packages.build_consumer(name, own_needs, is_wanted)
        inferred = packages.list_inferred_helpers(name)
        if not (consumer or name in consumers) and (inferred or _needs_of(name, helpers)):
            consumer = packages.build_plain_consumer(name)
        if consumer:
            consumers[name] = add_helpers(consumer, inferred)
        if (not consumer or name in packages.frameworks) and not inspection.package.is_standard:
            healthy.append(inspection.package)

    for name, consumer in consumers.items():
        consumers[name] = add_helpers(consumer, _needs_of(name, helpers))

    focus = packages.find_focus(package_needs)
    scripts = build_script_consumers(merge_needs(script_needs), loader.target)
    order = packages.import_order
    if runtime := build_runtime_consumer(packages.runtime_uses, order, runtime_needs, loader):
        scripts.append(runtime)
        focus = focus and focus | {runtime.name}
    return ConsumerScan(
        consumers=(*_disambiguate_titles(consumers.values()), *scripts),
        needs=merge_needs([*package_needs, *script_needs, *runtime_needs]),
        healthy_packages=tuple(each for each in healthy if focus is None or each.name in focus),
        imported=packages.imported,
        named_package=packages.named_package,
        focus=focus,
    )


def _is_for_whole_process(need: Need, packages: EnvironmentPackages, loader: Loader) -> bool:
    """Say whether a named need is for the newer C++ runtime, which no one package is seen to lack.

    It then depends on what is imported first.
    """
    if need.owner == ANY_EXTENSION:
        return True
    if need.name != CXX_RUNTIME or need.owner == ANY_COMMAND or not find_older_runtime(loader):
        return False
    lacking = [name for name in packages.lacking if need.owner in ("", name)]
    return not any(CXX_RUNTIME in packages.inspections[name].missing_names for name in lacking)


def _is_obsolete(need: Need, owners: NeedOwners) -> bool:
    """Say whether a remembered library is one that its package no longer asks for."""
    if need.is_helper or not need.is_wanted:
        return False
    return is_obsolete_need(need, owners.list_requested_names(need.owner))


def _needs_of(owner: str, needs: Sequence[Need]) -> list[Need]:
    return [need for need in needs if need.owner == owner]


def _disambiguate_titles(consumers: Collection[Consumer]) -> list[Consumer]:
    """Return the consumers with a title each, since one distribution may hold several."""
    counts = Counter(consumer.title for consumer in consumers)
    titled = []
    for consumer in consumers:
        if counts[consumer.title] > 1 and not consumer.stack:
            consumer = replace(consumer, called=f"{consumer.name} from {consumer.title}")
        titled.append(consumer)
    return titled
