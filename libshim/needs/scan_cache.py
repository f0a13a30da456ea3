"""What each package lacked at the last look, and the files that this rested on.

Reading every binary and source file of an environment takes seconds, and looking at their dates
does not. A result holds only while none of those files has changed, appeared or gone.
"""

from functools import cache

import msgspec

from libshim.host import Host
from libshim.loader.target_loader import Loader
from libshim.model.need import Consumer, Need
from libshim.needs.cache_file import CacheFile, digest_of, machine_fingerprint
from libshim.needs.cxx_runtime import RuntimeUse, find_runtime_use
from libshim.needs.import_plan import ImportPlan
from libshim.needs.inspection import PackageInspection
from libshim.needs.packages import PythonPackage, file_fingerprint


class InspectionResult(msgspec.Struct):
    """The result of one package's inspection."""

    state: str  # The fingerprint of all that it rests on.
    files: list[str]  # All that the loader tried, whether they were there or not.
    consumer: Consumer | None  # None if it lacks nothing.
    import_plan: ImportPlan | None
    helpers: list[Need]  # Those that it is there to use, whether or not the machine has them.
    runtime_use: RuntimeUse


class ScanCache:
    """The saved inspections of one target's packages, under one library path."""

    def __init__(self, loader: Loader, host: Host) -> None:
        self._file = CacheFile("packages", loader, host, InspectionResult)
        self._file_fingerprint = cache(file_fingerprint)
        self._environment_fingerprint = digest_of(
            machine_fingerprint(loader),
            [distribution.metadata for distribution in loader.target.distributions],
        )
        self._saved_results = self._file.read()
        self._current_results: dict[str, InspectionResult] = {}

    def get_or_inspect(self, inspection: PackageInspection) -> InspectionResult:
        """Return a package's result. It is inspected only if its saved one no longer holds."""
        package = inspection.package
        result = self._saved_results.get(package.name)
        if not result or result.state != self._compute_fingerprint(package, result.files):
            result = self._inspect(inspection)
        self._current_results[package.name] = result
        return result

    def save(self) -> None:
        """Write the cache if it has changed."""
        if self._current_results != self._saved_results:
            self._file.write(self._current_results)

    def _inspect(self, inspection: PackageInspection) -> InspectionResult:
        """Inspect a package, and note each file that the loader tries meanwhile."""
        with inspection.loader.inspector.record_reads() as tried:
            consumer = inspection.build_consumer()
            runtime_use = find_runtime_use(inspection.package.libraries.values(), inspection.loader)
        files = sorted(map(str, tried))
        fingerprint = self._compute_fingerprint(inspection.package, files)
        helpers = inspection.list_helpers()
        import_plan = inspection.plan_imports()
        return InspectionResult(fingerprint, files, consumer, import_plan, helpers, runtime_use)

    def _compute_fingerprint(self, package: PythonPackage, files: list[str]) -> str:
        file_fingerprints = list(map(self._file_fingerprint, files))
        return digest_of(self._environment_fingerprint, package.fingerprint, file_fingerprints)
