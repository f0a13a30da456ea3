"""Every manifest is valid, and a mistake in one is reported with its file and key."""

import shutil
from pathlib import Path

import pytest

from libshim.diagnosis import verify
from libshim.knowledge import Knowledge
from libshim.knowledge.loading import ManifestError
from tests.support.accounts import PROJECT
from tests.support.hosts import KNOWLEDGE


@pytest.fixture
def manifests(tmp_path):
    return Path(shutil.copytree(KNOWLEDGE.directory, tmp_path / "manifests"))


def test_the_folder_holds_only_toml():
    assert {path.suffix for path in (PROJECT / "manifests").rglob("*") if path.is_file()} == {
        ".toml"
    }


def test_the_facts_about_machines_are_valid():
    assert KNOWLEDGE.drivers.series
    assert KNOWLEDGE.windows_dlls.known
    assert KNOWLEDGE.places.keys() == {"linux", "windows"}


@pytest.mark.parametrize("stack", KNOWLEDGE.stacks.values(), ids=lambda stack: stack.name)
def test_a_stack_agrees_with_the_rest(stack):
    assert (KNOWLEDGE.directory / f"stacks/{stack.name}.toml").is_file()
    script = Path(verify.__file__).with_name("scripts") / (stack.verify_script or "runner.py")
    assert script.is_file(), "`verify_script` names no file"
    others = {
        module for other in KNOWLEDGE.frameworks if other != stack for module in other.modules
    }
    assert not others & set(stack.modules), "`modules` has another's"
    for system, files in stack.files.items():
        for stem in (stem for preload in files.preloads for stem in preload.stems):
            name = f"{stem}.so.1" if system == "linux" else f"{stem}_1.dll"
            assert KNOWLEDGE.is_toolkit_library(name), f"`stems` has the unknown `{stem}`"
    for generation in stack.toolkit.generations if stack.toolkit else ():
        for name in (name for names in generation.names.values() for name in names):
            assert KNOWLEDGE.family_of(name).stack == stack.name, (
                f"`names` has the unknown `{name}`"
            )


@pytest.mark.parametrize(
    ("file", "right", "wrong", "key"),
    [
        ("stacks/torch.toml", "gpu_code =", "gpu_cod =", "gpu_cod"),
        ("stacks/torch.toml", 'modules = ["torch"]', 'modules = "torch"', "modules"),
        ("stacks/torch.toml", 'modules = ["torch"]', "modules = []", "modules"),
        ("stacks/torch.toml", 'title = "PyTorch"', "", "title"),
        ("stacks/torch.toml", "[files.windows]", "[files.mac]", "files"),
        ("stacks/torch.toml", "([0-9.]+)", "[0-9.]+", "toolkit_stated"),
        ("stacks/torch.toml", "([0-9.]+)", "([0-9.]+", "says"),
        ("stacks/torch.toml", '["cudnn"]', '["cudn"]', "declared_minimums"),
        ("stacks/torch.toml", "cu{toolkit}", "cu{major}", "folders"),
        ("stacks/jax.toml", '"cufft"', '"cuft"', "opens"),
        ("stacks/jax.toml", "nccl.so.{declared}", "nccl.so.{major}", "may_open"),
        ("stacks/ctranslate2.toml", "[0-9]+'", "[0-9+'", "strings"),
        ("stacks/tensorflow.toml", 'version = "2.4"', 'version = "2.40"', "releases"),
        ("stacks/cuda.toml", 'family = "nvjitlink"', 'family = "jitlink"', "uses"),
        ("stacks/cuda.toml", 'id = "curand"', 'id = "cufft"', "id"),
        ("stacks/cuda.toml", 'kind = "tool"', 'kind = "program"', "kind"),
        ("stacks/jax.toml", '"xla"]', '"xl"]', "uses"),
        ("packages.toml", 'families = ["cudart"]', 'families = ["cuda"]', "families"),
    ],
)
def test_a_mistake_names_the_file_and_the_key(manifests, file, right, wrong, key):
    path = manifests / file
    assert right in path.read_text()
    path.write_text(path.read_text().replace(right, wrong, 1))
    with pytest.raises(ManifestError, match=rf"{path.name}`: .*\b{key}\b"):
        Knowledge(manifests).family_of("libcudnn.so.8")
