"""Which graphics drivers a machine has, and whether their dispatchers know of them."""

from glob import escape, glob

from libshim.loader.target_loader import Loader
from libshim.model.graphics import GraphicsApi


def has_nvidia_driver(api: GraphicsApi, loader: Loader) -> bool:
    """Say whether the loader finds NVIDIA's driver for one way to draw."""
    return bool(loader.new_process().find(api.nvidia_driver))


def has_own_driver(api: GraphicsApi, loader: Loader) -> bool:
    """Say whether NVIDIA's driver is here, or any other that Mesa's would hide."""
    return has_nvidia_driver(api, loader) or any(map(glob, list_exclusive_files(api, loader)))


def list_exclusive_files(api: GraphicsApi, loader: Loader) -> tuple[str, ...]:
    """Return patterns for the vendor files that a dispatcher ignores once its variable is set."""
    if not api.listed_in:
        return ()
    return f"/{api.listed_in}", f"{escape(str(loader.target.path))}/{api.listed_in}"


def lacks_nvidia_vendor_file(api: GraphicsApi, loader: Loader) -> bool:
    """Say whether NVIDIA's driver is here, and no file tells the dispatcher of it.

    That is common in containers, which are given the driver's libraries and nothing else.
    """
    patterns = (*api.nvidia_files, *list_exclusive_files(api, loader))
    if not api.variable or any(map(glob, patterns)):
        return False
    return has_nvidia_driver(api, loader)
