"""A shim that is in place: what it would do at the next import, and whether it still fits."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec

from libshim.host.folders import matching, real
from libshim.loader.model import Load
from libshim.loader.process import Process
from libshim.loader.trace import Hook
from libshim.model.need import Consumer
from libshim.model.options import Options
from libshim.providers.provenance import Provenance
from libshim.shims import layout, ledger, wiring
from libshim.shims.hook import loading
from libshim.shims.machines import is_too_new
from libshim.shims.placement import Placement, is_outgrown
from libshim.shims.pointer import Pointer, last_generation
from libshim.shims.receipt import Group, Link, Receipt, Section, read_receipt, receipt_in


@dataclass(frozen=True)
class _Examination:
    """What the import hook would find for one section."""

    problem: str | None
    safe_groups: list[Group] | None  # None if it would stand down.
    guests: list[str]


@dataclass(frozen=True)
class Shim:
    place: Placement
    generation: Path
    receipt: Receipt | None  # None if it is damaged, and so is its spare.

    @classmethod
    def at(cls, place: Placement | None) -> "Shim | None":
        """Refuses one from a newer libshim."""
        if not place:
            return None
        ledger.read(place)
        generation = last_generation(place.root, place.pointer)
        return cls(place, generation, read_receipt(generation)) if generation else None

    @property
    def options(self) -> Options:
        """With no receipt, the files tell: a library of no toolkit has a loader to itself."""
        if self.receipt:
            return self.receipt.options
        files = matching(self.generation, f"{layout.PRIVATE}/*/*")
        alone = [file for file in files if file.with_name(f"load-{file.name}.so") in files]
        return Options(needs=tuple(f"{file.parent.name}:{file.name}" for file in alone))

    @cached_property
    def is_borrowed(self) -> bool:
        """Says whether it was made on another kind of machine, and this kind has no fix yet."""
        return self.pointer.is_borrowed or self.is_harmful

    @cached_property
    def is_harmful(self) -> bool:
        """Says whether it cannot load here, and has a hook from before hooks could stand aside."""
        return bool(self.receipt and self.receipt.format < 3 and is_too_new(self.generation))

    @property
    def pointer(self) -> Pointer:
        return Pointer.read(self.place.root / self.place.pointer)

    def is_same_build(self, section: Section) -> bool:
        """Says whether the package that a section was made for is still installed."""
        return not loading.replacement(str(self.generation), msgspec.to_builtins(section))

    def suits_glibc(self, section: Section) -> bool:
        return not loading.needs_newer_glibc(msgspec.to_builtins(section))

    def yields_to_system(self, section: Section) -> bool:
        """Says whether this machine's distribution has installed what a section stands in for."""
        folder = str(self.folder(section))
        return section.defers_to_system and loading.system_has(folder, list(section.lacked))

    def section(self, consumer: str) -> Section | None:
        sections = self.receipt.sections if self.receipt else ()
        return next((section for section in sections if section.consumer == consumer), None)

    def folder(self, section: Section) -> Path:
        return self.generation / layout.PRIVATE / section.folder

    def links(self) -> Iterator[tuple[Section, Link]]:
        for section in self.receipt.sections if self.receipt else ():
            for link in section.links:
                yield section, link

    def teach(self, provenance: Provenance) -> None:
        for section, link in self.links():
            path = self.folder(section) / link.path
            is_unchanged = os.path.isfile(path) and path.stat().st_size == link.size
            if is_unchanged and not path.is_symlink():
                provenance.know_file(path, link.package, link.version, link.toolkit)

    def kept(self) -> dict[str, dict[str, Path]]:
        """By consumer, the file behind each name. With no receipt, the links themselves tell."""
        kept: dict[str, dict[str, Path]] = {}
        for section, link in self.links():
            if link.package and link.package.is_distributions and self.is_borrowed:
                continue
            source, copy = self.place.resolve(link.source), self.folder(section) / link.path
            is_whole = os.path.exists(source) and source.stat().st_size >= link.size
            file = source if is_whole or copy.is_symlink() else copy
            kept.setdefault(section.consumer, {})[copy.name] = file
        if not self.receipt:
            for folder in matching(self.generation, f"{layout.PRIVATE}/*"):
                paths = [p for depth in ("*", "*/*", "*/*/*") for p in matching(folder, depth)]
                kept[folder.name] = {
                    p.name: real(p) for p in paths if not p.name.startswith("load-")
                }
        return {
            consumer: {name: file for name, file in files.items() if os.path.isfile(file)}
            for consumer, files in kept.items()
        }

    def problems(self) -> list[str]:
        """Why `libshim fix` should be run again, in the words that the hook would use."""
        sections = self.receipt.sections if self.receipt else ()
        problems = [*(self._examine(section).problem for section in sections), self._outage]
        return list(dict.fromkeys(filter(None, problems)))

    def is_stale(self) -> bool:
        """Whether the packages are no longer those that it was made for."""
        receipt, generation = msgspec.to_builtins(self.receipt), str(self.generation)
        return bool(receipt) and (
            sorted(loading.watched_packages(generation, receipt)) != list(receipt["installed"])
            or any(loading.replacement(generation, section) for section in receipt["sections"])
        )

    def is_wired(self) -> bool:
        return not self._outage

    @cached_property
    def _outage(self) -> str | None:
        """Why an import does not get this fix at all."""
        path = self.generation / layout.RECEIPT
        if not (receipt := receipt_in(path)):
            return f"`{path}` is damaged or gone"
        if is_outgrown(self.place):
            return "it was made while this environment was read-only, and has no import hook"
        if not wiring.is_wired(self.place, self.generation, receipt):
            return "its import hook was removed or damaged"
        return None

    def makes_room(self, host: Consumer, guest: Consumer) -> bool:
        """Whether `guest`, imported after `host`, is given its own copies of what it links."""
        section = self.section(host.name)
        guests = self._examine(section).guests if section and self.is_wired() else []
        return guest.location.name in guests

    def hook_for(self, consumer: Consumer) -> Hook:
        """The import hook, for the loader model."""
        section = self.section(consumer.name)
        groups = self._examine(section).safe_groups if section and self.is_wired() else None
        if not section or groups is None:
            return Hook()
        if real(self.place.resolve(section.site)) != real(consumer.location.parent):
            return Hook()
        folder = self.folder(section)

        def is_shadowed(process: Process, name: str) -> bool:
            found = process.find(name)
            return not found or found.place.path.parent != folder

        def prepare(process: Process) -> list[Load]:
            if self.place.target.platform.system == "windows":
                process.add_directory(folder)
                shadowed = [g for g in groups if any(is_shadowed(process, n) for n in g.names)]
                names = (name for group in shadowed for name in group.names)
                return [process.import_module(folder / n) for n in names if not process.loaded(n)]
            opened = [g for g in groups if loading.loaded_alone(msgspec.to_builtins(g))]
            return [process.open(str(folder / group.loader)) for group in opened]

        has_tools = any(link.path in v.links for v in section.variables for link in section.links)
        return Hook(prepare, folder if has_tools else None)

    def _examine(self, section: Section) -> _Examination:
        receipt, fields = msgspec.to_builtins(self.receipt), msgspec.to_builtins(section)
        receipt["installed"] = list(receipt["installed"])
        problem, groups, guests = loading.examine(str(self.generation), receipt, fields)
        safe = None if groups is None else msgspec.convert(groups, list[Group])
        return _Examination(problem, safe, list(guests))
