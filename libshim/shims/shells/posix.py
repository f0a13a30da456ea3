"""Scripts for sh, fish and csh.

Each hands one program to a fresh `/bin/sh` and evaluates what that prints. So the logic exists
once, and the user's aliases, options and variables neither reach it nor are changed by it.
"""

import re
import shlex

from libshim.shims.shells import quoting
from libshim.shims.shells.activation import (
    NOTICE,
    Activation,
    action_name,
    encode_script,
    read_template,
    shared_folder_name,
)

ADDED_VARIABLE = "_LIBSHIM_ADDED"  # Lists the folders that the scripts have put on the path.

# Matches a line of sh after which no `;` may come.
_NEEDS_NO_SEMICOLON = re.compile(r"(\{|;;|(^|; )(do|then|else)|^case .* in)$")


def render_sh(activation: Activation, *, deactivate: bool, in_conda: bool) -> str:
    """Return the script for sh, bash and zsh."""
    program = _switch_program(activation, deactivate, in_conda, "export %s=%s;", "unset %s;")
    name = activation.variable
    return (
        f"# {NOTICE}\n"
        f'eval "$([ -z "${{{name}+set}}" ] || export {name}\n'
        f'/bin/sh -c {shlex.quote(program)} 2>/dev/null)"\n'
    )


def render_fish(activation: Activation, *, deactivate: bool, in_conda: bool) -> str:
    """Return the script for fish."""
    program = _switch_program(activation, deactivate, in_conda, "set -gx %s %s;", "set -eg %s;")
    return f"# {NOTICE}\nbegin\n/bin/sh -c {quoting.quote_fish(program)}\necho true\nend | source\n"


def render_csh(activation: Activation, *, deactivate: bool, in_conda: bool) -> str:
    """Return the script for csh and tcsh.

    `eval` joins the lines of what it is given, so they end in `;`. For the same reason only
    conda's script, which is read from a file, has a comment.
    """
    program = _switch_program(activation, deactivate, in_conda, "setenv %s %s;", "unsetenv %s;")
    comment = f"# {NOTICE}\n" if in_conda else ""
    # The program travels in a variable because csh would expand its `$` inside backticks.
    # The empty quotes keep an alias from replacing `printenv`.
    return (
        f"{comment}"
        f"setenv _LIBSHIM_PROGRAM {quoting.quote_csh(_join_into_one_line(program))};\n"
        "eval \"`''printenv _LIBSHIM_PROGRAM | /bin/sh`\";\n"
        "unsetenv _LIBSHIM_PROGRAM;\n"
    )


def find_folder_program(activation: Activation, *, in_conda: bool) -> str:
    """Return a sh program that defines `find_folder` for this shim."""
    prefix = "${CONDA_PREFIX:?}" if in_conda else _quote_as_ascii(activation.prefix.as_posix())
    if relative_root := activation.relative_to_prefix(activation.root):
        root = f"$prefix/{_quote_as_ascii(relative_root)}"
    else:
        root = _quote_as_ascii(activation.root.as_posix())
    settings = (
        "exec 2>/dev/null\n"
        f"prefix={prefix}\n"
        f"root={root}\n"
        f"wanted={shared_folder_name(in_conda=in_conda)}\n"
    )
    return settings + _read_template_without_comments("find.sh")


def _switch_program(
    activation: Activation, deactivate: bool, in_conda: bool, assign: str, remove: str
) -> str:
    """Return a sh program that prints the commands which change the search path.

    `assign` and `remove` are `printf` formats: how the user's shell sets and unsets a variable.
    """
    name = activation.variable
    record = "_LIBSHIM_ADDED_TO_PYTHON" if activation.is_for_python else ADDED_VARIABLE
    finder = find_folder_program(activation, in_conda=in_conda)
    settings = (
        f"action={action_name(deactivate=deactivate)}\n"
        f"variable={name} value=${{{name}-}} is_set=${{{name}+yes}}\n"
        f"record={record} added=${{{record}-}}\n"
        f'assign="{assign}" remove="{remove}"\n'
    )
    return finder + settings + _read_template_without_comments("switch.sh") + _cleanup(activation)


def _cleanup(activation: Activation) -> str:
    """Return the sh commands with which the deactivation scripts of a removed fix go too."""
    if activation.leftover_folders is None:
        return ""
    lines = ['command -p rm -f "$prefix"/etc/conda/deactivate.d/libshim.*\n']
    for folder in sorted(activation.leftover_folders, reverse=True):
        relative = _quote_as_ascii(str(activation.relative_to_prefix(folder)))
        lines.append(f'command -p rmdir "$prefix"/{relative}\n')
    return "".join(lines)


def _quote_as_ascii(text: str) -> str:
    """Quote a text for sh as printable ASCII on one line, which no shell or locale can alter."""
    if re.fullmatch("[ -~]*", text):
        return shlex.quote(text)
    escaped = re.sub(rb"[^\w/.]", _octal_escape, encode_script(text))
    return f"$(printf '{escaped.decode()}')"


def _octal_escape(match: re.Match[bytes]) -> bytes:
    return b"\\%03o" % ord(match.group())


def _read_template_without_comments(name: str) -> str:
    """Return a template without its comment lines and blank lines."""
    return re.sub(r"(?m)^\s*(#.*)?\n", "", read_template(name))


def _join_into_one_line(program: str) -> str:
    """Return a sh program as one line, with a `;` wherever a line break ended a command."""
    commands = []
    for line in program.splitlines():
        command = line.strip()
        if not _NEEDS_NO_SEMICOLON.search(command):
            command += ";"
        commands.append(command)
    return " ".join(commands)
