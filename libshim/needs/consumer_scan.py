"""What in a target needs looking at: its stacks, and the packages that lack something."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from libshim.host import Host
from libshim.loader.target_loader import Loader
from libshim.model.errors import InputError
from libshim.model.names import is_name_for_library, library_filename, library_stem
from libshim.model.need import Consumer, Need, merge_needs
from libshim.needs.distributions import InstalledDistributions
from libshim.needs.dlopen_calls import iter_ffi_sources
from libshim.needs.extensions import check_extension_compatibility
from libshim.needs.frameworks import find_framework_consumers
from libshim.needs.inspection import PackageInspection
from libshim.needs.named import add_named_needs, is_obsolete_need, mark_observed_needs
from libshim.needs.packages import PythonPackage, iter_importable_packages, read_package
from libshim.needs.programs import build_program_consumer
from libshim.needs.scan_cache import ScanCache
from libshim.needs.scripts import build_script_consumers, is_script


@dataclass(frozen=True)
class ConsumerScan:
    """The consumers of one target."""

    consumers: tuple[Consumer, ...]
    needs: tuple[Need, ...]  # The named and observed ones. In an environment, each has its owner.
    healthy_packages: tuple[PythonPackage, ...] = ()  # Looked at, and found to lack nothing.


def scan_consumers(
    loader: Loader,
    host: Host,
    needs: Sequence[Need],
    about: str | None = None,
    fixed: Collection[str] = (),
) -> ConsumerScan:
    """Find a target's consumers, and give each the named and observed `needs` that are its own.

    A package is a consumer even if it lacks nothing here, if it asks for a library like `about`
    or is among those that have been `fixed`.
    """
    needs = [_classify_need(need, loader) for need in needs]
    if loader.target.interpreter:
        scan = _scan_environment(loader, host, needs, about, fixed)
    else:
        needs = [replace(need, owner="", is_evident=False) for need in needs]
        program = add_named_needs(build_program_consumer(loader), needs)
        scan = ConsumerScan((program,), merge_needs(needs))
    consumers = [mark_observed_needs(consumer, scan.needs) for consumer in scan.consumers]
    return replace(scan, consumers=tuple(consumers))


def _classify_need(need: Need, loader: Loader) -> Need:
    """Return a named need with its kind, and with `zbar` spelt out as `libzbar.so`."""
    kind = loader.knowledge.family_of(need.name).need_kind
    if kind != "library":
        return replace(need, kind=kind)
    return replace(need, name=library_filename(need.name, loader.target.platform.system))


def _scan_environment(
    loader: Loader, host: Host, needs: Sequence[Need], about: str | None, fixed: Collection[str]
) -> ConsumerScan:
    """Find the frameworks, packages and scripts of an environment that need looking at."""
    packages = _Packages(loader, host)
    package_needs: list[Need] = []
    script_needs = []
    for need in needs:
        if is_script(need.owner):
            script_needs.append(replace(need, is_evident=False))
        elif not is_obsolete_need(need, packages.requested_names(need.owner)):
            package_needs += packages.assign_owners(need)

    consumers = {}
    for name, framework in packages.frameworks.items():
        consumers[name] = add_named_needs(framework, _needs_of(name, package_needs))
    healthy = []
    for name, inspection in packages.inspections.items():
        own_needs = _needs_of(name, package_needs)
        is_wanted = name in fixed and name not in packages.lacking and not own_needs
        if about and _asks_for(inspection, about):
            is_wanted = True
        consumer = packages.build_consumer(name, own_needs, is_wanted)
        if consumer:
            consumers[name] = consumer
        if not consumer or name in packages.frameworks:
            healthy.append(inspection.package)
    scripts = build_script_consumers(script_needs, loader.target)
    return ConsumerScan(
        consumers=(*_disambiguate_titles(consumers.values()), *scripts),
        needs=merge_needs([*package_needs, *script_needs]),
        healthy_packages=tuple(healthy),
    )


class _Packages:
    """An environment's frameworks, and an inspection of each of its other packages."""

    def __init__(self, loader: Loader, host: Host) -> None:
        target = loader.target
        self._loader = loader
        self._installed = InstalledDistributions(target)
        self._requested_names: dict[str, set[str]] = {}
        self.frameworks = {consumer.name: consumer for consumer in find_framework_consumers(loader)}
        self.inspections: dict[str, PackageInspection] = {}
        self.lacking: dict[str, Consumer] = {}  # The packages that lack a library.

        for name, location in iter_importable_packages(target):
            if any(_is_part_of_stack(stack, name, location) for stack in self.frameworks.values()):
                continue
            package = read_package(name, location, target)
            self.inspections[name] = PackageInspection(package, loader, self._installed)
        scan_cache = ScanCache(loader, host)
        for name, inspection in self.inspections.items():
            if consumer := scan_cache.get_or_inspect(inspection):
                self.lacking[name] = consumer
        scan_cache.save()

    def requested_names(self, owner: str) -> set[str]:
        """Return the libraries that a package can be seen to ask for."""
        if owner not in self._requested_names:
            names: set[str] = set()
            if owner in self.frameworks:
                names.update(need.name for need in self.frameworks[owner].needs)
            if owner in self.inspections:
                names.update(self.inspections[owner].find_requested_names())
            self._requested_names[owner] = names
        return self._requested_names[owner]

    def assign_owners(self, need: Need) -> list[Need]:
        """Return a need once for each package that has it, under the name that each uses."""
        owned = self._find_packages_that_lack(need)
        if not owned:
            owned = [replace(need, owner=owner) for owner in self._guess_owners(need)]
        return [replace(each, is_evident=self._is_evident(each)) for each in owned]

    def build_consumer(self, name: str, needs: Sequence[Need], is_wanted: bool) -> Consumer | None:
        """Return a package as a consumer, or None if nothing about it needs looking at."""
        inspection = self.inspections[name]
        consumer = self.lacking.get(name)
        if needs or is_wanted:
            consumer = inspection.build_consumer([need.name for need in needs], always=is_wanted)
        if not consumer:
            return None
        unseen = [need for need in needs if need.name not in inspection.missing_names]
        consumer = add_named_needs(consumer, unseen)
        distribution = self._installed.find_distribution(consumer.location)
        consumer = replace(consumer, distribution=distribution)
        frameworks = self.frameworks.values()
        consumer = check_extension_compatibility(consumer, frameworks, self._loader.inspector)
        if _is_covered_by_stack(consumer, frameworks):
            return None
        return consumer

    def _is_evident(self, need: Need) -> bool:
        """Say whether a need's owner can be seen to ask for it."""
        return need.name in self.requested_names(need.owner)

    def _find_packages_that_lack(self, need: Need) -> list[Need]:
        """Return the need of each package that is seen to lack it, perhaps with a version."""
        found = []
        for owner in self.lacking:
            if need.owner not in ("", owner):
                continue
            for name in sorted(self.inspections[owner].missing_names):
                if name == need.name:
                    found.append(replace(need, owner=owner))
                elif need.name.lower() in (name.lower(), f"{library_stem(name).lower()}.so"):
                    found.append(replace(need, name=name, owner=owner, origin="named"))
        return found

    def _guess_owners(self, need: Need) -> list[str]:
        """Return who may ask for a library that no package is seen to lack.

        That is the package that the need names, if it is still installed. If it names none, it is
        the frameworks, which may open it, and the packages whose source mentions it.
        """
        if need.owner:
            return self._find_installed(need.owner)

        frameworks = self.frameworks.values()
        owners = [framework.name for framework in frameworks if framework.wants_gpu]
        for name, inspection in self.inspections.items():
            if _source_mentions(inspection.package, need.name):
                owners.append(name)
        if not owners:
            target = self._loader.target.path
            raise InputError(
                "bad-usage",
                f"libshim cannot tell which package in `{target}` needs `{need.name}`",
                hint=f"say which, with `--need PACKAGE:{need.name}`.",
            )
        return owners

    def _find_installed(self, name: str) -> list[str]:
        """Return the frameworks with this name or import, or else the package of this name."""
        owners = []
        for framework in self.frameworks.values():
            if name == framework.name or name in framework.modules:
                owners.append(framework.name)
        if not owners and name in self.inspections:
            owners.append(name)
        return owners


