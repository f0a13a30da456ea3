"""One look at a target: its consumers, what each needs, and what the loader gives it today."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from libshim.binaries.inspector import Inspector
from libshim.diagnosis.driver import CUDA, Driver, HardwareOverrides, probe_driver
from libshim.formats.configuration import Settings
from libshim.host.folders import real_path
from libshim.loader.need_result import NeedResult
from libshim.loader.target_loader import Loader
from libshim.model.errors import InputError
from libshim.model.forward_compatibility import DRIVER_LIBRARY
from libshim.model.need import Consumer, Need
from libshim.model.options import Options
from libshim.model.package import MachineLimits
from libshim.model.target import CONDA_PROGRAMS, Target
from libshim.model.versions import parse_version
from libshim.needs.consumer_scan import ConsumerScan, ScanRequest, scan_consumers
from libshim.needs.import_record import ImportRecord
from libshim.needs.named import remove_forgotten_needs
from libshim.needs.package_locations import find_package_locations
from libshim.needs.scripts import is_script
from libshim.providers.provenance import ProvenanceReader
from libshim.repair.request import Request
from libshim.resolve.assessment import assess_needs
from libshim.resolve.rules import CandidateRules
from libshim.shims import layout
from libshim.shims.hook.forward_driver import is_forward_driver_wanted
from libshim.shims.installed import Shim, describe_fix_in_effect
from libshim.shims.placement import find_active_placement, list_placements
from libshim.store import Store


@dataclass(frozen=True)
class TargetState:
    """All that was read of a target and of this machine at one moment."""

    request: Request
    settings: Settings
    store: Store
    target: Target
    loader: Loader  # As this shell is, less what a shim's activation added to it.
    provenance: ProvenanceReader
    shim: Shim | None
    options: Options  # The request's, over those that the shim remembers.
    scan: ConsumerScan
    driver: Driver
    limits: MachineLimits
    # By consumer and then by name, with the shim in effect.
    answers: Mapping[str, Mapping[str, NeedResult]]

    def rules(self, consumer: Consumer) -> CandidateRules:
        """Return the rules that a file must satisfy to serve a consumer."""
        limits = self.limits_on(self.driver_for(consumer))
        return CandidateRules(consumer, self.provenance, limits, self.options.aliases)

    def limits_on(self, driver: Driver) -> MachineLimits:
        """Return this machine's limits for a consumer that runs on this driver."""
        return replace(self.limits, toolkits={CUDA: driver.max_cuda_version})

    def driver_for(self, consumer: Consumer) -> Driver:
        """Return the driver that a consumer gets here, with the last fix in effect."""
        forward = self.shim.forward_driver_for(consumer) if self.shim else None
        driver = self.driver
        if not forward or driver.unsupported_gpu or self.request.host.is_hook_disabled:
            return driver
        library = parse_version(driver.version or "")
        kernel = parse_version(driver.kernel_version)
        if is_forward_driver_wanted(msgspec.to_builtins(forward), library, kernel):
            return driver.with_forward_release(forward.release)
        return driver

    def needs_of_absent_packages(self) -> list[Need]:
        """Return the remembered needs whose package is not installed."""
        if not self.target.interpreter:
            return []
        present = set(find_package_locations(self.target, self.loader.knowledge))
        present.add("")  # The owner of a need that names no package.
        for consumer in self.scan.consumers:
            present |= {consumer.name, *consumer.modules}
        return [need for need in self.options.needs if need.owner not in present]

    def options_in_effect(self) -> Options:
        """Return the options without the needs that wait for a package to come back."""
        waiting = self.needs_of_absent_packages()
        needs = [need for need in self.options.needs if need not in waiting]
        return replace(self.options, needs=tuple(needs))

    def with_discovered_needs(self, needs: tuple[Need, ...]) -> "TargetState":
        """Read the target again, with the needs that imports or runs have revealed."""
        return read_target_state(replace(self.request, discovered_needs=needs), self.target)

    def with_import_records(self, records: Mapping[str, ImportRecord]) -> "TargetState":
        """Return the state with what these packages' imports have shown.

        The target is read again only if one has missed something, or may overrule a prediction.
        """
        request = replace(self.request, import_records=records)
        has_misses = any(record.failures or record.tolerated for record in records.values())
        if has_misses or records.keys() & self.answers.keys():
            return read_target_state(request, self.target)
        return replace(self, request=request)

    def with_search_paths(self, paths: Sequence[Path]) -> "TargetState":
        """Return the state as if `--search` had also named these, so that a fix remembers them."""
        request = replace(self.request, search=(*self.request.search, *map(str, paths)))
        search = tuple(dict.fromkeys(request.options().search + self.options.search))
        return replace(self, request=request, options=replace(self.options, search=search))


