"""Writes one generation: a folder that never changes once it has its name."""

import hashlib
import itertools
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from libshim.host.disk import encode
from libshim.host.folders import names_in, real
from libshim.model.versions import Version
from libshim.shims import files, layout
from libshim.shims.hook import loading
from libshim.shims.loader_library import loader_library
from libshim.shims.placement import Placement
from libshim.shims.pointer import last_generation
from libshim.shims.receipt import Group, Link, Method, Receipt, read_receipt, receipt_in
from libshim.shims.shells import Activation, generation_files
from libshim.store import Store

# The Python files of a generation, and the file in `hook/` that each is a copy of.
HOOK_SOURCES = {
    layout.HOOK: "loading.py",
    layout.FINDING: "finding.py",
    "children.py": "children.py",
    "deferring.py": "deferring.py",
}

# An activation script puts one folder on both the loader's path and Python's.
_START_HOOK = f"""\
# Written by libshim.
import os, sys
_here = os.path.dirname(__file__)
_run = os.path.join(os.path.dirname(os.path.dirname(_here)), "{layout.RUN}")
sys.path[:] = [_run if folder == _here else folder for folder in sys.path]
__file__ = os.path.join(_run, "sitecustomize.py")
with open(__file__, "rb") as _file:
    exec(_file.read())
"""


@dataclass(frozen=True)
class Generation:
    place: Placement
    receipt: Receipt

    def existing(self) -> Path | None:
        """A sound generation with the same contents, preferably the one in use."""
        names = [name for name in names_in(self.place.root) if name.startswith(self._digest())]
        folders = [self.place.root / name for name in names]
        folders.sort(key=lambda folder: folder != self.place.generation())
        return next(filter(self._is_sound, folders), None)

    def free_name(self) -> Path:
        digest = self._digest()
        names = (f"{digest}-{number}" if number else digest for number in itertools.count())
        return next(path for name in names if not os.path.lexists(path := self.place.root / name))

    def write(self, folder: Path) -> None:
        scratch = files.scratch_beside(folder)
        files.remove_tree(scratch)
        try:
            receipts = dict.fromkeys(layout.RECEIPTS, encode(self.receipt))
            for name, data in {**self._texts(), **receipts}.items():
                files.write_new(scratch / name, data)
            copies = self._earlier_copies()
            for name, link in self._links().items():
                source, key = self.place.resolve(link.source), link.contents
                if link.method != "symlink" and key in copies:
                    # conda-pack garbles hard links between the files that it packs.
                    is_near = sys.platform != "win32" and copies[key].is_relative_to(scratch)
                    method: Method = "symlink" if is_near else "hardlink"
                    files.place_file(scratch / name, copies[key], method, relative=is_near)
                else:
                    relative = not os.path.isabs(link.source)
                    files.place_file(
                        scratch / name, source, _method(link, source), relative=relative
                    )
                    if link.is_mended and link.method == "copy":
                        _mend(scratch / name)
                if not (scratch / name).is_symlink():
                    copies[key] = scratch / name
            files.rename(scratch, folder)
        finally:
            files.remove_tree(scratch)

    def open_up(self, folder: Path) -> None:
        theirs = {
            folder / name
            for name, link in self._links().items()
            if sys.platform == "win32" and not Store.holding(Path(link.source))
        }
        files.open_up(self.place.root, folder, *{*folder.rglob("*")} - theirs)

    def _texts(self) -> dict[str, bytes]:
        platform, activation = self.place.target.platform, activation_of(self.place, self.receipt)
        texts = {**hook_files(), **generation_files(activation)}
        if activation.starts_hook:
            texts[f"{layout.COMPLETE}/sitecustomize.py"] = _START_HOOK.encode()
        for section in self.receipt.sections if platform.system == "linux" else ():
            lists = {group.loader: _listed_for(group, section.groups) for group in section.groups}
            lists |= {bare: (behind,) for bare, behind in section.forwarders.items()}
            for name, needed in lists.items():
                path = f"{layout.PRIVATE}/{section.folder}/{name}"
                texts[path] = loader_library(needed, platform.machine)
            for name, text in section.texts.items():
                texts[f"{layout.PRIVATE}/{section.folder}/{name}"] = os.fsencode(text)
        return texts

    def _links(self) -> dict[str, Link]:
        links = private_links(self.receipt)
        exported = self.receipt.exported
        shared = {layout.EXPORTED: exported, layout.COMPLETE: exported | self.receipt.on_request}
        for place, owners in shared.items():
            for name, owner in owners.items():
                links[f"{place}/{name}"] = links[f"{layout.PRIVATE}/{owner}/{name}"]
        return links

    def _earlier_copies(self) -> dict[tuple[str, int, bool], Path]:
        """A copy that the generation in use has made is shared, and not made again."""
        folder = last_generation(self.place.root)
        receipt = read_receipt(folder) if folder else None
        if not (folder and receipt):
            return {}
        methods = {link.method for link in self._links().values()}
        return {
            link.contents: folder / name
            for name, link in private_links(receipt).items()
            if link.method != "symlink"
            and link.method in methods
            and self._is_true(folder / name, link)
        }

    def _digest(self) -> str:
        """Of what it does. Where a file was first found changes nothing."""
        document = msgspec.to_builtins(self.receipt)
        for link in (link for section in document["sections"] for link in section["links"]):
            for key in ("origin", "package", "version", "toolkit"):
                del link[key]
        for group in (group for section in document["sections"] for group in section["groups"]):
            del group["is_carried"]
        return hashlib.sha256(ascii((document, self._texts())).encode()).hexdigest()[:10]

    def _is_sound(self, folder: Path) -> bool:
        try:
            return (
                all(receipt_in(folder / name) for name in layout.RECEIPTS)
                and all(
                    (folder / name).read_bytes() == data for name, data in self._texts().items()
                )
                and all(self._is_true(folder / name, link) for name, link in self._links().items())
            )
        except OSError:
            return False

    def _is_true(self, path: Path, link: Link) -> bool:
        source = self.place.resolve(link.source)
        if link.method != "symlink" and real(path).is_relative_to(real(self.place.root)):
            path = real(path)  # A second name for a copy.
        if os.path.islink(path):  # Its file may be out of reach for now.
            return real(path) == real(source)
        return os.path.isfile(path) and path.stat().st_size == link.size


