"""Turns a plan into the receipt of the generation that would carry it out."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec

from libshim.formats.options import encode_options
from libshim.formats.receipt import FORMAT, Receipt, Section
from libshim.loader.target_loader import Loader
from libshim.model.need import Consumer
from libshim.model.options import Options
from libshim.model.plan import ConsumerPlan, Plan
from libshim.model.target import Distribution
from libshim.resolve.sharing import find_exportable_general_links, find_links_for_activation
from libshim.shims.carry_over import carry_over_previous_links
from libshim.shims.forward_driver import build_forward_driver
from libshim.shims.helpers import build_helpers, build_home_variables
from libshim.shims.installed import Shim
from libshim.shims.link_builder import LinkBuilder
from libshim.shims.placement import Placement
from libshim.shims.section_builder import SectionBuilder, section_folder_name
from libshim.targets.installed import watched_packages


@dataclass(frozen=True)
class ReceiptBuilder:
    """A builder of receipts for one target. It reads files, and writes none."""

    place: Placement
    loader: Loader
    consumers: Sequence[Consumer]
    options: Options
    store_copies: Mapping[Path, Path]  # From files that may vanish to their copies in the store.
    jit_consumers: Collection[str]  # The consumers whose code the driver must compile for this GPU.
    previous_shim: Shim | None

    def build(self, plan: Plan) -> Receipt:
        """Return a plan's receipt, with what it keeps of the last fix and no empty section."""
        receipt = self._receipt_from_plan(plan)
        previous = self.previous_shim
        if previous and previous.place == self.place and not previous.is_from_other_machine:
            receipt = carry_over_previous_links(receipt, plan, previous)
        sections = filter(_provides_something, receipt.sections)
        return msgspec.structs.replace(receipt, sections=tuple(sections))

    def _receipt_from_plan(self, plan: Plan) -> Receipt:
        """Return the receipt of the plan alone, before anything is carried over."""
        knowledge = self.loader.knowledge
        sections = self._build_sections(plan)
        exported = find_links_for_activation(plan, self.consumers, self.loader)
        previous_names = self._previous_on_request_names()
        on_request = find_exportable_general_links(plan, self.loader, previous_names)
        packages = watched_packages(self.place.target, knowledge)
        return Receipt(
            format=FORMAT,
            options=encode_options(self.options),
            sites=self._recorded_sites(packages),
            watched=knowledge.watched_prefixes,
            installed=tuple(sorted({package.metadata.name for package in packages})),
            sections=sections,
            exported=_section_folders_by_name(exported),
            driver=self._driver_file_prefixes(),
            on_request=_section_folders_by_name(on_request),
            wheels=knowledge.wheel_prefixes,
            linkers=self._frameworks_that_link_their_wheels(),
        )

    def _build_sections(self, plan: Plan) -> tuple[Section, ...]:
        """Return a section for each consumer that the plan covers, in order of name."""
        planned: list[tuple[Consumer, ConsumerPlan]] = []
        for consumer in sorted(self.consumers, key=lambda consumer: consumer.name):
            if consumer_plan := plan.find_consumer_plan(consumer.name):
                planned.append((consumer, consumer_plan))

        sections = []
        for consumer, consumer_plan in planned:
            own_plans = [each for each in plan.helper_plans if each.consumer == consumer.name]
            helper_plans = [each for each in own_plans if not each.is_for_driver]
            builder = SectionBuilder(
                consumer=consumer,
                consumer_plan=consumer_plan,
                file_plans=[each for each in helper_plans if each.need.is_system_file],
                all_planned=planned,
                needs_jit=consumer.name in self.jit_consumers,
                place=self.place,
                loader=self.loader,
                options=self.options,
                previous_shim=self.previous_shim,
                link_builder=self._link_builder,
            )
            rules = self.loader.knowledge.programs
            helpers = build_helpers(consumer, helper_plans, self.place, rules)
            section = builder.build()
            homes = build_home_variables(helpers, rules)
            section = msgspec.structs.replace(
                section,
                helpers=helpers,
                variables=(*section.variables, *homes),
                forward_driver=build_forward_driver(own_plans, self._link_builder),
            )
            sections.append(section)
        return tuple(sections)

    @cached_property
    def _link_builder(self) -> LinkBuilder:
        return LinkBuilder(
            self.place, self.loader, self.options, self.store_copies, self.previous_shim
        )

    def _previous_on_request_names(self) -> set[str]:
        """Return the names that the last fix on this kind of machine gave to `run`."""
        previous = self.previous_shim
        if not (previous and previous.receipt) or previous.is_from_other_machine:
            return set()
        return set(previous.receipt.on_request)

    def _recorded_sites(self, packages: Sequence[Distribution]) -> tuple[str, ...]:
        """Return the site-packages folders in which the hook looks for the watched packages."""
        python = self.place.target.interpreter
        if not python:
            return ()
        sites = [python.site, *(package.site_directory for package in packages)]
        if python.user_site and not self.place.is_in_environment:
            sites.append(python.user_site)
        return tuple(map(self.place.to_recorded_path, dict.fromkeys(sites)))

    def _driver_file_prefixes(self) -> tuple[str, ...]:
        """Return how the names of the driver's files begin."""
        patterns: list[str] = []
        for family in self.loader.knowledge.families.values():
            if family.kind == "driver":
                patterns += family.file_patterns(self.place.target.platform.system)
        return tuple(pattern.partition("*")[0] for pattern in patterns)

    def _frameworks_that_link_their_wheels(self) -> dict[str, str]:
        """Return the import of each such framework, by how its `.dist-info` name begins."""
        if self.place.target.platform.system != "linux":
            return {}
        modules = {}
        for stack in self.loader.knowledge.frameworks:
            if stack.links_its_wheels:
                for distribution in stack.distributions:
                    prefix = distribution.replace("-", "_") + "-"
                    modules[prefix] = stack.modules[0]
        return modules


def _provides_something(section: Section) -> bool:
    return bool(section.links or section.variables or section.helpers or section.forward_driver)


def _section_folders_by_name(consumers_by_name: Mapping[str, str]) -> dict[str, str]:
    """Return, for each library's name in order, the folder of the consumer whose file it is."""
    ordered = sorted(consumers_by_name.items())
    return {name: section_folder_name(consumer) for name, consumer in ordered}
