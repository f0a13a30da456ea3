"""Reads the errors that apt's programs print."""

import re
import subprocess

from libshim.net.distributions.manager import PackageManagerFailed

_SOURCE_ERROR = re.compile(r"(?m)^Err:\d+ (.*\n.*)")
_REFUSAL = re.compile(r": (40[13]\b[\w ]*)")
_OTHER_ERROR = re.compile(r"(?m)^E: (?!Failed to fetch|Some index|Download Failed)(.*)")


def parse_errors(process: subprocess.CompletedProcess[str]) -> list[str]:
    """Return the errors that apt printed, each as one line.

    A source that cannot be reached is only an `Err` among the progress, with status 0.
    """
    errors = []
    for two_lines in dict.fromkeys(_SOURCE_ERROR.findall(process.stdout or "")):
        errors.append(re.sub(r"\s*\n\s*", ": ", two_lines))
    errors += _OTHER_ERROR.findall(process.stderr)
    return [_redact_list_names(" ".join(error.split())) for error in errors]


def parse_refusal(process: subprocess.CompletedProcess[str]) -> str | None:
    """Return the status, such as `401 Unauthorized`, with which apt was refused a file."""
    match = _REFUSAL.search("\n".join(parse_errors(process)))
    return match[1].strip() if match else None


def _redact_list_names(text: str) -> str:
    """Remove the names of apt's list files, which spell out the whole path of their source."""
    return re.sub(r"(/lists/(?:partial/)?)[^\s/]*_\S+", r"\1...", text)


def error_from_process(process: subprocess.CompletedProcess[str]) -> PackageManagerFailed:
    """Return the failure of a run: its first error, or else its stderr, or else its status."""
    if errors := parse_errors(process):
        return PackageManagerFailed(errors[0])
    if stderr := _redact_list_names(process.stderr.strip()):
        return PackageManagerFailed(stderr)
    return PackageManagerFailed(f"`{process.args[0]}` ended with status {process.returncode}")
