"""Scripts for sh, fish and csh.

Each hands one program to a fresh `/bin/sh` and evaluates what that prints. So the logic exists
once, and the user's aliases, options and variables neither reach it nor are changed by it.
"""

import re
import shlex

from libshim.shims import layout
from libshim.shims.shells import quoting
from libshim.shims.shells.activation import NOTICE, Activation, read_template


def render_sh(activation: Activation, *, deactivate: bool, in_conda: bool) -> str:
    program = _switch_program(activation, deactivate, in_conda, "export %s=%s;", "unset %s;")
    name = activation.variable
    return (
        f"# {NOTICE}\n"
        f'eval "$([ -z "${{{name}+set}}" ] || export {name}\n'
        f'/bin/sh -c {shlex.quote(program)} 2>/dev/null)"\n'
    )


def render_fish(activation: Activation, *, deactivate: bool, in_conda: bool) -> str:
    program = _switch_program(activation, deactivate, in_conda, "set -gx %s %s;", "set -eg %s;")
    return f"# {NOTICE}\nbegin\n/bin/sh -c {quoting.quote_fish(program)}\necho true\nend | source\n"


def render_csh(activation: Activation, *, deactivate: bool, in_conda: bool) -> str:
    """`eval` joins the lines of what it is given, so they end in `;` and hold no comment."""
    program = _switch_program(activation, deactivate, in_conda, "setenv %s %s;", "unsetenv %s;")
    # The program travels in a variable because csh would expand its `$` inside backticks.
    # The empty quotes keep an alias from replacing `printenv`.
    return (
        (f"# {NOTICE}\n" if in_conda else "")
        + f"setenv _LIBSHIM_PROGRAM {quoting.quote_csh(_join_into_one_line(program))};\n"
        + "eval \"`''printenv _LIBSHIM_PROGRAM | /bin/sh`\";\n"
        + "unsetenv _LIBSHIM_PROGRAM;\n"
    )


def find_folder_program(activation: Activation, *, in_conda: bool) -> str:
    """A program that defines `find_folder` for this shim."""
    prefix = "${CONDA_PREFIX:?}" if in_conda else _quote_as_ascii(activation.prefix.as_posix())
    inside = activation.relative_to_prefix(activation.root)
    root = (
        f"$prefix/{_quote_as_ascii(inside)}"
        if inside
        else _quote_as_ascii(activation.root.as_posix())
    )
    wanted = layout.EXPORTED_FOLDER if in_conda else layout.COMPLETE_FOLDER
    return f"exec 2>/dev/null\nprefix={prefix}\nroot={root}\nwanted={wanted}\n{_read_template_without_comments('find.sh')}"


def _switch_program(
    activation: Activation, deactivate: bool, in_conda: bool, assign: str, remove: str
) -> str:
    name = activation.variable
    record = "_LIBSHIM_ADDED_TO_PYTHON" if activation.is_for_python else "_LIBSHIM_ADDED"
    return (
        find_folder_program(activation, in_conda=in_conda)
        + f"action={'deactivate' if deactivate else 'activate'}\n"
        + f"variable={name} value=${{{name}-}} is_set=${{{name}+yes}}\n"
        + f"record={record} added=${{{record}-}}\n"
        + f'assign="{assign}" remove="{remove}"\n'
        + _read_template_without_comments("switch.sh")
    )


def _quote_as_ascii(text: str) -> str:
    """Printable ASCII on one line, so that no shell or locale on the way can alter it."""
    if re.fullmatch("[ -~]*", text):
        return shlex.quote(text)
    octets = text.encode("utf-8", "surrogateescape")
    escaped = re.sub(rb"[^\w/.]", lambda octet: b"\\%03o" % octet[0][0], octets)
    return f"$(printf '{escaped.decode()}')"


def _read_template_without_comments(name: str) -> str:
    return re.sub(r"(?m)^\s*(#.*)?\n", "", read_template(name))


def _join_into_one_line(program: str) -> str:
    lines = (line.strip() for line in program.splitlines())
    opens = re.compile(r"(\{|;;|(^|; )(do|then|else)|^case .* in)$")
    return " ".join(line if opens.search(line) else f"{line};" for line in lines)
