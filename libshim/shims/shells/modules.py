"""Module files, for Environment Modules and Lmod.

Unloading runs the file again, maybe after another fix, so the folder that loading chose is kept
in a variable.
"""

import hashlib
import shlex

from libshim.shims.shells import posix, quoting
from libshim.shims.shells.activation import NOTICE, Activation, encode_script

_WHATIS_TEXT = "Libraries chosen by libshim"


def render_tcl(activation: Activation) -> str:
    """Return a module file in Tcl, which both Environment Modules and Lmod read."""
    state_variable = _state_variable_name(activation)
    program = quoting.quote_tcl(_print_folder_program(activation))
    return f"""\
#%Module1.0
# {NOTICE}
module-whatis "{_WHATIS_TEXT}"
set folder ""
if {{![module-info mode remove]}} {{
    set folder [exec /bin/sh -c {program} 2>/dev/null]
}} elseif {{[info exists env({state_variable})]}} {{
    set folder $env({state_variable})
}}
# Lmod turns this file into Lua, and garbles these characters on the way.
if {{[info exists env(LMOD_CMD)] && [regexp {{[^ -~]|["\\\\]}} $folder]}} {{
    error "For this path Lmod needs the file that libshim activate --shell lua prints."
}}
if {{$folder ne ""}} {{
    setenv {state_variable} $folder
    prepend-path {activation.variable} $folder
}}
"""


def render_lua(activation: Activation) -> str:
    """Return a module file in Lua, for Lmod."""
    state_variable = _state_variable_name(activation)
    command = f"/bin/sh -c {shlex.quote(_print_folder_program(activation))} 2>/dev/null"
    return f"""\
-- {NOTICE}
whatis("{_WHATIS_TEXT}")
local folder = os.getenv("{state_variable}")
if mode() ~= "unload" then
    folder = capture({quoting.quote_lua(command)})
end
if folder and folder ~= "" then
    setenv("{state_variable}", folder)
    prepend_path("{activation.variable}", folder)
end
"""


def _print_folder_program(activation: Activation) -> str:
    """Return a sh program that prints the folder to add, or nothing if there is none."""
    finder = posix.find_folder_program(activation, in_conda=False)
    return f'{finder}if find_folder; then printf %s "$folder"; fi'


def _state_variable_name(activation: Activation) -> str:
    """Return the name of the variable that keeps the folder that loading chose."""
    digest = hashlib.sha256(encode_script(str(activation.root))).hexdigest()
    purpose = "PYTHON" if activation.is_for_python else "MODULE"
    return f"LIBSHIM_{purpose}_{digest[:8].upper()}"
