"""Toy commands for `fix -- CMD`. Each name is composed, so that only a run can show it."""

import io

from libshim.commands.check import check_by_running
from libshim.commands.fix_by_running import fix_by_running
from libshim.repair.mode import RepairMode
from libshim.repair.watch.command import Command
from tests.support.toy_packages import write
from tests.support.world import put
from tests.unit.test_any_binary import ANSWER

HEAD = """\
import ctypes, ctypes.util, os, subprocess, sys
def named(stem, version=".1"): return "lib" + stem + ".s" + "o" + version
def probe(stem):
    try: return ctypes.CDLL(named(stem))
    except OSError: return None
"""
OPENER = """
int snprintf(char *, unsigned long, const char *, ...); void *dlopen(const char *, int);
int start(char *pattern, char *stem) {
    char name[999]; snprintf(name, 999, pattern, stem); return dlopen(name, 2) != 0;
}
"""
FROM_C = "assert ctypes.CDLL(__path__[0] + '/libopener.so').start({}), 'no backend'"
ROUTES = {
    "ctypes": "assert ctypes.CDLL(named('answer')).answer() == 42",
    "cffi": "import _cffi_backend as b; b.load_library(named('answer'), 0)",
    "built cffi": "__import__('_cffi_backend').FFI('x', _version=0x2601).dlopen(named('answer'))",
    "find_library": "assert ctypes.CDLL(ctypes.util.find_library('rewsna'[::-1])).answer() == 42",
    "dlopen from C": FROM_C.format("b'lib%s.so.1', b'rewsna'[::-1]"),
    "plugin": FROM_C.format("b'%s/plugin.so', os.fsencode(os.environ['HOME'])"),
    "child": "assert subprocess.call(os.environ['HOME'] + '/app') == 42",
    "grandchild": "assert subprocess.call('env ~/app', shell=True) == 42",
    "python child": "subprocess.check_call([sys.executable, '-c', 'import pkg; pkg.other()'])",
}


class Session:
    """A package `pkg` whose `work` runs some code, and a script that calls it."""

    def __init__(self, world):
        self.world, self.script = world, world.home / "job.py"
        self.libraries = world.directory / "libraries"
        put(self.libraries, "libanswer.so.1", **ANSWER)
        world.variables = {"HOME": str(world.home), "PYTHONDONTWRITEBYTECODE": "1"}
        self.command = [str(world.python), str(self.script)]

    def given(self, work="pass", script="import pkg; pkg.work()"):
        functions = f"def work(): {work}\ndef other(): ctypes.CDLL(named('answer'))\n"
        write(self.world.site, {"pkg/__init__.py": HEAD + functions})
        self.script.write_text(f"{HEAD}print('started', flush=True)\n{script}\n")
        return self

    def fix(self, **flags):
        request = self.world.request(**{"search": [self.libraries], **flags})
        self.outcome = fix_by_running(request, self._command(), RepairMode(offline=True))
        return self.outcome.report

    def check(self):
        return check_by_running(self.world.request(), self._command()).report

    def _command(self):
        self.output = io.BytesIO()
        return Command(list(map(str, self.command)), self.output, self.output)

    @property
    def runs(self):
        return self.output.getvalue().count(b"started\n")

    def works(self):
        done = self.world.run(*self.command)
        return (done.returncode, done.stderr) == (0, "")


def links(report):
    return {link.name: link.wanted_by for link in report.links}
