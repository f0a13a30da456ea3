"""The files and variables that tell a graphics dispatcher of its drivers.

A file gives a driver's name and never its path, and the hook decides on each machine which to show.
NVIDIA's comes before the system's own files, and Mesa's after them.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from msgspec.structs import replace

from libshim.formats.receipt import Variable
from libshim.loader.graphics import lacks_nvidia_vendor_file, list_exclusive_files
from libshim.loader.target_loader import Loader
from libshim.model.graphics import GraphicsApi


@dataclass
class VendorFiles:
    """One section's vendor files, by path in its folder, and the variables that lead to them."""

    texts: dict[str, str] = field(default_factory=dict)
    variables: list[Variable] = field(default_factory=list)

    def add_nvidia_driver(self, api: GraphicsApi, exclusive_files: tuple[str, ...]) -> None:
        """Add the file for a machine that has NVIDIA's driver, and no such file of its own."""
        own_files = (*api.nvidia_files, *exclusive_files)
        usual = Variable(
            api.variable, api.usual, system_library=api.nvidia_driver, unless_files=own_files
        )
        self._add(api, api.nvidia_driver, usual, is_first=True)

    def add_software_driver(self, api: GraphicsApi, exclusive_files: tuple[str, ...]) -> None:
        """Add the file for the section's own copy of Mesa."""
        driver = api.software_driver
        usual = Variable(api.variable, api.usual, library=driver, unless_files=exclusive_files)
        self._add(api, driver, usual, is_first=False)
        for name, value in api.software_variables.items():
            self.variables.append(replace(usual, name=name, value=value))

    def _add(self, api: GraphicsApi, driver: str, usual: Variable, *, is_first: bool) -> None:
        """Add a driver's file in a folder of its own, and put that on the search path."""
        folder = f"vendors/{api.name}/{driver}"
        path = f"{folder}/{api.vendor_file}"
        self.texts[path] = api.vendor_text.replace("{driver}", driver) + "\n"
        links = (path, usual.library) if usual.library else (path,)
        entry = replace(usual, value=folder, links=links)
        if api.listed_in:  # The variable names one folder, so the first to be set stays.
            self.variables.append(entry)
        else:
            self.variables += [usual, replace(entry, prepend=is_first, append=not is_first)]


def build_vendor_files(
    in_use: Iterable[GraphicsApi], link_names: Collection[str], loader: Loader
) -> VendorFiles:
    """Return the vendor files for a consumer's ways to draw.

    A section with links gets NVIDIA's file even if this machine has no use for it, since the next
    machine may have a GPU.
    """
    vendor_files = VendorFiles()
    for api in in_use:
        exclusive_files = list_exclusive_files(api, loader)
        if api.variable and (link_names or lacks_nvidia_vendor_file(api, loader)):
            vendor_files.add_nvidia_driver(api, exclusive_files)
        if api.variable and api.software_driver in link_names:
            vendor_files.add_software_driver(api, exclusive_files)
    return vendor_files
