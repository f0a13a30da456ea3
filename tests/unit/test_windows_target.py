"""Windows environments as files. tests/windows runs them."""

import os
from dataclasses import replace

import pytest

from libshim.binaries.inspector import Inspector
from libshim.loader.target_loader import Loader
from libshim.model.platform import Platform
from libshim.model.target import Target
from libshim.targets.interpreter import read_windows_layout
from libshim.targets.locate import locate_target
from tests.support.hosts import KNOWLEDGE, isolated_host
from tests.support.toy_dlls import dll


def test_from_linux_a_venvs_base_python_is_taken_on_trust(tmp_path):
    dll(tmp_path / "env/Scripts/python.exe")
    (tmp_path / "env/pyvenv.cfg").write_bytes(b"home = C:\\Python38\r\nversion = 3.8.10\r\n")
    imports = {name: ["f"] for name in ("python38.dll", "VCRUNTIME140.dll", "absent.dll")}
    module = dll(tmp_path / "env/Lib/site-packages/module.pyd", imports=imports)
    host = replace(isolated_host(tmp_path), system="linux")
    target = locate_target(tmp_path / "env", None, host, Inspector(), KNOWLEDGE)
    assert (target.kind, target.interpreter.version) == ("venv", (3, 8, 10))
    load = (
        Loader.for_target(target, host, Inspector(), KNOWLEDGE).new_process().import_module(module)
    )
    assert [lookup.name for lookup in load.lookups if not lookup.ok] == ["absent.dll"]


@pytest.mark.parametrize(("folder", "lasts"), [("always", True), ("shell", False), ("home", False)])
def test_only_the_accounts_own_path_outlasts_the_shell(tmp_path, folder, lasts):
    python = read_windows_layout(dll(tmp_path / "env/python.exe"))
    target = Target(python.prefix, "system", Platform("windows", "x86_64"), python)
    path = os.pathsep.join(str(tmp_path / name) for name in ("shell", "always"))
    host = isolated_host(tmp_path, PATH=path, SYSTEMROOT=str(tmp_path / "Windows"))
    host = replace(host, system="windows", login_path=(tmp_path / "always",))
    dll(tmp_path / folder / "toy.dll")
    loader = Loader.for_target(target, host, Inspector(), KNOWLEDGE)
    assert loader.new_process().find("toy.dll")
    assert bool(loader.after_login().new_process().find("toy.dll")) == lasts
