"""One look at a target: its consumers, what each needs, and what the loader gives it today."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from libshim.binaries.inspector import Inspector
from libshim.diagnosis.driver import CUDA, Driver, HardwareOverrides, probe_driver
from libshim.formats.configuration import Settings
from libshim.host.folders import real_path
from libshim.loader.need_result import NeedResult
from libshim.loader.target_loader import Loader
from libshim.model.errors import InputError
from libshim.model.need import Consumer, Need
from libshim.model.options import Options
from libshim.model.package import MachineLimits
from libshim.model.progress import Progress
from libshim.model.target import Target
from libshim.model.versions import Version, parse_version
from libshim.needs.consumer_scan import ConsumerScan, scan_consumers
from libshim.needs.named import remove_forgotten_needs
from libshim.needs.packages import iter_importable_packages
from libshim.providers.provenance import ProvenanceReader
from libshim.repair.mode import RepairMode
from libshim.repair.request import Request
from libshim.resolve.assessment import assess_needs
from libshim.resolve.rules import CandidateRules
from libshim.shims.installed import Shim
from libshim.shims.locking import lock_target
from libshim.shims.placement import (
    TRIAL_VARIABLE,
    compute_target_id,
    find_active_placement,
    list_placements,
)
from libshim.store import Store


@dataclass(frozen=True)
class TargetState:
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
    answers: Mapping[
        str, Mapping[str, NeedResult]
    ]  # By consumer and name, with the shim in effect.

    def rules(self, consumer: Consumer) -> CandidateRules:
        return CandidateRules(consumer, self.provenance, self.limits, self.options.aliases)

    def needs_of_absent_packages(self) -> list[Need]:
        """Return the remembered needs whose package is not installed."""
        if not self.target.interpreter:
            return []
        present = {"", *dict(iter_importable_packages(self.target))}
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
    given = request.options()
    settings = Settings.read(host)
    overrides = _driver_description(request, settings)
    inspector = Inspector()
    target = target or request.locate(inspector)
    loader = Loader.for_target(target, host, inspector, request.knowledge)
    for place in list_placements(target, host):
        loader = loader.without_folders_under(place.root)
    shim = Shim.load(find_active_placement(target, host))
    options = given.merge_with_saved(_read_saved_options(shim, request))
    sections = shim.receipt.sections if shim and shim.receipt else ()
    fixed = {section.consumer for section in sections}
    with ThreadPoolExecutor(1) as executor:
        probe = executor.submit(probe_driver, host, target.platform, overrides)
        scan = scan_consumers(loader, host, options.needs, about, fixed)
    _require_packages(given, scan, target)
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
            _glibc_version(loader), {CUDA: driver.max_cuda_version}, driver.capabilities
        ),
        answers={},
    )
    return _with_answers(target_state)


@contextmanager
def open_target(request: Request, mode: RepairMode) -> Iterator[TargetState]:
    """Read a target's state for a fix. Unless it is a dry run, hold its lock during the block."""
    if mode.dry_run:
        yield read_target_state(request)
        return
    request = without_trial(request)
    target = request.locate()
    with hold_target(request, target, mode.progress):
        yield read_target_state(request, target)


def without_trial(request: Request) -> Request:
    """Returns the request for a fix that is meant to last, even if a watched command makes it."""
    variables = dict(request.host.variables)
    variables.pop(TRIAL_VARIABLE, None)
    return replace(request, host=replace(request.host, variables=variables))


@contextmanager
def hold_target(request: Request, target: Target, progress: Progress) -> Iterator[None]:
    """Keeps any other libshim from changing the target, or pruning the store, during a block."""
    if request.host.system != target.platform.system:
        raise InputError(
            "unsupported-platform",
            f"`{target.path}` is for {target.platform.system.title()}, and can be fixed only there",
            hint="run `libshim fix` on that system. `libshim check` works from here.",
        )
    store = Store(real_path(Settings.read(request.host).store))
    with (
        lock_target(target.path, compute_target_id(target), request.host, progress),
        store.in_use(),
    ):
        yield


def reassess_after_fix(target_state: TargetState) -> TargetState:
    """What was read from other files still holds."""
    target_state.loader.inspector.forget_failures()
    return _with_answers(
        replace(
            target_state,
            shim=Shim.load(find_active_placement(target_state.target, target_state.request.host)),
        )
    )


def _read_saved_options(shim: Shim | None, request: Request) -> Options:
    """Return the last fix's options, without the needs that `--forget` names."""
    if not shim:
        return remove_forgotten_needs(Options(), request.forget, ())
    linked = [Need(Path(link.path).name, owner=section.consumer) for section, link in shim.links()]
    return remove_forgotten_needs(shim.options, request.forget, linked)


def _with_answers(target_state: TargetState) -> TargetState:
    shim, answers = target_state.shim, {}
    if shim:
        shim.register_provenance(target_state.provenance)
    for consumer in target_state.scan.consumers:
        loader, hook = target_state.loader, None
        if (
            shim
            and not target_state.target.interpreter
            and (section := shim.find_section(consumer.name))
        ):
            loader = loader.for_run_command(shim.section_folder(section))
        elif shim and not target_state.request.host.is_hook_disabled:
            hook = shim.hook_for(consumer)
        answers[consumer.name] = assess_needs(target_state.rules(consumer), loader, hook)
    return replace(target_state, answers=answers)


def _driver_description(request: Request, settings: Settings) -> HardwareOverrides:
    """The flags, and where one is not given, the settings."""
    described = HardwareOverrides(request.knowledge, request.driver or None, request.capabilities)
    with settings.explain_errors_for("driver"):
        described = replace(described, driver=request.driver or settings.driver)
    with settings.explain_errors_for("compute_capability"):
        return replace(described, capabilities=request.capabilities or settings.capabilities)


def _require_packages(given: Options, scan: ConsumerScan, target: Target) -> None:
    for need in given.needs:
        package = need.owner
        if package and not any(package in (c.name, *c.modules) for c in scan.consumers):
            raise InputError(
                "bad-usage",
                f"`{target.path}` has no package that is imported as `{package}`",
                hint="write `--need PACKAGE:NAME` with the name that follows `import`.",
            )


def _glibc_version(loader: Loader) -> Version:
    libc = loader.after_login().find_system_library("libc.so.6")
    defined = libc.binary.defined_versions if libc else ()  # Its own name is among them.
    return max((parse_version(name) for name in defined if name.startswith("GLIBC_")), default=())