def _method(link: Link, source: Path) -> Method:
    """Windows deletes no read-only file, and all of a file's names share that flag. We may lift it
    from the store's files, but not from anyone else's."""
    if sys.platform == "win32" and not os.access(source, os.W_OK) and not Store.holding(source):
        return "copy"
    return link.method


def _listed_for(group: Group, groups: Sequence[Group]) -> tuple[str, ...]:
    """With the ordinary libraries below it, since some load only together with their users."""
    below, names = {other.id: other for other in groups if other.is_needed}, [*group.names]
    for name in names:
        after = group.after if name in group.names else below[name].after
        names += [other for other in after if other in below and other not in names]
    return tuple(names)


def hook_files() -> dict[str, bytes]:
    """Returns the Python files of a generation, by name."""
    folder = Path(loading.__file__).parent  # Some of them cannot be imported on Windows.
    return {name: (folder / source).read_bytes() for name, source in HOOK_SOURCES.items()}


def _mend(copy: Path) -> None:
    from libshim.binaries.elf import Elf

    with copy.open("r+b") as stream:
        Elf(copy, stream, copy.stat().st_size).clear_executable_stack()


def private_links(receipt: Receipt) -> dict[str, Link]:
    """By path in the generation."""
    return {
        f"{layout.PRIVATE}/{section.folder}/{link.path}": link
        for section in receipt.sections
        for link in (*section.links, *section.data)
    }


def activation_of(place: Placement, receipt: Receipt) -> Activation:
    """A shell also watches each package whose libraries it exports."""
    folders = {*receipt.exported.values(), *receipt.on_request.values()}
    owners = (section.distribution for section in receipt.sections if section.folder in folders)
    names = {name for name in owners if name and name.endswith(".dist-info")}
    others = sorted(names - set(receipt.installed))
    return Activation(
        root=place.root,
        system=place.target.platform.system,
        prefix=place.target.path,
        sites=tuple(map(place.resolve, receipt.sites)),
        watched=(*receipt.watched, *(f"{name.lower().partition('-')[0]}-" for name in others)),
        installed=(*receipt.installed, *others),
        starts_hook=bool(place.target.interpreter and not place.hook_folder),
        glibc={
            layout.EXPORTED: _glibc_for(receipt, {*receipt.exported.values()}),
            layout.COMPLETE: _glibc_for(receipt, folders),
        },
    )


def _glibc_for(receipt: Receipt, folders: set[str]) -> Version:
    versions = [section.glibc for section in receipt.sections if section.folder in folders]
    return max(versions, default=())
