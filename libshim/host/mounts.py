"""What kind of file system a path is on."""

import re
from dataclasses import dataclass
from pathlib import Path

from libshim.host import Host
from libshim.host.folders import real_path
from libshim.host.text import read_text_or_empty

_NETWORK_FILESYSTEMS = re.compile(
    r"nfs\d?|lustre|gpfs|beegfs|ceph|cifs|smb3|panfs|wekafs|afs|dvs|fuse\.\w*fs"
)


@dataclass(frozen=True)
class Mount:
    """A mounted file system, with its type and its mount options."""

    point: Path
    kind: str = ""
    options: tuple[str, ...] = ()

    @property
    def is_shared(self) -> bool:
        """Whether other nodes of a cluster see this file system too."""
        if _NETWORK_FILESYSTEMS.fullmatch(self.kind):
            return True
        return self.point.is_relative_to("/cvmfs")

    @property
    def can_execute(self) -> bool:
        """Whether code may be run from this file system."""
        return "noexec" not in self.options


class MountTable:
    """The mounts that this process sees. Without `/proc`, there are none."""

    def __init__(self, host: Host) -> None:
        table = read_text_or_empty(host.root / "proc/self/mounts", limit=64 << 20)
        self._by_point: dict[Path, Mount] = {}
        for line in table.splitlines():
            fields = line.split()
            if len(fields) < 4:
                continue
            _, point, kind, options = fields[:4]
            mount = Mount(_unescape_mount_point(point), kind, tuple(options.split(",")))
            self._by_point[mount.point] = mount  # A later one hides an earlier.

    def find_mount(self, path: Path) -> Mount:
        """Return the mount that holds a path, or one with no type or options if none is listed."""
        path = real_path(path)
        for point in (path, *path.parents):
            if point in self._by_point:
                return self._by_point[point]
        return Mount(path)


def _unescape_mount_point(field: str) -> Path:
    """Return the path in a field of the table, where a space and the like are escaped in octal."""
    return Path(re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), field))
