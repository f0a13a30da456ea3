"""One look at a target: its consumers, what each needs, and what the loader gives it today."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from libshim.binaries.inspector import Inspector
from libshim.commands.request import Request
from libshim.diagnosis.driver import CUDA, Driver, HardwareOverrides, probe_driver
from libshim.host.folders import real_path
from libshim.host.settings import Settings
from libshim.loader.need_result import NeedResult
from libshim.loader.target_loader import Loader
from libshim.model.errors import InputError
from libshim.model.need import Consumer
from libshim.model.options import Options
from libshim.model.package import MachineLimits
from libshim.model.progress import Progress
from libshim.model.target import Target
from libshim.model.versions import Version, parse_version
from libshim.needs.consumer_scan import ConsumerScan, scan_consumers
from libshim.needs.named import remove_forgotten_needs, split_need
from libshim.needs.packages import iter_importable_packages
from libshim.needs.scripts import add_script_consumers, filter_package_needs
from libshim.providers.provenance import ProvenanceReader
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
    census: ConsumerScan
    driver: Driver
    limits: MachineLimits
    answers: Mapping[
        str, Mapping[str, NeedResult]
    ]  # By consumer and name, with the shim in effect.

    def rules(self, consumer: Consumer) -> CandidateRules:
        return CandidateRules(consumer, self.provenance, self.limits, self.options.aliases)

    def needs_of_absent_packages(self) -> list[str]:
        """Returns the remembered needs whose package is not installed."""
        if not self.target.interpreter:
            return []
        present = {"", *dict(iter_importable_packages(self.target))}
        for consumer in self.census.consumers:
            present |= {consumer.name, *consumer.modules}
        return [need for need in self.options.needs if split_need(need)[0] not in present]

    def options_in_effect(self) -> Options:
        """Returns the options without the needs that wait for a package to come back."""
        waiting = self.needs_of_absent_packages()
        needs = [need for need in self.options.needs if need not in waiting]
        return msgspec.structs.replace(self.options, needs=tuple(needs))


def read_target_state(
    request: Request, target: Target | None = None, about: str | None = None
) -> TargetState:
    host, given, settings = request.host, request.options(), Settings.read(request.host)
    described, inspector = _driver_description(request, settings), Inspector()
    target = target or request.locate(inspector)
    loader = Loader.for_target(target, host, inspector, request.knowledge)
    for place in list_placements(target, host):
        loader = loader.without_folders_under(place.root)
    shim = Shim.load(find_active_placement(target, host))
    links = list(shim.links()) if shim else []
    linked = [f"{section.consumer}:{Path(link.path).name}" for section, link in links]
    saved = remove_forgotten_needs(shim.options if shim else Options(), request.forget, linked)
    sections = shim.receipt.sections if shim and shim.receipt else ()
    fixed = {section.consumer for section in sections}
    options = given.merge_with_saved(saved)
    # One that is given again is meant for this build.
    remembered = msgspec.structs.replace(saved, needs=tuple({*saved.needs} - {*given.needs}))
    with ThreadPoolExecutor(1) as meanwhile:
        probe = meanwhile.submit(probe_driver, host, target.platform, described)
        needs = filter_package_needs(options.needs, target)
        census = scan_consumers(loader, host, needs, remembered, about, fixed)
        census = add_script_consumers(census, options, target)
    _require_packages(given, census, target)
    driver = probe.result()
    survey = TargetState(
        request=request,
        settings=settings,
        store=Store(real_path(settings.store)),
        target=target,
        loader=loader,
        provenance=ProvenanceReader(loader),
        shim=shim,
        options=options,
        census=census,
        driver=driver,
        limits=MachineLimits(
            _glibc_version(loader), {CUDA: driver.max_cuda_version}, driver.capabilities
        ),
        answers={},
    )
    return _with_answers(survey)


@contextmanager
def held_survey(request: Request, progress: Progress) -> Iterator[TargetState]:
    """Takes a survey for a fix, and holds the target until the block ends."""
    request = without_trial(request)
    target = request.locate()
    with hold_target(request, target, progress):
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


def reassess_after_fix(survey: TargetState) -> TargetState:
    """What was read from other files still holds."""
    survey.loader.inspector.forget_failures()
    return _with_answers(
        replace(survey, shim=Shim.load(find_active_placement(survey.target, survey.request.host)))
    )


def _with_answers(survey: TargetState) -> TargetState:
    shim, answers = survey.shim, {}
    if shim:
        shim.register_provenance(survey.provenance)
    for consumer in survey.census.consumers:
        loader, hook = survey.loader, None
        if shim and not survey.target.interpreter and (section := shim.find_section(consumer.name)):
            loader = loader.for_run_command(shim.section_folder(section))
        elif shim and not survey.request.host.is_hook_disabled:
            hook = shim.hook_for(consumer)
        answers[consumer.name] = assess_needs(survey.rules(consumer), loader, hook)
    return replace(survey, answers=answers)


def _driver_description(request: Request, settings: Settings) -> HardwareOverrides:
    """The flags, and where one is not given, the settings."""
    described = HardwareOverrides(request.knowledge, request.driver or None, request.capabilities)
    with settings.explain_errors_for("driver"):
        described = replace(described, driver=request.driver or settings.driver)
    with settings.explain_errors_for("compute_capability"):
        return replace(described, capabilities=request.capabilities or settings.capabilities)


def _require_packages(given: Options, census: ConsumerScan, target: Target) -> None:
    for package, _ in map(split_need, given.needs):
        if package and not any(package in (c.name, *c.modules) for c in census.consumers):
            raise InputError(
                "bad-usage",
                f"`{target.path}` has no package that is imported as `{package}`",
                hint="write `--need PACKAGE:NAME` with the name that follows `import`.",
            )


def _glibc_version(loader: Loader) -> Version:
    libc = loader.after_login().find_system_library("libc.so.6")
    defined = libc.binary.defined_versions if libc else ()  # Its own name is among them.
    return max((parse_version(name) for name in defined if name.startswith("GLIBC_")), default=())
