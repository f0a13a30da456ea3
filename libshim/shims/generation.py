"""Writes one generation: a folder that never changes once it has its name."""

import hashlib
import os
import sys
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec

from libshim import overlay
from libshim.formats.receipt import (
    RECEIPT_FILES,
    Group,
    Helper,
    Link,
    LinkMethod,
    Receipt,
    Section,
    read_receipt,
    read_receipt_file,
)
from libshim.host.disk import encode_json, set_mode
from libshim.host.folders import list_names, real_path
from libshim.model.forward_compatibility import DRIVER_NAMES
from libshim.model.versions import Version
from libshim.shims import files, layout
from libshim.shims.hook.forward_driver import FORWARD_FOLDER, FORWARD_LOADER
from libshim.shims.hook_files import read_hook_files
from libshim.shims.launcher import build_launcher_files
from libshim.shims.loader_library import build_loader_library
from libshim.shims.placement import Placement
from libshim.shims.pointer import find_current_or_newest_generation
from libshim.shims.shells import Activation, generation_files
from libshim.store import Store

# The fields of a link that only say where its file was first found.
_PROVENANCE_FIELDS = ("origin", "package", "version", "toolkit")

# An activation script puts one folder on both the loader's path and Python's.
_SITECUSTOMIZE_REDIRECT = f"""\
# Written by libshim.
import os, sys
_here = os.path.dirname(__file__)
_run = os.path.join(os.path.dirname(os.path.dirname(_here)), "{layout.RUN_FOLDER}")
sys.path[:] = [_run if folder == _here else folder for folder in sys.path]
__file__ = os.path.join(_run, "sitecustomize.py")
with open(__file__, "rb") as _file:
    exec(_file.read())
"""

_CopiesByContent = dict[tuple[str, int, bool], Path]  # The key is `Link.content_key`.


