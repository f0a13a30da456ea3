"""Plans as text: what is to be linked, and what is to be downloaded."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from libshim.cli.output import format_table, summarize_names
from libshim.model.formatting import format_size
from libshim.model.report import ARCHIVE_ORIGIN, PlannedDownload, PlannedLink, Report


def plan_lines(report: Report, *, is_already_linked: bool = False) -> Iterator[str]:
    """Yield a table of a report's links and a table of its downloads, where it has any."""
    if report.links:
        yield "Already linked:" if is_already_linked else "To link:"
        yield ""
        yield from link_table(report.links)
        yield ""
    if report.downloads:
        total = format_size(sum(download.size or 0 for download in report.downloads))
        yield f"To download, {total} in all:"
        yield ""
        yield from format_table(map(_download_row, report.downloads))
        yield ""


def link_table(links: Sequence[PlannedLink]) -> list[str]:
    """Return a row for each place that links lead to. Aliases have rows of their own."""
    groups: dict[tuple[str, str], list[str]] = {}
    for link in links:
        name = link.name
        if link.alias_of:
            name += f" (alias of {link.alias_of})"
        groups.setdefault((_describe_source(link), link.alias_of or ""), []).append(name)
    rows = [(summarize_names(sorted(names)), source) for (source, _), names in groups.items()]
    return format_table(rows)


def _describe_source(link: PlannedLink) -> str:
    """Return the archive or the folder that a link's file is in, and how that was found."""
    from libshim.providers.folder import collection_root

    if link.origin == ARCHIVE_ORIGIN:
        return f"{link.source} (from {link.origin})"
    return f"{collection_root(Path(link.source))} (from {link.origin})"


def _download_row(download: PlannedDownload) -> tuple[str, ...]:
    size = format_size(download.size) if download.size else "size unknown"
    licence = download.licence or ""
    return f"{download.package} {download.version}", size, f"from {download.source}", licence
