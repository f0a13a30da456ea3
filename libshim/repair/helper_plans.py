"""Chooses where each helper program comes from.

A program has a prefix of its own, so no choice of libraries bears on it.
"""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from libshim.formats.receipt import Helper
from libshim.loader.target_loader import Loader
from libshim.model.need import Consumer, Need
from libshim.model.package import Download
from libshim.model.plan import HelperPlan, Objection
from libshim.model.target import Target
from libshim.repair.helper_status import find_on_path
from libshim.repair.system_file_plans import SystemFilePlanner
from libshim.repair.target_state import TargetState
from libshim.store import Prefix, prefix_containing
from libshim.store.prefixes import LIBRARIES_FOLDER
from libshim.store.program_launch import list_windows_program_folders

if TYPE_CHECKING:
    from libshim.providers.prefix_sources import PrefixSource


class HelperPlanner:
    """The choices of one fix, and the sources that have failed it."""

    def __init__(self, list_sources: Callable[[], Sequence["PrefixSource"]]) -> None:
        self.pinned: Sequence[Prefix] = ()  # A lock's or a bundle's, which go before all others.
        self._list_sources = list_sources
        self._offers: dict[tuple[PrefixSource, str], list[Download] | Objection] = {}
        self._files = SystemFilePlanner(list_sources)

    def plan(
        self, target_state: TargetState, *, may_download: bool, takes_offers: bool
    ) -> tuple[HelperPlan, ...]:
        """Return a plan for each program that this machine lacks, or that the last fix gave."""
        plans = []
        for consumer in target_state.scan.consumers:
            for need in consumer.helpers:
                if need.is_system_file:
                    continue
                plan = _find_in_prefixes(need, consumer, self.pinned, target_state.loader)
                plan = plan or _find_previous(need, consumer, target_state)
                if not plan and find_on_path(need, target_state):
                    continue
                plan = plan or _find_on_disk(need, consumer, target_state)
                is_wanted = need.is_fetched(takes_offers)
                is_in_focus = target_state.scan.is_in_focus(consumer.name)
                if not plan and is_wanted and is_in_focus and may_download:
                    plan = self._find_download(need, consumer)
                plans.append(plan or HelperPlan(consumer.name, need))
        plans += self._files.plan(
            target_state, self.pinned, may_download=may_download, takes_offers=takes_offers
        )
        return tuple(plans)

    def install(self, plan: HelperPlan, target_state: TargetState) -> None:
        """Install a plan's packages. If they fail, the next plan takes another source's."""
        if plan.need.is_system_file:
            self._files.install(plan, target_state)
            return
        source = next(
            source
            for source in self._list_sources()
            if self._offers.get((source, plan.name)) == list(plan.downloads)
        )
        main = plan.downloads[0].package
        prefix = source.try_install(plan.downloads, target_state.store)
        if isinstance(prefix, Objection):
            self._offers[source, plan.name] = prefix
            return
        program = prefix.find_program(plan.name)
        if not program:
            problem = "has no such program"
        else:
            problem = _find_load_error(program, prefix, target_state.loader) or "is in the store"
        self._offers[source, plan.name] = Objection("missing-program", f"`{main}` {problem}")

    def forget_offers(self) -> None:
        """Have the next plan ask the sources again."""
        self._offers.clear()
        self._files = SystemFilePlanner(self._list_sources)

    def _find_download(self, need: Need, consumer: Consumer) -> HelperPlan:
        """Return the plan that takes a program from the first source with it, or says why none."""
        misses = []
        for source in self._list_sources():
            for name in need.names:
                if (source, name) not in self._offers:
                    self._offers[source, name] = source.find_program(name)
                offer = self._offers[source, name]
                if not isinstance(offer, Objection):
                    return HelperPlan(consumer.name, need, name, downloads=tuple(offer))
                if name == need.name:
                    misses.append(offer)
        return HelperPlan(consumer.name, need, misses=tuple(misses))


def _find_previous(need: Need, consumer: Consumer, target_state: TargetState) -> HelperPlan | None:
    """Return the plan that keeps the last fix's program, which another machine may lack."""
    shim = target_state.shim
    if not shim or shim.is_from_other_machine:
        return None
    section = shim.find_section(consumer.name)
    for helper in section.helpers if section else ():
        program = shim.place.from_recorded_path(helper.source)
        if helper.name in need.names and _is_sound(program, helper):
            return HelperPlan(consumer.name, need, helper.name, program)
    return None


def _is_sound(program: Path, helper: Helper) -> bool:
    """Say whether a program is still there and, if it came in a package, so is its prefix."""
    if helper.package:
        return bool(prefix_containing(program))
    return os.access(program, os.X_OK)


def _find_on_disk(need: Need, consumer: Consumer, target_state: TargetState) -> HelperPlan | None:
    """Return the plan for a program of the environment's own, or else for one in the store."""
    target = target_state.target
    for name in need.names:
        for program in _list_own_program_paths(name, target):
            if target.interpreter and os.access(program, os.X_OK):
                return HelperPlan(consumer.name, need, name, program)
    prefixes = target_state.store.prefixes()
    if not target_state.settings.distribution:
        prefixes = [prefix for prefix in prefixes if not prefix.is_from_distribution]
    return _find_in_prefixes(need, consumer, prefixes, target_state.loader)


def _list_own_program_paths(name: str, target: Target) -> list[Path]:
    """Return the places in which an activated environment would offer a program."""
    if target.platform.system == "windows":
        return [folder / f"{name}.exe" for folder in list_windows_program_folders(target.path)]
    return [target.path / "bin" / name]


def _find_in_prefixes(
    need: Need, consumer: Consumer, prefixes: Sequence[Prefix], loader: Loader
) -> HelperPlan | None:
    """Return the plan for a program in one of these prefixes that loads on this machine.

    A store may be shared with machines of other kinds.
    """
    for name in need.names:
        for prefix in prefixes:
            program = prefix.find_program(name)
            if program and not _find_load_error(program, prefix, loader):
                return HelperPlan(consumer.name, need, name, program)
    return None


def _find_load_error(program: Path, prefix: Prefix, loader: Loader) -> str:
    """Return why the loader would refuse a program, or nothing if it would not or is a script."""
    libraries = prefix.entry.directory / LIBRARIES_FOLDER
    if loader.target.platform.system == "windows":
        libraries = prefix.root / "Library/bin"
    loader = loader.after_login().with_folder_first(libraries)
    first, *others = loader.start_child(program).lookups
    if first.attempts and first.attempts[-1].foreign_platform:
        return "is for another processor"
    for lookup in others:
        if not lookup.found or lookup.absent_versions:
            return f"finds no fitting `{lookup.name}`"
    return ""
