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
    point: Path
    kind: str = ""
    options: tuple[str, ...] = ()

    @property
    def is_shared(self) -> bool:
        """Other nodes of a cluster see it too."""
        return bool(_NETWORK_FILESYSTEMS.fullmatch(self.kind)) or self.point.is_relative_to(
            "/cvmfs"
        )

    @property
    def can_execute(self) -> bool:
        return "noexec" not in self.options


class MountTable:
    def __init__(self, host: Host) -> None:
        table = read_text_or_empty(host.root / "proc/self/mounts", limit=64 << 20)
        rows = [row for row in map(str.split, table.splitlines()) if len(row) >= 4]
        mounts = [
            Mount(_unescape_mount_point(row[1]), row[2], tuple(row[3].split(","))) for row in rows
        ]
        self._by_point = {mount.point: mount for mount in mounts}  # A later one hides an earlier.

    def find_mount(self, path: Path) -> Mount:
        path = real_path(path)
        points = (point for point in (path, *path.parents) if point in self._by_point)
        return self._by_point.get(next(points, path), Mount(path))


def _unescape_mount_point(field: str) -> Path:
    return Path(re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), field))
