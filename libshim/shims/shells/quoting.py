"""Any text as one literal word of each language. For sh there is `shlex.quote`."""

import re


def quote_fish(text: str) -> str:
    return "'" + re.sub(r"['\\]", r"\\\g<0>", text) + "'"


def quote_csh(text: str) -> str:
    """A line break becomes a space: csh cannot carry one through `eval`."""
    return "'" + re.sub(r"['\\!]", r"'\\\g<0>'", text.replace("\n", " ")) + "'"


def quote_tcl(text: str) -> str:
    return '"' + re.sub(r'["\\$\[\]{}]', r"\\\g<0>", text) + '"'


def quote_lua(text: str) -> str:
    """A long string, whose brackets are made longer than any run of `=` inside it."""
    level = "=" * (max(map(len, re.findall("=+", text)), default=0) + 1)
    return f"[{level}[\n{text}]{level}]"


def quote_powershell(text: str) -> str:
    """An ASCII expression: Windows PowerShell reads scripts and pipes in the local code page."""
    units = text.encode("utf-16-be", "surrogatepass")
    codes = [int.from_bytes(units[at : at + 2], "big") for at in range(0, len(units), 2)]
    parts = (chr(code) if 32 <= code < 127 else f"$([char]{code:#x})" for code in codes)
    return '"' + "".join(f"`{part}" if part in ("`", "$", '"') else part for part in parts) + '"'


def quote_cmd(text: str) -> str:
    """For use between double quotes in a batch file, with delayed expansion off."""
    return text.replace("%", "%%")
