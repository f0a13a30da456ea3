"""A toolkit that libshim has never heard of, defined by the guide's TOML alone."""

import re

import pytest

from libshim.knowledge import Knowledge
from tests.support import toy_packages, toys
from tests.support.accounts import PROJECT
from tests.support.indexes import serve
from tests.support.world import codes, put

STACK = re.findall(r"```toml\n(.*?)```", (PROJECT / "docs/manifests.md").read_text(), re.S)[1]
PACKAGE = """
import ctypes, os, subprocess
BUILT_WITH = "2.1"
gears = ctypes.CDLL("libgears.so.1")
compiler = subprocess.check_output(os.environ["WIDGET_HOME"] + "/bin/widgetc", text=True)
print(gears.minor(), compiler.strip(), os.environ["WIDGET_MODE"])
"""


def gears(folder, minor):
    return put(folder, "libgears.so.1", f"1.{minor}.0", source=f"int minor() {{ return {minor}; }}")


def compiler(folder, version):
    source = f'int puts(const char *); int main() {{ return !puts("widgetc {version}"); }}'
    return toys.compile_c(folder / "widgetc", source)


@pytest.fixture
def world(world):
    toy_packages.write(world.directory, {"manifests/widget.toml": STACK})
    world.knowledge = Knowledge(custom_folders=lambda: [world.directory / "manifests"])
    toy_packages.write(world.site / "widget", {"__init__.py": PACKAGE})
    world.add_distribution("widget", "1.0")
    gears(world.home / "a", 3)
    compiler(world.home / "a/bin", "3.0")
    return world


def test_its_rules_refuse_an_old_library_and_another_toolkits_tool(world):
    report = world.fix()
    assert codes(report, "error") == ["missing-dependency", "wrong-version"]
    assert "is Gears 1.3.0, and the build needs 1.4 or later" in report.findings[1].message
    assert report.links == ()


def test_it_is_fixed_from_the_disk_and_an_index(world):
    gears(world.home / "b", 5)
    with serve(world.directory / "server") as server:
        for version in ("2.0", "2.1", "3.0"):
            program = compiler(world.directory / version, version).read_bytes()
            server.add_wheel("widget-compiler", version, {"widget/bin/widgetc": program})
        world.variables |= server.variables
        assert codes(world.fix(offline=False)) == []

    assert world.run(world.python, "-c", "import widget").stdout == "5 widgetc 2.1 fast\n"
    mine = world.run(world.python, "-c", "import widget", WIDGET_MODE="careful")
    assert mine.stdout.endswith("careful\n")
    assert world.check().ok
