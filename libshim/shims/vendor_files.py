"""The files and variables that tell a graphics dispatcher of its drivers.

A file gives a driver's name and never its path, and the hook decides on each machine which to show.
NVIDIA's comes before the system's own files, and Mesa's after them.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from msgspec.structs import replace

from libshim.formats.receipt import Variable
from libshim.model.graphics import GraphicsApi


@dataclass
class VendorFiles:
    """One section's vendor files, by path in its folder, and the variables that lead to them."""

    texts: dict[str, str] = field(default_factory=dict)
    variables: list[Variable] = field(default_factory=list)

    def add_nvidia_driver(self, api: GraphicsApi) -> None:
        """Add the file for a machine that has NVIDIA's driver, and no such file of its own."""
        usual = Variable(
            api.variable, api.usual, system_library=api.nvidia_driver, unless_files=api.nvidia_files
        )
        self._add(api, api.nvidia_driver, usual, is_first=True)

    def add_software_driver(self, api: GraphicsApi) -> None:
        """Add the file for the section's own copy of Mesa."""
        usual = Variable(api.variable, api.usual, library=api.software_driver)
        self._add(api, api.software_driver, usual, is_first=False)

    def _add(self, api: GraphicsApi, driver: str, usual: Variable, *, is_first: bool) -> None:
        """Add a driver's file in a folder of its own, and put that on the search path."""
        folder = f"vendors/{api.name}/{driver}"
        path = f"{folder}/{api.vendor_file}"
        self.texts[path] = api.vendor_text.replace("{driver}", driver) + "\n"
        links = (path, usual.library) if usual.library else (path,)
        entry = replace(usual, value=folder, links=links, prepend=is_first, append=not is_first)
        self.variables += [usual, entry]


def build_vendor_files(
    in_use: Iterable[GraphicsApi], link_names: Collection[str], machine_lacks: Collection[str]
) -> VendorFiles:
    """Return the vendor files for a consumer's ways to draw.

    `machine_lacks` names those for which this machine needs NVIDIA's file. A section with links
    gets that file anyway, since the next machine may have a GPU.
    """
    vendor_files = VendorFiles()
    for api in in_use:
        if api.variable and (link_names or api.name in machine_lacks):
            vendor_files.add_nvidia_driver(api)
        if api.variable and api.software_driver in link_names:
            vendor_files.add_software_driver(api)
    return vendor_files
