"""An environment's frameworks and packages, as reading and earlier imports show them."""

import os
import shutil
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from libshim.host import Host
from libshim.loader.target_loader import Loader
from libshim.model.need import Consumer, Need
from libshim.needs.binary_roles import want_all_of, want_features_in_use
from libshim.needs.cxx_runtime import RuntimeUse, find_runtime_use
from libshim.needs.distributions import InstalledDistributions
from libshim.needs.extensions import check_extension_compatibility
from libshim.needs.frameworks import find_framework_consumers
from libshim.needs.import_evidence import ImportedPackage, SuccessfulImport
from libshim.needs.import_order import ImportOrder
from libshim.needs.import_plan import ImportPlan
from libshim.needs.import_record import FixInEffect, ImportCache, ImportRecord
from libshim.needs.inspection import PackageInspection
from libshim.needs.named import add_named_needs
from libshim.needs.package_locations import find_package_locations
from libshim.needs.packages import read_package
from libshim.needs.scan_cache import ScanCache
from libshim.needs.used_files import find_system_file


class EnvironmentPackages:
    """An environment's frameworks, and an inspection of each of its other packages."""

    def __init__(
        self,
        loader: Loader,
        host: Host,
        fix: FixInEffect,
        import_records: Mapping[str, ImportRecord],
        named_module: str | None,
    ) -> None:
        self._loader = loader
        self._fix = fix
        self._program_path = host.variables.get("PATH", os.defpath)
        self._named_module = named_module
        self._installed = InstalledDistributions(loader.target)
        self._locations = find_package_locations(loader.target, loader.knowledge)
        self.import_order = ImportOrder(self._locations, loader.target)
        self.frameworks = {consumer.name: consumer for consumer in find_framework_consumers(loader)}
        self.inspections: dict[str, PackageInspection] = {}
        for name, locations in self._locations.items():
            if not any(_is_part_of(each, name, locations[0]) for each in self.frameworks.values()):
                package = read_package(name, locations, loader.target)
                self.inspections[name] = PackageInspection(package, loader, self._installed)

        self.lacking: dict[str, Consumer] = {}  # The packages that reading shows to lack a library.
        self.imported: dict[str, ImportedPackage] = {}  # Those that only a run can judge.
        self._inferred_helpers: dict[str, list[Need]] = {}
        self.runtime_uses: dict[str, RuntimeUse] = {}  # By the name that each is imported by.
        for framework in self.frameworks.values():
            binaries = [entry.path for entry in framework.entries if entry.required]
            self.runtime_uses[framework.location.name] = find_runtime_use(binaries, loader)
        scan_cache = ScanCache(loader, host)
        import_cache = ImportCache(loader, host)
        for name, inspection in self.inspections.items():
            result = scan_cache.get_or_inspect(inspection)
            self._inferred_helpers[name] = result.helpers
            self.runtime_uses[name] = result.runtime_use
            if result.consumer:
                self.lacking[name] = result.consumer
            if plan := self._adapt_import_plan(name, result.import_plan):
                record = import_records.get(name) or import_cache.get(inspection.package, fix)
                self.imported[name] = ImportedPackage(inspection.package, plan, record)
        scan_cache.save()

    @property
    def named_package(self) -> str | None:
        """The top-level package of the module that the user has named."""
        return self._named_module and self._named_module.partition(".")[0]

    def find_installed(self, name: str) -> list[str]:
        """Return the frameworks with this name or import, or else the package of this name."""
        owners = []
        for framework in self.frameworks.values():
            if name == framework.name or name in framework.modules:
                owners.append(framework.name)
        if not owners and name in self.inspections:
            owners.append(name)
        return owners

    def list_needs_from_imports(self) -> list[Need]:
        """Return what the packages' imports have lacked, less what reading shows as surely."""
        needs = []
        for imported in self.imported.values():
            for need in imported.list_needs(self._loader.knowledge):
                if not _is_predicted(need, self.lacking.get(need.owner)):
                    needs.append(need)
        return needs

    def list_inferred_helpers(self, name: str) -> list[Need]:
        """Return the programs and files that a package is there to use, and this shell lacks.

        A package that has been fixed keeps them all, since another machine may lack them.
        """
        needs = []
        for need in self._inferred_helpers.get(name, ()):
            if name in self._fix.consumers or not self._is_on_machine(need):
                needs.append(replace(need, required=need.required or name == self.named_package))
        return needs

    def find_focus(self, needs: Sequence[Need]) -> frozenset[str] | None:
        """Return the named package and the consumers that it depends on, if one is named."""
        if self._related_packages is None:
            return None
        names = set(self._related_packages)
        for imported in self.imported.values():
            names.update(need.owner for need in imported.list_needs(self._loader.knowledge))
        names.update(need.owner for need in needs if need.owner not in self._fix.consumers)
        focus = set(names)
        for name in names:
            focus.update(self.find_installed(name))
        return frozenset(focus)

    def build_consumer(self, name: str, needs: Sequence[Need], is_wanted: bool) -> Consumer | None:
        """Return a package as a consumer, or None if nothing about it needs looking at."""
        inspection = self.inspections[name]
        consumer = self.lacking.get(name)
        only_extras = not any(need.is_wanted for need in needs)
        if is_wanted or not only_extras:  # Extras change nothing that reading has shown.
            required = [need.name for need in needs if need.required]
            consumer = inspection.build_consumer(required, always=is_wanted)
        if needs or is_wanted:
            consumer = consumer or Consumer(name, inspection.package.location, (name,))
        if not consumer:
            return None

        consumer = self._apply_import_record(consumer, needs)
        if not (needs or is_wanted or name in self._fix.consumers or _has_a_fault(consumer)):
            return None
        if needs:
            seen = set() if only_extras else inspection.missing_names
            unseen = [need for need in needs if need.alternatives or need.name not in seen]
            consumer = add_named_needs(consumer, unseen)
        consumer = self._without_unobtainable_offers(consumer)
        packages = [each.package for each in self.inspections.values()]
        consumer = want_features_in_use(consumer, self._loader, packages)
        if name == self.named_package and self._named_module:
            consumer = want_all_of(consumer, self._named_module, self._loader.knowledge)

        consumer = self._with_distribution(consumer)
        frameworks = self.frameworks.values()
        consumer = check_extension_compatibility(consumer, frameworks, self._loader)
        if _is_covered_by_stack(consumer, frameworks):
            return None
        return consumer

    def build_plain_consumer(self, name: str) -> Consumer:
        """Return a package that lacks no library as a consumer."""
        location = self.inspections[name].package.location
        return self._with_distribution(Consumer(name, location, (name,)))

    def _with_distribution(self, consumer: Consumer) -> Consumer:
        """Add a package's distribution. A namespace that several share keeps its own name."""
        distribution = self._installed.find_distribution(consumer.location)
        is_shared = len(self._installed.list_namespace_parts(consumer.location)) > 1
        called = f"`{consumer.name}`" if is_shared else consumer.called
        return replace(consumer, distribution=distribution, called=called)

    def _is_on_machine(self, helper: Need) -> bool:
        if helper.is_system_file:
            return bool(find_system_file(helper, self._loader))
        return any(shutil.which(name, path=self._program_path) for name in helper.names)

    def _adapt_import_plan(self, name: str, plan: ImportPlan | None) -> ImportPlan | None:
        """Return what to import of a package, given the module that the user has named."""
        if name != self.named_package and self._is_imported_by_its_framework(name):
            return None
        if self._related_packages is None or not self._named_module:
            return plan
        if name == self.named_package:
            plan = plan or ImportPlan()
            top_modules = dict.fromkeys((*plan.top_modules, self._named_module))
            return replace(plan, top_modules=tuple(top_modules))
        return plan if name in self._related_packages else None

    def _is_imported_by_its_framework(self, name: str) -> bool:
        """Say whether a package is named after a framework that requires it.

        `tensorflow_io_gcs_filesystem` imports only from within TensorFlow.
        """
        for framework in self.frameworks.values():
            if framework.distribution and name.startswith(framework.modules):
                own = self._installed.find_distribution(self._locations[name][0])
                if own in self._installed.list_with_dependencies(framework.distribution)[1:]:
                    return True
        return False

    @cached_property
    def _related_packages(self) -> set[str] | None:
        """The named package, and those of the distributions that it requires."""
        if not self.named_package:
            return None
        names = {self.named_package}
        own = self._installed.find_distribution(self._locations[self.named_package][0])
        for distribution in self._installed.list_with_dependencies(own) if own else ():
            names |= distribution.top_level_names
        return names

    def _without_unobtainable_offers(self, consumer: Consumer) -> Consumer:
        """Return a consumer in which what an earlier fix could not get is an extra."""
        imported = self.imported.get(consumer.name)
        unobtainable = imported.record.unobtainable if imported and imported.record else ()
        needs = []
        for need in consumer.needs:
            needs.append(replace(need, is_offered=False) if need.name in unobtainable else need)
        return replace(consumer, needs=tuple(needs))

    def _apply_import_record(self, consumer: Consumer, needs: Sequence[Need]) -> Consumer:
        """Return a consumer with the modules that have to import, and only its real faults."""
        imported = self.imported.get(consumer.name)
        if not (imported and imported.record):
            return consumer
        essential = imported.list_essential_modules(self._loader.knowledge)
        modules = dict.fromkeys((*consumer.opened_by, *essential))
        consumer = replace(consumer, opened_by=tuple(modules))
        if imported.main_failure:
            return consumer
        named = {need.name for need in needs if need.required}

        def is_supplied(name: str) -> bool:
            is_in_shell = any(os.path.exists(folder / name) for folder in self._loader.path)
            return name in named or name in self._fix.link_names or is_in_shell

        return SuccessfulImport(imported.plan, imported.record, is_supplied).overrule(consumer)


def _is_predicted(need: Need, consumer: Consumer | None) -> bool:
    """Say whether reading has found a need of an import already, and holds it as important."""
    if not consumer or need.child_programs:
        return False
    for entry in consumer.entries:
        if need.name in entry.lacks and (entry.required or not need.required):
            return True
    for known in consumer.needs:
        if need.name in known.names and (known.required or not need.required):
            return True
    return False


def _has_a_fault(consumer: Consumer) -> bool:
    has_broken_binary = any(entry.is_broken for entry in consumer.entries)
    return bool(consumer.needs or consumer.notes or consumer.draws_with or has_broken_binary)


def _is_part_of(framework: Consumer, name: str, location: Path) -> bool:
    """Say whether a package belongs to a framework, and so needs no inspection of its own.

    A CPU build that nothing shows to be a mistake is a package like any other.
    """
    has_entry = any(entry.path.is_relative_to(location) for entry in framework.entries)
    return framework.wants_gpu and (name in framework.modules or has_entry)


def _is_covered_by_stack(consumer: Consumer, stacks: Collection[Consumer]) -> bool:
    """Say whether a package is from the distribution of a framework that speaks for it."""
    return any(stack.wants_gpu and stack.distribution == consumer.distribution for stack in stacks)
