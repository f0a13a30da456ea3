"""On Windows the watcher wraps cffi's loads, and leaves its types alone."""

import json

from tests.support import wine
from tests.support.toy_packages import write
from tests.support.windows_world import findings, library

PACKAGE = """
import _cffi_backend as backend
def work():
    ffi = backend.FFI.__mro__[-2]("compiled", _version=0x2601)
    assert isinstance(ffi, backend.FFI)
    ffi.dlopen("rab"[::-1] + ".d" + "ll")
"""


def test_a_compiled_ffi_is_seen_and_is_still_an_ffi(pc):
    wine.install_wheels(pc.venv().site, "3.8", "cffi")
    write(pc.site, {"pkg/__init__.py": PACKAGE})
    write(pc.home, {"job.py": "import pkg; pkg.work()"})
    folder = library(pc.directory / "libraries/bar.dll").parent

    done = pc.cli(
        "fix", pc.env, "--json", "--offline", "--search", folder, "--", "python", "job.py"
    )

    report = json.loads(done.stdout)
    assert report["ok"], (findings(report), done.stderr)
    assert [(link["name"], link["wanted_by"]) for link in report["links"]] == [("bar.dll", ["pkg"])]
