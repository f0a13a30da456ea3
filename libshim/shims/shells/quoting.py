"""Quotes any text as one literal word of each language. For sh there is `shlex.quote`."""

import re


def quote_fish(text: str) -> str:
    """Quote a text for fish."""
    return "'" + re.sub(r"['\\]", r"\\\g<0>", text) + "'"


def quote_csh(text: str) -> str:
    """Quote a text for csh. A line break becomes a space: csh cannot carry one through `eval`."""
    return "'" + re.sub(r"['\\!]", r"'\\\g<0>'", text.replace("\n", " ")) + "'"


def quote_tcl(text: str) -> str:
    """Quote a text for Tcl."""
    return '"' + re.sub(r'["\\$\[\]{}]', r"\\\g<0>", text) + '"'


def quote_lua(text: str) -> str:
    """Quote a text as a Lua long string, with brackets longer than any run of `=` inside it."""
    longest_run = max(map(len, re.findall("=+", text)), default=0)
    level = "=" * (longest_run + 1)
    return f"[{level}[\n{text}]{level}]"


def quote_powershell(text: str) -> str:
    """Quote a text as a PowerShell expression in ASCII.

    Windows PowerShell reads scripts and pipes in the local code page.
    """
    utf16 = text.encode("utf-16-be", "surrogatepass")
    escaped = ""
    for offset in range(0, len(utf16), 2):
        code_unit = int.from_bytes(utf16[offset : offset + 2], "big")
        escaped += _escape_for_powershell(code_unit)
    return f'"{escaped}"'


def _escape_for_powershell(code_unit: int) -> str:
    """Return one UTF-16 code unit as it is written between double quotes."""
    is_printable_ascii = 32 <= code_unit < 127
    if not is_printable_ascii:
        return f"$([char]{code_unit:#x})"
    character = chr(code_unit)
    if character in ("`", "$", '"'):
        return f"`{character}"
    return character


def quote_cmd(text: str) -> str:
    """Escape a text for use between double quotes in a batch file, with delayed expansion off."""
    return text.replace("%", "%%")
