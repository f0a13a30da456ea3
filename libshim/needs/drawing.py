"""Tells which packages are there to draw, and so need a graphics driver.

Many more link a dispatcher, and never call it. Mesa is 50 MB, so those get none.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress

from libshim.binaries.record import BadBinary
from libshim.loader.graphics import has_own_driver
from libshim.loader.target_loader import Loader
from libshim.model.graphics import GraphicsApi
from libshim.model.names import compile_globs, library_stem
from libshim.model.need import Consumer
from libshim.needs.dlopen_calls import DlopenCall
from libshim.needs.loading_source import LoadingSource
from libshim.needs.package_contents import (
    any_binary_matches,
    any_file_matches,
    any_source_matches,
    is_described_as,
    list_shipped_binaries,
)

DRAWING_IN_A_WINDOW = "drawing in a window"


def find_graphics_apis(source: LoadingSource) -> list[GraphicsApi]:
    """Return the ways in which a package draws.

    It has a module for one, or it says that it is for drawing and names or links the dispatcher,
    or it fills a window with its own shaders.
    """
    package = source.package
    if source.loader.target.platform.system != "linux" or package.is_standard:
        return []
    modules = _list_module_names(source)
    apis: list[GraphicsApi] = []
    for api in source.loader.knowledge.graphics.api:
        has_purpose = is_described_as(source, rf"\b({api.purpose})\b")
        # One that draws with EGL will use the same functions in a window.
        has_purpose |= any(api.dispatcher in earlier.companions for earlier in apis)
        is_announced = has_purpose and _names_dispatcher(api, source)
        is_announced = is_announced or _links_dispatcher_to_draw(api, source)
        if api.module in modules or is_announced or _draws_in_a_window(api, source):
            apis.append(api)
    return apis


def iter_drawing_calls(apis: Sequence[GraphicsApi], source: LoadingSource) -> Iterator[DlopenCall]:
    """Yield a call for each library that a package's ways to draw will open.

    A server has no display, so the driver for windows is an extra, unless Mesa is coming anyway
    or the package can do nothing else.
    """
    has_headless_gl = any(api.companions for api in apis)
    for api in apis:
        names = list(api.companions)
        if not any(map(api.is_dispatcher, source.package.libraries)):
            names.append(api.dispatcher)
        if not has_own_driver(api, source.loader):
            names.append(api.software_driver)
        is_essential = has_headless_gl or not api.needs_display or _draws_in_a_window(api, source)
        for name in names:
            yield DlopenCall(
                (name,),
                source.package.location / name,
                is_essential=is_essential,
                is_vital=True,
                serves=DRAWING_IN_A_WINDOW if api.needs_display else f"{api.use} with {api.name}",
            )


def list_graphics_apis_in_use(consumer: Consumer, loader: Loader) -> list[GraphicsApi]:
    """Return the ways to draw that reading has shown, and those whose libraries were asked for."""
    asked_for = [need.name for need in consumer.needs if need.origin in ("named", "observed")]
    apis = []
    for api in loader.knowledge.graphics.api:
        is_asked_for = api.software_driver in asked_for or any(map(api.is_dispatcher, asked_for))
        if is_asked_for or api.name in consumer.draws_with:
            apis.append(api)
    return apis


def _list_module_names(source: LoadingSource) -> set[str]:
    """Return the last part of the name of each of a package's modules, in lower case."""
    names = set()
    for path in (*source.package.sources, *map(str, source.package.modules)):
        folder, filename = os.path.split(path)
        name = filename.partition(".")[0]
        names.add((os.path.basename(folder) if name == "__init__" else name).lower())
    return names - {""}


def _names_dispatcher(api: GraphicsApi, source: LoadingSource) -> bool:
    """Say whether a package's source opens a dispatcher, or one of its binaries has that name.

    Rust and Go do not end their strings, so the name may be anywhere.
    """
    if any(api.is_dispatcher(name) for call in source.calls for name in call.names):
        return True
    pattern = rf"{library_stem(api.dispatcher)}(?:-\w+)?\.so"
    return any_binary_matches(source.package.libraries.values(), pattern)


def _links_dispatcher_to_draw(api: GraphicsApi, source: LoadingSource) -> bool:
    """Say whether a package is there to draw, in whatever way, and links this dispatcher."""
    if not (api.purpose_if_linked and is_described_as(source, api.purpose_if_linked)):
        return False
    for file in source.package.libraries.values():
        with suppress(BadBinary):
            if any(map(api.is_dispatcher, source.loader.inspector.read(file).needed)):
                return True
    return False


def _draws_in_a_window(api: GraphicsApi, source: LoadingSource) -> bool:
    """Say whether a package is there to show a window, and fills that with shaders of its own.

    SDL and Qt have shaders too, and draw without a driver where there is none.
    """
    window = api.window
    if not (window and is_described_as(source, window.purpose)):
        return False
    is_toolkit = compile_globs(window.toolkits).match
    own = [file for file in list_shipped_binaries(source) if not is_toolkit(file.name)]
    if not (any_binary_matches(own, window.shader) or any_source_matches(source, window.shader)):
        return False
    return any_file_matches(source, window.context)
