"""From a plan to the receipt of the generation that would carry it out."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec

from libshim.formats.options import encode_options
from libshim.formats.receipt import (
    FORMAT,
    ConflictingPackage,
    Group,
    Link,
    LinkMethod,
    Receipt,
    Section,
    ShortName,
    Variable,
)
from libshim.host.folders import real_path
from libshim.host.trust import find_unreadable_component, is_safe_to_share
from libshim.knowledge import Knowledge
from libshim.loader import linker
from libshim.loader.process import SimulatedProcess
from libshim.loader.target_loader import Loader
from libshim.model.names import library_major_version, library_stem
from libshim.model.need import Consumer
from libshim.model.options import Options
from libshim.model.plan import Candidate, ConsumerPlan, Plan, Rank
from libshim.providers.data_files import find_data_files
from libshim.resolve.sharing import (
    find_exportable_general_links,
    find_exportable_toolkit_links,
    find_own_copies_to_preload,
)
from libshim.shims.carry_over import carry_over_previous_links
from libshim.shims.data_files import DataFiles
from libshim.shims.hook.loading import fingerprint_files
from libshim.shims.installed import Shim
from libshim.shims.machines import glibc_needed_by
from libshim.shims.placement import Placement
from libshim.targets.installed import watched_packages


@dataclass(frozen=True)
class ReceiptBuilder:
    place: Placement
    loader: Loader
    consumers: Sequence[Consumer]
    options: Options
    store_copies: Mapping[Path, Path]  # From files that may vanish to their copies in the store.
    jit_consumers: Collection[str]  # The consumers whose code the driver must compile for this GPU.
    previous_shim: Shim | None

    def build(self, plan: Plan) -> Receipt:
        receipt = self._receipt_from_plan(plan)
        if (
            self.previous_shim
            and self.previous_shim.place == self.place
            and not self.previous_shim.is_from_other_machine
        ):
            receipt = carry_over_previous_links(receipt, plan, self.previous_shim)
        sections = tuple(s for s in receipt.sections if s.links or s.variables)
        return msgspec.structs.replace(receipt, sections=sections)

    def _receipt_from_plan(self, plan: Plan) -> Receipt:
        place, knowledge = self.place, self.loader.knowledge
        python, system = place.target.interpreter, place.target.platform.system
        sections = [
            self._build_section(consumer, part, plan)
            for consumer, part in self._consumer_plans(plan)
        ]
        exported = find_exportable_toolkit_links(plan, self.consumers, self.loader)
        on_request = find_exportable_general_links(
            plan, self.loader, self._previous_on_request_names()
        )
        packages = watched_packages(place.target, knowledge)
        sites = [python.site, *(package.site_directory for package in packages)] if python else []
        if (
            python
            and python.user_site
            and (not place.is_in_environment or python.user_site in sites)
        ):
            sites.append(python.user_site)
        drivers = (family for family in knowledge.families.values() if family.kind == "driver")
        return Receipt(
            format=FORMAT,
            options=encode_options(self.options),
            sites=tuple(map(place.to_recorded_path, dict.fromkeys(sites))),
            watched=knowledge.watched_prefixes,
            installed=tuple(sorted({package.metadata.name for package in packages})),
            sections=tuple(sections),
            exported={name: _folder_name(owner) for name, owner in sorted(exported.items())},
            driver=tuple(
                p.partition("*")[0] for family in drivers for p in family.file_patterns(system)
            ),
            on_request={name: _folder_name(owner) for name, owner in sorted(on_request.items())},
            wheels=knowledge.wheel_prefixes,
            linkers={
                f"{name.replace('-', '_')}-": stack.modules[0]
                for stack in knowledge.frameworks
                if stack.links_its_wheels and system == "linux"
                for name in stack.distributions
            },
        )

    def _previous_on_request_names(self) -> set[str]:
        """Returns the names that the last fix on this kind of machine gave to `run`."""
        previous = self.previous_shim
        if not (previous and previous.receipt) or previous.is_from_other_machine:
            return set()
        return set(previous.receipt.on_request)

    def _consumer_plans(self, plan: Plan) -> Iterator[tuple[Consumer, ConsumerPlan]]:
        for consumer in sorted(self.consumers, key=lambda consumer: consumer.name):
            if part := plan.find_consumer_plan(consumer.name):
                yield consumer, part

    def _build_section(self, consumer: Consumer, part: ConsumerPlan, plan: Plan) -> Section:
        place, knowledge = self.place, self.loader.knowledge
        files = _add_unversioned_names(part.links, consumer)
        links = tuple(self._build_link(files[name]) for name in sorted(files))
        is_linux = place.target.platform.system == "linux"
        own = DataFiles()
        for name, link in sorted(part.links.items()):
            for row, data in find_data_files(name, link.file, knowledge):
                own.add(name, row, data)
        scripts = self._linker_scripts(consumer)
        requested = [file for name, file in files.items() if name in part.requested_links]
        is_replaceable = is_linux and not (consumer.stack or part.replaces_a_file)
        is_distributions = all(file.is_distro_package for file in requested)
        own_files = [file.file for file in files.values() if file.rank != Rank.RUNTIME]
        if scripts:
            own.variables.append(
                Variable("LIBRARY_PATH", linker.LINKER_FOLDER, (*scripts,), prepend=True)
            )
        named_needs = [need for need in self.options.needs if need.owner == consumer.name]
        programs: list[str] = []
        for need in named_needs:
            programs += need.child_programs
        return Section(
            consumer=consumer.name,
            title=consumer.title,
            folder=_folder_name(consumer.name),
            modules=consumer.modules,
            site=place.to_recorded_path(consumer.location.parent),
            distribution=consumer.distribution.metadata.name if consumer.distribution else None,
            evidence=tuple(map(place.to_recorded_path, consumer.evidence)),
            fingerprint=fingerprint_files([str(file) for file in consumer.evidence]),
            binaries={
                place.to_recorded_path(file): file.stat().st_size
                for file in _sample_consumer_binaries(consumer)
            },
            links=links,
            groups=tuple(_build_groups(files, _requested_names(part, consumer), knowledge)),
            forwarders=dict(_build_forwarders(files, knowledge)) if is_linux else {},
            variables=()
            if part.is_skipped
            else (*self._build_variables(consumer, links), *own.variables),
            guests=tuple(self._find_conflicting_packages(part, plan)) if is_linux and links else (),
            short_names=dict(_build_short_names(part.links, self._opened_names(consumer)))
            if is_linux
            else {},
            data=tuple(
                Link(
                    path,
                    place.to_recorded_path(file),
                    file.stat().st_size,
                    group,
                    self._choose_link_method(file),
                )
                for path, (file, group) in own.files.items()
            ),
            texts=own.texts | scripts,
            glibc=glibc_needed_by(own_files, self.loader.inspector),
            lacked=self._names_system_must_provide(requested, consumer) if is_replaceable else (),
            defers_to_system=is_replaceable and is_distributions,
            programs=tuple(dict.fromkeys(programs)),
            is_parent=any(need.is_for_all_children for need in named_needs),
        )

    def _names_system_must_provide(
        self, requested: Sequence[Candidate], consumer: Consumer
    ) -> tuple[str, ...]:
        """Returns what a system must have to need none of a consumer's links."""
        any_version = {f"{need.name}." for need in consumer.needs if need.uses_find_library}
        if section := self.previous_shim and self.previous_shim.find_section(consumer.name):
            any_version.update(section.lacked)
        names = []
        for file in requested:
            is_open_ended = file.name.endswith(".so") and f"{file.name}." in any_version
            names.append(f"{file.name}." if is_open_ended else file.name)
        return tuple(sorted(names))

    def _opened_names(self, consumer: Consumer) -> set[str]:
        """Returns the names that the consumer's code opens, on this machine or an earlier one."""
        names = {need.name for need in consumer.needs}
        if section := self.previous_shim and self.previous_shim.find_section(consumer.name):
            names |= {name.library for name in section.short_names.values() if not name.is_fallback}
        return names

    def _build_link(self, candidate: Candidate) -> Link:
        knowledge, file = (
            self.loader.knowledge,
            self.store_copies.get(candidate.file, candidate.file),
        )
        if candidate.rank == Rank.RUNTIME:  # By its soname, which outlasts an upgrade.
            file = real_path(candidate.path.parent) / candidate.path.name
        source = self.place.to_recorded_path(file)
        earlier = (
            self.previous_shim.links()
            if self.previous_shim and candidate.rank == Rank.PREVIOUS_FIX
            else ()
        )
        origins = (link.origin for _, link in earlier if link.source == source)
        is_library = candidate.kind == "library"
        is_mended = is_library and self._process.is_exec_stack_refused(
            self.loader.inspector.read(candidate.file)
        )
        return Link(
            path=Path(knowledge.family_of(candidate.name).folder, candidate.name).as_posix(),
            source=source,
            size=file.stat().st_size,
            group=_group_of(candidate, knowledge),
            method="copy" if is_mended else self._choose_link_method(file),
            is_mended=is_mended,
            alias_of=candidate.alias_of,
            origin=next(origins, "") or candidate.origin,
            package=candidate.package,
            version=candidate.version,
            toolkit=candidate.toolkit,
        )

    @cached_property
    def _process(self) -> SimulatedProcess:
        return self.loader.new_process()

    def _choose_link_method(self, file: Path) -> LinkMethod:
        mode, place = self.options.link_mode, self.place
        if place.target.platform.system == "windows":  # A symlink needs a privilege there.
            return "copy" if mode == "copy" else "hardlink"
        if mode and mode != "auto":
            return mode
        if (
            place.is_in_environment
            and place.hook_folder
            and find_unreadable_component(file, place.hook_folder)
        ):
            # Others who can use the environment could not follow a link.
            return "hardlink" if is_safe_to_share(file.stat()) else "copy"
        return "symlink"

    def _build_variables(self, consumer: Consumer, links: Sequence[Link]) -> Iterator[Variable]:
        knowledge = self.loader.knowledge
        for stack in knowledge.stack_with_dependencies(consumer.stack) if consumer.stack else ():
            yield from (Variable(name, value) for name, value in stack.variables.items())
        for toolkit in consumer.built_with if consumer.name in self.jit_consumers else ():
            values = knowledge.toolkits[toolkit].jit_variables
            yield from (Variable(name, value) for name, value in values.items())
        yield from self._variables_of_absent_manifest(consumer)
        if not (consumer.tools and (tools := consumer.tools.tools)):
            return
        if paths := tuple(link.path for link in links if link.group in tools.families):
            yield Variable(tools.variable, ".", paths, tools.flag)
        for link in (link for link in links if link.path in paths):
            if (family := knowledge.families[link.group]).kind == "tool":
                yield Variable("PATH", family.folder, (link.path,), prepend=True)

    def _variables_of_absent_manifest(self, consumer: Consumer) -> Iterator[Variable]:
        """Yields what the last fix took from a manifest that this shell does not have."""
        shim = self.previous_shim
        if not shim or consumer.stack or consumer.built_with:
            return
        section = shim.find_section(consumer.name)
        if section and shim.is_same_build(section):
            yield from (v for v in section.variables if not (v.links or v.library))

    def _linker_scripts(self, consumer: Consumer) -> dict[str, str]:
        """They name the library and not its path. A node with no driver keeps what it finds."""
        before = self.previous_shim.find_section(consumer.name) if self.previous_shim else None
        return {
            path: f"INPUT({name})\n"
            for path, name in linker.link_time_libraries(consumer, self.loader).items()
            if linker.is_missing_linker_name(name, self.loader) or (before and path in before.texts)
        }

    def _find_conflicting_packages(
        self, host: ConsumerPlan, plan: Plan
    ) -> Iterator[ConflictingPackage]:
        for consumer, part in self._consumer_plans(plan):
            files = find_own_copies_to_preload(part, consumer, host, self.loader)
            if files and consumer.stack and consumer.distribution:
                recorded = tuple(
                    self.place.to_recorded_path(self.store_copies.get(file, file)) for file in files
                )
                yield ConflictingPackage(
                    consumer.location.name, consumer.distribution.metadata.name, recorded
                )


