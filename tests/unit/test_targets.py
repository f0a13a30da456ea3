"""From what is typed to a target, and from an installed TensorFlow to its needs."""

import json
import os
import shutil
import sys
from dataclasses import replace

import pytest

from libshim.commands.check import check
from libshim.model.errors import InputError
from tests.support import toys
from tests.support.cache import FIXTURES, TENSORFLOW_BUILDS
from tests.support.world import World, codes, cudnn, put, toolkit, toy

EXTRACTS = json.loads((FIXTURES / "tensorflow-extracts.json").read_text())
HEADER = "include/external/local_config_cuda/cuda/cuda/cuda_config.h"


def required(report):
    return sorted(need.name for need in report.needs if need.required)


def install_extract(world, build):
    extract = EXTRACTS[build]
    package = world.site / extract["package"]
    source = "".join(f"int _ZN{symbol}Ev;" for symbol in extract["symbols"].split())
    put(package, "libtensorflow_framework.so.2", source=source)
    texts = {
        HEADER: "".join(f'#define {name} "{value}"\n' for name, value in extract["macros"].items()),
        "python/platform/build_info.py": f"is_cuda_build = {extract['is_cuda_build']}\n",
        f"../{extract['metadata']}/METADATA": "",
    }
    for name, text in texts.items():
        (package / name).parent.mkdir(parents=True, exist_ok=True)
        (package / name).write_text(text)
    return package


@pytest.mark.parametrize(("build", "facts"), TENSORFLOW_BUILDS["linux"].items())
def test_each_real_build_gives_exactly_its_names(world, build, facts):
    install_extract(world, build)
    report = world.check()

    assert required(report) == sorted(facts["required"])
    optional = {need.name for need in report.needs if not need.required and ".so" in need.name}
    assert optional == set(facts["optional"]) - {"libcupti.so"}
    assert ("cpu-only-build" in codes(report)) == (not facts["required"])


@pytest.mark.parametrize("build", ["tensorflow==2.2.0", "tensorflow==2.15.1", "tensorflow==2.22.0"])
def test_with_no_header_the_table_of_releases_serves_and_is_named(world, build):
    (install_extract(world, build) / HEADER).unlink()
    report = world.check()
    assert required(report) == sorted(TENSORFLOW_BUILDS["linux"][build]["required"])
    assert "not-checked" in codes(report)


def test_a_release_that_no_manifest_knows(world):
    header = install_extract(world, "tensorflow==2.22.0") / HEADER
    text = header.read_text().replace('"12', '"14').replace('"9"', '"10"')
    header.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    next(world.site.glob("*.dist-info")).rename(world.site / "tf_nightly-3.1.0.dev1.dist-info")
    assert {"libcudart.so.14", "libcudnn.so.10"} < set(required(world.check()))


def test_what_no_package_has_comes_with_what_to_get(world):
    header = install_extract(world, "tensorflow-gpu==1.14.0") / HEADER
    header.write_text(header.read_text().replace("10.0", "9.0"))
    hints = " ".join(finding.hint for finding in world.fix(offline=False).findings)
    assert "get the CUDA 9.0 toolkit from NVIDIA's archive" in hints
    assert "get cuDNN 7 for CUDA 9.0 from" in hints


def test_libraries_that_are_linked_directly_are_needs(world):
    package = install_extract(world, "tensorflow-gpu==1.14.0")
    next(world.site.glob("*.dist-info")).rename(world.site / "tensorflow_gpu-1.13.1.dist-info")
    put(package, "libtensorflow_framework.so.2")
    linked = ("libcublas.so.10.0", "libcudnn.so.7", "libcuda.so.1")
    put(package / "python", "_pywrap_tensorflow_internal.so", needs=linked)
    assert required(world.check()) == ["libcublas.so.10.0", "libcudnn.so.7"]


@pytest.mark.parametrize("name", [".venv", "venv"])
@pytest.mark.slow
def test_a_target_is_a_folder_a_python_a_project_or_the_active_one(tmp_path, name):
    world = World(tmp_path, name=f"project/{name}").install_tensorflow("2.2.0")
    inside = (world.env / "lib", world.site, world.site / "tensorflow")
    for target in (world.env, world.python, world.env.parent, f"~/../project/{name}", *inside):
        assert world.check(target=str(target)).target == str(world.env)
    own = os.path.dirname(sys.executable)  # libshim's own environment is passed over.
    for variables in ({"VIRTUAL_ENV": world.env}, {"PATH": f"{own}:{world.python.parent}"}):
        world.variables = {name: str(value) for name, value in variables.items()}
        assert world.check(target=None).target == str(world.env)


