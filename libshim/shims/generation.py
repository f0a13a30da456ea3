"""Writes one generation: a folder that never changes once it has its name."""

import hashlib
import itertools
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from libshim.formats.receipt import (
    RECEIPT_FILES,
    Group,
    Link,
    LinkMethod,
    Receipt,
    read_receipt,
    read_receipt_file,
)
from libshim.host.disk import encode_json
from libshim.host.folders import list_names, real_path
from libshim.model.versions import Version
from libshim.shims import files, layout
from libshim.shims.hook import loading
from libshim.shims.loader_library import build_loader_library
from libshim.shims.placement import Placement
from libshim.shims.pointer import find_current_or_newest_generation
from libshim.shims.shells import Activation, generation_files
from libshim.store import Store

# The Python files of a generation, and the file in `hook/` that each is a copy of.
HOOK_SOURCES = {
    layout.HOOK_SCRIPT: "loading.py",
    layout.FINDING_SCRIPT: "finding.py",
    "children.py": "children.py",
    "deferring.py": "deferring.py",
}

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


@dataclass(frozen=True)
class GenerationWriter:
    place: Placement
    receipt: Receipt

    def find_existing(self) -> Path | None:
        """A sound generation with the same contents, preferably the one in use."""
        names = [name for name in list_names(self.place.root) if name.startswith(self._digest())]
        folders = [self.place.root / name for name in names]
        folders.sort(key=lambda folder: folder != self.place.current_generation())
        return next(filter(self._is_intact, folders), None)

    def find_unused_path(self) -> Path:
        digest = self._digest()
        names = (f"{digest}-{number}" if number else digest for number in itertools.count())
        return next(path for name in names if not os.path.lexists(path := self.place.root / name))

    def write(self, folder: Path) -> None:
        scratch = files.temporary_path_for(folder)
        files.remove_tree(scratch)
        try:
            receipts = dict.fromkeys(RECEIPT_FILES, encode_json(self.receipt))
            for name, data in {**self._generated_files(), **receipts}.items():
                files.write_new_file(scratch / name, data)
            copies = self._reusable_copies()
            for name, link in self._links_by_path().items():
                source, key = self.place.from_recorded_path(link.source), link.content_key
                if link.method != "symlink" and key in copies:
                    # conda-pack garbles hard links between the files that it packs.
                    is_near = sys.platform != "win32" and copies[key].is_relative_to(scratch)
                    method: LinkMethod = "symlink" if is_near else "hardlink"
                    files.link_or_copy(scratch / name, copies[key], method, relative=is_near)
                else:
                    relative = not os.path.isabs(link.source)
                    files.link_or_copy(
                        scratch / name,
                        source,
                        _effective_link_method(link, source),
                        relative=relative,
                    )
                    if link.is_mended and link.method == "copy":
                        _clear_executable_stack(scratch / name)
                if not (scratch / name).is_symlink():
                    copies[key] = scratch / name
            files.rename(scratch, folder)
        finally:
            files.remove_tree(scratch)

    def relax_permissions(self, folder: Path) -> None:
        theirs = {
            folder / name
            for name, link in self._links_by_path().items()
            if sys.platform == "win32" and not Store.root_containing(Path(link.source))
        }
        files.relax_permissions(self.place.root, folder, *{*folder.rglob("*")} - theirs)

    def _generated_files(self) -> dict[str, bytes]:
        platform, activation = (
            self.place.target.platform,
            build_activation(self.place, self.receipt),
        )
        texts = {**read_hook_files(), **generation_files(activation)}
        if activation.starts_hook:
            texts[f"{layout.COMPLETE_FOLDER}/sitecustomize.py"] = _SITECUSTOMIZE_REDIRECT.encode()
        for section in self.receipt.sections if platform.system == "linux" else ():
            lists = {
                group.loader: _loader_needed_names(group, section.groups)
                for group in section.groups
            }
            lists |= {bare: (behind,) for bare, behind in section.forwarders.items()}
            for name, needed in lists.items():
                path = f"{layout.PRIVATE_FOLDER}/{section.folder}/{name}"
                texts[path] = build_loader_library(needed, platform.machine)
            for name, text in section.texts.items():
                texts[f"{layout.PRIVATE_FOLDER}/{section.folder}/{name}"] = os.fsencode(text)
        return texts

    def _links_by_path(self) -> dict[str, Link]:
        links = private_links(self.receipt)
        exported = self.receipt.exported
        shared = {
            layout.EXPORTED_FOLDER: exported,
            layout.COMPLETE_FOLDER: exported | self.receipt.on_request,
        }
        for place, owners in shared.items():
            for name, owner in owners.items():
                links[f"{place}/{name}"] = links[f"{layout.PRIVATE_FOLDER}/{owner}/{name}"]
        return links

    def _reusable_copies(self) -> dict[tuple[str, int, bool], Path]:
        """A copy that the generation in use has made is shared, and not made again."""
        folder = find_current_or_newest_generation(self.place.root)
        receipt = read_receipt(folder) if folder else None
        if not (folder and receipt):
            return {}
        methods = {link.method for link in self._links_by_path().values()}
        return {
            link.content_key: folder / name
            for name, link in private_links(receipt).items()
            if link.method != "symlink"
            and link.method in methods
            and self._is_link_intact(folder / name, link)
        }

    def _digest(self) -> str:
        """Of what it does. Where a file was first found changes nothing."""
        document = msgspec.to_builtins(self.receipt)
        for link in (link for section in document["sections"] for link in section["links"]):
            for key in ("origin", "package", "version", "toolkit"):
                del link[key]
        for group in (group for section in document["sections"] for group in section["groups"]):
            del group["is_carried"]
        return hashlib.sha256(ascii((document, self._generated_files())).encode()).hexdigest()[:10]

    def _is_intact(self, folder: Path) -> bool:
        try:
            return (
                all(read_receipt_file(folder / name) for name in RECEIPT_FILES)
                and all(
                    (folder / name).read_bytes() == data
                    for name, data in self._generated_files().items()
                )
                and all(
                    self._is_link_intact(folder / name, link)
                    for name, link in self._links_by_path().items()
                )
            )
        except OSError:
            return False

    def _is_link_intact(self, path: Path, link: Link) -> bool:
        source = self.place.from_recorded_path(link.source)
        if link.method != "symlink" and real_path(path).is_relative_to(real_path(self.place.root)):
            path = real_path(path)  # A second name for a copy.
        if os.path.islink(path):  # Its file may be out of reach for now.
            return real_path(path) == real_path(source)
        return os.path.isfile(path) and path.stat().st_size == link.size


