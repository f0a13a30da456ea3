"""Turns one consumer's plan into its section of a receipt."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec

from libshim.binaries.record import BadBinary
from libshim.formats.receipt import ConflictingPackage, Link, Section, ShortName, Variable
from libshim.knowledge import Knowledge
from libshim.loader import linker
from libshim.loader.process import absent_versions
from libshim.loader.target_loader import Loader
from libshim.model.names import library_major_version, library_stem
from libshim.model.need import Consumer, Need
from libshim.model.options import Options
from libshim.model.plan import Candidate, ConsumerPlan, HelperPlan, Rank
from libshim.model.runtime_data import FONT_FAMILY
from libshim.model.versions import Version
from libshim.needs.drawing import list_graphics_apis_in_use
from libshim.needs.scripts import is_script
from libshim.providers.data_files import find_library_data
from libshim.providers.included_files import find_included_files
from libshim.resolve.sharing import find_own_copies_to_preload
from libshim.shims.data_files import DataFiles
from libshim.shims.groups import build_groups
from libshim.shims.hook.serving import ANY_EXTENSION, CXX_RUNTIME
from libshim.shims.hook.staleness import fingerprint_files
from libshim.shims.installed import Shim
from libshim.shims.link_builder import LinkBuilder
from libshim.shims.machines import glibc_needed_by
from libshim.shims.placement import Placement
from libshim.shims.system_files import build_file_variables, find_system_files
from libshim.shims.vendor_files import VendorFiles, build_vendor_files
from libshim.store import prefix_containing
from libshim.store.entries import entry_folder_containing
from libshim.targets.conda import is_conda_prefix

_MAX_SAMPLED_BINARIES = 8  # Only a few, since the hook looks at each on every import.


def section_folder_name(consumer: str) -> str:
    """Return the name of the folder that holds a consumer's links in a generation."""
    return re.sub(r"[^\w-]+", "_", consumer, flags=re.ASCII)[:60]


