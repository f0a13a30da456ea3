"""The resolver with no environment around it: bare needs in, downloads out."""

from dataclasses import replace
from pathlib import Path

from libshim.binaries.inspector import Inspector
from libshim.diagnosis.hints import HintBuilder
from libshim.loader.need_result import NeedResult
from libshim.loader.target_loader import Loader
from libshim.model.need import Consumer, Need
from libshim.model.package import MachineLimits, Mirrors
from libshim.model.platform import Platform
from libshim.model.progress import NULL_PROGRESS
from libshim.model.target import Target
from libshim.needs.frameworks import find_framework_consumers
from libshim.providers.provenance import ProvenanceReader
from libshim.repair.providers import order_remote_providers
from libshim.resolve import ConsumerCase, resolve
from libshim.resolve.rules import CandidateRules
from libshim.targets.locate import locate_target
from tests.support.hosts import KNOWLEDGE

LINUX = Platform("linux", "x86_64")


def loader_for(host, platform=LINUX):
    return Loader.for_target(
        Target(Path("program"), "binary", platform), host, Inspector(), KNOWLEDGE
    )


def framework_in(environment, host):
    """Its one framework that can be verified, and the target."""
    target = locate_target(environment, None, host, Inspector(), KNOWLEDGE)
    consumers = find_framework_consumers(Loader.for_target(target, host, Inspector(), KNOWLEDGE))
    (consumer,) = (consumer for consumer in consumers if consumer.stack.verify_script)
    return consumer, target


class Resolved:
    """What the indexes alone give a program of that CUDA which lacks these names."""

    def __init__(self, host, names, cuda=(), *, platform=LINUX, limits=None, mirrors=None, **build):
        loader, limits = loader_for(host, platform), limits or MachineLimits()
        consumer = Consumer("program", Path(), built_with={"cuda": cuda} if cuda else {}, **build)
        answers = {}
        for name in names:
            family = KNOWLEDGE.family_of(name)
            need = Need(name, kind=family.need_kind)
            answers[name] = NeedResult(need, family, None, (), can_load=False)
        self._providers = order_remote_providers(
            loader,
            host,
            mirrors or Mirrors(),
            limits.glibc,
            NULL_PROGRESS,
            uses_distribution=False,
            locked_conda_packages={},
        )
        case = ConsumerCase(CandidateRules(consumer, ProvenanceReader(loader), limits, {}), answers)
        self.plan = resolve([case], self._providers, is_outdated=lambda package: False)
        (self.part,) = self.plan.consumer_plans
        self._cures = HintBuilder(consumer, self.part, KNOWLEDGE, platform, "libshim fix")
        self._system = platform.system

    @property
    def packages(self):
        assert self.part.unmet_needs == {}
        return sorted({str(choice.package) for choice in self.part.choices.values()})

    def download(self, name):
        choice, family = self.part.choices[name], KNOWLEDGE.family_of(name)
        download, *_ = (d for provider in self._providers for d in provider.downloads_for(choice))
        return replace(download, families={family.id: family.file_patterns(self._system)})

    def hint(self, name):
        return self._cures.build_hint(name, None, None)
