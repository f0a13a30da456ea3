"""The machine's own distribution, asked through its package manager, with no root.

The manager reads the machine's sources, keys, proxies, credentials and pins, and verifies what it
fetches. Its state is kept in the user's cache. It never installs, so no package's script runs.
"""

from libshim.host import Host
from libshim.model.progress import NULL_PROGRESS, Progress
from libshim.net.distributions.apt import Apt
from libshim.net.distributions.dnf import Dnf
from libshim.net.distributions.manager import PackageManager


def find_package_managers(host: Host, progress: Progress = NULL_PROGRESS) -> list[PackageManager]:
    """Return the package managers that are installed, and have a source."""
    managers = (Apt(host, progress), Dnf(host, progress))
    return [manager for manager in managers if manager.is_set_up()]