def _needs_of(owner: str, needs: Sequence[Need]) -> list[Need]:
    return [need for need in needs if need.owner == owner]


def _asks_for(inspection: PackageInspection, word: str) -> bool:
    """Say whether a package asks for a library that a word such as `cudnn` stands for."""
    return any(is_name_for_library(word, name) for name in inspection.find_requested_names())


def _source_mentions(package: PythonPackage, library: str) -> bool:
    """Say whether a library's name is in the source with which a package loads native code."""
    word = library_stem(library).removeprefix("lib").encode()
    if len(word) <= 2:  # It would be found anywhere.
        return False
    return any(word in text for _, text in iter_ffi_sources(package))


def _disambiguate_titles(consumers: Collection[Consumer]) -> list[Consumer]:
    """Return the consumers with a title each, since one distribution may hold several."""
    counts = Counter(consumer.title for consumer in consumers)
    titled = []
    for consumer in consumers:
        if counts[consumer.title] > 1 and not consumer.stack:
            consumer = replace(consumer, called=f"{consumer.name} from {consumer.title}")
        titled.append(consumer)
    return titled


def _is_part_of_stack(stack: Consumer, name: str, location: Path) -> bool:
    """Say whether a package belongs to a framework, and so needs no inspection of its own.

    A CPU build that nothing shows to be a mistake is a package like any other.
    """
    has_entry = any(entry.path.is_relative_to(location) for entry in stack.entries)
    return stack.wants_gpu and (name in stack.modules or has_entry)


def _is_covered_by_stack(consumer: Consumer, stacks: Collection[Consumer]) -> bool:
    """Say whether a package is from the distribution of a framework that speaks for it."""
    return any(stack.wants_gpu and stack.distribution == consumer.distribution for stack in stacks)
