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
from libshim.store import Store, is_in_prefix


@dataclass(frozen=True)
class CandidateRules:
    """The tests that a file must pass for one consumer on this machine."""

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
        """Return a candidate with the alias that it would be, and whatever rules it out."""
        if objection := self.check_pin(candidate):
            return replace(candidate, objection=objection)
        name = candidate.name
        filename = candidate.path.name
        name_key = self.loader.search.name_key
        is_namesake = candidate.is_packed or name_key(filename) == name_key(name)
        if candidate.objection and candidate.objection.code != "untrusted-file":
            if is_namesake or filename.startswith(f"{name}."):
                return candidate
            return replace(candidate, objection=WRONG_VERSION_OBJECTION)

        actual_name = (
            None if self._is_named_by_its_package(candidate) else differing_soname(candidate)
        )
        if not (actual_name or is_namesake or any_version or self._is_same_release(candidate)):
            actual_name = filename
        candidate = replace(candidate, alias_of=actual_name)
        may_stand_in = not actual_name or self.knowledge.allowed_alias(name, actual_name)
        if not (is_namesake or may_stand_in or self.is_user_alias(candidate)):
            return replace(candidate, objection=WRONG_VERSION_OBJECTION)
        objection = self.find_objection(candidate) or self._check_driver_and_gpu(candidate)
        return replace(candidate, objection=objection or candidate.objection)

    def check_pin(self, candidate: Candidate) -> Objection | None:
        """Return why a candidate is not the file that a lock or a bundle names, if it is not."""
        return check_pin(candidate, self.pins.get(candidate.name))

    def find_objection(self, candidate: Candidate) -> Objection | None:
        """Return why a file will not do, whether it is on offer or loads today, if it will not."""
        if objection := self.check_pin(candidate):
            return objection
        if "stubs" in (candidate.path.parent.name, candidate.file.parent.name):
            return Objection("shadowed-lib", "is a stub, made for linking and not for running")
        if self.is_user_alias(candidate):
            return None
        actual_name = candidate.alias_of
        if actual_name and not self.knowledge.allowed_alias(candidate.name, actual_name):
            return Objection("bad-shim", f"is really `{actual_name}`")
        if objection := self._check_toolkit_major(candidate) or self._check_version(candidate):
            return objection
        # A library that predates the GPU has a slow way round that. A tool has none.
        if candidate.kind == "program":
            return self._check_new_enough_for_gpus(candidate)
        return None

    def is_user_alias(self, candidate: Candidate) -> bool:
        """Say whether the user has said that this file may stand under the candidate's name."""
        actual_name = self.user_aliases.get(candidate.name)
        if actual_name is None:
            return False
        name_key = self.loader.search.name_key
        own_names = (candidate.alias_of or "", candidate.path.name, candidate.file.name)
        return name_key(actual_name) in map(name_key, own_names)

    def check_linked_symbols(
        self, candidate: Candidate, linkers: Iterable[Path]
    ) -> Objection | None:
        """Return the objection to a file that lacks a version or a symbol that a linker uses."""
        if candidate.is_packed:
            return None
        name = candidate.name
        inspector = self.loader.inspector
        for linker in map(inspector.read, linkers):
            library = inspector.read(candidate.file)
            absent = absent_versions(linker, name, library)
            if not absent and self._should_compare_symbols(candidate, linker.path):
                absent = absent_symbols(linker, name, library, inspector)
            if absent:
                return missing_symbol_objection(absent, linker.path)
        return None

    def check_alias_symbols(self, candidate: Candidate) -> Objection | None:
        """Return the objection to an alias that lacks functions which the consumer names.

        Symbols can refute an alias, though never prove one.
        """
        family = self.knowledge.family_of(candidate.name)
        if not (candidate.alias_of and family.functions and self.is_thorough):
            return None
        inspector = self.loader.inspector
        binaries = {entry.path for entry in self.consumer.entries if entry.required}
        binaries |= {need.opener for need in self.consumer.needs if need.opener}
        named: set[str] = set()
        try:
            for binary in binaries:
                named |= _find_function_names(binary, family.functions)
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
        """Return why a candidate cannot be chosen along with `other`, if it cannot."""
        if candidate.family == other.family and self.knowledge.is_toolkit_library(other.name):
            if (candidate.rank, candidate.source) != (other.rank, other.source):
                return Objection("shadowed-lib", f"is not from the same place as `{other.name}`")
            if releases_differ(candidate.version, other.version):
                release = format_version(candidate.version)
                text = f"is release {release}, unlike `{other.path.name}` beside it"
                return Objection("shadowed-lib", text)
        for user, used in ((candidate, other), (other, candidate)):
            if self._is_from_outside_prefix(used, user):
                return Objection("shadowed-lib", f"was not installed together with `{other.name}`")
        # Once both are files, their own symbols say more than their packages do.
        if not (candidate.is_packed or other.is_packed):
            return None
        for user, used in ((candidate, other), (other, candidate)):
            if self._is_incompatible_dependency(user, used):
                text = f"does not go with `{other.package or other.path}`"
                return Objection("wrong-version", text)
        return None

    def find_later_release_for_gpu(self, gpu: Version, candidate: Candidate) -> Version:
        """Return the first release with code for a GPU, if a candidate has none.

        Return `()` if the candidate has such code, or if that release could not take its place.
        """
        family = self.knowledge.family_of(candidate.name)
        first_toolkit = self.knowledge.toolkit_of(family).first_version_for_gpu(gpu)
        if family.compiles:
            first_release = first_toolkit
            own_release = candidate.toolkit
        else:
            first_release = family.first_version_for_gpu(gpu)
            own_release = candidate.version
        is_same_major = own_release[:1] == first_release[:1]
        is_same_toolkit_major = candidate.toolkit[:1] in ((), first_toolkit[:1])
        is_older = own_release < first_release[: len(own_release)]
        if is_same_major and is_same_toolkit_major and is_older:
            return first_release
        return ()

    def minimum_compute_capability(self, candidate: Candidate) -> Version:
        """Return the oldest GPU that a candidate runs on. A download's toolkit counts too."""
        family = self.knowledge.family_of(candidate.name)
        minimum = family.oldest_gpu(candidate.version)
        generation = self.knowledge.toolkit_of(family).find_generation(candidate.toolkit)
        if generation and candidate.form == "download":
            return max(parse_version(generation.capability[0]), minimum)
        return minimum

    def _should_compare_symbols(self, candidate: Candidate, linker: Path) -> bool:
        """Say whether a candidate's symbols are to be compared with a linker's, besides versions.

        That is for toolkits' libraries only. Within one family, only thorough rules do it.
        """
        if not self.knowledge.is_toolkit_library(candidate.name):
            return False
        return self.is_thorough or self.knowledge.family_of(linker.name).id != candidate.family

    def _is_from_outside_prefix(self, used: Candidate, user: Candidate) -> bool:
        """Say whether a library in a prefix would get `used` in place of its own dependency.

        Another prefix's copy will do, since a process holds only one. So will any copy of a
        runtime, which the process shares with every other package.
        """
        if used.name not in user.needed or not is_in_prefix(user.file):
            return False
        if is_in_prefix(used.file) or self.knowledge.family_of(used.name).is_runtime:
            return False
        return user.file.with_name(used.name).exists()

    def _is_incompatible_dependency(self, user: Candidate, used: Candidate) -> bool:
        """Say whether a manifest, or the `depends` of `user`'s package, rules out `used`."""
        uses = self.knowledge.family_of(user.name).uses
        must_be_as_new = any(use.as_new and use.family == used.family for use in uses)
        if must_be_as_new and used.toolkit < user.toolkit[: len(used.toolkit)]:
            return True
        if not (user.package and used.package and used.package.kind == "conda"):
            return False
        if not (used.name in user.needed or self.knowledge.is_toolkit_library(used.name)):
            return False  # Another soname of that package can be loaded beside the one it links.
        from libshim.net.conda import dependency_specs, matches_version_spec

        specs = dependency_specs(user.package.depends, used.package.name)
        return not all(matches_version_spec(used.package.version, spec) for spec in specs)

    def _is_named_by_its_package(self, candidate: Candidate) -> bool:
        """Say whether an ordinary library has this very name in the package that it came in.

        Debian's `libclang-19.so.1` is a link to a file with another soname, and is no alias.
        """
        is_general = self.knowledge.family_of(candidate.name).kind == "general"
        is_from_package = candidate.package and Store.root_containing(candidate.path)
        return bool(is_general and is_from_package) and candidate.path.name == candidate.name

    def _is_same_release(self, candidate: Candidate) -> bool:
        """Say whether a file under another name is the one asked for.

        For example, `libfoo.so.7.6.5` is `libfoo.so.7`.
        """
        wanted = parse_version(candidate.name.partition(".so.")[2])
        if len(wanted) > 2 and candidate.version[: len(wanted)] == wanted:
            return True
        name_key = self.loader.search.name_key
        return name_key(candidate.soname or "") == name_key(candidate.name)

    def _check_toolkit_major(self, candidate: Candidate) -> Objection | None:
        """Return the objection to a file from another major release of the build's toolkit."""
        family = self.knowledge.family_of(candidate.name)
        wanted = self.consumer.toolkit_for(family)
        actual = candidate.toolkit
        if not wanted or not actual or wanted[0] == actual[0]:
            return None
        title = self.knowledge.toolkit_of(family).title
        text = f"is for {title} {format_version(actual)}, not {format_version(wanted)}"
        return Objection("wrong-version", text)

    def _check_version(self, candidate: Candidate) -> Objection | None:
        """Return the objection to a version that is too old, unlike the bundled one, or faulty."""
        family = self.knowledge.family_of(candidate.name)
        version = candidate.version
        minimum = self.consumer.minimums.get(family.id, ())
        bundled = self.consumer.bundled.get(family.id, ())
        if version < minimum[: len(version)]:
            fault = f"and the build needs {format_version(minimum)} or later"
        elif releases_differ(version, bundled):
            fault = f"and the build holds part of {format_version(bundled)}"
        elif version in map(parse_version, family.refused):
            fault = "which has a known fault"
        else:
            return None
        return Objection(family.too_old, f"is {family.title} {format_version(version)}, {fault}")

    def _check_driver_and_gpu(self, candidate: Candidate) -> Objection | None:
        """Return why this machine's driver or GPUs cannot run a candidate, if they cannot."""
        return (
            self._check_driver(candidate)
            or self._check_jetson(candidate)
            or self._check_old_enough_for_gpus(candidate)
            or self._check_new_enough_for_gpus(candidate)
        )

    def _check_driver(self, candidate: Candidate) -> Objection | None:
        """Return the objection to a candidate from a later toolkit than the driver runs."""
        family = self.knowledge.family_of(candidate.name)
        driver_limit = self.limits.toolkits.get(family.stack)
        if not driver_limit:
            return None
        is_download = candidate.form == "download"
        # If the driver is too old for the consumer itself, it is the driver that has to change.
        if not is_download and self.consumer.toolkit_for(family) > driver_limit:
            return None

        # An older driver runs a newer minor's libraries, but not the code that its compiler makes.
        toolkit = self.knowledge.toolkit_of(family)
        is_downloaded_tool = is_download and candidate.kind == "program"
        if toolkit.is_minor_compatible(candidate.toolkit) and not is_downloaded_tool:
            required = candidate.toolkit[:1]
        else:
            required = candidate.toolkit[:2]
        if required <= driver_limit:
            return None
        return Objection(
            "driver-too-old",
            f"is for {toolkit.title} {format_version(candidate.toolkit)}, "
            f"and the driver runs {toolkit.title} {format_version(driver_limit)} at most",
        )

    def _check_jetson(self, candidate: Candidate) -> Objection | None:
        """Return the objection to a library for Arm servers, on a Jetson. Both are `aarch64`."""
        if not (self.limits.is_jetson and self.knowledge.is_toolkit_library(candidate.name)):
            return None
        family = self.knowledge.family_of(candidate.name)
        toolkit = candidate.toolkit or self.consumer.toolkit_for(family)
        if toolkit >= parse_version(self.knowledge.drivers.jetson_runs_sbsa_from):
            return None
        if family.stack not in self.limits.toolkits or not _is_server_build(candidate):
            return None
        text = "is built for servers (SBSA), and a Jetson needs the one from JetPack"
        return Objection("gpu-arch-mismatch", text)

    def _check_old_enough_for_gpus(self, candidate: Candidate) -> Objection | None:
        """Return the objection to a candidate that needs a newer GPU than any on this machine."""
        minimum = self.minimum_compute_capability(candidate)
        gpus = self.limits.capabilities
        if gpus and max(gpus) < minimum:
            text = f"needs a GPU of compute capability {format_version(minimum)} or more"
            return Objection("gpu-arch-mismatch", text)
        return None

    def _check_new_enough_for_gpus(self, candidate: Candidate) -> Objection | None:
        """Return the objection to a candidate that predates even this machine's oldest GPU."""
        oldest_gpu = min(self.limits.capabilities, default=())
        if not oldest_gpu:
            return None
        later_release = self.find_later_release_for_gpu(oldest_gpu, candidate)
        if not later_release:
            return None
        return Objection(
            "gpu-arch-mismatch",
            f"predates compute capability {format_version(oldest_gpu)}, "
            f"which needs {format_version(later_release)} or later",
        )


