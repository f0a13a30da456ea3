"""A site's CUDA, found through `MODULEPATH` with no module loaded."""

import os
import re
import subprocess
import time

import pytest

from libshim.providers import modulefiles
from libshim.providers.modulefiles import scan_modules
from tests.support.hosts import isolated_host
from tests.support.world import cudnn, toolkit, xla_tools

TCL = {
    "easybuild": "set root APPS/cuda/10.1\nprepend-path\tLD_LIBRARY_PATH\t\t$root/lib64",
    "spack": "prepend-path --delim {:} LD_LIBRARY_PATH {APPS/cuda/10.1/lib64}",
    "quoted": 'set v 10.1 ;# a remark\nappend-path -d ":" LD_LIBRARY_PATH "APPS/cuda/${v}/lib64"',
    "named": "set v [file tail [module-info name]]\n"
    "prepend-path LD_LIBRARY_PATH \\\n [file join $::env(SITE) cuda $v lib64]",
    "composed": "set top APPS\nset root $top/cuda/10.1\nsetenv LD_LIBRARY_PATH ${root}/lib64",
    "conditional": "if {1} { prepend-path LD_LIBRARY_PATH /absent:$env(SITE)/cuda/10.1/lib64 }\n"
    "# prepend-path LD_LIBRARY_PATH APPS",
}
LUA = {
    "easybuild": 'help([==[\nsetenv("CUDA_HOME", "APPS")\n]==])\nlocal root = "APPS/cuda/10.1"\n'
    'prepend_path("LD_LIBRARY_PATH", pathJoin(root, "lib64"))',
    "spack": 'prepend_path("LD_LIBRARY_PATH", "APPS/cuda/10.1/./lib64", ":")',
    "named": "local base = pathJoin(os.getenv('NONE') or os.getenv('SITE'),\n"
    "  myModuleName(), myModuleVersion())\n"
    "append_path{'LD_LIBRARY_PATH', base .. '/lib' .. 64, priority=1}\n"
    "-- setenv('CUDA_HOME', 'APPS')\n--[[\nsetenv('CUDA_HOME', 'APPS') ]]",
}


def leads_to(lib64, modules):
    """Callers look in a folder's `lib64` too."""
    assert list(modules.folders) == ["cuda/10.1"]
    return set(modules.folders["cuda/10.1"]) <= {lib64, lib64.parent}


def write(path, text, apps=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    header = "" if path.suffix == ".lua" else "#%Module1.0\n"
    path.write_text(header + text.replace("APPS", str(apps)) + "\n")
    return path


def modules_in(directory):
    variables = {"MODULEPATH": str(directory / "modules"), "SITE": str(directory / "apps")}
    return scan_modules(re.compile("cuda"), isolated_host(directory, **variables))


@pytest.fixture
def lib64(tmp_path):
    (folder := tmp_path / "apps/cuda/10.1/lib64").mkdir(parents=True)
    return folder


@pytest.mark.parametrize("style", TCL)
def test_tcl_is_read_as_environment_modules_runs_it(tmp_path, lib64, style):
    write(tmp_path / "modules/cuda/10.1", TCL[style], tmp_path / "apps")
    variables = {"MODULEPATH": str(tmp_path / "modules"), "SITE": str(tmp_path / "apps")}
    script = 'eval "$(modulecmd sh load cuda/10.1)"; echo "$LD_LIBRARY_PATH"'
    real = subprocess.check_output(["sh", "-c", script], env=variables, text=True)
    assert str(lib64) in real.strip().split(":")
    assert leads_to(lib64, modules_in(tmp_path))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("style", LUA)
def test_lua_is_read(tmp_path, lib64, style, encoding):
    path = write(tmp_path / "modules/cuda/10.1.lua", LUA[style], tmp_path / "apps")
    path.write_text(path.read_text(), encoding=encoding, newline="\r\n")
    assert leads_to(lib64, modules_in(tmp_path))


def test_nothing_is_run_and_no_scratch_folder_is_taken(tmp_path, lib64):
    mark, shared = tmp_path / "ran", tmp_path / "shared"
    shared.mkdir()
    shared.chmod(0o1777)
    tcl = f"set r [exec touch {mark}]\nsetenv CUDA_HOME $r\nsetenv CUDA_CACHE_PATH {lib64}"
    lua = f'r = capture("touch {mark}")\nsetenv("CUDA_HOME", r .. "/lib")\nwork = "{shared}"'
    write(tmp_path / "modules/cuda/1", tcl)
    write(tmp_path / "modules/cuda/2.lua", lua)
    write(tmp_path / "modules/gromacs/1", f"setenv GROMACS_HOME {lib64}")
    assert modules_in(tmp_path).folders == {}
    assert not mark.exists()


def test_odd_files_cost_little_and_hide_nothing(tmp_path, lib64):
    folder = tmp_path / "modules/cuda"
    write(folder / "1", "set a x\n" + "set a $a$a\n" * 99 + "set b " + "[" * 5000)
    write(folder / "2.lua", 'a = "x"\n' + "a = a .. a\n" * 99 + "b = " + "(" * 5000 + "[[" * 5000)
    write(folder / "3", 'setenv CUDA_HOME "/a\0b\nsetenv\nset {')
    os.mkfifo(folder / "4")
    (folder / "loop").symlink_to(".")
    write(folder / "10.1", f"module use {folder.parent}\nsetenv CUDA_HOME {lib64}")
    started = time.process_time()
    assert modules_in(tmp_path).folders["cuda/10.1"] == [lib64]
    assert time.process_time() - started < 2


def test_a_large_site_is_cut_short_after_the_promising_names(tmp_path, lib64, monkeypatch):
    monkeypatch.setattr(modulefiles, "MAX_PATHS", 10)
    for number in range(20):
        write(tmp_path / f"modules/app{number}/1.0", "")
    write(tmp_path / "modules/cuda/10.1", f"setenv CUDA_HOME {lib64}")
    found = modules_in(tmp_path)
    assert list(found.folders) == ["cuda/10.1"]
    assert found.hit_limit


def test_a_sites_toolkit_is_used_in_place_of_a_download(world):
    """A hierarchy, as EasyBuild makes. The site's folders are trusted whoever can write them."""
    apps, modules = world.directory / "apps", world.directory / "modules"
    for version in ("10.1", "11.8"):
        xla_tools(toolkit(apps / f"cuda/{version}/lib64", version).parent, f"{version}.1")
        text = f'prepend_path("LD_LIBRARY_PATH", "APPS/cuda/{version}/lib64")\n'
        text += f'prepend_path("MODULEPATH", "{modules}/with-cuda")'
        write(modules / f"gcc8/system/CUDA/{version}.lua", text, apps)
    write(modules / "Core/GCC/8.3.0", f"prepend-path MODULEPATH {modules}/gcc8")
    for version in ("7.6.4", "7.6.5"):
        folder = cudnn(apps / f"dnn{version}/lib", version)
        write(modules / f"with-cuda/cuDNN/{version}", f"setenv EBROOTCUDNN {folder.parent}")
    apps.chmod(0o777)
    world.install_tensorflow("2.2.0").variables["MODULEPATH"] = str(modules / "Core")

    plan = world.fix(offline=False, dry_run=True)
    origins = {link.name: link.origin for link in world.fix().links}

    assert not plan.downloads
    assert origins["libcudnn.so.7"] == "the module `cuDNN/7.6.5`"
    assert origins["libcufft.so.10"] == origins["ptxas"] == "the module `system/CUDA/10.1`"
    assert world.has_gpu()
