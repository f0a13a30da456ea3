"""Scripts for cmd and PowerShell. They keep no state: an entry under ROOT is theirs.

Where `PATH` begins with the prefix, the entry goes second. On a switch to another environment,
conda works out the new `PATH` before it runs the deactivation scripts, and so undoes what they did;
but it does drop whatever lies between its own entries.
"""

import re
import textwrap
from pathlib import Path

from libshim.shims.shells import quoting
from libshim.shims.shells.activation import (
    NOTICE,
    Activation,
    action_name,
    read_template,
    shared_folder_name,
)

PACKAGE_CHECK_FILE = "packages.bat"

_CHCP = r'"%SystemRoot%\System32\chcp.com"'


def render_powershell(activation: Activation, *, deactivate: bool, in_conda: bool) -> str:
    """Return the script for PowerShell."""
    if in_conda:
        prefix = '"$PSScriptRoot/../../.."'
    else:
        prefix = quoting.quote_powershell(str(activation.prefix))
    root = activation.relative_to_prefix(activation.root) or str(activation.root)
    wanted = shared_folder_name(in_conda=in_conda)
    is_activating = "$false" if deactivate else "$true"
    arguments = f"{prefix} {quoting.quote_powershell(root)} {wanted} {is_activating}"
    template = read_template("switch.ps1").replace("PATH", activation.variable)
    body = textwrap.indent(template, "    ")
    return f"# {NOTICE}\n& {{\n{body}}} {arguments}\n"


def render_cmd(activation: Activation, *, deactivate: bool, in_conda: bool) -> str:
    """Return the batch file for cmd."""
    prefix = r"%~dp0..\..\.." if in_conda else _quote_path(str(activation.prefix))
    settings = [
        f'set "libshim_prefix={prefix}"',
        f'set "libshim_root={_batch_path(activation, activation.root)}"',
    ]
    body = read_template("switch.bat")
    opening = ""
    if activation.is_for_python:
        # This script follows the one for libraries in the same file, so it needs its own labels.
        body = _rename_labels_for_python(body).replace("PATH", activation.variable)
        opening = ":for_python"
    elif activation.starts_hook:
        opening = "call :for_python"
    return _join_batch_lines(
        f"rem {NOTICE}",
        opening,
        "setlocal EnableExtensions DisableDelayedExpansion",
        f"set libshim_action={action_name(deactivate=deactivate)}",
        f"set libshim_wanted={shared_folder_name(in_conda=in_conda)}",
        *_wrap_in_utf8_code_page(settings),
        *body.splitlines(),
    )


def _rename_labels_for_python(script: str) -> str:
    """Add `_for_python` to each label of a batch file, and to each jump to one."""
    labels = "|".join(re.findall(r"(?m)^:(\w+)", script))
    return re.sub(rf"(?<=[: ])({labels})$", r"\1_for_python", script, flags=re.MULTILINE)


def render_package_check(activation: Activation) -> str:
    """Return the `packages` file as a batch file.

    The batch file unsets `libshim_usable` if an expected package is in none of the sites, or if a
    site has a watched package that is not expected.
    """
    site_variables = []
    settings = []
    for number, site in enumerate(activation.sites):
        variable = f"libshim_site{number}"
        site_variables.append(variable)
        settings.append(f'set "{variable}={_batch_path(activation, site)}"')
    lines = _wrap_in_utf8_code_page(settings)

    refuse = 'set "libshim_usable="'
    names = [quoting.quote_cmd(name) for name in sorted(set(activation.installed_packages))]
    for name in names:
        if_missing = "".join(f'if not exist "%{variable}%\\{name}" ' for variable in site_variables)
        lines.append(if_missing + refuse)

    patterns = " ".join(f"{prefix}*.dist-info" for prefix in activation.watched_prefixes)
    if_unexpected = "".join(f'if /i not "%%d"=="{name}" ' for name in names)
    for variable in site_variables:
        lines += [
            f'if not exist "%{variable}%" goto after_{variable}',
            f'pushd "%{variable}%"',
            f"for /d %%d in ({patterns}) do {if_unexpected}{refuse}",
            "popd",
            f":after_{variable}",
        ]
    return _join_batch_lines(*lines)


def _batch_path(activation: Activation, path: Path) -> str:
    """Return a path for a batch file, starting from `libshim_prefix` if it lies in the prefix."""
    if relative := activation.relative_to_prefix(path):
        return f"%libshim_prefix%\\{_quote_path(relative)}"
    return _quote_path(str(path))


def _quote_path(path: str) -> str:
    return quoting.quote_cmd(path.replace("/", "\\"))


def _wrap_in_utf8_code_page(lines: list[str]) -> list[str]:
    """Return these lines, with a switch to UTF-8 and back around them unless they are ASCII.

    cmd decodes each line by the console's code page. Changing that may clear the screen, so it is
    done only where needed.
    """
    if all(map(str.isascii, lines)):
        return lines
    return [
        f"for /f \"tokens=2 delims=:.\" %%c in ('{_CHCP}') do set libshim_page=%%c",
        f"{_CHCP} 65001 >nul 2>nul",
        *lines,
        f"{_CHCP} %libshim_page% >nul 2>nul",
    ]


def _join_batch_lines(*lines: str) -> str:
    """Join the lines that are not empty into a batch file that echoes none of them."""
    return "".join(f"{_suppress_echo(line)}\r\n" for line in lines if line)


def _suppress_echo(line: str) -> str:
    """Put `@` on a line's commands. `echo off` would outlast the script in the caller's shell."""
    if line.startswith(":"):  # A label.
        return line
    if line.startswith("for "):
        line = line.replace(") do ", ") do @")
    return f"@{line}"
