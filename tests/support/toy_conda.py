"""A toy conda environment. Its Python is conda's own, whose RPATH leads to the toy's `lib`."""

import shutil
from pathlib import Path

from libshim.binaries.inspector import Inspector
from tests.support import cache, toy_packages, toys
from tests.support.world import World

CXX_RUNTIME = "libstdc++.so.6"
SYSTEM_RUNTIME = Path("/usr/lib/x86_64-linux-gnu/libstdc++.so.6")
_MODULE = """
#include <Python.h>
{source}
static PyModuleDef module = {{PyModuleDef_HEAD_INIT, "{name}"}};
PyObject *PyInit_{name}(void) {{ return PyModule_Create(&module); }}
"""


def conda_world(directory):
    """Return a world whose environment is a conda one, with nothing in `lib` but packages."""
    base = cache.python("3.11").resolve()
    world = World(directory, python=base).as_conda()
    world.python.unlink()
    shutil.copy(base, world.python)
    (world.env / "pyvenv.cfg").unlink()
    for entry in (base.parent.parent / "lib" / base.name).iterdir():
        if entry.name != "site-packages":
            (world.site.parent / entry.name).symlink_to(entry)
    return world


def compiled_package(world, name, *, module="core", source="", **keywords):
    """Install a package that imports one real extension module. `keywords` say what that links."""
    headers = cache.conda_python("3.11") / "include/python3.11"
    toy_packages.write(world.site / name, {"__init__.py": f"from . import {module}"})
    code = _MODULE.format(source=source, name=module)
    file = world.site / name / f"{module}.so"
    return toys.library(file, source=code, flags=[f"-I{headers}"], **keywords)


def newer_runtime(folder):
    """Write a C++ runtime with all the system's versions, and one more that has `modern`."""
    system = Inspector().read(SYSTEM_RUNTIME)
    versions = sorted(system.defined_versions - {CXX_RUNTIME})
    folder.mkdir(parents=True, exist_ok=True)
    script = folder / "versions"
    empty_versions = "".join(f"{version} {{}};" for version in versions)
    script.write_text(empty_versions + "GLIBCXX_3.4.99 { modern; };")
    flags = [f"-Wl,--version-script={script}"]
    return toys.library(folder / CXX_RUNTIME, source="void modern(void) {}", flags=flags)


def python_errors(world, code):
    """Return what the environment's Python prints to standard error for some code."""
    return world.run(world.python, "-c", code).stderr
