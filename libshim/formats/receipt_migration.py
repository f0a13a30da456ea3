"""Receipts of earlier formats. Their generations keep their own hook, and are never rewritten."""

from typing import Any

# Format 1 has no checksums, but every one of its generations holds the same `hook.py`.
_FORMAT_1_HOOK_SHA256 = "d1c8853e7ca642654a46d836ef985b53fd74da63193d0da9a6ffb37f6a26c24f"


def migrate_receipt(receipt: dict[str, Any]) -> dict[str, Any]:
    """Returns a receipt in today's shape. Its `format` still says what wrote it."""
    if receipt["format"] < 2:
        receipt = _upgrade_format_1_receipt(receipt)
    if receipt["format"] < 3:
        for section in receipt["sections"]:
            _upgrade_format_2_section(section)
    return receipt


def _upgrade_format_2_section(section: dict[str, Any]) -> None:
    """Marks a section's dependencies, and gives its variables the scope that they now have."""
    dependencies = {name for group in section["groups"] for name in group["after"]}
    for group in section["groups"]:
        group["is_dependency"] = group["id"] in dependencies
    libraries = {link["path"]: link["group"] for link in section.get("data", ())}
    owners = {}
    for variable in section["variables"]:
        for path in libraries.keys() & variable.get("links", ()):
            owners[variable["name"]] = libraries[path]
    variables = []
    for variable in section["variables"]:
        if variable["name"] == "LD_LIBRARY_PATH" and variable.get("links"):
            section["is_parent"] = True
        else:
            variables.append({**variable, "library": owners.get(variable["name"], "")})
    section["variables"] = variables


def _upgrade_format_1_receipt(receipt: dict[str, Any]) -> dict[str, Any]:
    """What the hook of that format knew by itself becomes data."""
    for section in receipt["sections"]:
        variables = [{"name": name, "value": value} for name, value in section["variables"].items()]
        if tools := [link["path"] for link in section["links"] if "/" in link["path"]]:
            flag = "--xla_gpu_cuda_data_dir"
            variables.append({"name": "XLA_FLAGS", "value": ".", "links": tools, "flag": flag})
        if programs := [path for path in tools if path.startswith("bin/")]:
            variables.append({"name": "PATH", "value": "bin", "links": programs, "prepend": True})
        section["variables"] = variables
        for link in section["links"]:
            link["toolkit"] = link.pop("cuda", [])
    return {
        **receipt,
        "driver": ["libcuda.so", "libnvidia-"],
        "wheels": ["nvidia_"],
        "sums": [_FORMAT_1_HOOK_SHA256],
    }
