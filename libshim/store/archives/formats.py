"""Open a tar, zip, conda, deb or rpm file. The format is told by content, not by name.

A new format is one more branch of `_iterate_members`.
"""

from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager

from libshim.store.archives import conda_format, tar_format, zip_format
from libshim.store.archives.compression import open_decompressed, read_start, translate_errors
from libshim.store.archives.members import ArchiveMember, ArchiveSource

_DEB_MAGIC = b"!<arch>\ndebian-binary"
_RPM_MAGIC = b"\xed\xab\xee\xdb"


@contextmanager
def open_archive(source: ArchiveSource) -> Iterator[Iterator[ArchiveMember]]:
    """Give the archive's files and links.

    Going through them raises `BadArchive` if the archive is damaged, as does reading one.
    """
    with ExitStack() as open_files, closing(_iterate_members(source, open_files)) as members:
        yield members


def _iterate_members(
    source: ArchiveSource, open_files: ExitStack
) -> Generator[ArchiveMember, None, None]:
    """Yield the members. Files go on `open_files`, since a member may be read after the last."""
    with translate_errors():
        start = read_start(source)
        if start.startswith(zip_format.MAGIC):
            path = source.complete_file()
            archive = open_files.enter_context(zip_format.open_zip(path))
            if conda_format.original_filename(archive):
                yield from conda_format.conda_members(archive)
            else:
                yield from zip_format.zip_members(archive, path)
        elif start.startswith(_DEB_MAGIC):
            from libshim.store.archives.deb_rpm import DebDataTar

            data_tar = DebDataTar(source.complete_file())
            yield from tar_format.tar_members(open_decompressed(data_tar))
        elif start.startswith(_RPM_MAGIC):
            from libshim.store.archives.deb_rpm import rpm_members

            file = open_files.enter_context(source.complete_file().open("rb"))
            yield from rpm_members(file)
        else:
            yield from tar_format.tar_members(open_decompressed(source))