def read_target_state(
    request: Request, target: Target | None = None, about: str | None = None
) -> TargetState:
    """Scan a target, and see what the loader gives each of its needs today.

    A package that asks for a library like `about` is included even if it lacks nothing.
    """
    host = request.host
    given_options = request.options()
    settings = Settings.read(host)
    overrides = _hardware_overrides(request, settings)
    inspector = Inspector()
    target = target or request.locate(inspector)
    loader = _loader_without_shims(target, request, inspector)
    shim = Shim.load(find_active_placement(target, host))
    options = given_options.merge_with_saved(_read_saved_options(shim, request))
    scan_request = ScanRequest(
        needs=options.needs,
        fix=describe_fix_in_effect(shim),
        import_records=request.import_records,
        about=about,
        module=request.module,
    )
    with ThreadPoolExecutor(1) as executor:
        probe = executor.submit(probe_driver, host, target.platform, overrides)
        scan = scan_consumers(loader, host, scan_request)
    _require_need_owners(given_options.needs, scan, target)
    driver = probe.result()
    target_state = TargetState(
        request=request,
        settings=settings,
        store=Store(real_path(settings.store)),
        target=target,
        loader=loader,
        provenance=ProvenanceReader(loader),
        shim=shim,
        options=options,
        scan=scan,
        driver=driver,
        limits=MachineLimits(
            loader.find_glibc_version(),
            {CUDA: driver.max_cuda_version},
            driver.capabilities,
            driver.is_jetson,
        ),
        answers={},
    )
    return _without_unrelated_faults(_with_answers(target_state))


def reassess_after_fix(target_state: TargetState) -> TargetState:
    """Return the state with the new shim in effect. What was read from other files still holds."""
    target_state.loader.inspector.forget_failures()
    shim = Shim.load(find_active_placement(target_state.target, target_state.request.host))
    return _with_answers(replace(target_state, shim=shim))


def _hardware_overrides(request: Request, settings: Settings) -> HardwareOverrides:
    """Return the driver and the GPUs that the flags describe or, failing a flag, the settings.

    The flags are validated first and alone, so that an error in them is not blamed on a setting.
    """
    overrides = HardwareOverrides(request.knowledge, request.driver or None, request.capabilities)
    with settings.explain_errors_for("driver"):
        overrides = replace(overrides, driver=request.driver or settings.driver)
    with settings.explain_errors_for("compute_capability"):
        return replace(overrides, capabilities=request.capabilities or settings.capabilities)


def _loader_without_shims(target: Target, request: Request, inspector: Inspector) -> Loader:
    """Return the loader as this shell has it, less the folders that an activation has added."""
    loader = Loader.for_target(target, request.host, inspector, request.knowledge)
    for place in list_placements(target, request.host):
        loader = loader.without_folders_under(place.root)
    return loader


def _read_saved_options(shim: Shim | None, request: Request) -> Options:
    """Return the last fix's options, without the needs that `--forget` names."""
    if not shim:
        return remove_forgotten_needs(Options(), request.forget, ())
    linked = [Need(Path(link.path).name, owner=section.consumer) for section, link in shim.links()]
    for section in shim.sections:
        if section.forward_driver:
            linked.append(Need(DRIVER_LIBRARY, owner=section.consumer))
    return remove_forgotten_needs(shim.options, request.forget, linked)


def _require_need_owners(needs: Sequence[Need], scan: ConsumerScan, target: Target) -> None:
    """Raise `InputError` if a need is for a package that the target does not have."""
    packages = {package.name for package in scan.healthy_packages}
    for consumer in scan.consumers:
        packages |= {consumer.name, *consumer.modules}
    for need in needs:
        if need.owner and need.owner not in packages and not is_script(need.owner):
            raise InputError(
                "bad-usage",
                f"`{target.path}` has no package that is imported as `{need.owner}`",
                hint="write `--need PACKAGE:NAME` with the name that follows `import`.",
            )


def _with_answers(target_state: TargetState) -> TargetState:
    """Return the state with what the loader gives each consumer for each of its needs."""
    if target_state.shim:
        target_state.shim.register_provenance(target_state.provenance)
    answers = {}
    for consumer in target_state.scan.consumers:
        answers[consumer.name] = _assess_consumer(consumer, target_state)
    return replace(target_state, answers=answers)


def _without_unrelated_faults(target_state: TargetState) -> TargetState:
    """Return the state without the broken packages that a named one has nothing to do with.

    A fix then leaves those as they are. The ones that work stay, so that it does not break them.
    """
    scan = target_state.scan
    consumers = []
    for consumer in scan.consumers:
        answers = target_state.answers[consumer.name].values()
        is_broken = any(each.need.is_wanted and not each.is_satisfied for each in answers)
        if scan.is_in_focus(consumer.name) or is_script(consumer.name) or not is_broken:
            consumers.append(consumer)
    answers_kept = {consumer.name: target_state.answers[consumer.name] for consumer in consumers}
    scan = replace(scan, consumers=tuple(consumers))
    return replace(target_state, scan=scan, answers=answers_kept)


def _assess_consumer(consumer: Consumer, target_state: TargetState) -> Mapping[str, NeedResult]:
    """Return what the loader gives a consumer, with the fix in effect as it would be in use.

    A package gets its fix from the import hook, conda's programs from the environment's activation,
    and any other program from `libshim run`.
    """
    shim = target_state.shim
    loader = target_state.loader
    hook = None
    if shim:
        run_section = None if consumer.modules else shim.find_section(consumer.name)
        if consumer.name == CONDA_PROGRAMS and shim.place.is_in_environment:
            loader = loader.for_run_command(shim.generation / layout.EXPORTED_FOLDER)
        elif run_section:
            loader = loader.for_run_command(shim.section_folder(run_section))
        elif not target_state.request.host.is_hook_disabled:
            hook = shim.hook_for(consumer)
    return assess_needs(target_state.rules(consumer), loader, hook)
