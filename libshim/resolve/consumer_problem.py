"""The solver's view of one consumer: each need's candidates in order, and what they need."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path

import msgspec

from libshim.model.need import Need, SearchScope
from libshim.model.package import Package
from libshim.model.plan import Candidate, Objection, Rank
from libshim.model.versions import Version
from libshim.providers import Provider
from libshim.providers.data_files import list_absent_folders
from libshim.providers.folder import collection_root
from libshim.providers.stored import STORE_ORIGIN
from libshim.resolve.dependencies import (
    find_refused_data,
    list_library_dependencies,
    list_linked_needs,
    list_parts_beside_tool,
)
from libshim.resolve.preference import (
    download_sort_key,
    is_ideal_download,
    local_sort_key,
    may_be_plugin,
)
from libshim.resolve.rules import CandidateRules
from libshim.resolve.solver import ChosenCandidates
from libshim.store import Store, entry_containing, is_in_prefix
from libshim.store.entries import entry_folder_containing
from libshim.store.prefixes import list_main_package_filenames

# What has been tried to no avail: a family's file or archive or, with no path, all its downloads.
RuledOut = Mapping[tuple[str, Path | None], Objection]
# Says whether the distribution has replaced a package. The store gets no security updates.
UpdateFilter = Callable[[Package], bool]

_CHOSEN_BEFORE = (Rank.BUNDLE, Rank.PREVIOUS_FIX)  # A fix has used these files under these names.


@dataclass
class ConsumerProblem:
    """One consumer's `SolverProblem`, which also records every offer for the plan to explain."""

    rules: CandidateRules
    providers: Sequence[Provider]  # Best first.
    ruled_out: RuledOut
    spellings: dict[str, str]  # By the loader's key, since Windows ignores case.
    is_outdated: UpdateFilter
    planned_downloads: Sequence[Candidate] = ()
    # By name: every candidate that was offered, and each reason that a provider had none.
    seen_candidates: dict[str, dict[Candidate, None]] = field(default_factory=dict)
    provider_objections: dict[str, dict[Objection, None]] = field(default_factory=dict)
    _offers: dict[tuple[object, ...], list[Candidate]] = field(default_factory=dict)
    _main_filenames: dict[Path, set[str]] = field(default_factory=dict)  # By a prefix's entry.

    def find_family_leader(self, need: Need, chosen: ChosenCandidates) -> Candidate | None:
        """Return the chosen file that a need has to be met beside, if its family is taken whole."""
        if need.is_library_data:
            return None
        family = self.rules.knowledge.family_of(need.name)
        if not family.is_taken_whole:
            return None
        for choice in chosen.values():
            if choice.family == family.id:
                return choice
        return None

    def candidates(self, need: Need, chosen: ChosenCandidates) -> Iterator[Candidate]:
        """Yield a need's candidates, best first.

        The order is: the real file from this machine, an alias from the toolkit in use, a package
        that has yet to be unpacked or downloaded, a file that the distribution has since updated or
        that is part of an unrelated prefix, and any other alias.
        """
        if need.is_library_data:  # It is a need only if a pin refuses the one file there is.
            return
        if leader := self.find_family_leader(need, chosen):
            for candidate in self._find_in_same_source(leader, need):
                if need.scope != SearchScope.DISK or not self._is_guessed_alias(candidate):
                    yield candidate
            return

        aliases = []
        outdated = []
        for candidate in self._iter_local_candidates(need, chosen):
            if self._is_guessed_alias(candidate):
                aliases.append(candidate)
            elif self._should_be_updated(candidate, need) or self._is_in_unrelated_prefix(
                candidate
            ):
                outdated.append(candidate)
            else:
                yield candidate
        if need.scope == SearchScope.DISK:
            return

        near_aliases = [alias for alias in aliases if _is_from_chosen_toolkit(alias, chosen)]
        yield from near_aliases
        if need.scope == SearchScope.ANYWHERE:
            archives = self.providers_with_rank(Rank.DISCOVERED_ARCHIVE)
            yield from self._find_usable_candidates(need, archives)
            yield from self._iter_download_candidates(need, chosen)
            yield from outdated
            yield from (alias for alias in aliases if alias not in near_aliases)

    def check_fit(self, candidate: Candidate, need: Need) -> Objection | None:
        """Return why a candidate lacks the symbols that are asked of it, if it does."""
        if objection := self.rules.check_linked_symbols(candidate, need.linked_by):
            return objection
        if candidate.rank in _CHOSEN_BEFORE:
            return None
        return self.rules.check_alias_symbols(candidate)

    def check_conflict(self, candidate: Candidate, other: Candidate) -> Objection | None:
        return self.rules.check_conflict(candidate, other)

    def list_dependencies(self, candidate: Candidate, need: Need) -> list[Need]:
        """Return the needs that a candidate brings with it, if it is chosen for a need."""
        if candidate.is_on_default_path or need.is_library_data:
            return []
        if need.kind != "library":
            parts = list_parts_beside_tool(candidate, need, self.rules)
            return list(map(self.add_version_constraints, parts))
        dependencies = list_library_dependencies(candidate, need.scope, self.rules)
        if not candidate.is_packed:
            dependencies += self._refused_data_needs(candidate)
        return [self.add_version_constraints(each, candidate) for each in dependencies]

    def add_version_constraints(self, need: Need, user: Candidate | None = None) -> Need:
        """Return a need with what the consumer, and the file that links it, ask of its version."""
        consumer = self.rules.consumer
        knowledge = self.rules.knowledge
        family = knowledge.family_of(need.name)
        toolkit = consumer.toolkit_for(family)
        if user and need.linked_by and knowledge.family_of(user.name).stack == family.stack:
            toolkit = max(toolkit, user.toolkit)
        name_key = self.rules.loader.search.name_key(need.name)
        name = self.spellings.setdefault(name_key, need.name)
        minimum = consumer.minimums.get(family.id, ())
        return replace(need, name=name, owner=consumer.name, toolkit=toolkit, minimum=minimum)

    def get_offers(self, need: Need, provider: Provider) -> list[Candidate]:
        """Return a provider's candidates for a need, judged. Each question is asked only once.

        Candidates that have an objection are included, so that they can be explained.
        """
        key = (
            provider,
            need.name,
            need.toolkit,
            need.scope == SearchScope.ALREADY_SEARCHED,
            need.accepts_any_version,
            need.linked_by if provider.rank == Rank.RUNTIME else (),
        )
        if key not in self._offers:
            self._offers[key] = self._ask_provider(need, provider)
        return self._offers[key]

    def sort_names_by_provider(self, need: Need) -> list[str]:
        """Return a need's names, beginning with the first that the best index can meet."""
        for provider in self.providers_with_rank(Rank.DOWNLOAD):
            for name in need.names:
                attempt = self.add_version_constraints(replace(need, name=name, required=True))
                if self._find_usable_candidates(attempt, [provider]):
                    return list(dict.fromkeys([name, *need.names]))
        return list(need.names)

    def providers_with_rank(self, rank: Rank) -> list[Provider]:
        return [provider for provider in self.providers if provider.rank == rank]

    def _ask_provider(self, need: Need, provider: Provider) -> list[Candidate]:
        """Judge and record what a provider offers for a need, and for the user's alias of it."""
        offers = list(provider.offer(need))
        actual_name = self.rules.user_aliases.get(need.name)
        if actual_name and provider.rank != Rank.RUNTIME:
            offers += self._apply_user_alias(provider.offer(replace(need, name=actual_name)), need)
        candidates = []
        misses = []
        for offer in offers:
            if isinstance(offer, Candidate):
                candidates.append(self._judge_candidate(offer, need))
            else:
                misses.append(offer)
        self.seen_candidates.setdefault(need.name, {}).update(dict.fromkeys(candidates))
        self.provider_objections.setdefault(need.name, {}).update(dict.fromkeys(misses))
        return candidates

    def _judge_candidate(self, candidate: Candidate, need: Need) -> Candidate:
        """Return a candidate with whatever the rules, or an earlier failure, have against it."""
        candidate = msgspec.structs.replace(candidate, kind=need.kind)
        if candidate.rank != Rank.RUNTIME:  # The loader's word is enough for a runtime.
            candidate = self.rules.judge(candidate, any_version=need.accepts_any_version)
        objection = candidate.objection or self.ruled_out.get(candidate.rejection_key)
        return msgspec.structs.replace(candidate, objection=objection)

    def _apply_user_alias(
        self, offers: Iterable[Candidate | Objection], need: Need
    ) -> list[Candidate]:
        """Return the offered files that the user's alias names, under the name of the need."""
        family_id = self.rules.knowledge.family_of(need.name).id
        aliases = []
        for offer in offers:
            if isinstance(offer, Candidate) and not offer.is_packed:
                renamed = msgspec.structs.replace(offer, name=need.name, family=family_id)
                if self.rules.is_user_alias(renamed):
                    aliases.append(renamed)
        return aliases

    def _find_usable_candidates(self, need: Need, providers: Iterable[Provider]) -> list[Candidate]:
        """Return the candidates from some providers that have no objection, each once."""
        offers: list[Candidate] = []
        for provider in providers:
            offers += self.get_offers(need, provider)
        return [candidate for candidate in dict.fromkeys(offers) if not candidate.objection]

    def _find_in_same_source(self, other: Candidate, need: Need) -> list[Candidate]:
        """Return a need's usable candidates from the folder or package that `other` is from."""
        for provider in self.providers_with_rank(other.rank):
            offers = self.get_offers(need, provider)
            siblings = [candidate for candidate in offers if candidate.source == other.source]
            if siblings:
                return [candidate for candidate in siblings if not candidate.objection]
        return []

    def _refused_data_needs(self, library: Candidate) -> list[Need]:
        """Return a need that cannot be met, if a pin refuses one of a library's data files.

        The rest leave the solver no choice, and there may be thousands.
        """
        refused = find_refused_data(library, self.rules)
        if not refused:
            return []
        self.seen_candidates.setdefault(refused.name, {})[refused] = None
        return [Need(refused.name, kind="data", opener=library.file)]

    def _iter_local_candidates(self, need: Need, chosen: ChosenCandidates) -> Iterator[Candidate]:
        """Yield the usable candidates on this machine, asking one rank of providers at a time."""
        rules = self.rules
        sources_in_use = {choice.source for choice in chosen.values()}
        is_system = rules.knowledge.family_of(need.name).kind == "system"
        last_rank = Rank.RUNTIME if is_system else Rank.HOME
        linker_kinds = self._kinds_of_packages_linking(need, chosen)

        def sort_key(candidate: Candidate) -> tuple[object, ...]:
            """Prefer a file to a package, then the user's alias, then a source that is in use."""
            return (
                candidate.is_packed,
                not rules.is_user_alias(candidate),
                may_be_plugin(candidate),
                bool(linker_kinds) and _package_kind(candidate) not in linker_kinds,
                candidate.source not in sources_in_use,
                not is_in_prefix(candidate.file),
                local_sort_key(candidate, rules),
            )

        for rank, providers in groupby(self.providers, key=lambda provider: provider.rank):
            if rank <= last_rank:
                yield from sorted(self._find_usable_candidates(need, providers), key=sort_key)

    def _iter_download_candidates(
        self, need: Need, chosen: ChosenCandidates
    ) -> Iterator[Candidate]:
        """Yield the candidates in packages that are downloaded anyway, then the rest."""
        choices = (*self.planned_downloads, *chosen.values())
        planned = [choice for choice in choices if choice.form == "download"]
        yield from self._iter_in_planned_downloads(need, planned)
        providers = self.providers_with_rank(Rank.DOWNLOAD)
        if linker_kinds := self._kinds_of_packages_linking(need, chosen):
            wants_distribution = linker_kinds != {"conda"}
            providers.sort(key=lambda provider: provider.is_distribution != wants_distribution)
        yield from self._iter_new_downloads(need, providers, self._toolkit_in_use(need, planned))

    def _kinds_of_packages_linking(self, need: Need, chosen: ChosenCandidates) -> set[str]:
        """Return the kinds of package, conda's or a distribution's, whose libraries link a name.

        Each was built against its own kind's copy of that, and another may lack what it uses. A
        toolkit is built to take any.
        """
        kinds = set()
        for choice in chosen.values():
            if need.name not in choice.needed:
                continue
            is_general = self.rules.knowledge.family_of(choice.name).kind == "general"
            if choice.is_distro_package or (is_general and _package_kind(choice) == "conda"):
                kinds.add(_package_kind(choice))
        return kinds

    def _iter_in_planned_downloads(
        self, need: Need, planned: Sequence[Candidate]
    ) -> Iterator[Candidate]:
        """Yield a need's candidates in the planned packages, unless their toolkit is too old."""
        knowledge = self.rules.knowledge
        family = knowledge.family_of(need.name)
        by_source = {download.source: download for download in planned}
        for download in by_source.values():
            toolkit = download.toolkit
            if need.kind != "data" and toolkit < need.toolkit[: len(toolkit)]:
                continue
            if family.id in knowledge.families_in_package(download.package_name):
                yield from self._find_in_same_source(download, need)
            elif family.kind == "general" and self._will_install(download, need):
                offer = msgspec.structs.replace(download, name=need.name, family=family.id)
                if not (candidate := self._judge_candidate(offer, need)).objection:
                    yield candidate

    def _will_install(self, download: Candidate, need: Need) -> bool:
        return any(provider.will_install(download, need) for provider in self.providers)

    def _toolkit_in_use(self, need: Need, planned: Sequence[Candidate]) -> Version:
        """Return the release of its toolkit that a download for a need should come nearest to.

        A version that the build pins sets the release for the rest of its toolkit.
        """
        knowledge = self.rules.knowledge
        stack = knowledge.family_of(need.name).stack
        release = need.toolkit
        for download in planned:
            is_pinned = download.family in self.rules.consumer.declared
            is_same_major = download.toolkit[:1] == need.toolkit[:1]
            if is_pinned and is_same_major and knowledge.family_of(download.name).stack == stack:
                release = max(release, download.toolkit)
        return release

    def _iter_new_downloads(
        self, need: Need, providers: Sequence[Provider], toolkit_in_use: Version
    ) -> Iterator[Candidate]:
        """Yield the usable downloads, safest first. An ideal one comes before more are sought.

        One that has to be installed whole is not ideal, and comes after any that is smaller.
        """
        rules = self.rules
        found: list[Candidate] = []
        for provider in providers:
            found += self._find_usable_candidates(need, [provider])
            is_last = provider is providers[-1]
            if is_last or any(is_ideal_download(download, need, rules) for download in found):
                found.sort(key=lambda each: download_sort_key(each, need, rules, toolkit_in_use))
                if any(download.is_whole for download in found):
                    found.sort(key=self.download_size)
                yield from found
                found = []

    def download_size(self, candidate: Candidate) -> int:
        """Return the bytes of a candidate's package, and of what it needs from the same index."""
        sizes = {}
        for provider in self.providers_with_rank(Rank.DOWNLOAD):
            if not provider.downloads_for(candidate):
                continue
            for each in self._with_lacking_dependencies(candidate, provider):
                for download in provider.downloads_for(each):
                    sizes[download.package.filename] = download.size or 0
        return sum(sizes.values())

    def _with_lacking_dependencies(self, first: Candidate, provider: Provider) -> list[Candidate]:
        """Return a download, and a provider's offers for all below it that the process lacks."""
        runtimes = self.providers_with_rank(Rank.RUNTIME)
        found = [first]
        seen = {first.name}
        for candidate in found:  # It grows meanwhile.
            for need in list_linked_needs(candidate, SearchScope.ANYWHERE, self.rules):
                if need.name not in seen and not self._find_usable_candidates(need, runtimes):
                    found += self._find_usable_candidates(need, [provider])[:1]
                seen.add(need.name)
        return found

    def _is_guessed_alias(self, candidate: Candidate) -> bool:
        """Say whether a file is an alias that neither the user, a bundle nor the last fix chose."""
        is_chosen = candidate.rank in _CHOSEN_BEFORE or self.rules.is_user_alias(candidate)
        return bool(candidate.alias_of) and not is_chosen

    def _should_be_updated(self, candidate: Candidate, need: Need) -> bool:
        """Say whether a file is to give way to the distribution's newer one, if that can be had."""
        if need.scope == SearchScope.ALREADY_SEARCHED or not candidate.package:
            return False
        return self._was_stored_without_data(candidate) or self.is_outdated(candidate.package)

    def _is_in_unrelated_prefix(self, candidate: Candidate) -> bool:
        """Say whether a stored file is in a prefix whose main package the consumer does not use.

        To take it would tie the fix, and its lock and bundle, to all of that prefix.
        """
        is_from_store = candidate.rank == Rank.DISK and candidate.origin == STORE_ORIGIN
        folder = entry_folder_containing(candidate.file) if is_from_store else None
        if not (folder and is_in_prefix(candidate.file)):
            return False
        if folder not in self._main_filenames:
            self._main_filenames[folder] = list_main_package_filenames(folder)
        return self._main_filenames[folder].isdisjoint(self.spellings.values())

    def _was_stored_without_data(self, library: Candidate) -> bool:
        """Say whether the consumer opens a library that an earlier libshim unpacked by itself."""
        rules = self.rules
        if rules.pins or library.is_packed:
            return False
        if not any(library.name in need.names for need in rules.consumer.needs):
            return False
        entry = entry_containing(library.file)
        if not (entry and entry.was_stored_without_data):
            return False
        return bool(list_absent_folders(library.name, library.file, rules.loader))


def _package_kind(candidate: Candidate) -> str:
    return candidate.package.kind if candidate.package else ""


def _is_from_chosen_toolkit(alias: Candidate, chosen: ChosenCandidates) -> bool:
    """Say whether an alias is from the toolkit that the chosen files are from."""
    files = [choice for choice in chosen.values() if not choice.is_packed]
    if len(alias.toolkit) > 1 and any(choice.toolkit == alias.toolkit for choice in files):
        return True
    alias_root = None if Store.root_containing(alias.file) else collection_root(alias.path)
    return any(collection_root(choice.path) == alias_root for choice in files)
