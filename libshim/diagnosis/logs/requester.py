"""Who asked for a library, and the command that gets it for them."""

import re

from libshim.diagnosis.logs.scan import PhraseMatch
from libshim.model.formatting import quote_for_shell

# Not the frames in which PyTorch, TensorFlow and NumPy load another package's library.
_SITE_PACKAGES_PATH = re.compile(
    rb"(?:site|dist)-packages[/\\]+([A-Za-z]\w*)\b"
    rb"(?!\S*\b(?:_ops|load_library|ctypeslib)\.py)"
)
_SOURCE_CHECKOUT_PATH = re.compile(
    rb"([A-Za-z]\w*)[/\\](?:__init__\.py|\w+\.(?:cpython-|abi3|cp3))"
)
_IMPORT_STATEMENT = re.compile(rb"(?m)^(?:import|from) ([A-Za-z]\w*)")
_REQUIRED_BY = re.compile(rb"\s*\((?:required|needed) by\s([^)]*)")
_PROGRAM_LOAD_ERROR = re.compile(
    rb"(?m)(?:^|[ *`'\"])(?!error)([\w./][\w./+@-]*)"
    rb": (?:error while loading shared libraries|symbol lookup error):"
)
_PLAIN_PATH = re.compile(r"[\w./][\w./+-]*")
_WHILE_IMPORTING = re.compile(rb"\swhile\simporting\s(\w+)")
_PYTHON_EXECUTABLE = re.compile(r"(.*/)?python[\d.]*")
# These load libraries for others, or are only a folder of libraries.
_INTERMEDIARY_PACKAGES = re.compile(
    r"cffi|nvidia|pkg_resources|setuptools|pip|pytest|pluggy|IPython|ipykernel|PyInstaller|wrapt"
    r"|shiboken\w*|pydev\w*|debugpy|lazy_loader|importlib\w*|ctypes|dynload"
)


def identify_requester(sighting: PhraseMatch) -> dict[str, str]:
    """The slots `program` or `package`, where the log tells, and `by`, which is always there."""
    required_by = _REQUIRED_BY.match(sighting.text_after)
    text = sighting.text_before + sighting.matched_text + (required_by[0] if required_by else b"")
    this_line = text[sighting.text_before.rfind(b"\n") + 1 :]
    if program := _PROGRAM_LOAD_ERROR.search(this_line):
        path = program[1].decode()
        # To libshim, a Python stands for its environment.
        return {"by": f"`{path}`"} | (
            {} if _PYTHON_EXECUTABLE.fullmatch(path) else {"program": path}
        )
    # The innermost frame of the traceback, or the folder of the file that failed.
    found = (
        _SITE_PACKAGES_PATH.findall(text)
        or _SOURCE_CHECKOUT_PATH.findall(text)
        or _IMPORT_STATEMENT.findall(text)
    )
    names = [name.decode() for name in found]
    if packages := [name for name in names if not _INTERMEDIARY_PACKAGES.fullmatch(name)]:
        return {"package": packages[-1], "by": f"`{packages[-1]}`"}
    if named := required_by or _WHILE_IMPORTING.match(sighting.text_after):
        path = named[1].replace(b"\n", b"").decode("utf-8", "replace")
        if _PLAIN_PATH.fullmatch(path):
            is_program = named is required_by and ".so" not in path
            return {"by": f"`{path.rpartition('/')[2]}`"} | (
                {"program": path} if is_program else {}
            )
    return {"by": "the failing package" if b"Error:" in this_line else "the program"}


def format_fix_command(files: list[str], slots: dict[str, str]) -> str:
    """In backticks, and ready to be typed."""
    if program := slots.get("program"):
        path = quote_for_shell(program) if "/" in program else f'"$(command -v {program})"'
        return f"`libshim fix {path}`"
    owner = f"{slots['package']}:" if "package" in slots else ""
    command = " ".join(["libshim fix", *(f"--need {owner}{file}" for file in files)])
    return f"`{command}`"
