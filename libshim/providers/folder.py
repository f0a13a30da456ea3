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
    path: Path
    origin: str  # For people: "`--search`", "conda's package cache".
    is_trusted: bool = True  # By the user or the site, and so trusted whoever owns it.
    explicit_files: Mapping[str, Path] | None = (
        None  # Files by name, in place of the folder's listing.
    )

    def find_family_files(self, family: Family, system: System) -> dict[str, Path]:
        patterns = family.file_patterns(system)
        if not any(
            pattern.partition("*")[0].lower() in self._joined_lowercase_names
            for pattern in patterns
        ):
            return {}  # Far quicker than matching each of thousands of names.
        names = filter(compile_globs(patterns).match, self._filenames)
        return {
            name: self.explicit_files[name] if self.explicit_files else self.path / name
            for name in names
        }

    @cached_property
    def _filenames(self) -> list[str]:
        return list_names(self.path) if self.explicit_files is None else sorted(self.explicit_files)

    @cached_property
    def _joined_lowercase_names(self) -> str:
        return "/".join(self._filenames).lower()


@dataclass(eq=False)
class FolderProvider(Provider):
    rank: Rank
    provenance: ProvenanceReader
    find_folders: Callable[[], Iterable[SearchFolder]]  # Called once, when they are first needed.
    uid: int | None = None  # Who must be the only one that can replace a file that nobody chose.
    named_files: frozenset[Path] = frozenset()  # Chosen, unlike whatever lies beside them.
    _folders: list[SearchFolder] | None = None

    def offer(self, need: Need) -> Iterator[Candidate]:
        if self._folders is None:
            if (
                self.rank == Rank.HOME and need.scope == SearchScope.ALREADY_SEARCHED
            ):  # A walk takes seconds.
                return
            self._folders = list(self.find_folders())
        for folder in self._folders:
            yield from self._candidates_in_folder(folder, need.name)

    def _candidates_in_folder(self, folder: SearchFolder, name: str) -> Iterator[Candidate]:
        loader = self.provenance.loader
        family, key = loader.knowledge.family_of(name), loader.search.name_key
        files = folder.find_family_files(family, loader.target.platform.system)
        paths = [path for other, path in files.items() if library_stem(other) == library_stem(name)]
        seen = set()
        for path in sorted(paths, key=lambda path: key(path.name) != key(name)):
            candidate = self.provenance.read_candidate(name, path)
            if candidate.file not in seen:
                seen.add(candidate.file)
                yield replace(
                    candidate,
                    rank=self.rank,
                    origin=folder.origin,
                    source=f"{folder.origin}: {folder.path}",
                    parts=tuple(filter(family.is_part, files)),
                    objection=candidate.objection or self._check_trust(folder, candidate),
                )

    def _check_trust(self, folder: SearchFolder, candidate: Candidate) -> Objection | None:
        is_chosen = folder.is_trusted or candidate.file in self.named_files
        return None if is_chosen else objection_if_untrusted(candidate.path, self.uid)


def objection_if_untrusted(path: Path, uid: int | None) -> Objection | None:
    problem = find_distrust_reason(path, uid)
    return Objection("untrusted-file", f"is not trusted: {problem}") if problem else None


def collection_root(file: Path) -> Path:
    """A file's folder, but wheels that share a namespace count as one, and so does the store."""
    if store := Store.root_containing(file):
        return store / "entries"
    for folder in file.parents[2:4]:
        site = folder.parent
        if site.name.endswith("-packages") or glob_sorted(site, f"{folder.name}_*-info"):
            return folder
    return file.parent
