"""Chooses the package for each file that a consumer looks for at a full path.

Such a file is shown only where the machine has none, so no other choice bears on it.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from libshim.model.need import Need
from libshim.model.package import Download
from libshim.model.plan import HelperPlan, Objection
from libshim.model.system_files import program_at
from libshim.needs.used_files import find_system_file
from libshim.repair.target_state import TargetState
from libshim.store import Prefix, prefix_containing

if TYPE_CHECKING:
    from libshim.providers.prefix_sources import PrefixSource


@dataclass
class _Search:
    """What is left to try for one path, and why the rest would not do."""

    offers: list[tuple["PrefixSource", list[Download]]] = field(default_factory=list)
    misses: list[Objection] = field(default_factory=list)


class SystemFilePlanner:
    """The choices of one fix, and the packages that have failed it."""

    def __init__(self, list_sources: Callable[[], Sequence["PrefixSource"]]) -> None:
        self._list_sources = list_sources
        self._searches: dict[str, _Search] = {}
        self._installed: dict[str, Path] = {}

    def plan(
        self,
        target_state: TargetState,
        pinned: Sequence[Prefix],
        *,
        may_download: bool,
        takes_offers: bool,
    ) -> list[HelperPlan]:
        """Return a plan for each file that this machine lacks, or that the last fix gave."""
        plans = []
        lacking = []
        for consumer in target_state.scan.consumers:
            for need in consumer.helpers:
                if not need.is_system_file:
                    continue
                prefixes = [*_smallest_first(pinned), *_list_previous_prefixes(need, target_state)]
                file = _find_in_prefixes(need.name, prefixes, target_state)
                file = file or self._installed.get(need.name)
                if file:
                    plans.append(HelperPlan(consumer.name, need, need.name, file))
                elif find_system_file(need, target_state.loader):
                    continue
                elif (
                    may_download
                    and need.is_fetched(takes_offers)
                    and _is_in_focus(need, target_state)
                ):
                    lacking.append(need)
                else:
                    plans.append(HelperPlan(consumer.name, need))
        self._search_indexes([need.name for need in lacking])
        return [*plans, *map(self._plan_download, lacking)]

    def install(self, plan: HelperPlan, target_state: TargetState) -> None:
        """Install a plan's packages. If they lack the file, the next plan takes others."""
        search = self._searches[plan.name]
        source, downloads = search.offers.pop(0)
        prefix = source.try_install(downloads, target_state.store)
        if isinstance(prefix, Objection):
            search.misses.append(prefix)
            return
        if file := _find_in_prefixes(plan.name, [prefix], target_state):
            self._installed[plan.name] = file
        else:
            search.misses.append(Objection("missing-data", f"`{downloads[0].package}` lacks it"))

    def _search_indexes(self, paths: Sequence[str]) -> None:
        """Ask the sources about all the paths that are new, since one search serves them all."""
        new_paths = [path for path in dict.fromkeys(paths) if path not in self._searches]
        if not new_paths:
            return
        self._searches.update({path: _Search() for path in new_paths})
        for source in self._list_sources():
            for path, offers in source.find_files(new_paths).items():
                if isinstance(offers, Objection):
                    self._searches[path].misses.append(offers)
                else:
                    self._searches[path].offers += [(source, offer) for offer in offers]

    def _plan_download(self, need: Need) -> HelperPlan:
        """Return the plan that takes the next offer for a file, or says why there is none."""
        search = self._searches[need.name]
        if search.offers:
            return HelperPlan(need.owner, need, need.name, downloads=tuple(search.offers[0][1]))
        no_source = Objection("missing-data", "only a distribution has it, and none is in use")
        return HelperPlan(need.owner, need, misses=tuple(search.misses or [no_source]))


def _is_in_focus(need: Need, target_state: TargetState) -> bool:
    """Say whether a need is the user's, a run's, or that of a package that this fix is about."""
    return need.origin != "inferred" or target_state.scan.is_in_focus(need.owner)


def _smallest_first(prefixes: Sequence[Prefix]) -> list[Prefix]:
    """Return prefixes with the smallest first. A program's may hold the same file among others."""
    return sorted(prefixes, key=lambda prefix: len(prefix.packages))


def _list_previous_prefixes(need: Need, target_state: TargetState) -> list[Prefix]:
    """Return the prefix from which the last fix took a file, which another machine may lack."""
    shim = target_state.shim
    section = shim.find_section(need.owner) if shim and not shim.is_from_other_machine else None
    sources = [each.source for each in section.helpers if each.name == need.name] if section else []
    return list(filter(None, map(prefix_containing, map(Path, sources))))


def _find_in_prefixes(
    path: str, prefixes: Sequence[Prefix], target_state: TargetState
) -> Path | None:
    """Return the file to show at a full path, from the first of the prefixes that has it."""
    row = target_state.loader.knowledge.data.system_files.find_row(path)
    program = program_at(path)
    for prefix in prefixes:
        files = [prefix.find_program(program) if program else prefix.root / path.lstrip("/")]
        if row and row.source:
            files += sorted(prefix.root.glob(row.source))
        for file in filter(None, files):
            if prefix.is_from_distribution and os.path.exists(file):
                return file
    return None
