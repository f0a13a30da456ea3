"""A finding is a code, a severity, one sentence of cause and one of cure."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, get_args

Severity = Literal["error", "warning", "info"]

# Root causes come before their symptoms, and findings are shown in this order.
FindingCode = Literal[
    "unsupported-platform",
    "unsupported-cpu",
    "python-changed",
    "incomplete-python",
    "cpu-only-build",
    "wrong-bitness",
    "glibc-too-old",
    "executable-stack",
    "load-blocked",
    "stub-libcuda",
    "driver-mismatch",
    "driver-too-old",
    "gpu-arch-mismatch",
    "driver-fault",
    "consent-needed",
    "download-failed",
    "stale-shim",
    "stale-lock",
    "private-file",
    "broken-file",
    "bad-shim",
    "shadowed-lib",
    "cudnn-version-mismatch",
    "libstdcxx-too-old",
    "load-order",
    "framework-conflict",
    "missing-symbol",
    "missing-dependency",
    "name-mismatch",
    "lib-not-on-path",
    "untrusted-file",
    "wrong-cuda-version",
    "wrong-version",
    "missing-library",
    "missing-program",
    "missing-data",
    "headers-missing",
    "env-not-inherited",
    "driver-not-visible",
    "verify-failed",
    "command-failed",
    "interrupted",
    "repeated-output",
    "xla-tools-missing",
    "ld-path-pollution",
    "alias-used",
    "not-checked",
    "harmless",
]


@dataclass(frozen=True)
class Finding:
    """One thing to tell the user: `message` gives the cause, and `hint` what to do about it."""

    code: FindingCode
    severity: Severity
    message: str
    hint: str
    names: tuple[str, ...] = ()
    evidence: str | None = None  # The line of a log that shows it.


def sort_findings(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Return findings without repeats, the gravest first, and root causes before symptoms."""
    severities = get_args(Severity)
    codes = get_args(FindingCode)

    def sort_key(finding: Finding) -> tuple[int, int]:
        return severities.index(finding.severity), codes.index(finding.code)

    return tuple(sorted(dict.fromkeys(findings), key=sort_key))
