"""The ways to draw, such as EGL, and the drivers that can do the drawing."""

import msgspec

from libshim.model.manifest_table import ManifestTable
from libshim.model.names import library_stem


class WindowSigns(ManifestTable, frozen=True):
    """Expressions that together show a package to be of no use without drawing in a window."""

    purpose: str  # For its name or its summary.
    context: str  # For the functions that give a window its context.
    shader: str  # For a shader's source.
    toolkits: tuple[str, ...]  # Glob patterns for the bundled libraries whose shaders do not count.


class GraphicsApi(ManifestTable, frozen=True):
    """One way to draw: the library that programs call, and how that finds a driver."""

    name: str
    dispatcher: str
    software_driver: str  # Mesa's. It needs no GPU.
    nvidia_driver: str
    purpose: str  # An expression for a word in the summary of a package that is there to use it.
    purpose_if_linked: str = ""  # A wider one, for a package that links the dispatcher.
    companions: tuple[str, ...] = ()  # The libraries that have the drawing functions.
    module: str = ""  # A package with a module of this name draws in this way.
    needs_display: bool = False
    window: WindowSigns | None = None  # Such a package gets a driver even with no display here.
    use: str = "drawing"  # For messages.
    software_variables: dict[str, str] = msgspec.field(default_factory=dict)  # Mesa's needs these.

    # The rest is for a dispatcher that learns of each driver from a vendor file.
    variable: str = ""  # The search path for those.
    usual: str = ""  # Its value when unset.
    vendor_file: str = ""  # A file's path, in a folder on that search path.
    vendor_text: str = ""  # `{driver}` is the driver's name.
    nvidia_files: tuple[str, ...] = ()  # Patterns for the system's own file for NVIDIA's driver.
    # If given, the variable names one folder, and must hide no vendor file with this pattern. They
    # may be below the machine's root or the target's.
    listed_in: str = ""

    def is_dispatcher(self, name: str) -> bool:
        """Say whether a library is this dispatcher, in any version, or a wheel's copy of it."""
        return library_stem(name).partition("-")[0] == library_stem(self.dispatcher)


class GraphicsRules(ManifestTable, frozen=True):
    """The contents of `manifests/graphics.toml`."""

    api: tuple[GraphicsApi, ...]

    def api_of_driver(self, name: str) -> str:
        """Return the name of the way to draw that a library is the software driver of, if any."""
        return next((api.name for api in self.api if name == api.software_driver), "")
