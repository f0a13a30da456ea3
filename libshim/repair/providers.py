"""Lists the providers for a target, in the order in which they are preferred."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from libshim.host import Host
from libshim.loader.target_loader import Loader
from libshim.model.package import Mirrors
from libshim.model.pins import LockedPackage
from libshim.model.platform import Platform
from libshim.model.progress import Progress
from libshim.model.versions import Version
from libshim.providers import Provider
from libshim.providers.local_search import LocalSearch
from libshim.providers.walk import SearchGap
from libshim.repair.pins import PinSet
from libshim.repair.target_state import TargetState

if TYPE_CHECKING:
    from libshim.providers.prefix_sources import PrefixSource


def create_local_providers(
    target_state: TargetState, pins: PinSet | None, walk_seconds: float
) -> tuple[list[Provider], Sequence[SearchGap]]:
    """Return the places on this machine, and a list to which they add their search's gaps."""
    request = target_state.request
    search = LocalSearch(target_state.provenance, request.host, target_state.store)
    named = request.options().search
    remembered = [path for path in target_state.options.search if path not in named]
    providers = search.create_providers(
        named=[Path(path) for path in named],
        remembered=[Path(path) for path in remembered],
        configured=target_state.settings.search,
        home_seconds=walk_seconds,
        uses_distribution=target_state.settings.distribution or bool(pins),
    )
    return providers, search.search_gaps


def create_remote_providers(
    target_state: TargetState, pins: PinSet | None, progress: Progress
) -> list[Provider]:
    """Return the indexes that the user's settings allow."""
    settings = target_state.settings
    return order_remote_providers(
        target_state.loader,
        target_state.request.host,
        Mirrors(settings.conda_channels, settings.python_indexes),
        target_state.limits.glibc,
        progress,
        uses_distribution=settings.distribution,
        locked_conda_packages=pins.conda_packages() if pins else {},
    )


def create_prefix_sources(
    remote_providers: Sequence[Provider], progress: Progress
) -> list["PrefixSource"]:
    """Return the indexes that offer whole packages. The distribution's are the smaller."""
    from libshim.providers.distribution import DistroProvider
    from libshim.providers.indexes import IndexProvider
    from libshim.providers.prefix_sources import CondaPrefixSource, DistroPrefixSource

    sources: list[PrefixSource] = []
    for provider in remote_providers:
        if isinstance(provider, DistroProvider):
            sources.insert(0, DistroPrefixSource(provider))
        elif isinstance(provider, IndexProvider) and provider.kind == "conda":
            sources.append(CondaPrefixSource(provider, provider.reader.network, progress))
    return sources


def order_remote_providers(
    loader: Loader,
    host: Host,
    mirrors: Mirrors,
    glibc: Version,
    progress: Progress,
    *,
    uses_distribution: bool,
    locked_conda_packages: Mapping[str, Sequence[LockedPackage]],
) -> list[Provider]:
    """Return wheels, then the distribution, then conda's channels.

    In a conda environment, the channels come before the distribution.
    """
    from libshim.net.conda_contents import CondaPackageContents
    from libshim.net.distributions import find_package_managers
    from libshim.providers.conda_search import CondaSearchProvider
    from libshim.providers.distribution import DistroProvider
    from libshim.providers.indexes import create_index_providers

    wheels, known_conda = create_index_providers(loader, host, mirrors, glibc)
    contents = CondaPackageContents(known_conda.reader, host.cache_directory / "contents", progress)
    search = CondaSearchProvider(known_conda, contents, locked_conda_packages, progress)
    conda = [known_conda, search]

    distribution = []
    is_native = host.system == "linux" and loader.target.platform == Platform("linux", host.machine)
    if uses_distribution and is_native:
        for manager in find_package_managers(host, progress):
            distribution.append(DistroProvider(manager, loader, progress))

    if loader.target.kind == "conda":
        return [wheels, *conda, *distribution]
    return [wheels, *distribution, *conda]