def differing_soname(candidate: Candidate) -> str | None:
    """Return a candidate's soname, unless that is only another spelling of its name.

    `libfoo.so`, `libfoo.so.8` and `libfoo.so.8.6.1` may be one library.
    """
    name = candidate.name
    soname = candidate.soname
    if not soname or library_stem(soname) == soname:  # As in `do_not_link_against_nvinfer_...`.
        return None
    if name.lower().endswith(".dll"):  # Some DLLs export under a name with no version.
        is_same = soname.lower() in (name.lower(), f"{library_stem(soname)}.dll")
    else:
        is_same = f"{name}.".startswith(f"{soname}.") or soname.startswith(f"{name}.")
        # The linker's name for `libSDL2-2.0.so.0` is `libSDL2.so`.
        is_same |= name.endswith(".so") and bool(re.match(rf"{re.escape(name[:-3])}-\d", soname))
    if is_same:
        return None
    return soname


def missing_symbol_objection(absent: tuple[str, ...], linker: Path) -> Objection:
    """Return the objection to a file that lacks some symbols or versions, naming the newest."""
    newest = max(absent, key=parse_version)
    if newest.startswith("MSVC_"):
        release = newest.removeprefix("MSVC_")
        text = f"is older than Visual C++ {release}, and may crash `{linker.name}`"
        return Objection("wrong-version", text)
    code: FindingCode = "shadowed-lib"
    if newest.startswith("GLIBC_"):
        code = "glibc-too-old"
    elif re.match(r"(GLIBCXX|CXXABI|GCC)_", newest):
        code = "libstdcxx-too-old"
    return Objection(code, f"lacks `{newest}`, which `{linker.name}` needs")


def releases_differ(one: Version, other: Version) -> bool:
    """Say whether two versions differ in those of their first three numbers that both have.

    Evidence differs in detail: a file name says 8.9.7 where its package says 8.9.7.29.
    """
    length = min(len(one), len(other), 3)
    return one[:length] != other[:length]


def _is_server_build(candidate: Candidate) -> bool:
    """Say whether a toolkit's file is for servers, going by its package or its path.

    All of NVIDIA's wheels are. So is a conda package, unless it asks for the `tegra` variant.
    """
    package = candidate.package
    if package and package.kind == "conda":
        return not any("tegra" in text for text in (*package.depends, package.filename or ""))
    if package and package.kind == "wheel":
        return package.name.startswith("nvidia")
    return "sbsa" in f"{candidate.file} {package.filename if package else ''}".lower()


def _find_function_names(file: Path, pattern: str) -> frozenset[str]:
    """Return the strings in a binary that match a pattern for a family's functions.

    Only whole strings count, as `dlsym` and `GetProcAddress` are given them.
    """
    stem, bracket, rest = pattern.partition("[")  # A search that begins with letters is far faster.
    return find_strings(file, rf"{stem}(?<=\0{stem}){bracket}{rest}(?=\0)")
