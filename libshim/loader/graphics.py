"""Which graphics drivers a machine has, and whether their dispatchers know of them."""

from glob import glob

from libshim.loader.target_loader import Loader
from libshim.model.graphics import GraphicsApi


def has_nvidia_driver(api: GraphicsApi, loader: Loader) -> bool:
    """Say whether the loader finds NVIDIA's driver for one way to draw."""
    return bool(loader.new_process().find(api.nvidia_driver))


def lacks_nvidia_vendor_file(api: GraphicsApi, loader: Loader) -> bool:
    """Say whether NVIDIA's driver is here, and no file tells the dispatcher of it.

    That is common in containers, which are given the driver's libraries and nothing else.
    """
    if not api.variable or any(map(glob, api.nvidia_files)):
        return False
    return has_nvidia_driver(api, loader)