@dataclass(frozen=True)
class SectionBuilder:
    """A builder of one consumer's section."""

    consumer: Consumer
    consumer_plan: ConsumerPlan
    file_plans: Sequence[HelperPlan]  # For what it looks for at a full path.
    all_planned: Sequence[tuple[Consumer, ConsumerPlan]]  # Every consumer that the plan covers.
    needs_jit: bool  # The driver must compile this consumer's code for this GPU.
    place: Placement
    loader: Loader
    options: Options
    previous_shim: Shim | None
    link_builder: LinkBuilder

    def build(self) -> Section:
        """Return the section: the consumer's links and variables, and how to tell its build."""
        consumer = self.consumer
        candidates = self._candidates
        links = tuple(self.link_builder.build(candidates[name]) for name in sorted(candidates))
        data_files = self._find_data_files(links)
        linker_scripts = self._linker_scripts()
        named_needs = [need for need in self.options.needs if need.owner == consumer.name]
        programs = tuple(dict.fromkeys((*_child_programs(named_needs), *self._own_programs())))
        is_started_from_c = not set(programs).isdisjoint(self.loader.knowledge.parts.started_from_c)
        return Section(
            consumer=consumer.name,
            title=consumer.title,
            folder=section_folder_name(consumer.name),
            modules=self._list_imports_to_wait_for(),
            site=self.place.to_recorded_path(consumer.location.parent),
            distribution=consumer.distribution.metadata.name if consumer.distribution else None,
            evidence=tuple(map(self.place.to_recorded_path, consumer.evidence)),
            fingerprint=fingerprint_files([str(file) for file in consumer.evidence]),
            binaries=self._sample_binary_sizes(),
            links=links,
            groups=build_groups(candidates, self._requested_names(), self.loader.knowledge),
            forwarders=self._build_forwarders(),
            variables=self._build_variables(links, data_files, linker_scripts),
            guests=self._find_conflicting_packages(),
            short_names=self._build_short_names(),
            data=(*data_files.build_links(self.link_builder), *self._link_included_files(links)),
            has_overlay=bool(data_files.overlaid) or any(each.file for each in self.file_plans),
            overlay_serves_python=not data_files.overlaid.isdisjoint(self._opened_names()),
            texts=data_files.texts | linker_scripts | self._vendor_files.texts,
            glibc=self._required_glibc(),
            lacked=self._names_system_must_provide(),
            defers_to_system=self._defers_to_system(),
            gives_way_to=self._files_that_conda_may_install(),
            programs=programs,
            is_parent=is_started_from_c or any(need.is_for_all_children for need in named_needs),
        )

    @property
    def _is_linux(self) -> bool:
        return self.place.target.platform.system == "linux"

    @cached_property
    def _previous_section(self) -> Section | None:
        """The consumer's section in the last fix, whichever kind of machine made that."""
        if not self.previous_shim:
            return None
        return self.previous_shim.find_section(self.consumer.name)

    @cached_property
    def _candidates(self) -> dict[str, Candidate]:
        """The plan's links by name, and again under each unversioned name that is asked for."""
        links = self.consumer_plan.links
        by_name = {}
        for need in self.consumer.needs:
            if need.asked_as and need.name in links:
                by_name[need.asked_as] = links[need.name]
        by_name.update(links)
        return {name: msgspec.structs.replace(link, name=name) for name, link in by_name.items()}

    def _requested_names(self) -> set[str]:
        """Return the names of the links that the consumer itself asks for, in each spelling."""
        unversioned = {need.asked_as for need in self.consumer.needs if need.asked_as}
        return {*self.consumer_plan.requested_links, *unversioned}

    def _list_imports_to_wait_for(self) -> tuple[str, ...]:
        """Return the consumer's imports, and any package's if its C++ runtime has to come first.

        A process has one runtime, and NumPy's wheel maps the system's even in conda. Of the
        runtimes that several consumers need, the newest serves all.
        """
        modules = tuple(module for module in self.consumer.modules if module != ANY_EXTENSION)
        versions = self._versions_of_needed_runtime(self.consumer_plan)
        if not (self.consumer.modules and versions):
            return modules
        for other, other_plan in self.all_planned:
            if other.modules and versions < self._versions_of_needed_runtime(other_plan):
                return modules
        return *modules, ANY_EXTENSION

    def _versions_of_needed_runtime(self, plan: ConsumerPlan) -> frozenset[str]:
        """Return what a plan's C++ runtime defines, or nothing if the system's would do as well."""
        runtime = plan.links.get(CXX_RUNTIME)
        system_copy = self.loader.after_login().find_system_library(CXX_RUNTIME)
        if not (runtime and system_copy):
            return frozenset()
        is_needed = CXX_RUNTIME in plan.requested_links
        for link in plan.links.values():
            with suppress(BadBinary):  # A link may be to a data file.
                binary = self.loader.inspector.read(link.file)
                is_needed |= bool(absent_versions(binary, CXX_RUNTIME, system_copy.binary))
        if not is_needed:
            return frozenset()
        return self.loader.inspector.read(runtime.file).defined_versions

    def _own_programs(self) -> list[str]:
        """Return the package's programs that lack a link, here or on an earlier machine."""
        earlier = self._previous_section.programs if self._previous_section else ()
        names = []
        for entry in self.consumer.entries:
            lacks_a_link = not self._candidates.keys().isdisjoint(entry.lacks)
            if entry.is_program and (lacks_a_link or entry.path.name in earlier):
                names.append(entry.path.name)
        return names

    def _sample_binary_sizes(self) -> dict[str, int]:
        """Return the sizes of a few of the consumer's own binaries, the required ones first."""
        entries = sorted(self.consumer.entries, key=lambda entry: not entry.required)
        files = [entry.path for entry in entries if not entry.preloaded and entry.path.is_file()]
        sample = files[:_MAX_SAMPLED_BINARIES]
        return {self.place.to_recorded_path(file): file.stat().st_size for file in sample}

    def _required_glibc(self) -> Version:
        """Return the oldest glibc that can load the links, but for what a process has anyway.

        A target with a loader of its own has the same glibc on every machine.
        """
        if self.loader.search.own_loader:
            return ()
        files = [link.file for link in self._candidates.values() if link.rank != Rank.RUNTIME]
        return glibc_needed_by(files, self.loader.inspector)

    def _find_conflicting_packages(self) -> tuple[ConflictingPackage, ...]:
        """Return the frameworks that link other files under some of this section's names."""
        if not (self._is_linux and self._candidates):
            return ()
        packages = []
        for other, other_plan in self.all_planned:
            files = find_own_copies_to_preload(other_plan, other, self.consumer_plan, self.loader)
            if files and other.stack and other.distribution:
                lasting = map(self.link_builder.lasting_copy_of, files)
                package = ConflictingPackage(
                    module=other.location.name,
                    distribution=other.distribution.metadata.name,
                    files=tuple(map(self.place.to_recorded_path, lasting)),
                )
                packages.append(package)
        return tuple(packages)

    # Files besides the libraries.

    def _find_data_files(self, links: Sequence[Link]) -> DataFiles:
        """Return what the linked libraries need to find their own files."""
        data_files = DataFiles(self.loader.knowledge.data.fonts)
        for name, link in sorted(self.consumer_plan.links.items()):
            data_files.add(name, find_library_data(name, link.file, self.loader))
        for path, data in find_system_files(self.file_plans, self.loader.knowledge.data).items():
            data_files.add(path, data)
        font_links = [link for link in links if link.group == FONT_FAMILY]
        if font_links:
            to_file = self.place.from_recorded_path
            data_files.add_fonts({link.path: to_file(link.source) for link in font_links})
        return data_files

    def _link_included_files(self, links: Sequence[Link]) -> list[Link]:
        """Return a link for each file that comes along with a linked one, and has none yet."""
        taken = {link.path for link in links}
        included = []
        for link in links:
            family = self.loader.knowledge.family_of(Path(link.path).name)
            source = self.place.from_recorded_path(link.source)
            for name, file in find_included_files(source, family).items():
                path = f"{family.folder}/{name}"
                if path not in taken:
                    included.append(self.link_builder.build_for_data(path, file, link.group))
        return included

    @cached_property
    def _vendor_files(self) -> VendorFiles:
        """What tells the consumer's graphics dispatchers of their drivers."""
        apis = list_graphics_apis_in_use(self.consumer, self.loader) if self._is_linux else []
        return build_vendor_files(apis, self._candidates, self.loader)

    def _linker_scripts(self) -> dict[str, str]:
        """Return, by path, a script for each unversioned name that a C compiler's linker lacks.

        A script names the library and not its path. A node with no driver cannot tell whether the
        name is lacking, so it keeps the scripts that it finds in the last fix.
        """
        previous = self._previous_section
        scripts = {}
        for path, name in linker.link_time_libraries(self.consumer, self.loader).items():
            was_written = previous is not None and path in previous.texts
            if linker.is_missing_linker_name(name, self.loader) or was_written:
                scripts[path] = f"INPUT({name})\n"
        return scripts

    # Other names for the libraries.

    def _build_forwarders(self) -> dict[str, str]:
        """Return the unversioned names to add, each with the library that it stands for.

        A name with no version exists only where a development package is installed.
        """
        if not self._is_linux:
            return {}
        forwarders = {}
        for bare_name in _bare_names_of(self._candidates, self.loader.knowledge):
            unversioned = f"{library_stem(bare_name)}.so"
            library = _library_behind(bare_name, self._candidates)
            if library and unversioned not in self._candidates:
                forwarders[unversioned] = library
        return forwarders

    def _build_short_names(self) -> dict[str, ShortName]:
        """Return what `ctypes.util.find_library` is to answer, by the name that it is given."""
        if not self._is_linux:
            return self._name_installed_dlls()
        opened = self._opened_names()

        def preference(name: str) -> tuple[bool, Version, str]:
            return name in opened, library_major_version(name), name

        short_names = {}
        for name in sorted(self.consumer_plan.links, key=preference):  # The best comes last.
            stem = library_stem(name)
            if name.startswith("lib") and stem != name:
                short_name = stem.removeprefix("lib")
                short_names[short_name] = ShortName(name, is_fallback=name not in opened)
        return short_names

    def _name_installed_dlls(self) -> dict[str, ShortName]:
        """Return the short names of the DLLs that the hook loads from where conda installed them.

        Such a DLL looks for its data and plugins from its own folder. `find_library` finds the
        others on `PATH`, which the hook extends.
        """
        opened = self._opened_names()
        short_names = {}
        for link in self._requested_candidates():
            family = self.loader.knowledge.family_of(link.name)
            is_installed = is_conda_prefix(link.file.parent.parent.parent)  # In `Library/bin`.
            if is_installed and family.kind == "general" and not family.is_runtime:
                short_name = ShortName(link.name, is_fallback=link.name not in opened)
                short_names[link.name] = short_name
                short_names[Path(link.name).stem] = short_name
        return short_names

    def _opened_names(self) -> set[str]:
        """Return the names that the consumer's code opens, on this machine or an earlier one."""
        names: set[str] = set()
        for need in self.consumer.needs:
            names.update(need.names)
        if self._previous_section:
            for short_name in self._previous_section.short_names.values():
                if not short_name.is_fallback:
                    names.add(short_name.library)
        return names

    # Standing aside on a system that has the libraries.

    @property
    def _can_system_replace_links(self) -> bool:
        """Whether a system's own libraries of the same names would do in place of the links."""
        if self.loader.has_own_ld_cache():
            return False
        return self._is_linux and not (self.consumer.stack or self.consumer_plan.replaces_a_file)

    def _requested_candidates(self) -> list[Candidate]:
        requested = self.consumer_plan.requested_links
        return [link for name, link in self._candidates.items() if name in requested]

    def _defers_to_system(self) -> bool:
        """Say whether the links give way to a system's own: replaceable, and a distribution's."""
        is_from_distro = all(link.is_distro_package for link in self._requested_candidates())
        return self._can_system_replace_links and is_from_distro

    def _files_that_conda_may_install(self) -> tuple[str, ...]:
        """Return where a conda environment would hold the requested libraries that it lacks."""
        target = self.place.target
        if target.kind != "conda" or not self._can_system_replace_links:
            return ()
        files = []
        for link in self._requested_candidates():
            file = target.path / "lib" / link.name
            is_general = self.loader.knowledge.family_of(link.name).kind == "general"
            if is_general and not file.exists():
                files.append(self.place.to_recorded_path(file))
        return tuple(sorted(files))

    def _names_system_must_provide(self) -> tuple[str, ...]:
        """Return what a system must have to need none of the consumer's links.

        A name that ends in a dot, such as `libz.so.`, stands for any version.
        """
        if not self._can_system_replace_links:
            return ()
        any_version: set[str] = set()
        for need in self.consumer.needs:
            if need.uses_find_library:
                any_version.update(f"{name}." for name in need.names)
        if self._previous_section:
            any_version.update(self._previous_section.lacked)
        names = []
        for link in self._requested_candidates():
            if link.name.endswith(".so") and f"{link.name}." in any_version:
                names.append(f"{link.name}.")
            else:
                names.append(link.name)
        return tuple(sorted(names))

    # Environment variables.

    def _build_variables(
        self, links: Sequence[Link], data_files: DataFiles, linker_scripts: Mapping[str, str]
    ) -> tuple[Variable, ...]:
        """Return the variables to set when the consumer is imported."""
        if self.consumer_plan.is_skipped:
            return ()
        variables = [
            *self._manifest_variables(),
            *self._variables_of_absent_manifest(),
            *self._tool_variables(links),
            *self._prefix_variables(),
            *data_files.variables,
            *build_file_variables(self.file_plans, self.loader.knowledge.data),
            *self._vendor_files.variables,
        ]
        if linker_scripts:
            paths = tuple(linker_scripts)
            variables.append(Variable("LIBRARY_PATH", linker.LINKER_FOLDER, paths, prepend=True))
        return tuple(variables)

    def _manifest_variables(self) -> Iterator[Variable]:
        """Yield the variables of the consumer's stacks, then those for the driver's compiler."""
        knowledge = self.loader.knowledge
        if self.consumer.stack:
            for stack in knowledge.stack_with_dependencies(self.consumer.stack):
                for name, value in stack.variables.items():
                    yield Variable(name, value)
        if self.needs_jit:
            for toolkit in self.consumer.built_with:
                for name, value in knowledge.toolkits[toolkit].jit_variables.items():
                    yield Variable(name, value)

    def _variables_of_absent_manifest(self) -> Iterator[Variable]:
        """Yield what the last fix took from a manifest that this shell does not have."""
        if not self.previous_shim or self.consumer.stack or self.consumer.built_with:
            return
        if is_script(self.consumer.name):  # No manifest describes one.
            return
        section = self._previous_section
        if section and self.previous_shim.is_same_build(section):
            for variable in section.variables:
                if not (variable.links or variable.library or variable.unless_files):
                    yield variable

    def _prefix_variables(self) -> list[Variable]:
        """Return the variables of each prefix that a library is linked from."""
        variables: dict[str, Variable] = {}
        requested_first = [*self._requested_candidates(), *self._candidates.values()]
        by_entry = {entry_folder_containing(link.file): link for link in reversed(requested_first)}
        for link in by_entry.values():
            prefix = prefix_containing(link.file)
            for name, value in prefix.variables.items() if prefix else ():
                variables.setdefault(name, Variable(name, value, library=link.name))
        return list(variables.values())

    def _tool_variables(self, links: Sequence[Link]) -> Iterator[Variable]:
        """Yield the variables that lead the consumer to the toolkit's tools among its links."""
        stack = self.consumer.tools
        if not (stack and stack.tools):
            return
        tools = stack.tools
        paths = tuple(link.path for link in links if link.group in tools.families)
        if paths:
            yield Variable(tools.variable, ".", paths, tools.flag)
        for link in links:
            if link.path not in paths:
                continue
            family = self.loader.knowledge.families[link.group]
            if family.kind == "tool":
                yield Variable("PATH", family.folder, (link.path,), prepend=True)


def _child_programs(needs: Sequence[Need]) -> tuple[str, ...]:
    """Return the child programs that these needs are for, each once."""
    programs: list[str] = []
    for need in needs:
        programs += need.child_programs
    return tuple(dict.fromkeys(programs))


def _bare_names_of(link_names: Collection[str], knowledge: Knowledge) -> list[str]:
    """Return the bare names that the manifests list for these links' families, each once."""
    bare_names: list[str] = []
    for name in link_names:
        bare_names += knowledge.family_of(name).bare_names
    return list(dict.fromkeys(bare_names))


def _library_behind(bare_name: str, link_names: Collection[str]) -> str | None:
    """Return the library that a manifest's bare name stands for, if there is one.

    A name with a version stands for itself, and one without for the first link with its stem.
    """
    stem = library_stem(bare_name)
    if bare_name != f"{stem}.so":
        return bare_name
    return next((name for name in link_names if library_stem(name) == stem), None)
