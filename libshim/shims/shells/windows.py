"""Scripts for cmd and PowerShell. They keep no state: an entry under ROOT is theirs.

Where `PATH` begins with the prefix, the entry goes second. On a switch to another environment,
conda works out the new `PATH` before it runs the deactivation scripts, and so undoes what they did;
but it does drop whatever lies between its own entries.
"""

import re
import textwrap
from pathlib import Path

from libshim.shims import layout
from libshim.shims.shells import quoting
from libshim.shims.shells.activation import NOTICE, Activation, read_template

PACKAGE_CHECK_FILE = "packages.bat"

_CHCP = r'"%SystemRoot%\System32\chcp.com"'


def render_powershell(activation: Activation, *, deactivate: bool, in_conda: bool) -> str:
    prefix = (
        '"$PSScriptRoot/../../.."' if in_conda else quoting.quote_powershell(str(activation.prefix))
    )
    root = quoting.quote_powershell(
        activation.relative_to_prefix(activation.root) or str(activation.root)
    )
    body = textwrap.indent(read_template("switch.ps1").replace("PATH", activation.variable), "    ")
    wanted = layout.EXPORTED_FOLDER if in_conda else layout.COMPLETE_FOLDER
    arguments = f"{prefix} {root} {wanted} {'$false' if deactivate else '$true'}"
    return f"# {NOTICE}\n& {{\n{body}}} {arguments}\n"


def render_cmd(activation: Activation, *, deactivate: bool, in_conda: bool) -> str:
    prefix = r"%~dp0..\..\.." if in_conda else _quote_path(str(activation.prefix))
    settings = [
        f'set "libshim_prefix={prefix}"',
        f'set "libshim_root={_batch_path(activation, activation.root)}"',
    ]
    body, opening = read_template("switch.bat"), ""
    if activation.is_for_python:  # It follows the other in one file, so it needs its own labels.
        labels = "|".join(re.findall(r"(?m)^:(\w+)", body))
        body = re.sub(rf"(?<=[: ])({labels})$", r"\1_for_python", body, flags=re.MULTILINE)
        body, opening = body.replace("PATH", activation.variable), ":for_python"
    elif activation.starts_hook:
        opening = "call :for_python"
    return _join_batch_lines(
        f"rem {NOTICE}",
        opening,
        "setlocal EnableExtensions DisableDelayedExpansion",
        f"set libshim_action={'deactivate' if deactivate else 'activate'}",
        f"set libshim_wanted={layout.EXPORTED_FOLDER if in_conda else layout.COMPLETE_FOLDER}",
        *_wrap_in_utf8_code_page(settings),
        *body.splitlines(),
    )


def render_package_check(activation: Activation) -> str:
    """The `packages` file as a batch file, which unsets `libshim_usable` if it is out of date."""
    sites = [f"libshim_site{number}" for number in range(len(activation.sites))]
    lines = _wrap_in_utf8_code_page(
        [
            f'set "{variable}={_batch_path(activation, site)}"'
            for variable, site in zip(sites, activation.sites, strict=True)
        ]
    )
    refuse = 'set "libshim_usable="'
    names = [quoting.quote_cmd(name) for name in sorted(set(activation.installed_packages))]
    for name in names:
        lines.append("".join(f'if not exist "%{site}%\\{name}" ' for site in sites) + refuse)
    patterns = " ".join(f"{start}*.dist-info" for start in activation.watched_prefixes)
    unexpected = "".join(f'if /i not "%%d"=="{name}" ' for name in names)
    for site in sites:
        lines += [
            f'if not exist "%{site}%" goto after_{site}',
            f'pushd "%{site}%"',
            f"for /d %%d in ({patterns}) do {unexpected}{refuse}",
            "popd",
            f":after_{site}",
        ]
    return _join_batch_lines(*lines)


def _batch_path(activation: Activation, path: Path) -> str:
    inside = activation.relative_to_prefix(path)
    return f"%libshim_prefix%\\{_quote_path(inside)}" if inside else _quote_path(str(path))


def _quote_path(path: str) -> str:
    return quoting.quote_cmd(path.replace("/", "\\"))


def _wrap_in_utf8_code_page(lines: list[str]) -> list[str]:
    """cmd decodes each line by the console's code page. Changing that may clear the screen, so it
    is done only where needed."""
    if all(map(str.isascii, lines)):
        return lines
    return [
        f"for /f \"tokens=2 delims=:.\" %%c in ('{_CHCP}') do set libshim_page=%%c",
        f"{_CHCP} 65001 >nul 2>nul",
        *lines,
        f"{_CHCP} %libshim_page% >nul 2>nul",
    ]


def _join_batch_lines(*lines: str) -> str:
    """`@` on each command, because `echo off` would outlast the script in the caller's shell."""
    return "".join(f"{_suppress_echo(line)}\r\n" for line in lines if line)


def _suppress_echo(line: str) -> str:
    if line.startswith(":"):
        return line
    return "@" + (line.replace(") do ", ") do @") if line.startswith("for ") else line)
