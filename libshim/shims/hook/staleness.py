"""Finds what has changed since a fix, and how much of the fix is still safe."""

import os
import struct

from libshim.shims.hook.generation_files import is_same_file, private_folder, resolve_recorded_path
from libshim.shims.hook.system_libraries import needs_newer_glibc, system_has_libraries

MYPY = False
if MYPY:
    from libshim.shims.hook.generation_files import PreloadFiles, Record


def check_section(
    generation: str, receipt: "Record", section: "Record"
) -> "tuple[str | None, list[Record] | None, PreloadFiles]":
    """Return what has changed since the fix, the groups that are still safe, and files to preload.

    The groups are None if nothing is safe. The files are for packages that need their own copies.
    """
    folder = private_folder(generation, section)
    installed = find_watched_packages(generation, receipt)
    problem = describe_replaced_consumer(generation, section)
    if problem:
        evidence = [resolve_recorded_path(generation, file) for file in section["evidence"]]
        if not evidence:  # Nothing tells what the new build needs.
            return problem, None, {}
        if fingerprint_files(evidence) != section["fingerprint"]:
            return f"{section['title']} was replaced by a build with other needs", None, {}
    for helper in section["helpers"]:
        if not os.path.exists(resolve_recorded_path(generation, helper["source"])):
            problem = f"`{helper['name']}` is gone"
    if section["forward_driver"]:
        problem = problem or describe_forward_driver_problem(generation, section)
    if section["defers_to_system"] and system_has_libraries(folder, section["lacked"]):
        return problem, None, {}
    if needs_newer_glibc(section):
        if system_has_libraries(folder, section["lacked"], any_version=True):
            return None, None, {}
        return f"the fix for {section['title']} was made on a newer system", None, {}

    preload_files = {}
    for package in section["guests"]:
        if package["distribution"] in installed:
            files = [resolve_recorded_path(generation, file) for file in package["files"]]
            preload_files[package["module"]] = files
    unsafe = set()
    if sorted(installed) != receipt["installed"]:
        problem = "this environment's GPU packages have changed"
        unsafe = _resolve_new_conflicts(folder, receipt, section, installed, preload_files)
    for link in (*section["links"], *section["data"]):
        damage = _describe_file_damage(os.path.join(folder, link["path"]), link["size"])
        if damage:
            problem = f"the file behind `{os.path.basename(link['path'])}` is {damage}"
            unsafe.add(link["group"])
    safe_groups = []
    for group in section["groups"]:  # Each comes after those that it needs.
        if group["id"] in unsafe or unsafe.intersection(group["after"]):
            unsafe.add(group["id"])
        else:
            safe_groups.append(group)
    return problem, safe_groups, preload_files


def find_watched_packages(generation: str, receipt: "Record") -> "dict[str, str]":
    """Return the site of each installed package that a receipt watches, by its `.dist-info`."""
    prefixes = tuple(receipt["watched"])
    found = {}
    for recorded in receipt["sites"]:
        site = resolve_recorded_path(generation, recorded)
        if os.path.isdir(site):
            for name in os.listdir(site):
                if name.endswith(".dist-info") and name.lower().startswith(prefixes):
                    found[name] = site
    return found


def describe_replaced_consumer(generation: str, section: "Record") -> "str | None":
    """Return the problem if the consumer is not the build that was fixed, or else None."""
    site = resolve_recorded_path(generation, section["site"])
    metadata = os.path.join(site, section["distribution"] or "")
    problem = f"{section['title']} has been replaced or removed"
    try:
        for file, size in section["binaries"].items():
            if os.path.getsize(resolve_recorded_path(generation, file)) != size:
                return problem
    except OSError:
        return problem
    return None if os.path.exists(metadata) else problem


def describe_forward_driver_problem(generation: str, section: "Record") -> "str | None":
    """Return why a section's driver library is not to be used on any node, or else None.

    Another build of the consumer may have no use for it.
    """
    folder = private_folder(generation, section)
    for link in section["forward_driver"]["links"]:
        damage = _describe_file_damage(os.path.join(folder, link["path"]), link["size"])
        if damage:
            return f"the file behind `{os.path.basename(link['path'])}` is {damage}"
    return describe_replaced_consumer(generation, section)


def fingerprint_files(files: "list[str]") -> str:
    """Return one checksum for the contents of those of these files that exist."""
    import hashlib

    digest = hashlib.sha256()
    for path in filter(os.path.isfile, files):
        with open(path, "rb") as file:
            digest.update(file.read())
    return digest.hexdigest()


def _resolve_new_conflicts(
    folder: str,
    receipt: "Record",
    section: "Record",
    installed: "dict[str, str]",
    preload_files: "PreloadFiles",
) -> "set[str]":
    """Return the groups that are unsafe beside the packages installed since the fix.

    Where a new package's copy can be loaded beside ours, add it to `preload_files` instead.
    """
    added = {name: site for name, site in installed.items() if name not in receipt["installed"]}
    harmless = (*receipt["wheels"], section["consumer"])
    rivals = [name for name in added if not name.startswith(harmless)]
    if not rivals:
        return set()
    conflicts = _find_conflicting_files(added, folder, section)
    modules = [receipt["linkers"].get(name.partition("-")[0] + "-") for name in rivals]
    unsafe = set()
    for group in section["groups"]:
        files = conflicts.get(group["id"], ())
        if len(files) == 1 and group["can_repeat"] and all(modules):
            for module in modules:
                preload_files.setdefault(module, []).extend(files)
        elif files:
            unsafe.add(group["id"])
    return unsafe


def _find_conflicting_files(
    packages: "dict[str, str]", folder: str, section: "Record"
) -> "dict[str, list[str]]":
    """Return, by group, the other files that these packages bring under its names."""
    groups = {link["path"]: link["group"] for link in section["links"]}
    conflicts = {}  # type: dict[str, list[str]]
    for dist_info, site in packages.items():
        record = os.path.join(site, dist_info, "RECORD")
        if not os.path.isfile(record):
            continue
        with open(record, encoding="utf-8", errors="replace") as lines:
            files = [os.path.join(site, line.partition(",")[0]) for line in lines]
        for file in files:
            name = os.path.basename(file)
            if name in groups and not is_same_file(file, os.path.join(folder, name)):
                conflicts.setdefault(groups[name], []).append(file)
    return conflicts


def _describe_file_damage(path: str, recorded_size: int) -> "str | None":
    """Return what is wrong with a linked file, or None.

    An upgrade in place is fine, but a library that was cut short kills whoever loads it.
    """
    try:
        size = os.stat(path).st_size
        if size >= recorded_size:
            return None
        with open(path, "rb") as file:
            header = file.read(64)
        table_offset, entry_size, count = struct.unpack("<40xQ10xHH2x", header)  # Of the sections.
        if header.startswith(b"\x7fELF") and 0 < table_offset + entry_size * count <= size:
            return None
    except PermissionError:
        return "closed to this account"
    except (OSError, struct.error):
        pass
    return "gone or damaged"
