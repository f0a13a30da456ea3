"""A toy package with modules, plugins and alternatives, as Qt and Numba have."""

from tests.support import toys
from tests.support.audio import ANSWERS, SND, extension, install
from tests.support.world import put, toy


def install_toolkit(world):
    """Install `gui`. Its module `draw.ink`, one of its two pools and its plugins lack libraries."""
    pools = "".join(
        f"try: from . import {name}\nexcept ImportError: pass\n" for name in ("pool_a", "pool_b")
    )
    install(world, "gui", {"gui/__init__.py": pools, "gui/draw/__init__.py": "from . import ink"})
    for name in ("core", "pool_b"):
        toys.library(world.site / f"gui/{name}.abi3.so")
    extension(world, "gui/draw/ink")
    extension(world, "gui/pool_a", "libpool.so.9")
    put(world.site / "gui/plugins/platforms", "libqxcb.so", needs=("libcursor.so.9",))
    put(world.site / "gui/plugins/sqldrivers", "libqsqlpsql.so", needs=("libsql.so.9",))
    put(world.site / "gui/plugins", "libgpu.so", needs=("libamdhip64.so.9",))


def publish_toolkit_libraries(server):
    """Put each library that `gui` lacks in a conda package of its own."""
    for name in (SND, "libpool.so.9", "libcursor.so.9", "libsql.so.9", "libamdhip64.so.9"):
        members = {f"lib/{name}": toy(name, **ANSWERS).read_bytes()}
        server.add_conda(name.partition(".")[0], "1", members)
