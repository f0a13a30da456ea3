"""Which packages are taken to draw, and so are offered a graphics driver."""

import pytest
from msgspec.structs import replace

from libshim.knowledge import Knowledge
from libshim.model.graphics import GraphicsRules
from tests.support.world import codes, put

DISPATCHER = "libToyGL.so.1"
SOFTWARE = "libToyGL_mesa.so.0"
NVIDIA = "libToyGL_nvidia.so.0"


@pytest.fixture
def world(world, tmp_path):
    """A world with EGL under other names, since this machine may have the real one."""
    world.knowledge = Knowledge()
    egl = replace(
        world.knowledge.graphics.api[0],
        dispatcher=DISPATCHER,
        software_driver=SOFTWARE,
        nvidia_driver=NVIDIA,
        companions=(),
        nvidia_files=(f"{tmp_path}/vendors/*nvidia*",),
    )
    world.knowledge.graphics = GraphicsRules((egl,))
    return world


def install(world, summary, module="core"):
    """Install a package whose binary has the dispatcher's name in it."""
    folder = world.site / "user"
    put(folder, "libcore.so", source=f'char name[] = "a{DISPATCHER}b";')
    files = [folder / "__init__.py", folder / f"{module}.py"]
    for file in files:
        file.touch()
    metadata = world.add_distribution("user", "1", files) / "METADATA"
    metadata.write_text(f"Name: user\nVersion: 1\nSummary: {summary}\n")


@pytest.mark.parametrize(
    ("summary", "module", "draws"),
    [
        ("An offscreen renderer", "core", True),
        ("A physics simulator", "egl", True),
        ("Bindings for a toolkit of widgets", "core", False),
    ],
)
def test_only_a_package_that_is_there_to_draw_lacks_a_driver(world, summary, module, draws):
    install(world, summary, module)

    report = world.check()

    assert (SOFTWARE in [need.name for need in report.needs]) == draws
    assert ("missing-data" in codes(report)) == draws


@pytest.mark.parametrize("is_linked", [True, False])
def test_a_package_that_links_a_dispatcher_need_not_say_which_it_draws_with(world, is_linked):
    (egl,) = world.knowledge.graphics.api
    world.knowledge.graphics = GraphicsRules((replace(egl, purpose_if_linked="plots"),))
    install(world, "Fast plots")
    dispatcher = put(world.home / "lib", DISPATCHER)
    put(world.site / "user", "libplots.so", needs=[dispatcher] if is_linked else [])

    assert (SOFTWARE in [need.name for need in world.check().needs]) == is_linked


def test_nvidias_driver_gets_a_vendor_file_only_where_it_has_none(world, tmp_path):
    install(world, "An offscreen renderer")
    driver = put(tmp_path / "driver", NVIDIA).parent
    put(world.home / "lib", DISPATCHER)
    world.variables = {"LD_LIBRARY_PATH": str(driver)}
    assert "missing-data" in codes(world.check())

    report = world.fix()

    assert (codes(report), [link.name for link in report.links]) == ([], [DISPATCHER])
    code = """
import os, user
folder = os.environ.get("__EGL_VENDOR_LIBRARY_DIRS", "").partition(":")[0]
print(folder and open(folder + "/vendor.json").read())
"""
    assert f'"{NVIDIA}"' in world.run(world.python, "-c", code, **world.variables).stdout
    assert world.run(world.python, "-c", code).stdout == "\n"
    (tmp_path / "vendors").mkdir()
    (tmp_path / "vendors/10_nvidia.json").touch()
    assert world.run(world.python, "-c", code, **world.variables).stdout == "\n"


def test_a_copy_of_nvidias_graphics_driver_is_never_linked(world):
    assert not world.knowledge.can_provide("libEGL_nvidia.so.0")
    assert not world.knowledge.can_provide("libGLX_nvidia.so.0")


@pytest.mark.parametrize(
    ("summary", "has_shaders", "is_offered"),
    [
        ("A retro game engine", True, True),
        ("A retro game engine", False, False),
        ("A kernel for 3D geometry", True, False),
    ],
)
def test_a_package_that_lives_in_a_window_is_offered_a_driver_with_no_display(
    world, summary, has_shaders, is_offered
):
    glx = Knowledge().graphics.api[1]
    names = {"dispatcher": DISPATCHER, "software_driver": SOFTWARE, "nvidia_driver": NVIDIA}
    world.knowledge.graphics = GraphicsRules((replace(glx, **names),))
    install(world, summary)
    toolkit = 'const char text[] = "glXCreateContext gl_Position";'
    put(world.site / "user", "libSDL2.so", source=toolkit)
    if has_shaders:
        (world.site / "user/core.py").write_text("SHADER = 'gl_Position = corner;'")

    assert ("missing-data" in codes(world.check())) == is_offered