@dataclass(frozen=True)
class GenerationWriter:
    """The writer of the generation that one receipt describes."""

    place: Placement
    receipt: Receipt

    def find_existing(self) -> Path | None:
        """Return an intact generation with the same contents, preferably the one in use."""
        root = self.place.root
        folders = [root / name for name in list_names(root) if name.startswith(self._digest)]
        folders.sort(key=lambda folder: folder != self.place.current_generation())
        return next(filter(self._is_intact, folders), None)

    def find_unused_path(self) -> Path:
        """Return a path for a new generation: its digest, with a number if that is taken."""
        path = self.place.root / self._digest
        number = 0
        while os.path.lexists(path):
            number += 1
            path = self.place.root / f"{self._digest}-{number}"
        return path

    def write(self, folder: Path) -> None:
        """Write the generation under a temporary name, and rename it once it is whole."""
        scratch = files.temporary_path_for(folder)
        files.remove_tree(scratch)
        try:
            receipts = dict.fromkeys(RECEIPT_FILES, encode_json(self.receipt))
            for name, data in {**self._generated_files(), **receipts}.items():
                files.write_new_file(scratch / name, data)
            for name, helper in helpers_by_path(self.receipt).items():
                if helper.wrapper and self.place.target.platform.system == "linux":
                    set_mode(scratch / name, 0o755)
            self._write_links(scratch)
            files.rename(scratch, folder)
        finally:
            files.remove_tree(scratch)

    def relax_permissions(self, folder: Path) -> None:
        """Let every user of the environment read the generation in `folder`.

        On Windows a hard link shares its original's flags, so links to files outside the store
        are left as they are.
        """
        not_ours: set[Path] = set()
        for name, link in self._links_by_path().items():
            if sys.platform == "win32" and not Store.root_containing(Path(link.source)):
                not_ours.add(folder / name)
        ours = set(folder.rglob("*")) - not_ours
        files.relax_permissions(self.place.root, folder, *ours)

    def _write_links(self, scratch: Path) -> None:
        """Make every link in `scratch`. A file that has to be copied is copied only once."""
        copies = self._reusable_copies()
        for name, link in self._links_by_path().items():
            path = scratch / name
            if link.method != "symlink" and link.content_key in copies:
                _link_to_copy(path, copies[link.content_key], scratch)
            else:
                self._link_to_source(path, link)
            if not path.is_symlink():
                copies[link.content_key] = path

    def _link_to_source(self, path: Path, link: Link) -> None:
        """Make one link from its original file, and mend the copy if the receipt says so."""
        source = self.place.from_recorded_path(link.source)
        method = _effective_link_method(link, source)
        files.link_or_copy(path, source, method, relative=not os.path.isabs(link.source))
        if link.is_mended and link.method == "copy":
            _clear_executable_stack(path)

    def _generated_files(self) -> dict[str, bytes]:
        """Return, by path in the generation, every file that is neither a link nor a receipt.

        Their order counts towards the digest.
        """
        platform = self.place.target.platform
        activation = build_activation(self.place, self.receipt)
        contents = {**read_hook_files(), **generation_files(activation)}
        if activation.starts_hook:
            redirect = f"{layout.COMPLETE_FOLDER}/sitecustomize.py"
            contents[redirect] = _SITECUSTOMIZE_REDIRECT.encode()
        if platform.system == "linux":
            for section in self.receipt.sections:
                contents.update(_generated_section_files(section, platform.machine))
        else:
            for path, helper in helpers_by_path(self.receipt).items():
                contents.update(build_launcher_files(path, helper.wrapper))
        return contents

    def _links_by_path(self) -> dict[str, Link]:
        """Return every link by path in the generation: the consumers' own, then the shared."""
        links = private_links(self.receipt)
        shared_folders = {
            layout.EXPORTED_FOLDER: self.receipt.exported,
            layout.COMPLETE_FOLDER: self.receipt.exported | self.receipt.on_request,
        }
        for shared_folder, owners in shared_folders.items():
            for name, section_folder in owners.items():
                links[f"{shared_folder}/{name}"] = links[_private_path(section_folder, name)]
        return links

    def _reusable_copies(self) -> _CopiesByContent:
        """Return the copies that the generation in use holds, to be shared and not made again."""
        folder = find_current_or_newest_generation(self.place.root)
        if not folder:
            return {}
        receipt = read_receipt(folder)
        if not receipt:
            return {}
        wanted_methods = {link.method for link in self._links_by_path().values()}
        copies = {}
        for name, link in private_links(receipt).items():
            is_wanted_copy = link.method != "symlink" and link.method in wanted_methods
            if is_wanted_copy and self._is_link_intact(folder / name, link):
                copies[link.content_key] = folder / name
        return copies

    @cached_property
    def _digest(self) -> str:
        """A digest of what the generation does. Where a file was first found changes nothing."""
        document = msgspec.to_builtins(self.receipt)
        for section in document["sections"]:
            for link in section["links"]:
                for key in _PROVENANCE_FIELDS:
                    del link[key]
            for group in section["groups"]:
                del group["is_carried"]
        text = ascii((document, self._generated_files()))
        return hashlib.sha256(text.encode()).hexdigest()[:10]

    def _is_intact(self, folder: Path) -> bool:
        """Say whether a folder holds readable receipts, and all of this generation undamaged."""
        try:
            for name in RECEIPT_FILES:
                if not read_receipt_file(folder / name):
                    return False
            for name, data in self._generated_files().items():
                if (folder / name).read_bytes() != data:
                    return False
            for name, link in self._links_by_path().items():
                if not self._is_link_intact(folder / name, link):
                    return False
        except OSError:
            return False
        return True

    def _is_link_intact(self, path: Path, link: Link) -> bool:
        """Say whether `path` is a symlink to the link's source, or a file of the right size."""
        source = self.place.from_recorded_path(link.source)
        if link.method != "symlink" and real_path(path).is_relative_to(real_path(self.place.root)):
            path = real_path(path)  # It may be a second name for a copy.
        if os.path.islink(path):  # Only its text counts: the file may be out of reach for now.
            return real_path(path) == real_path(source)
        return files.is_file_of_size(path, link.size)


def _link_to_copy(path: Path, copy: Path, scratch: Path) -> None:
    """Give a second name to a copy that lies in `scratch`, or in an earlier generation."""
    # conda-pack garbles hard links between the files that it packs.
    if sys.platform != "win32" and copy.is_relative_to(scratch):
        files.link_or_copy(path, copy, "symlink", relative=True)
    else:
        files.link_or_copy(path, copy, "hardlink", relative=False)


def _effective_link_method(link: Link, source: Path) -> LinkMethod:
    """Return a link's method, or "copy" on Windows for a read-only file outside the store.

    Windows deletes no read-only file, and all of a file's names share that flag. We may lift it
    from the store's files, but not from anyone else's.
    """
    is_undeletable = sys.platform == "win32" and not os.access(source, os.W_OK)
    if is_undeletable and not Store.root_containing(source):
        return "copy"
    return link.method


def _clear_executable_stack(copy: Path) -> None:
    """Edit our copy of a library so that it does not ask for an executable stack."""
    from libshim.binaries.elf import ElfReader

    with copy.open("r+b") as stream:
        ElfReader(copy, stream, copy.stat().st_size).clear_executable_stack()


