"""Collects what a section needs so that its libraries find their own files."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from libshim.formats.receipt import Link, Variable
from libshim.model.runtime_data import FontRules, RuntimeDataRow
from libshim.providers.data_files import DATA_FOLDER, LibraryData, data_need_name
from libshim.shims.fonts import render_font_configuration
from libshim.shims.link_builder import LinkBuilder

_FONT_CONFIGURATION = "fonts.conf"
_USUAL_DATA_FOLDERS = "/usr/local/share:/usr/share"
_MIN_FOLDER_FILES = 10
_MIN_FOLDER_DEPTH = 3  # As of `data/usr/share/NAME`.


@dataclass
class DataFiles:
    """The files to link, the texts to write and the variables to set for a section's libraries.

    The files and the texts are keyed by their path in the consumer's folder.
    """

    font_rules: FontRules
    files: dict[str, tuple[Path, str]] = field(default_factory=dict)  # With the library's name.
    texts: dict[str, str] = field(default_factory=dict)
    variables: list[Variable] = field(default_factory=list)
    overlaid: set[str] = field(default_factory=set)  # The libraries that need the overlay.

    def add(self, library: str, data: LibraryData) -> None:
        """Add one library's files, and what leads it to them."""
        for path, file in data.files.items():
            self.files.setdefault(data_need_name(path), (file, library))
        for row, files in data.rows:
            self._add_row(library, row, files)
        if data.needs_overlay:
            self.overlaid.add(library)

    def add_fonts(self, fonts: Mapping[str, Path]) -> None:
        """Add the configuration for fonts that are linked by themselves, given by link's path.

        Child programs inherit it, since the user has asked for these.
        """
        self.texts[_FONT_CONFIGURATION] = render_font_configuration(self.font_rules, fonts.values())
        self.variables.append(Variable("FONTCONFIG_FILE", _FONT_CONFIGURATION, tuple(fonts)))
        # Pillow and others look in `fonts` below each of these, and never ask fontconfig.
        self.variables.append(Variable("XDG_DATA_DIRS", _USUAL_DATA_FOLDERS))
        self.variables.append(Variable("XDG_DATA_DIRS", ".", tuple(fonts), prepend=True))

    def build_links(self, builder: LinkBuilder) -> tuple[Link, ...]:
        """Return a link for each file, or one for a large folder that a store entry has as it is.

        The hook reads and checks every link at each import, and a package may have thousands.
        """
        folders = self._find_whole_folders()
        links: dict[str, Link] = {}
        for path, (file, library) in self.files.items():
            above = _list_folders_above(path)
            if any(folder in self.files or folder in links for folder in above):
                continue
            whole = next((folder for folder in above if folder in folders), None)
            link = builder.build_for_data(path, file, library)
            if whole and link.method == "symlink":
                source = builder.place.to_recorded_path(Path(folders[whole]))
                link = replace(link, path=whole, source=source, size=0)
            links[link.path] = link
        return tuple(links.values())

    def _find_whole_folders(self) -> dict[str, str]:
        """Return the large folders whose files all lie alike in one folder, each with that one."""
        counts: Counter[str] = Counter()
        sources: defaultdict[str, set[str]] = defaultdict(set)
        for path, (file, _) in self.files.items():
            for folder in _list_folders_above(path):
                rest = path.removeprefix(folder)
                counts[folder] += 1
                is_alike = str(file).endswith(path.removeprefix(DATA_FOLDER))
                sources[folder].add(str(file).removesuffix(rest) if is_alike else "")
        # A text must not be written into the store, and a variable goes by a link of its own.
        kept_apart = list(self.texts)
        for variable in self.variables:
            kept_apart += variable.links
        for path in kept_apart:
            for folder in _list_folders_above(path):
                del counts[folder]

        whole = {}
        for folder, count in counts.items():
            is_uniform = len(sources[folder]) == 1 and "" not in sources[folder]
            if is_uniform and count >= _MIN_FOLDER_FILES and folder.count("/") >= _MIN_FOLDER_DEPTH:
                whole[folder] = min(sources[folder])
        return whole

    def _add_row(self, library: str, row: RuntimeDataRow, files: Mapping[str, Path]) -> None:
        """Add what one row of a manifest asks for. `files` is keyed by path in the package."""
        first_path = next(iter(files))
        # A generation does not know its own path, so a text names the store's.
        folder_in_store = str(files[first_path].parent)
        for path, text in row.texts.items():
            self.texts[data_need_name(path)] = text.replace("{folder}", folder_in_store)
        if row.has_fonts:
            fonts = [file for file in files.values() if file.suffix != ".conf"]
            text = render_font_configuration(self.font_rules, fonts)
            self.texts[data_need_name(row.value)] = text

        value = row.value.format(file=first_path, folder=posixpath.dirname(first_path))
        if row.usual:
            self.variables.append(Variable(row.variable, row.usual, library=library))
        variable = Variable(
            row.variable,
            data_need_name(value),
            links=(data_need_name(first_path),),
            prepend=row.usual is not None,
            library=library,
        )
        self.variables.append(variable)


def _list_folders_above(path: str) -> list[str]:
    """Return the folders that a relative path goes through, the outermost first."""
    names = path.split("/")
    return ["/".join(names[:depth]) for depth in range(1, len(names))]
