"""Receipts of earlier formats. Their generations keep their own hook, and are never rewritten."""

from typing import Any

# Format 1 has no checksums, but every one of its generations holds the same `hook.py`.
_FORMAT_1_HOOK_SHA256 = "d1c8853e7ca642654a46d836ef985b53fd74da63193d0da9a6ffb37f6a26c24f"


def migrate_receipt(receipt: dict[str, Any]) -> dict[str, Any]:
    """Return a receipt in the newest format's shape. Its `format` still says what wrote it."""
    if receipt["format"] < 2:
        receipt = _upgrade_format_1_receipt(receipt)
    if receipt["format"] < 3:
        for section in receipt["sections"]:
            _upgrade_format_2_section(section)
    return receipt


def _upgrade_format_2_section(section: dict[str, Any]) -> None:
    """Bring a section of format 2 to format 3, in place."""
    _mark_dependencies(section["groups"])
    _scope_variables(section)


def _mark_dependencies(groups: list[dict[str, Any]]) -> None:
    """Set `is_dependency` on each group, by whether any group is loaded after it."""
    dependencies = set()
    for group in groups:
        dependencies.update(group["after"])
    for group in groups:
        group["is_dependency"] = group["id"] in dependencies


def _scope_variables(section: dict[str, Any]) -> None:
    """Tie each variable to the library whose data it names.

    An `LD_LIBRARY_PATH` that leads to the links is replaced by `is_parent`.
    """
    library_by_path = {link["path"]: link["group"] for link in section.get("data", ())}
    library_by_variable = {}
    for variable in section["variables"]:
        for path in library_by_path.keys() & variable.get("links", ()):
            library_by_variable[variable["name"]] = library_by_path[path]
    variables = []
    for variable in section["variables"]:
        if variable["name"] == "LD_LIBRARY_PATH" and variable.get("links"):
            section["is_parent"] = True
        else:
            library = library_by_variable.get(variable["name"], "")
            variables.append({**variable, "library": library})
    section["variables"] = variables


def _upgrade_format_1_receipt(receipt: dict[str, Any]) -> dict[str, Any]:
    """Return a receipt of format 1 as format 2, with what its hook knew by itself as data."""
    for section in receipt["sections"]:
        section["variables"] = _format_1_variables(section)
        for link in section["links"]:
            link["toolkit"] = link.pop("cuda", [])
    return {
        **receipt,
        "driver": ["libcuda.so", "libnvidia-"],
        "wheels": ["nvidia_"],
        "sums": [_FORMAT_1_HOOK_SHA256],
    }


def _format_1_variables(section: dict[str, Any]) -> list[dict[str, Any]]:
    """Return a format 1 section's variables as records, with those its hook sets for tools."""
    variables = [{"name": name, "value": value} for name, value in section["variables"].items()]
    tools = [link["path"] for link in section["links"] if "/" in link["path"]]
    if tools:
        flag = "--xla_gpu_cuda_data_dir"
        variables.append({"name": "XLA_FLAGS", "value": ".", "links": tools, "flag": flag})
    programs = [path for path in tools if path.startswith("bin/")]
    if programs:
        variables.append({"name": "PATH", "value": "bin", "links": programs, "prepend": True})
    return variables
