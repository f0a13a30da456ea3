"""One look at a target: its consumers, what each needs, and what the loader gives it today."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from libshim.binaries.inspector import Inspector
from libshim.commands.request import Request
from libshim.diagnosis.driver import CUDA, Described, Driver, probe_driver
from libshim.host.folders import real
from libshim.host.settings import Settings
from libshim.loader.answer import Answer
from libshim.loader.systems import Loader
from libshim.model.errors import InputError
from libshim.model.need import Consumer
from libshim.model.options import Options
from libshim.model.package import Limits
from libshim.model.progress import Progress
from libshim.model.target import Target
from libshim.model.versions import Version, parse_version
from libshim.needs.census import Census, take_census
from libshim.needs.named import forgetting, split_need
from libshim.needs.packages import packages_in
from libshim.needs.scripts import of_packages, with_scripts
from libshim.providers.provenance import Provenance
from libshim.resolve.assessment import assess
from libshim.resolve.rules import Rules
from libshim.shims.installed import Shim
from libshim.shims.locking import exclusive
from libshim.shims.placement import TRIAL_VARIABLE, identity, in_effect, placements
from libshim.store import Store


@dataclass(frozen=True)
class Survey:
    request: Request
    settings: Settings
    store: Store
    target: Target
    loader: Loader  # As this shell is, less what a shim's activation added to it.
    provenance: Provenance
    shim: Shim | None
    options: Options  # The request's, over those that the shim remembers.
    census: Census
    driver: Driver
    limits: Limits
    answers: Mapping[str, Mapping[str, Answer]]  # By consumer and name, with the shim in effect.

    def rules(self, consumer: Consumer) -> Rules:
        return Rules(consumer, self.provenance, self.limits, self.options.aliases)

    def needs_of_absent_packages(self) -> list[str]:
        """Returns the remembered needs whose package is not installed."""
        if not self.target.interpreter:
            return []
        present = {"", *dict(packages_in(self.target))}
        for consumer in self.census.consumers:
            present |= {consumer.name, *consumer.modules}
        return [need for need in self.options.needs if split_need(need)[0] not in present]

    def options_in_effect(self) -> Options:
        """Returns the options without the needs that wait for a package to come back."""
        waiting = self.needs_of_absent_packages()
        needs = [need for need in self.options.needs if need not in waiting]
        return msgspec.structs.replace(self.options, needs=tuple(needs))


def take_survey(request: Request, target: Target | None = None, about: str | None = None) -> Survey:
    host, given, settings = request.host, request.options(), Settings.read(request.host)
    described, inspector = _described(request, settings), Inspector()
    target = target or request.locate(inspector)
    loader = Loader.of(target, host, inspector, request.knowledge)
    for place in placements(target, host):
        loader = loader.without(place.root)
    shim = Shim.at(in_effect(target, host))
    links = list(shim.links()) if shim else []
    linked = [f"{section.consumer}:{Path(link.path).name}" for section, link in links]
    saved = forgetting(shim.options if shim else Options(), request.forget, linked)
    sections = shim.receipt.sections if shim and shim.receipt else ()
    fixed = {section.consumer for section in sections}
    options = given.over(saved)
    # One that is given again is meant for this build.
    remembered = msgspec.structs.replace(saved, needs=tuple({*saved.needs} - {*given.needs}))
    with ThreadPoolExecutor(1) as meanwhile:
        probe = meanwhile.submit(probe_driver, host, target.platform, described)
        needs = of_packages(options.needs, target)
        census = take_census(loader, host, needs, remembered, about, fixed)
        census = with_scripts(census, options, target)
    _require_packages(given, census, target)
    driver = probe.result()
    survey = Survey(
        request=request,
        settings=settings,
        store=Store(real(settings.store)),
        target=target,
        loader=loader,
        provenance=Provenance(loader),
        shim=shim,
        options=options,
        census=census,
        driver=driver,
        limits=Limits(_glibc(loader), {CUDA: driver.cuda}, driver.capabilities),
        answers={},
    )
    return _assessed(survey)


@contextmanager
def held_survey(request: Request, progress: Progress) -> Iterator[Survey]:
    """Takes a survey for a fix, and holds the target until the block ends."""
    request = outside_any_trial(request)
    target = request.locate()
    with locked(request, target, progress):
        yield take_survey(request, target)


def outside_any_trial(request: Request) -> Request:
    """Returns the request for a fix that is meant to last, even if a watched command makes it."""
    variables = dict(request.host.variables)
    variables.pop(TRIAL_VARIABLE, None)
    return replace(request, host=replace(request.host, variables=variables))


@contextmanager
def locked(request: Request, target: Target, progress: Progress) -> Iterator[None]:
    """Keeps any other libshim from changing the target, or pruning the store, during a block."""
    if request.host.system != target.platform.system:
        raise InputError(
            "unsupported-platform",
            f"`{target.path}` is for {target.platform.system.title()}, and can be fixed only there",
            hint="run `libshim fix` on that system. `libshim check` works from here.",
        )
    store = Store(real(Settings.read(request.host).store))
    with exclusive(target.path, identity(target), request.host, progress), store.in_use():
        yield


def after_fix(survey: Survey) -> Survey:
    """What was read from other files still holds."""
    survey.loader.inspector.forget_failures()
    return _assessed(replace(survey, shim=Shim.at(in_effect(survey.target, survey.request.host))))


def _assessed(survey: Survey) -> Survey:
    shim, answers = survey.shim, {}
    if shim:
        shim.teach(survey.provenance)
    for consumer in survey.census.consumers:
        loader, hook = survey.loader, None
        if shim and not survey.target.interpreter and (section := shim.section(consumer.name)):
            loader = loader.under_run(shim.folder(section))
        elif shim and not survey.request.host.disables_hook:
            hook = shim.hook_for(consumer)
        answers[consumer.name] = assess(survey.rules(consumer), loader, hook)
    return replace(survey, answers=answers)


def _described(request: Request, settings: Settings) -> Described:
    """The flags, and where one is not given, the settings."""
    described = Described(request.knowledge, request.driver or None, request.capabilities)
    with settings.blamed_for("driver"):
        described = replace(described, driver=request.driver or settings.driver)
    with settings.blamed_for("compute_capability"):
        return replace(described, capabilities=request.capabilities or settings.capabilities)


def _require_packages(given: Options, census: Census, target: Target) -> None:
    for package, _ in map(split_need, given.needs):
        if package and not any(package in (c.name, *c.modules) for c in census.consumers):
            raise InputError(
                "bad-usage",
                f"`{target.path}` has no package that is imported as `{package}`",
                hint="write `--need PACKAGE:NAME` with the name that follows `import`.",
            )


def _glibc(loader: Loader) -> Version:
    libc = loader.after_login().system_file("libc.so.6")
    defined = libc.binary.defined_versions if libc else ()  # Its own name is among them.
    return max((parse_version(name) for name in defined if name.startswith("GLIBC_")), default=())
