"""What a C compiler's linker finds, for a package that builds a module when it first runs."""

import os

from libshim.loader.target_loader import Loader
from libshim.model.names import library_stem
from libshim.model.need import Consumer
from libshim.model.stack import Files

LINKER_FOLDER = (
    "linker"  # Of a shim. No loader looks there: its files are scripts, and not libraries.
)


def link_time_libraries(consumer: Consumer, loader: Loader) -> dict[str, str]:
    """Each library, by the path in a shim of the name that the linker asks for."""
    files = consumer.stack.files if consumer.stack else {}
    names = files.get(loader.target.platform.system, Files()).links_against
    return {f"{LINKER_FOLDER}/{library_stem(name)}.so": name for name in names}


def is_missing_linker_name(name: str, loader: Loader) -> bool:
    """It is here, but without the plain name that a development package adds."""
    found, bare = loader.find_system_library(name), f"{library_stem(name)}.so"
    if not found or loader.find_system_library(bare):
        return False
    folders = [str(found.place.path.parent), *loader.variables.get("LIBRARY_PATH", "").split(":")]
    return not any(os.path.exists(os.path.join(folder, bare)) for folder in folders if folder)
