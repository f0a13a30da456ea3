"""An environment whose one package links `libtop`, and the ordinary things that befall it."""

import os
import shutil
import subprocess
import sys
import sysconfig

from libshim.commands.store import prune
from libshim.model.progress import NULL_PROGRESS
from tests.support.world import World, put

# Root obeys modes too, once it has given these up.
OBEDIENT = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []

_MODULE = f"core{sysconfig.get_config_var('EXT_SUFFIX')}"
_PACKAGE = f"import ctypes, os\nctypes.CDLL(os.path.join(__path__[0], {_MODULE!r}))\n"
# By what they are called in a test: the files that a working fix depends on.
VITAL = {
    "pth": "lib/*/site-packages/_libshim_*.pth",
    "module": "lib/*/site-packages/_libshim_*.py",
    "pointer": ".libshim/current",
    "hook": ".libshim/{generation}/hook.py",
    "receipt": ".libshim/{generation}/receipt.json",
    "loader": ".libshim/{generation}/for/app/load-libtop*",
}


class App(World):
    """`import app` needs `libtop.so.MAJOR` and, for that, `libbase.so.1`. They lie in `source`,
    which no search comes upon."""

    def __init__(self, directory, **options):
        super().__init__(directory, **options)
        self.source = directory / "source"
        put(self.source, "libbase.so.1")
        for major in (1, 2):
            put(self.source, f"libtop.so.{major}", needs=("libbase.so.1",))
        self.install(1)

    def install(self, major):
        for old in self.site.glob("app*"):
            shutil.rmtree(old)
        self.library = f"libtop.so.{major}"
        module = put(self.site / "app", _MODULE, needs=(self.library,))
        (self.site / "app/__init__.py").write_text(_PACKAGE)
        self.add_distribution("app", f"{major}.0", [module])

    def cure(self, **flags):
        return self.fix(**{"needs": [self.library], "search": [self.source], **flags})

    def imports(self):
        return self.run(self.python, "-c", "import app").returncode == 0

    def prune(self):
        return prune(self.host, NULL_PROGRESS, dry_run=False)

    def vital(self, what):
        """The file, in a list, or nothing if it is not there."""
        words = b"".join(path.read_bytes() for path in self.env.glob(VITAL["pointer"])).split()
        generation = words[0].decode() if words else "none"
        return list(self.env.glob(VITAL[what].format(generation=generation)))

    def damage(self, what, keeping):
        """`keeping` is the share of the file that is left, or None to delete it."""
        for path in self.vital(what):
            if keeping is None:
                path.unlink()
            else:
                os.truncate(path, int(path.stat().st_size * keeping))

    def set_writable(self, is_writable):
        folders = ["find", self.env, "-type", "d", "-exec", "chmod"]
        subprocess.run([*folders, "u+w" if is_writable else "a-w", "{}", "+"], check=True)

    def obediently(self, *arguments):
        """The real command, bound by modes."""
        command = [*OBEDIENT, sys.executable, "-m", "libshim", *arguments]
        return self.run(*command, PYTHONDONTWRITEBYTECODE="")