def _generated_section_files(section: Section, machine: str) -> dict[str, bytes]:
    """Return a section's loader libraries, forwarders, texts and wrappers, by path."""
    needed_by_file = {}
    for group in section.groups:
        needed_by_file[group.loader] = _loader_needed_names(group, section.groups)
    for bare_name, library in section.forwarders.items():
        needed_by_file[bare_name] = (library,)
    if section.forward_driver:
        needed_by_file[f"{FORWARD_FOLDER}/{FORWARD_LOADER}"] = DRIVER_NAMES

    contents = {}
    for name, needed in needed_by_file.items():
        contents[_private_path(section.folder, name)] = build_loader_library(needed, machine)
    for name, text in section.texts.items():
        contents[_private_path(section.folder, name)] = os.fsencode(text)
    if section.has_overlay and (build := overlay.overlay_library(machine)):
        contents[_private_path(section.folder, overlay.LIBRARY_NAME)] = build.read_bytes()
    for helper in section.helpers:
        if helper.wrapper:
            contents[_helper_path(section, helper)] = os.fsencode(helper.wrapper)
    return contents


def _loader_needed_names(group: Group, groups: Sequence[Group]) -> tuple[str, ...]:
    """Return what a group's loader library names: the group, then the ordinary libraries below it.

    Some of those load only together with their users.
    """
    below = {other.id: other for other in groups if other.is_needed}
    names = list(group.names)
    queue = deque(group.names)
    while queue:
        name = queue.popleft()
        owner = group if name in group.names else below[name]
        new_names = [other for other in owner.after if other in below and other not in names]
        names += new_names
        queue += new_names
    return tuple(names)


def private_links(receipt: Receipt) -> dict[str, Link]:
    """Return the links in the consumers' own folders, data included, by path in the generation."""
    links = {}
    for section in receipt.sections:
        driver_links = section.forward_driver.links if section.forward_driver else ()
        for link in (*section.links, *section.data, *driver_links):
            links[_private_path(section.folder, link.path)] = link
        for helper in section.helpers:
            if not (helper.wrapper or helper.is_system_file):
                link = Link(helper.name, helper.source, 0, helper.name, "symlink")
                links[_helper_path(section, helper)] = link
    return links


def helpers_by_path(receipt: Receipt) -> dict[str, Helper]:
    """Return every consumer's helper programs, by path in the generation."""
    helpers = {}
    for section in receipt.sections:
        for helper in section.helpers:
            helpers[_helper_path(section, helper)] = helper
    return helpers


def _helper_path(section: Section, helper: Helper) -> str:
    if helper.is_system_file:
        return _private_path(section.folder, overlay.ROOT_FOLDER + helper.name)
    return _private_path(section.folder, f"{layout.HELPERS_FOLDER}/{helper.name}")


def _private_path(section_folder: str, name: str) -> str:
    return f"{layout.PRIVATE_FOLDER}/{section_folder}/{name}"


def build_activation(place: Placement, receipt: Receipt) -> Activation:
    """Return what a shim's shell scripts are made from.

    Besides the packages that the hook watches, a shell watches each whose libraries it exports.
    """
    exported_folders = set(receipt.exported.values())
    complete_folders = exported_folders | set(receipt.on_request.values())
    others = sorted(_dist_info_names(receipt, complete_folders) - set(receipt.installed))
    other_prefixes = [name.lower().partition("-")[0] + "-" for name in others]
    return Activation(
        root=place.root,
        system=place.target.platform.system,
        prefix=place.target.path,
        sites=tuple(map(place.from_recorded_path, receipt.sites)),
        watched_prefixes=(*receipt.watched, *other_prefixes),
        installed_packages=(*receipt.installed, *others),
        starts_hook=bool(place.target.interpreter and not place.hook_folder),
        glibc={
            layout.EXPORTED_FOLDER: _required_glibc(receipt, exported_folders),
            layout.COMPLETE_FOLDER: _required_glibc(receipt, complete_folders),
        },
    )


def _dist_info_names(receipt: Receipt, section_folders: set[str]) -> set[str]:
    """Return the `.dist-info` names of the packages whose sections have these folders."""
    names = set()
    for section in receipt.sections:
        name = section.distribution
        if section.folder in section_folders and name and name.endswith(".dist-info"):
            names.add(name)
    return names


def _required_glibc(receipt: Receipt, section_folders: set[str]) -> Version:
    """Return the oldest glibc that can load the links of all the sections with these folders."""
    versions = [section.glibc for section in receipt.sections if section.folder in section_folders]
    return max(versions, default=())
