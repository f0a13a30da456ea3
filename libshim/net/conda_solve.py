"""Choose conda packages that work together, with py-rattler's solver."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from libshim.host.resource_limits import require_room_for_rattler
from libshim.model.package import Download, Package
from libshim.model.platform import Platform
from libshim.model.versions import Version, format_version
from libshim.net.conda import SUBDIRS, CondaChannel, spec_lower_bound
from libshim.net.index_reader import IndexFailure
from libshim.net.listing import IndexFile, PackageIndex
from libshim.net.parallel import run_coroutine, start_in_threads

if TYPE_CHECKING:  # It takes 60 MB of address space, which a fix from the distribution may need.
    import rattler

# Stands for a version that is unknown, which then rules nothing out.
_ANY_NEW_VERSION = "999"


class NoCondaSolution(Exception):
    """The channels have no set of packages that meets the request. The text says why."""


def solve_conda_packages(
    channels: Sequence[PackageIndex], specs: Sequence[str], glibc: Version, platform: Platform
) -> list[Download]:
    """Return the packages that `specs` ask for and all that they depend on.

    Raise `IndexFailure` if a channel cannot be read, and `NoCondaSolution` if no set will do.
    """
    files = solve_conda_files(channels, specs, glibc, platform)
    return [conda_download(name, file) for name, file in files.items()]


def solve_conda_files(
    channels: Sequence[PackageIndex], specs: Sequence[str], glibc: Version, platform: Platform
) -> dict[str, IndexFile]:
    """Return the same solution as the channels' files, by package."""
    import rattler
    from rattler.exceptions import SolverError

    sources = [_ChannelSource(each) for each in channels if isinstance(each, CondaChannel)]
    match_specs = [rattler.MatchSpec(spec) for spec in specs]
    for match_spec in match_specs:
        _check_package_exists(sources, match_spec.name.normalized)
    try:
        records = _solve(sources, match_specs, glibc, platform)
    except SolverError as error:
        raise NoCondaSolution(_explain(str(error), specs, glibc)) from None
    files = {}
    for record in records:
        channel = next(source.channel for source in sources if source.lists(record))
        files[record.name.normalized] = channel.to_index_file(record)
    return files


def conda_download(name: str, file: IndexFile) -> Download:
    """Return the download of a channel's file, with nothing chosen to take from it."""
    package = Package(
        kind="conda",
        name=name,
        version=file.version,
        filename=file.filename,
        sha256=file.sha256,
        licence=file.licence,
        depends=file.depends,
    )
    return Download(package, {}, file.size, file.source, file.url)


class _ChannelSource:
    """A channel as py-rattler's `RepoDataSource`, so that our session makes the requests."""

    def __init__(self, channel: CondaChannel) -> None:
        self.channel = channel
        self.failure: Exception | None = None  # py-rattler would keep only its text.

    async def fetch_package_records(
        self, platform: rattler.Subdir, name: rattler.PackageName
    ) -> list[rattler.RepoDataRecord]:
        """Return a package's records that have a hash, those of `noarch` among them."""
        (listing,) = start_in_threads([partial(self.channel.list_records, name.normalized)])
        try:
            records = await asyncio.wrap_future(listing)
        except IndexFailure as failure:
            self.failure = failure
            raise
        return [record for record in records if record.sha256]

    def package_names(self, platform: rattler.Subdir) -> list[str]:
        """Return no names: they serve only specs with a pattern for a name."""
        return []

    def lists(self, record: rattler.RepoDataRecord) -> bool:
        """Say whether a record came from this channel."""
        records = self.channel.list_records(record.name.normalized)
        return any(each.url == record.url for each in records)


def _check_package_exists(sources: Sequence[_ChannelSource], name: str) -> None:
    if not any(source.channel.list_records(name) for source in sources):
        raise NoCondaSolution(f"no conda channel in use has a package `{name}`")


def _solve(
    sources: Sequence[_ChannelSource],
    specs: Sequence[rattler.MatchSpec],
    glibc: Version,
    platform: Platform,
) -> list[rattler.RepoDataRecord]:
    """Run the solver. As in conda, a later channel serves where an earlier one's builds do not."""
    import rattler
    from rattler.exceptions import GatewayError

    require_room_for_rattler()
    solving = rattler.solve(
        sources,
        specs,
        platforms=[rattler.Subdir(SUBDIRS[platform])],
        virtual_packages=_virtual_packages(glibc, platform),
        channel_priority=rattler.ChannelPriority.Flexible,
    )
    try:
        return run_coroutine(solving)
    except GatewayError:
        for source in sources:
            if source.failure:
                raise source.failure from None
        raise


def _virtual_packages(glibc: Version, platform: Platform) -> list[rattler.GenericVirtualPackage]:
    """Return what the solver may assume of the machine.

    It is told of no GPU and no processor features, since other machines may share the result.
    """
    import rattler

    versions = {"__win": _ANY_NEW_VERSION}
    if platform.system == "linux":
        versions = {
            "__unix": "0",
            "__linux": _ANY_NEW_VERSION,
            "__glibc": format_version(glibc) or _ANY_NEW_VERSION,
        }
    packages = []
    for name, version in versions.items():
        package = rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
        )
        packages.append(package)
    return packages


def _explain(report: str, specs: Sequence[str], glibc: Version) -> str:
    """Return one sentence for the solver's report, which is a tree of every build that it tried."""
    wanted = " and ".join(f"`{spec}`" for spec in specs)
    lacking = re.findall(r"(?P<name>[\w.-]+) (?P<spec>[^\n]*?),? for which no candidates", report)
    glibc_bounds = [spec_lower_bound(spec) for name, spec in lacking if name == "__glibc"]
    if glibc_bounds:
        required = format_version(min(glibc_bounds))
        return f"conda's {wanted} needs glibc {required}, and this is {format_version(glibc)}"
    if lacking:
        name, spec = lacking[0]
        return f"conda's {wanted} cannot be installed: `{name} {spec}` is missing or in conflict"
    if "No candidates were found" in report:
        return f"no conda channel in use has a build of {wanted}"
    return f"conda's {wanted} cannot be installed: the dependencies conflict"
