"""A shim that is in place: what it would do at the next import, and whether it still fits."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec

from libshim.formats.options import decode_options
from libshim.formats.pointer import Pointer
from libshim.formats.receipt import (
    RECEIPT_FILE,
    Group,
    Link,
    Receipt,
    Section,
    read_receipt,
    read_receipt_file,
)
from libshim.host.folders import glob_sorted, real_path
from libshim.loader.model import LoadResult
from libshim.loader.process import SimulatedProcess
from libshim.loader.trace import SimulatedHook
from libshim.model.need import Consumer, Need
from libshim.model.options import Options
from libshim.providers.provenance import ProvenanceReader
from libshim.shims import layout, ledger, wiring
from libshim.shims.hook import loading, startup
from libshim.shims.machines import requires_newer_glibc
from libshim.shims.placement import Placement, can_move_into_environment
from libshim.shims.pointer import find_current_or_newest_generation


@dataclass(frozen=True)
class _SectionCheck:
    """What the import hook would find for one section."""

    problem: str | None
    safe_groups: list[Group] | None  # None if it would stand down.
    conflicting_modules: list[str]


@dataclass(frozen=True)
class Shim:
    place: Placement
    generation: Path
    receipt: Receipt | None  # None if it is damaged, and so is its spare.

    @classmethod
    def load(cls, place: Placement | None) -> "Shim | None":
        """Refuses one from a newer libshim."""
        if not place:
            return None
        ledger.read_ledger(place)
        generation = find_current_or_newest_generation(place.root, place.pointer_name)
        return cls(place, generation, read_receipt(generation)) if generation else None

    @property
    def options(self) -> Options:
        """With no receipt, the files tell: a library of no toolkit has a loader to itself."""
        if self.receipt:
            return decode_options(self.receipt.options)
        files = glob_sorted(self.generation, f"{layout.PRIVATE_FOLDER}/*/*")
        needs = []
        for file in files:
            if file.with_name(f"load-{file.name}.so") in files:
                needs.append(
                    Need(file.name, origin="named", owner=file.parent.name, is_evident=None)
                )
        return Options(needs=tuple(needs))

    @cached_property
    def is_from_other_machine(self) -> bool:
        """Says whether it was made on another kind of machine, and this kind has no fix yet."""
        return self.pointer.is_borrowed_by(startup.machine_kind()) or self.is_unloadable_legacy_fix

    @cached_property
    def is_unloadable_legacy_fix(self) -> bool:
        """Says whether it cannot load here, and has a hook from before hooks could stand aside."""
        return bool(
            self.receipt and self.receipt.format < 3 and requires_newer_glibc(self.generation)
        )

    @property
    def pointer(self) -> Pointer:
        return Pointer.read(self.place.root / self.place.pointer_name)

    def is_same_build(self, section: Section) -> bool:
        """Says whether the package that a section was made for is still installed."""
        return not loading.describe_replaced_consumer(
            str(self.generation), msgspec.to_builtins(section)
        )

    def is_glibc_compatible(self, section: Section) -> bool:
        return not loading.needs_newer_glibc(msgspec.to_builtins(section))

    def is_provided_by_system(self, section: Section) -> bool:
        """Says whether this machine's distribution has installed what a section stands in for."""
        folder = str(self.section_folder(section))
        return section.defers_to_system and loading.system_has_libraries(
            folder, list(section.lacked)
        )

    def find_section(self, consumer: str) -> Section | None:
        sections = self.receipt.sections if self.receipt else ()
        return next((section for section in sections if section.consumer == consumer), None)

    def section_folder(self, section: Section) -> Path:
        return self.generation / layout.PRIVATE_FOLDER / section.folder

    def links(self) -> Iterator[tuple[Section, Link]]:
        for section in self.receipt.sections if self.receipt else ():
            for link in section.links:
                yield section, link

    def register_provenance(self, provenance: ProvenanceReader) -> None:
        for section, link in self.links():
            path = self.section_folder(section) / link.path
            is_unchanged = os.path.isfile(path) and path.stat().st_size == link.size
            if is_unchanged and not path.is_symlink():
                provenance.register_release(path, link.package, link.version, link.toolkit)

    def linked_files(self) -> dict[str, dict[str, Path]]:
        """By consumer, the file behind each name. With no receipt, the links themselves tell."""
        kept: dict[str, dict[str, Path]] = {}
        for section, link in self.links():
            if link.package and link.package.is_distro_package and self.is_from_other_machine:
                continue
            source, copy = (
                self.place.from_recorded_path(link.source),
                self.section_folder(section) / link.path,
            )
            is_whole = os.path.exists(source) and source.stat().st_size >= link.size
            file = source if is_whole or copy.is_symlink() else copy
            kept.setdefault(section.consumer, {})[copy.name] = file
        if not self.receipt:
            for folder in glob_sorted(self.generation, f"{layout.PRIVATE_FOLDER}/*"):
                paths = [p for depth in ("*", "*/*", "*/*/*") for p in glob_sorted(folder, depth)]
                kept[folder.name] = {
                    p.name: real_path(p) for p in paths if not p.name.startswith("load-")
                }
        return {
            consumer: {name: file for name, file in files.items() if os.path.isfile(file)}
            for consumer, files in kept.items()
        }

    def list_problems(self) -> list[str]:
        """Why `libshim fix` should be run again, in the words that the hook would use."""
        sections = self.receipt.sections if self.receipt else ()
        problems = [
            *(self._check_section(section).problem for section in sections),
            self._hook_problem,
        ]
        return list(dict.fromkeys(filter(None, problems)))

    def is_stale(self) -> bool:
        """Whether the packages are no longer those that it was made for."""
        receipt, generation = msgspec.to_builtins(self.receipt), str(self.generation)
        return bool(receipt) and (
            sorted(loading.find_watched_packages(generation, receipt)) != list(receipt["installed"])
            or any(
                loading.describe_replaced_consumer(generation, section)
                for section in receipt["sections"]
            )
        )

    def is_hook_working(self) -> bool:
        return not self._hook_problem

    @cached_property
    def _hook_problem(self) -> str | None:
        """Why an import does not get this fix at all."""
        path = self.generation / RECEIPT_FILE
        if not (receipt := read_receipt_file(path)):
            return f"`{path}` is damaged or gone"
        if can_move_into_environment(self.place):
            return "it was made while this environment was read-only, and has no import hook"
        if not wiring.is_hook_intact(self.place, self.generation, receipt):
            return "its import hook was removed or damaged"
        return None

    def preloads_own_copies(self, host: Consumer, guest: Consumer) -> bool:
        """Whether `guest`, imported after `host`, is given its own copies of what it links."""
        section = self.find_section(host.name)
        guests = (
            self._check_section(section).conflicting_modules
            if section and self.is_hook_working()
            else []
        )
        return guest.location.name in guests

    def hook_for(self, consumer: Consumer) -> SimulatedHook:
        """The import hook, for the loader model."""
        section = self.find_section(consumer.name)
        groups = (
            self._check_section(section).safe_groups if section and self.is_hook_working() else None
        )
        if not section or groups is None:
            return SimulatedHook()
        if real_path(self.place.from_recorded_path(section.site)) != real_path(
            consumer.location.parent
        ):
            return SimulatedHook()
        folder = self.section_folder(section)

        def is_shadowed(process: SimulatedProcess, name: str) -> bool:
            found = process.find(name)
            return not found or found.place.path.parent != folder

        def prepare(process: SimulatedProcess) -> list[LoadResult]:
            if self.place.target.platform.system == "windows":
                process.add_directory(folder)
                shadowed = [g for g in groups if any(is_shadowed(process, n) for n in g.names)]
                names = (name for group in shadowed for name in group.names)
                return [
                    process.import_module(folder / n) for n in names if not process.find_loaded(n)
                ]
            opened = [g for g in groups if loading.is_loaded_directly(msgspec.to_builtins(g))]
            return [process.open(str(folder / group.loader)) for group in opened]

        has_tools = any(link.path in v.links for v in section.variables for link in section.links)
        return SimulatedHook(prepare, folder if has_tools else None)

    def _check_section(self, section: Section) -> _SectionCheck:
        receipt, fields = msgspec.to_builtins(self.receipt), msgspec.to_builtins(section)
        receipt["installed"] = list(receipt["installed"])
        problem, groups, guests = loading.check_section(str(self.generation), receipt, fields)
        safe = None if groups is None else msgspec.convert(groups, list[Group])
        return _SectionCheck(problem, safe, list(guests))
