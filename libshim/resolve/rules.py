"""What a file must satisfy to meet a need. The same rules judge what loads today."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from libshim.binaries.inspector import find_strings
from libshim.binaries.record import BadBinary
from libshim.knowledge import Knowledge
from libshim.loader.process import absent_symbols, absent_versions
from libshim.loader.target_loader import Loader
from libshim.model.findings import FindingCode
from libshim.model.formatting import format_name_list
from libshim.model.names import library_stem
from libshim.model.need import Consumer
from libshim.model.package import MachineLimits
from libshim.model.pins import Pin
from libshim.model.plan import WRONG_VERSION_OBJECTION, Candidate, Objection
from libshim.model.versions import Version, format_version, parse_version
from libshim.providers.provenance import ProvenanceReader
from libshim.resolve.pins import check_pin


@dataclass(frozen=True)
class CandidateRules:
    consumer: Consumer
    provenance: ProvenanceReader
    limits: MachineLimits
    user_aliases: Mapping[str, str]
    is_thorough: bool = True  # If not, it skips the tests that read the largest tables.
    pins: Mapping[str, Pin] = field(default_factory=dict)  # By name: the only file that will do.

    @property
    def loader(self) -> Loader:
        return self.provenance.loader

    @property
    def knowledge(self) -> Knowledge:
        return self.loader.knowledge

    def judge(self, candidate: Candidate, *, any_version: bool = False) -> Candidate:
        """With the alias that it would be, and whatever rules it out for this consumer."""
        if objection := self.check_pin(candidate):
            return replace(candidate, objection=objection)
        name, path, key = candidate.name, candidate.path, self.loader.search.name_key
        is_namesake = candidate.is_packed or key(path.name) == key(name)
        if candidate.objection and candidate.objection.code != "untrusted-file":
            is_relevant = is_namesake or path.name.startswith(f"{name}.")
            return (
                candidate if is_relevant else replace(candidate, objection=WRONG_VERSION_OBJECTION)
            )
        actual = differing_soname(candidate)
        if not (actual or is_namesake or any_version or self._is_same_release(candidate)):
            actual = path.name
        candidate = replace(candidate, alias_of=actual)
        may_stand = not actual or self.knowledge.allowed_alias(name, actual)
        if not (is_namesake or may_stand or self.is_user_alias(candidate)):
            return replace(candidate, objection=WRONG_VERSION_OBJECTION)
        objection = self.find_objection(candidate) or self._check_driver_and_gpu(candidate)
        return replace(candidate, objection=objection or candidate.objection)

    def check_pin(self, candidate: Candidate) -> Objection | None:
        """Return why a candidate is not the file that a lock or a bundle names, if it is not."""
        return check_pin(candidate, self.pins.get(candidate.name))

    def find_objection(self, candidate: Candidate) -> Objection | None:
        if objection := self.check_pin(candidate):
            return objection
        if "stubs" in (candidate.path.parent.name, candidate.file.parent.name):
            return Objection("shadowed-lib", "is a stub, made for linking and not for running")
        if self.is_user_alias(candidate):
            return None
        actual = candidate.alias_of
        if actual and not self.knowledge.allowed_alias(candidate.name, actual):
            return Objection("bad-shim", f"is really `{actual}`")
        is_tool = candidate.kind == "program"
        # A library that predates the GPU has a slow way round that. A tool has none.
        for_gpu = self._check_new_enough_for_gpus(candidate) if is_tool else None
        return self._check_toolkit_major(candidate) or self._check_version(candidate) or for_gpu

    def is_user_alias(self, candidate: Candidate) -> bool:
        actual, key = self.user_aliases.get(candidate.name), self.loader.search.name_key
        names = (candidate.alias_of or "", candidate.path.name, candidate.file.name)
        return actual is not None and key(actual) in map(key, names)

    def check_linked_symbols(
        self, candidate: Candidate, linkers: Iterable[Path]
    ) -> Objection | None:
        """Whether it lacks a version or a symbol that a binary which links it asks for."""
        name, inspector = candidate.name, self.loader.inspector
        for linker in map(inspector.read, () if candidate.is_packed else linkers):
            provider = inspector.read(candidate.file)
            absent = absent_versions(linker, name, provider)
            is_relative = self.knowledge.family_of(linker.path.name).id == candidate.family
            if self.knowledge.is_toolkit_library(name) and (self.is_thorough or not is_relative):
                absent = absent or absent_symbols(linker, name, provider, inspector)
            if absent:
                return missing_symbol_objection(absent, linker.path)
        return None

    def check_alias_symbols(self, candidate: Candidate) -> Objection | None:
        """Symbols can refute an alias, though never prove one."""
        family, inspector = self.knowledge.family_of(candidate.name), self.loader.inspector
        if not (candidate.alias_of and family.functions and self.is_thorough):
            return None
        files = {entry.path for entry in self.consumer.entries if entry.required}
        files |= {need.opener for need in self.consumer.needs if need.opener}
        try:
            named = set().union(*(_find_function_names(file, family.functions) for file in files))
            absent = sorted(named - inspector.exports(inspector.read(candidate.file)))
        except BadBinary as problem:
            return Objection("broken-file", problem.detail)
        if not absent:
            return None
        return Objection(
            "bad-shim",
            f"lacks {len(absent)} of the {len(named)} {family.title} functions that "
            f"{self.consumer.title} names ({format_name_list(absent, most=6)})",
        )

    def check_conflict(self, candidate: Candidate, other: Candidate) -> Objection | None:
        """Why it cannot be chosen along with `other`."""
        if candidate.family == other.family and self.knowledge.is_toolkit_library(other.name):
            if (candidate.rank, candidate.source) != (other.rank, other.source):
                return Objection("shadowed-lib", f"is not from the same place as `{other.name}`")
            if releases_differ(candidate.version, other.version):
                text = f"is release {format_version(candidate.version)}, unlike `{other.path.name}` beside it"
                return Objection("shadowed-lib", text)
        # Once both are files, their own symbols say more than their packages do.
        is_foretold = candidate.is_packed or other.is_packed
        if is_foretold and (
            self._is_incompatible_dependency(candidate, other)
            or self._is_incompatible_dependency(other, candidate)
        ):
            return Objection("wrong-version", f"does not go with `{other.package or other.path}`")
        return None

    def _is_incompatible_dependency(self, user: Candidate, used: Candidate) -> bool:
        uses = self.knowledge.family_of(user.name).uses
        is_bound = any(use.as_new and use.family == used.family for use in uses)
        if is_bound and used.toolkit < user.toolkit[: len(used.toolkit)]:
            return True
        if not (user.package and used.package and used.package.kind == "conda"):
            return False
        if not (used.name in user.needed or self.knowledge.is_toolkit_library(used.name)):
            return False  # Another soname of that package can be loaded beside the one it links.
        from libshim.net.conda import dependency_specs, matches_version_spec

        specs = dependency_specs(user.package.depends, used.package.name)
        return not all(matches_version_spec(used.package.version, spec) for spec in specs)

    def _is_same_release(self, candidate: Candidate) -> bool:
        """Of a file under another name: `libfoo.so.7.6.5` is `libfoo.so.7`."""
        wanted, key = (
            parse_version(candidate.name.partition(".so.")[2]),
            self.loader.search.name_key,
        )
        is_exact = len(wanted) > 2 and candidate.version[: len(wanted)] == wanted
        return is_exact or key(candidate.soname or "") == key(candidate.name)

    def _check_toolkit_major(self, candidate: Candidate) -> Objection | None:
        family = self.knowledge.family_of(candidate.name)
        wanted, its = self.consumer.toolkit_for(family), candidate.toolkit
        if wanted and its and wanted[0] != its[0]:
            title = self.knowledge.toolkit_of(family).title
            return Objection(
                "wrong-version",
                f"is for {title} {format_version(its)}, not {format_version(wanted)}",
            )
        return None

    def _check_version(self, candidate: Candidate) -> Objection | None:
        family, version = self.knowledge.family_of(candidate.name), candidate.version
        least = self.consumer.minimums.get(family.id, ())
        bundled = self.consumer.bundled.get(family.id, ())
        if version < least[: len(version)]:
            fault = f"and the build needs {format_version(least)} or later"
        elif releases_differ(version, bundled):
            fault = f"and the build holds part of {format_version(bundled)}"
        elif version in map(parse_version, family.refused):
            fault = "which has a known fault"
        else:
            return None
        return Objection(family.too_old, f"is {family.title} {format_version(version)}, {fault}")

    def _check_driver_and_gpu(self, candidate: Candidate) -> Objection | None:
        family, its = self.knowledge.family_of(candidate.name), candidate.toolkit
        toolkit, newest = self.knowledge.toolkit_of(family), self.limits.toolkits.get(family.stack)
        is_download = candidate.form == "download"
        # An older driver runs a newer minor's libraries, but not the code that its compiler makes.
        is_lenient = toolkit.is_minor_compatible(its) and not (
            is_download and candidate.kind == "program"
        )
        # If the driver is too old for the consumer itself, it is the driver that has to change.
        is_to_blame = is_download or (newest and self.consumer.toolkit_for(family) <= newest)
        if newest and is_to_blame and its[: 1 if is_lenient else 2] > newest:
            runs = f"the driver runs {toolkit.title} {format_version(newest)} at most"
            return Objection(
                "driver-too-old", f"is for {toolkit.title} {format_version(its)}, and {runs}"
            )
        oldest, gpus = self.minimum_compute_capability(candidate), self.limits.capabilities
        if gpus and max(gpus) < oldest:
            text = f"needs a GPU of compute capability {format_version(oldest)} or more"
            return Objection("gpu-arch-mismatch", text)
        return self._check_new_enough_for_gpus(candidate)

    def _check_new_enough_for_gpus(self, candidate: Candidate) -> Objection | None:
        gpu = min(self.limits.capabilities, default=())
        if not (gpu and (first := self.find_later_release_for_gpu(gpu, candidate))):
            return None
        text = f"predates compute capability {format_version(gpu)}, which needs {format_version(first)} or later"
        return Objection("gpu-arch-mismatch", text)

    def find_later_release_for_gpu(self, gpu: Version, candidate: Candidate) -> Version:
        """If it has no code for a GPU, the first that has and could take its place. Else `()`."""
        family = self.knowledge.family_of(candidate.name)
        toolkit = self.knowledge.toolkit_of(family).first_version_for_gpu(gpu)
        first, own = family.first_version_for_gpu(gpu), candidate.version
        if family.compiles:
            first, own = toolkit, candidate.toolkit
        is_in_reach = own[:1] == first[:1] and candidate.toolkit[:1] in ((), toolkit[:1])
        return first if is_in_reach and own < first[: len(own)] else ()

    def minimum_compute_capability(self, candidate: Candidate) -> Version:
        family = self.knowledge.family_of(candidate.name)
        generation = self.knowledge.toolkit_of(family).find_generation(candidate.toolkit)
        is_download = candidate.form == "download"
        least = parse_version(generation.capability[0]) if generation and is_download else ()
        return max(least, family.oldest_gpu(candidate.version))


def differing_soname(candidate: Candidate) -> str | None:
    """Its soname, unless that spells the name: `libfoo.so`, `.so.8` and `.so.8.6.1` may be one."""
    name, soname = candidate.name, candidate.soname
    if not soname or library_stem(soname) == soname:  # As in `do_not_link_against_nvinfer_...`.
        return None
    if name.lower().endswith(".dll"):  # Some DLLs export under a name with no version.
        return None if soname.lower() in (name.lower(), f"{library_stem(soname)}.dll") else soname
    return None if f"{name}.".startswith(f"{soname}.") or soname.startswith(f"{name}.") else soname


def missing_symbol_objection(absent: tuple[str, ...], linker: Path) -> Objection:
    newest = max(absent, key=parse_version)
    code: FindingCode = "shadowed-lib"
    if newest.startswith("GLIBC_"):
        code = "glibc-too-old"
    elif re.match(r"(GLIBCXX|CXXABI|GCC)_", newest):
        code = "libstdcxx-too-old"
    return Objection(code, f"lacks `{newest}`, which `{linker.name}` needs")


def releases_differ(one: Version, other: Version) -> bool:
    """Evidence differs in detail: a file name says 8.9.7 where its package says 8.9.7.29."""
    return any(a != b for a, b in zip(one[:3], other[:3], strict=False))


def _find_function_names(file: Path, pattern: str) -> frozenset[str]:
    """Whole strings only, as `dlsym` and `GetProcAddress` are given them."""
    stem, bracket, rest = pattern.partition("[")  # A search that begins with letters is far faster.
    return find_strings(file, rf"{stem}(?<=\0{stem}){bracket}{rest}(?=\0)")