def _effective_link_method(link: Link, source: Path) -> LinkMethod:
    """Windows deletes no read-only file, and all of a file's names share that flag. We may lift it
    from the store's files, but not from anyone else's."""
    if (
        sys.platform == "win32"
        and not os.access(source, os.W_OK)
        and not Store.root_containing(source)
    ):
        return "copy"
    return link.method


def _loader_needed_names(group: Group, groups: Sequence[Group]) -> tuple[str, ...]:
    """With the ordinary libraries below it, since some load only together with their users."""
    below, names = {other.id: other for other in groups if other.is_needed}, [*group.names]
    for name in names:
        after = group.after if name in group.names else below[name].after
        names += [other for other in after if other in below and other not in names]
    return tuple(names)


def read_hook_files() -> dict[str, bytes]:
    """Returns the Python files of a generation, by name."""
    folder = Path(loading.__file__).parent  # Some of them cannot be imported on Windows.
    return {name: (folder / source).read_bytes() for name, source in HOOK_SOURCES.items()}


def _clear_executable_stack(copy: Path) -> None:
    from libshim.binaries.elf import ElfReader

    with copy.open("r+b") as stream:
        ElfReader(copy, stream, copy.stat().st_size).clear_executable_stack()


def private_links(receipt: Receipt) -> dict[str, Link]:
    """By path in the generation."""
    return {
        f"{layout.PRIVATE_FOLDER}/{section.folder}/{link.path}": link
        for section in receipt.sections
        for link in (*section.links, *section.data)
    }


def build_activation(place: Placement, receipt: Receipt) -> Activation:
    """A shell also watches each package whose libraries it exports."""
    folders = {*receipt.exported.values(), *receipt.on_request.values()}
    owners = (section.distribution for section in receipt.sections if section.folder in folders)
    names = {name for name in owners if name and name.endswith(".dist-info")}
    others = sorted(names - set(receipt.installed))
    return Activation(
        root=place.root,
        system=place.target.platform.system,
        prefix=place.target.path,
        sites=tuple(map(place.from_recorded_path, receipt.sites)),
        watched_prefixes=(
            *receipt.watched,
            *(f"{name.lower().partition('-')[0]}-" for name in others),
        ),
        installed_packages=(*receipt.installed, *others),
        starts_hook=bool(place.target.interpreter and not place.hook_folder),
        glibc={
            layout.EXPORTED_FOLDER: _required_glibc(receipt, {*receipt.exported.values()}),
            layout.COMPLETE_FOLDER: _required_glibc(receipt, folders),
        },
    )


def _required_glibc(receipt: Receipt, folders: set[str]) -> Version:
    versions = [section.glibc for section in receipt.sections if section.folder in folders]
    return max(versions, default=())
