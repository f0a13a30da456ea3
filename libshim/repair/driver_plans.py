"""Chooses NVIDIA's forward-compatibility package, for the consumers that a driver is too old for.

A process holds one `libcuda.so.1`, so all such consumers get the same release.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from libshim.binaries.forward_note import read_forward_note
from libshim.diagnosis.driver import CUDA, Driver
from libshim.diagnosis.driver.forward import (
    is_new_enough,
    least_driver_version,
    may_forward_driver_help,
    predict_release,
    prove_forward_driver,
)
from libshim.host.folders import glob_sorted, real_path
from libshim.host.trust import find_distrust_reason
from libshim.model.forward_compatibility import DRIVER_LIBRARY, ForwardRelease
from libshim.model.need import Consumer, Need
from libshim.model.package import Download
from libshim.model.plan import HelperPlan, Objection
from libshim.model.versions import Version, format_version, parse_version
from libshim.needs.named import is_forgotten
from libshim.repair.target_state import TargetState

if TYPE_CHECKING:
    from libshim.providers.prefix_sources import PrefixSource

_MAX_DOWNLOADS = 3  # That are tried in turn, at about 40 MB each.


@dataclass(frozen=True)
class _Choice:
    """A release on disk or to download, or else why there is none."""

    release: ForwardRelease | None = None
    file: Path | None = None
    downloads: tuple[Download, ...] = ()
    misses: tuple[Objection, ...] = ()


class DriverPlanner:
    """The choice of one fix, and the releases that have failed it."""

    def __init__(self, list_sources: Callable[[], Sequence["PrefixSource"]], may_run: bool) -> None:
        self._list_sources = list_sources
        self._may_run = may_run  # A library may be loaded in a child process, to prove it.
        self._verdicts: dict[Path, ForwardRelease | Objection] = {}
        self._sources: dict[Download, PrefixSource] = {}
        self._downloaded: dict[str, Objection | None] = {}  # By version, with any failure.

    def plan(
        self, target_state: TargetState, *, may_download: bool, takes_offers: bool
    ) -> list[HelperPlan]:
        """Return a plan for each consumer that needs the package here, or has had it."""
        plans = {plan.consumer: plan for plan in _list_previous_plans(target_state)}
        consumers = list(_list_consumers_to_help(target_state))
        if not consumers:
            return list(plans.values())

        is_wanted = takes_offers or not all(map(_falls_back, consumers))
        previous = [plan.file for plan in plans.values() if plan.file]
        choice = self._choose(consumers, previous, target_state, may_download and is_wanted)
        for consumer in consumers:
            if not choice.release and consumer.name in plans:  # Other nodes may still use it.
                plans[consumer.name] = msgspec.structs.replace(
                    plans[consumer.name], misses=choice.misses
                )
                continue
            need = _driver_need(consumer, least_driver_version(target_state.driver, consumer))
            plans[consumer.name] = HelperPlan(
                consumer.name,
                need,
                DRIVER_LIBRARY,
                choice.file,
                choice.downloads,
                choice.misses,
                choice.release,
            )
        return list(plans.values())

    def install(self, plan: HelperPlan, target_state: TargetState) -> bool:
        """Download a plan's release, and say whether it suits this node."""
        (download,) = plan.downloads
        version = download.package.version
        prefix = self._sources[download].try_install([download], target_state.store)
        if isinstance(prefix, Objection):
            self._downloaded[version] = prefix
            return False
        files = _find_driver_libraries([prefix.root], target_state)
        if not files:
            text = f"`{download.package}` has no `{DRIVER_LIBRARY}`"
            self._downloaded[version] = Objection("missing-library", text)
            return False
        self._downloaded[version] = None
        return isinstance(self._judge(files[0], target_state), ForwardRelease)

    def _choose(
        self,
        consumers: Sequence[Consumer],
        previous: Sequence[Path],
        target_state: TargetState,
        may_download: bool,
    ) -> _Choice:
        """Return a release that is on this machine, or else the next to download."""
        misses = list(filter(None, self._downloaded.values()))
        tried = set(self._downloaded)
        for file in _list_files_on_disk(previous, target_state):
            version = _version_in_name(file)
            tried.add(version)
            verdict = self._judge(file, target_state)
            if isinstance(verdict, Objection):
                miss = Objection(verdict.code, f"release {version} {verdict.text}")
                if verdict.code == "gpu-arch-mismatch":
                    return _Choice(misses=(miss,))
                misses.append(miss)
            elif _serves_all(verdict, consumers, target_state.driver):
                return _Choice(verdict, file)
            else:
                text = f"release {version} runs CUDA {format_version(verdict.cuda)} at most"
                misses.append(Objection("driver-too-old", text))
        if not may_download:
            return _Choice()
        if len(self._downloaded) >= _MAX_DOWNLOADS:
            return _Choice(misses=tuple(misses))
        choice = self._choose_download(consumers, tried, target_state)
        return choice if choice.release else _Choice(misses=(*misses, *choice.misses))

    def _choose_download(
        self, consumers: Sequence[Consumer], tried: set[str], target_state: TargetState
    ) -> _Choice:
        """Return the oldest release that is new enough, since it reaches the oldest drivers.

        One that is as new as the builds comes first, since only that can compile their PTX.
        """
        driver = target_state.driver
        name = driver.knowledge.drivers.forward_compatibility.conda
        choices = []
        misses = []
        for source in self._list_sources():
            offers = source.list_releases(name)
            if isinstance(offers, Objection):
                misses.append(offers)
                continue
            for download in offers:
                version = download.package.version
                release = None if version in tried else predict_release(version, driver)
                if release and _serves_all(release, consumers, driver):
                    self._sources[download] = source
                    choices.append((release, download))
        if not choices:
            other = "other " if tried else ""
            text = f"your conda channels have no {other}release for series {driver.kernel_series}"
            return _Choice(misses=tuple(misses or [Objection("driver-too-old", text)]))
        cuda = max(consumer.built_with[CUDA][:2] for consumer in consumers)
        release, download = min(
            choices, key=lambda each: (each[0].cuda < cuda, parse_version(each[0].version))
        )
        return _Choice(release, downloads=(download,))

    def _judge(self, file: Path, target_state: TargetState) -> ForwardRelease | Objection:
        """Return what a library supports, or why it does not work on this node."""
        if file not in self._verdicts:
            self._verdicts[file] = _read_and_prove(file, target_state, self._may_run)
        return self._verdicts[file]


