"""General-purpose libraries from conda-forge, and `check --all` on a healthy environment."""

import os
import re
from pathlib import Path

import pytest

from tests.support import cache, toys
from tests.support.accounts import installed_libshim
from tests.support.hosts import KNOWLEDGE
from tests.support.world import World, cudnn, toolkit

PROGRAM = """
#include <stdio.h>
const char *OpenSSL_version(int);
int main(void) { puts(OpenSSL_version(0)); }
"""
OPENS_ITS_ARGUMENTS = """
#include <dlfcn.h>
#include <stdio.h>
int main(int count, char **names) {
  while (--count) if (!dlopen(names[count], RTLD_NOW)) return puts(dlerror()), 1;
  FILE *maps = fopen("/proc/self/maps", "r");
  for (int c; (c = getc(maps)) != EOF;) putchar(c);
}
"""
# `_M_replace_cold` is GLIBCXX_3.4.31, from GCC 13.
MODULE = """
#include <Python.h>
void cold(void) __asm__(
    "_ZNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEE15_M_replace_coldEPcmPKcmm");
void (*used)(void) = cold;
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "modern"};
PyObject *PyInit_modern(void) { return PyModule_Create(&module); }
"""


def test_a_program_that_needs_openssl_1_1(user):
    old = cache.conda_environment("openssl1.1", "openssl=1.1") / "lib/libcrypto.so.1.1"
    program = toys.compile_c(user.home / "legacy", PROGRAM, old)
    assert "libcrypto.so.1.1" in user.run(program).stderr

    user.libshim("fix", "--yes", program)

    assert user.run(installed_libshim(), "run", "--", program).stdout.startswith("OpenSSL 1.1.1")


def test_an_extension_module_that_needs_a_newer_glibcxx(user):
    env = user.clone(cache.venv("bare", "3.11"), "env")
    headers = cache.python("3.11").parent.parent / "include/python3.11"
    newer = cache.conda_environment("libstdcxx", "libstdcxx") / "lib/libstdc++.so.6"
    module = env / "lib/python3.11/site-packages/modern.abi3.so"
    toys.library(module, needs=[newer], source=MODULE, runpath="$ORIGIN", flags=[f"-I{headers}"])
    assert "GLIBCXX_3.4.31" in user.python(env, "import modern").stderr
    (finding,) = user.libshim("check", env, status=1)["findings"]
    assert finding["code"] == "libstdcxx-too-old"

    user.libshim("fix", "--yes", env)

    done = user.python(env, "import modern")
    assert (done.returncode, done.stderr) == (0, "")
    after_another = "import ctypes; ctypes.CDLL('libstdc++.so.6'); import modern"
    assert user.python(env, after_another).stderr == ""
    plain = "import json; print(open('/proc/self/maps').read())"
    assert str(user.home / ".local") not in user.python(env, plain).stdout


def test_check_all_raises_no_alarm_in_a_healthy_environment(user):
    wheels = ["numpy", "scipy", "pandas", "scikit-learn", "opencv-python-headless"]
    env = cache.conda_environment("healthy", "python=3.11", "pytorch-cpu", pip=wheels)
    done = user.run(installed_libshim(), "check", env)
    assert done.returncode == 0, done.stdout
    assert "error:" not in done.stdout
    expected = "warning: optional parts of torch"
    warnings = re.findall("^warning: .*", done.stdout, re.MULTILINE)
    assert [line for line in warnings if not line.startswith(expected)] == []
    in_full = user.run(installed_libshim(), "check", env, "--verbose").stdout
    assert int(re.search(r"with (\d+) modules", in_full)[1]) > 200


@pytest.mark.parametrize("version", ["3.6", "3.7", "3.15"])
def test_the_hook_runs_on_old_and_new_pythons(tmp_path, version):
    world = World(tmp_path, name="环境", python=cache.python(version)).install_tensorflow("2.2.0")
    cudnn(toolkit(world.home / "库", "10.1"), "7.6.5")
    assert world.fix().ok
    assert world.has_gpu(LC_ALL="C")
    world.install_tensorflow("2.3.0")
    assert world.has_gpu(advice="run `libshim fix", LC_ALL="C")


def test_a_start_file_alone_starts_the_hook(tmp_path, monkeypatch):
    """Python 3.18 will ignore the `.pth` file. 3.15 is the first to read its successor."""
    monkeypatch.setattr("libshim.shims.wiring._START_FILES_MIN_VERSION", (3, 15))
    world = World(tmp_path, python=cache.python("3.15")).install_tensorflow("2.2.0")
    cudnn(toolkit(world.home / "cuda", "10.1"), "7.6.5")
    world.fix()
    next(world.site.glob("_libshim_*.pth")).unlink()
    assert world.has_gpu()


def test_common_libraries_come_with_their_dependencies(world):
    """On a server that has glibc and nothing else."""
    system = Path("/usr/lib/x86_64-linux-gnu")
    for shared in ("etc/ld.so.cache", "lib", "usr/lib"):
        (world.root / shared).unlink()
    bare = world.root / "usr/lib/x86_64-linux-gnu"
    bare.mkdir(parents=True)
    for file in system.iterdir():
        if KNOWLEDGE.family_of(file.name).kind == "system":
            (bare / file.name).symlink_to(file)
    world.variables = dict(os.environ, HOME=str(world.home), LD_LIBRARY_PATH="")
    names = ["libGL.so.1", "libgthread-2.0.so.0", "libgfortran.so.3", "libgfortran.so.4"]
    names += [
        "libncurses.so.5",
        "libffi.so.6",
        "libffi.so.7",
        "libgomp.so.1",
        "libssl.so.1.1",
        "libz.so.1",
    ]
    program = toys.compile_c(world.home / "app", OPENS_ITS_ARGUMENTS, "-ldl")

    findings = world.fix(target=str(program), needs=names, offline=False).findings
    assert not findings, [f"{finding.message} {finding.hint}" for finding in findings]

    done = world.cli("run", "--", program, *names)
    assert done.returncode == 0, done.stdout
    files = {line.split()[-1] for line in done.stdout.splitlines() if ".so" in line}
    outside = [Path(file).name for file in files if not file.startswith(str(world.home))]
    assert [name for name in outside if KNOWLEDGE.family_of(name).kind != "system"] == [
        "ld-linux-x86-64.so.2"
    ]
