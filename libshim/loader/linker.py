"""What a C compiler's linker finds, for a package that builds a module when it first runs."""

import os

from libshim.loader.target_loader import Loader
from libshim.model.names import library_stem
from libshim.model.need import Consumer
from libshim.model.stack import Files

# A folder in a shim. No loader looks there: its files are linker scripts, and not libraries.
LINKER_FOLDER = "linker"


def link_time_libraries(consumer: Consumer, loader: Loader) -> dict[str, str]:
    """Return the libraries that a consumer has a C compiler link.

    Each key is the path, in a shim, of the name that the linker asks for.
    """
    if not consumer.stack:
        return {}
    files = consumer.stack.files.get(loader.target.platform.system, Files())
    return {f"{LINKER_FOLDER}/{library_stem(name)}.so": name for name in files.links_against}


def is_missing_linker_name(name: str, loader: Loader) -> bool:
    """Say whether a library is here, but lacks the plain name that a development package adds."""
    library = loader.find_system_library(name)
    plain_name = f"{library_stem(name)}.so"
    if not library or loader.find_system_library(plain_name):
        return False
    folders = [str(library.place.path.parent), *loader.variables.get("LIBRARY_PATH", "").split(":")]
    for folder in folders:
        if folder and os.path.exists(os.path.join(folder, plain_name)):
            return False
    return True
