"""Files that lie unpacked: in folders, in the store, or where an earlier plan found them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from libshim.host.folders import glob_sorted, list_names
from libshim.host.trust import find_distrust_reason
from libshim.model.family import Family
from libshim.model.names import compile_globs, library_stem
from libshim.model.need import Need, SearchScope
from libshim.model.plan import Candidate, Objection, Rank
from libshim.model.platform import System
from libshim.providers import Provider
from libshim.providers.provenance import ProvenanceReader
from libshim.store import Store


@dataclass(frozen=True, eq=False)
class SearchFolder:
    """A folder to look in, or a set of files that stands in for one."""

    path: Path
    origin: str  # For people: "`--search`", "conda's package cache".
    is_trusted: bool = True  # Chosen by the user or the site, and so trusted whoever owns it.
    # Files by name, in place of the folder's listing.
    explicit_files: Mapping[str, Path] | None = None

    def find_family_files(self, family: Family, system: System) -> dict[str, Path]:
        """Return the files of a family that are in this folder, by name."""
        patterns = family.file_patterns(system)
        if not any(map(self._may_have_match, patterns)):
            return {}
        names = filter(compile_globs(patterns).match, self._filenames)
        if self.explicit_files:
            return {name: self.explicit_files[name] for name in names}
        return {name: self.path / name for name in names}

    def _may_have_match(self, pattern: str) -> bool:
        """Say whether a pattern's start occurs in any name.

        This is far quicker than matching each of thousands of names.
        """
        start = pattern.partition("*")[0]
        return start.lower() in self._joined_lowercase_names

    @cached_property
    def _filenames(self) -> list[str]:
        if self.explicit_files is None:
            return list_names(self.path)
        return sorted(self.explicit_files)

    @cached_property
    def _joined_lowercase_names(self) -> str:
        return "/".join(self._filenames).lower()


@dataclass(eq=False)
class FolderProvider(Provider):
    """A provider of the files in a list of folders."""

    rank: Rank
    provenance: ProvenanceReader
    find_folders: Callable[[], Iterable[SearchFolder]]  # Called once, when they are first needed.
    uid: int | None = None  # Who must be the only one that can replace a file that nobody chose.
    named_files: frozenset[Path] = frozenset()  # Chosen, unlike whatever lies beside them.
    _folders: list[SearchFolder] | None = None

    def offer(self, need: Need) -> Iterator[Candidate]:
        """Yield the files that may meet a need, folder by folder."""
        if self._folders is None:
            # A walk of the home folder takes seconds.
            if self.rank == Rank.HOME and need.scope == SearchScope.ALREADY_SEARCHED:
                return
            self._folders = list(self.find_folders())
        for folder in self._folders:
            yield from self._candidates_in_folder(folder, need.name)

    def _candidates_in_folder(self, folder: SearchFolder, name: str) -> Iterator[Candidate]:
        """Yield each version of a library in a folder once, the one with the exact name first."""
        loader = self.provenance.loader
        family = loader.knowledge.family_of(name)
        name_key = loader.search.name_key
        files = folder.find_family_files(family, loader.target.platform.system)
        paths = []
        for filename, path in files.items():
            if library_stem(filename) == library_stem(name):
                paths.append(path)
        paths.sort(key=lambda path: name_key(path.name) != name_key(name))

        seen_files = set()
        for path in paths:
            candidate = self.provenance.read_candidate(name, path)
            if candidate.file in seen_files:
                continue
            seen_files.add(candidate.file)
            yield replace(
                candidate,
                rank=self.rank,
                origin=folder.origin,
                source=f"{folder.origin}: {folder.path}",
                parts=tuple(filter(family.is_part, files)),
                objection=candidate.objection or self._check_trust(folder, candidate),
            )

    def _check_trust(self, folder: SearchFolder, candidate: Candidate) -> Objection | None:
        """Return an objection to a file that nobody chose, if another account can replace it."""
        if folder.is_trusted or candidate.file in self.named_files:
            return None
        return objection_if_untrusted(candidate.path, self.uid)


def objection_if_untrusted(path: Path, uid: int | None) -> Objection | None:
    """Return an objection if the account `uid` has a reason not to trust a file."""
    if problem := find_distrust_reason(path, uid):
        return Objection("untrusted-file", f"is not trusted: {problem}")
    return None


def collection_root(file: Path) -> Path:
    """Return the folder that a file counts as coming from.

    That is the file's own folder, but wheels that share a namespace count as one, and so does the
    whole store.
    """
    if store := Store.root_containing(file):
        return store / "entries"
    for folder in file.parents[2:4]:
        site = folder.parent
        if site.name.endswith("-packages") or glob_sorted(site, f"{folder.name}_*-info"):
            return folder
    return file.parent