@pytest.mark.parametrize(
    ("folder", "file", "text"),
    [
        ("home/miniconda3/envs/tf", None, None),
        ("scratch/tf", ".conda/environments.txt", "{env}\r\n"),
        ("scratch/tf", ".condarc", "\ufeffenvs_dirs:\r\n  - {env.parent}\r\n"),
    ],
)
def test_a_conda_environment_is_found_by_name(tmp_path, folder, file, text):
    world = World(tmp_path, name=folder).as_conda()
    if file:
        (world.home / file).parent.mkdir(exist_ok=True)
        (world.home / file).write_bytes(text.format(env=world.env).encode())
    assert world.check(target=None, conda_name="tf").target == str(world.env)


@pytest.mark.slow
def test_packages_in_the_users_site_count_only_where_python_sees_them(world):
    world.install_tensorflow("2.2.0")
    user_site = world.home / ".local/lib" / world.site.parent.name / "site-packages"
    shutil.move(world.site, user_site)
    world.site.mkdir()
    assert world.check().needs == ()

    config = world.env / "pyvenv.cfg"
    config.write_text(config.read_text().replace("false", "true"))
    assert "libcudnn.so.7" in required(world.check())


def test_looking_runs_none_of_the_users_code(world):
    world.install_tensorflow("2.2.0")
    trap = f"open({str(world.home / 'ran')!r}, 'w')"
    (world.site / "tensorflow/__init__.py").write_text(trap)
    world.check()
    assert not (world.home / "ran").exists()


def bad_targets(folder):
    (folder / "loop").symlink_to("loop")
    (folder / "empty").mkdir()
    for name in ("a", "b"):
        (folder / "envs" / name / "bin").mkdir(parents=True)
        (folder / "envs" / name / "bin/python").symlink_to(sys.executable)
    (folder / "notes.txt").write_text("hello")
    (folder / "short.so").write_bytes(toy("libx.so").read_bytes()[:900])
    (folder / "broken/bin").mkdir(parents=True)
    (folder / "broken/bin/python").symlink_to("/no/such/python")
    (folder / "alpine/bin").mkdir(parents=True)
    musl = "-Wl,--dynamic-linker=/lib/ld-musl-x86_64.so.1"
    toys.compile_c(folder / "alpine/bin/python", "int main() {}", musl)


def test_a_bad_target_gets_one_clear_message(world):
    bad_targets(world.home)
    messages = {
        "nowhere": "No such file",
        "loop": "symbolic links",
        "empty": "holds no Python environment",
        "envs": "holds `a` and `b`",
        "notes.txt": "is not a library or a program",
        "short.so": "is cut short",
        "broken": "cannot run",
        "alpine": "musl",
    }
    for target, message in messages.items():
        with pytest.raises(InputError, match=message):
            world.check(target=target)
    with pytest.raises(InputError, match="no conda environment named `nope`"):
        world.check(target=None, conda_name="nope")


def test_macos_is_refused(world):
    with pytest.raises(InputError, match="macOS") as refusal:
        check(world.request(host=replace(world.host, system="darwin")))
    assert refusal.value.code == "unsupported-platform"


@pytest.mark.slow
def test_an_activated_environment_is_the_target_even_if_it_is_libshims_own(world):
    world.variables = {"VIRTUAL_ENV": sys.prefix}
    assert world.check(target=None).target == os.path.realpath(sys.prefix)


def test_the_hook_goes_where_python_reads_it_and_not_where_it_says(world):
    """As Debian's Pythons did before 3.10."""
    lie = "import sysconfig, sys; sysconfig.get_path = lambda name: sys.prefix + '/never-read'\n"
    (world.install_tensorflow("2.2.0").site / "debian.pth").write_text(lie)
    cudnn(toolkit(world.home / "cuda", "10.1"), "7.6.5")
    world.fix()
    assert world.has_gpu()
