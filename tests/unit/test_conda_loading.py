"""What a conda environment holds and its packages still fail to load, under the real loader."""

import pytest

from libshim.commands.fix import fix_from_file
from libshim.commands.lock import lock
from libshim.repair.mode import RepairMode
from tests.support import toys
from tests.support.ordinary import cog, gadget, imported
from tests.support.toy_conda import (
    CXX_RUNTIME,
    SYSTEM_RUNTIME,
    compiled_package,
    conda_world,
    newer_runtime,
    python_errors,
)
from tests.support.watched import Session
from tests.support.world import codes, put

pytestmark = pytest.mark.slow

USES_MODERN = "void modern(void); void *use = modern;"


@pytest.fixture
def conda(tmp_path):
    return conda_world(tmp_path)


def test_a_module_that_is_named_like_a_library_gets_what_its_runpath_hides(conda):
    held = put(conda.env / "lib", "libheld.so.1")
    compiled_package(conda, "replay", module="libpybind", needs=[held], runpath="$ORIGIN")
    assert "libheld.so.1" in python_errors(conda, "import replay")
    assert codes(conda.check(), "error") == ["lib-not-on-path"]

    report = conda.fix()

    assert [(link.name, link.source) for link in report.links] == [(held.name, str(held))]
    assert python_errors(conda, "import replay") == ""


def test_what_a_hidden_library_links_past_its_own_runpath_comes_with_it(conda):
    base = put(conda.env / "lib", "libbase.so.1")
    held = toys.library(conda.env / "lib/libheld.so.1", needs=[base], runpath="$ORIGIN")
    compiled_package(conda, "replay", needs=[held], runpath="$ORIGIN")

    assert conda.fix().ok

    assert python_errors(conda, "import replay") == ""


def test_a_watched_run_cures_a_plugin_whose_runpath_hides_the_environment(conda):
    held = put(conda.env / "lib", "libheld.so.1")
    plugin = toys.library(conda.home / "plugin.so", needs=[held], runpath="$ORIGIN")
    session = Session(conda).given(script=f"ctypes.CDLL({str(plugin)!r})")
    assert not session.works()

    assert session.fix().ok

    assert session.works()


def test_a_library_that_conda_installs_later_takes_the_place_of_the_fixs(conda):
    gadget(conda)  # Its RUNPATH hides the environment's `lib`.
    cog(conda.home / "elsewhere", teeth=12)
    conda.fix()
    assert imported(conda) == ("12", "")

    installed = cog(conda.env / "lib", teeth=24)

    assert imported(conda) == ("24", "")
    assert conda.check().ok
    assert [link.source for link in conda.fix().links] == [str(installed)]


def test_a_runtime_from_elsewhere_serves_any_order_of_imports_in_a_venv(world):
    newer = newer_runtime(world.home / "compiler")
    compiled_package(world, "wheel", needs=[SYSTEM_RUNTIME])
    compiled_package(world, "native", needs=[newer], source=USES_MODERN)

    assert world.fix().ok

    assert python_errors(world, "import wheel, native") == ""


@pytest.mark.parametrize(("release", "is_loaded"), [("6.0.1", False), ("6.0.999", True)])
def test_a_runtime_comes_first_only_where_the_systems_is_not_later(rivals, release, is_loaded):
    rivals.fix()
    runtime = rivals.env / "lib" / CXX_RUNTIME
    runtime.symlink_to(runtime.rename(runtime.with_name(f"libstdc++.so.{release}")))

    maps = rivals.run(rivals.python, "-c", "import wheel; print(open('/proc/self/maps').read())")

    assert (str(runtime) in maps.stdout) == is_loaded


@pytest.fixture
def rivals(conda):
    """`wheel` loads the system's C++ runtime, and `native` needs the environment's newer one."""
    newer = newer_runtime(conda.env / "lib")
    compiled_package(conda, "wheel", needs=[SYSTEM_RUNTIME], runpath="$ORIGIN")
    compiled_package(conda, "native", needs=[newer], source=USES_MODERN)
    assert python_errors(conda, "import native, wheel") == ""
    assert "GLIBCXX_3.4.99" in python_errors(conda, "import wheel, native")
    return conda


def test_any_order_of_imports_gets_the_newer_cxx_runtime(rivals):
    (finding,) = rivals.check().findings
    assert (finding.code, finding.severity) == ("libstdcxx-too-old", "warning")
    assert "`import wheel, native`" in finding.message

    assert codes(rivals.fix()) == []

    by_ctypes = f"import ctypes; ctypes.CDLL({str(rivals.site / 'wheel/core.so')!r}); import native"
    for code in ("import wheel, native", "import native, wheel", by_ctypes):
        assert python_errors(rivals, code) == ""
    assert codes(rivals.check()) == []
    assert not rivals.fix().changed


@pytest.mark.parametrize(
    ("start", "fails"),
    [
        ("import base", False),
        ("from base import core as other", False),
        ("from .inner import other", False),
        ("from . import core; import base", True),
        ("def later(): import base", True),
        ("import typing\nif typing.TYPE_CHECKING: import base", True),
        ("try: import os\nexcept ImportError: import base", True),
        ("import ctypes; ctypes.CDLL(__path__[0] + '/core.so'); import base", True),
    ],
)
def test_an_order_of_imports_is_judged_by_what_a_package_imports_first(rivals, start, fails):
    compiled_package(rivals, "base", needs=[SYSTEM_RUNTIME])
    (rivals.site / "wheel/inner.py").write_text("import wheel, base.core as other")
    (rivals.site / "wheel/__init__.py").write_text(f"{start}\nfrom . import core")
    assert bool(python_errors(rivals, "import wheel, native")) == fails

    assert codes(rivals.check()) == (["libstdcxx-too-old"] if fails else [])


def test_a_watched_run_cures_the_order_of_imports(rivals):
    session = Session(rivals).given(script="import wheel, native")

    assert session.fix().ok

    assert session.works()


def test_a_new_lock_is_whole_without_the_environments_own_libraries(rivals):
    rivals.fix()
    path, _ = lock(rivals.request(), "libshim.lock")

    report = fix_from_file(rivals.request(), str(path), RepairMode(offline=True)).report

    assert CXX_RUNTIME in [link.name for link in report.links]
    assert codes(report) == []


def test_packages_that_all_load_the_environments_runtime_get_no_fix(conda):
    newer = newer_runtime(conda.env / "lib")
    compiled_package(conda, "native", needs=[newer], source=USES_MODERN)
    compiled_package(conda, "other", needs=[SYSTEM_RUNTIME])

    assert not conda.fix().changed


@pytest.mark.parametrize("need", [CXX_RUNTIME, f"native:{CXX_RUNTIME}"])
def test_naming_the_runtime_cures_code_that_no_package_holds(conda, need):
    newer = newer_runtime(conda.env / "lib")
    compiled_package(conda, "native", needs=[newer], source=USES_MODERN)
    mine = toys.library(conda.home / "mine.so", needs=[SYSTEM_RUNTIME], runpath="$ORIGIN")
    code = f"import ctypes; ctypes.CDLL({str(mine)!r}); import native"
    assert "GLIBCXX_3.4.99" in python_errors(conda, code)

    assert conda.fix(needs=[need]).ok

    assert python_errors(conda, code) == ""
    assert not conda.fix().changed