def planned_driver(
    plans: Sequence[HelperPlan], consumer: Consumer, target_state: TargetState
) -> Driver:
    """Return the driver that a consumer would run on here, once these plans are carried out."""
    driver = target_state.driver
    for plan in plans:
        if plan.consumer == consumer.name and plan.driver and not plan.misses:
            is_supported = driver.kernel_series in plan.driver.kernel_series
            if is_supported and may_forward_driver_help(driver, consumer):
                return driver.with_forward_release(plan.driver)
    return driver


def _read_and_prove(
    file: Path, target_state: TargetState, may_run: bool
) -> ForwardRelease | Objection:
    """Read a library's note, and try the library if this node has a GPU.

    A release that is older than the note is trusted only on the series where it has been tried.
    """
    driver = target_state.driver
    series = driver.kernel_series
    version = _version_in_name(file)
    if note := read_forward_note(file):
        release = ForwardRelease(version, parse_version(note.cuda), note.kernel_series)
    elif driver.sees_gpu:
        cuda = driver.knowledge.drivers.newest_cuda_for(parse_version(version))
        release = ForwardRelease(version, cuda, (series,))
    else:
        text = "does not say which drivers it runs on, and there is no GPU here to try it"
        return Objection("driver-too-old", text)
    if series not in release.kernel_series:
        listed = ", ".join(map(str, release.kernel_series))
        return Objection("driver-too-old", f"runs on series {listed}, and not on {series}")
    if may_run and driver.sees_gpu:
        return prove_forward_driver(file, target_state.request.host) or release
    return release


def _list_consumers_to_help(target_state: TargetState) -> Iterator[Consumer]:
    """Yield the consumers that this fix is for, and that the package may help."""
    driver = target_state.driver
    if any(problem.severity == "error" for problem in driver.problems):
        return
    for consumer in target_state.scan.consumers:
        if target_state.scan.is_in_focus(consumer.name) and may_forward_driver_help(
            driver, consumer
        ):
            yield consumer


def _serves_all(release: ForwardRelease, consumers: Sequence[Consumer], driver: Driver) -> bool:
    return all(is_new_enough(release, driver, consumer) for consumer in consumers)


def _falls_back(consumer: Consumer) -> bool:
    return bool(consumer.stack and consumer.stack.falls_back)


def _driver_need(consumer: Consumer, least_version: Version) -> Need:
    """Return a consumer's need for a driver of at least this version."""
    need = Need(DRIVER_LIBRARY, owner=consumer.name, minimum=least_version, is_helper=True)
    return replace(need, required=False, is_offered=True) if _falls_back(consumer) else need


def _list_previous_plans(target_state: TargetState) -> Iterator[HelperPlan]:
    """Yield the plans that keep the last fix's release. This node says nothing of the others."""
    shim = target_state.shim
    if not shim:
        return
    for consumer in target_state.scan.consumers:
        section = shim.find_section(consumer.name)
        forward = section.forward_driver if section and shim.is_same_build(section) else None
        if not forward:
            continue
        need = _driver_need(consumer, forward.least_version)
        file = shim.place.from_recorded_path(forward.links[0].source)
        if os.path.isfile(file) and not is_forgotten(need, target_state.request.forget):
            yield HelperPlan(consumer.name, need, DRIVER_LIBRARY, file, driver=forward.release)


def _list_files_on_disk(previous: Sequence[Path], target_state: TargetState) -> list[Path]:
    """Return the package's `libcuda.so.1` in each trusted place, the best first.

    Those are where `--search` says, the last fix's, the environment's, a toolkit's and the store's.
    """
    host = target_state.request.host
    named = [*map(Path, target_state.options.search), *target_state.settings.search]
    files = _find_driver_libraries(named, target_state)
    files += previous
    files += _find_driver_libraries([target_state.target.path], target_state)
    for pattern in target_state.loader.knowledge.places["linux"].toolkits:
        for file in _find_driver_libraries(glob_sorted(host.root, pattern), target_state):
            if not find_distrust_reason(file, host.uid):
                files.append(file)
    prefixes = target_state.store.prefixes()
    files += _find_driver_libraries([prefix.root for prefix in prefixes], target_state)
    return list(dict.fromkeys(files))


def _find_driver_libraries(roots: Sequence[Path], target_state: TargetState) -> list[Path]:
    """Return the real files of the package's `libcuda.so.1` in these folders, or just below.

    A node's own driver is never among them: it has no note, and lies in no folder of such a name.
    """
    names = target_state.loader.knowledge.drivers.forward_compatibility.folders
    files = []
    for root in roots:
        for folder in (root, *(root / name for name in names)):
            file = real_path(folder / DRIVER_LIBRARY)
            is_versioned = os.path.isfile(file) and parse_version(_version_in_name(file)) > (100,)
            if is_versioned and (folder.name in names or read_forward_note(file)):
                files.append(file)
    return files


def _version_in_name(file: Path) -> str:
    return file.name.removeprefix("libcuda.so.")