def _sample_consumer_binaries(consumer: Consumer) -> list[Path]:
    """A few, since the hook looks at each on every import."""
    entries = sorted(consumer.entries, key=lambda entry: not entry.required)
    return [entry.path for entry in entries if not entry.preloaded and entry.path.is_file()][:8]


def _add_unversioned_names(
    links: Mapping[str, Candidate], consumer: Consumer
) -> dict[str, Candidate]:
    bare = {n.asked_as: links[n.name] for n in consumer.needs if n.asked_as and n.name in links}
    return {name: msgspec.structs.replace(c, name=name) for name, c in (bare | {**links}).items()}


def _requested_names(part: ConsumerPlan, consumer: Consumer) -> set[str]:
    """Returns the names of the links that the consumer itself asks for, in each spelling."""
    bare = {need.asked_as for need in consumer.needs if need.asked_as}
    return {*part.requested_links, *bare}


def _folder_name(consumer: str) -> str:
    return re.sub(r"[^\w-]+", "_", consumer, flags=re.ASCII)[:60]


def _group_of(link: Candidate, knowledge: Knowledge) -> str:
    """Two versions of a general-purpose library can live in one process, so each stands alone."""
    return link.name if knowledge.family_of(link.name).kind == "general" else link.family


def _build_groups(
    links: Mapping[str, Candidate], requested: set[str], knowledge: Knowledge
) -> Iterator[Group]:
    """Each after those that it needs, which it then finds among the loaded names."""
    members: dict[str, list[Candidate]] = {}
    positions = {family: position for position, family in enumerate(knowledge.families)}

    def order(link: Candidate) -> tuple[bool, int, str]:
        is_general = knowledge.family_of(link.name).kind == "general"
        return not is_general, positions.get(link.family, 0), link.name

    for link in sorted(links.values(), key=order):
        if link.kind == "library":
            members.setdefault(_group_of(link, knowledge), []).append(link)
    seen: set[str] = set()

    def visit(group: str) -> Iterator[Group]:
        if group in seen:
            return
        seen.add(group)
        needed = [links[name] for link in members[group] for name in link.needed if name in links]
        after = sorted({_group_of(link, knowledge) for link in needed} - {group})
        for earlier in after:
            yield from visit(earlier)
        names = tuple(link.name for link in members[group])
        can_repeat = knowledge.family_of(names[0]).can_repeat
        is_needed = group in links and any(group in link.needed for link in links.values())
        yield Group(
            id=group,
            loader=f"load-{group}.so",
            names=names,
            after=tuple(after),
            can_repeat=can_repeat,
            is_needed=is_needed,
            is_dependency=requested.isdisjoint(names),
        )

    for group in members:
        yield from visit(group)


def _build_forwarders(links: Collection[str], knowledge: Knowledge) -> Iterator[tuple[str, str]]:
    """A name with no version exists only where a development package is installed."""
    for bare in dict.fromkeys(n for link in links for n in knowledge.family_of(link).bare_names):
        name = f"{library_stem(bare)}.so"
        behind = (
            [bare] if bare != name else [n for n in links if library_stem(n) == library_stem(bare)]
        )
        if behind and name not in links:
            yield name, behind[0]


def _build_short_names(links: Collection[str], opened: set[str]) -> Iterator[tuple[str, ShortName]]:
    """The best comes last. On Windows `find_library` searches `PATH`, which the hook extends."""
    for name in sorted(links, key=lambda name: (name in opened, library_major_version(name), name)):
        if name.startswith("lib") and (stem := library_stem(name)) != name:
            yield stem.removeprefix("lib"), ShortName(name, is_fallback=name not in opened)
