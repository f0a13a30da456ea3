"""Read archives: wheels, conda packages, debs, rpms, and plain tar and zip files."""

from libshim.store.archives.contents import ArchiveContents, check_opens, read_contents
from libshim.store.archives.names import is_archive_name, platform_from_name

__all__ = [
    "ArchiveContents",
    "check_opens",
    "is_archive_name",
    "platform_from_name",
    "read_contents",
]
