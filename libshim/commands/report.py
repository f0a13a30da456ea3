"""`report`: one page of Markdown for an administrator or a bug tracker."""

import platform
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import libshim
from libshim.host.privacy import Redactor, redact, rejoin_logins
from libshim.loader.need_result import NeedResult
from libshim.model.markdown import escape_prose, format_inline_code
from libshim.model.versions import format_version
from libshim.repair.engine import check_target
from libshim.repair.outcome import ConsumerDiagnosis, Outcome
from libshim.repair.request import Request
from libshim.repair.target_state import TargetState, read_target_state

_MOST = 12  # Items in a list. The page has to stay a page.
# No library that a user can fetch cures these.
_ADMINISTRATORS = {"driver-too-old", "driver-mismatch", "driver-fault", "driver-not-visible"}
_ADMINISTRATORS |= {"glibc-too-old", "load-blocked"}


def report(request: Request) -> tuple[str, bool]:
    """The page, and whether nothing is wrong."""
    target_state = read_target_state(request)
    outcome = check_target(target_state)
    page = _Page(target_state, outcome, Redactor.from_host(request.host))
    sections = {
        "Request": page.request(),
        "Machine": page.machine(),
        "Packages": page.packages(),
        "What is missing": page.missing(),
        "What was tried": page.tried(),
        "Findings": page.findings(),
    }
    lines = [f"# Shared libraries of {page.code(target_state.target.path)}"]
    for heading, items in sections.items():
        if listed := list(dict.fromkeys(items)):
            more = [f"and {len(listed) - _MOST} more"] if len(listed) > _MOST else []
            lines += ["", f"## {heading}", "", *(f"- {item}" for item in listed[:_MOST] + more)]
    lines += ["", f"Written by `libshim report`, release {libshim.__version__}."]
    return "\n".join(lines) + "\n", outcome.report.ok


@dataclass(frozen=True)
class _Page:
    """Whatever comes from the machine passes through `code` or `prose`."""

    target_state: TargetState
    outcome: Outcome
    redact: Redactor

    def code(self, text: object) -> str:
        return format_inline_code(self.redact(str(text)))

    def prose(self, text: str) -> str:
        return escape_prose(self.redact(text))

    def request(self) -> Iterator[str]:
        findings, lacking = self.outcome.report.findings, self._lacking()
        for finding in findings:
            if finding.code in _ADMINISTRATORS:
                yield f"Please look into this: {self.prose(finding.message)}"
        for diagnosis in self.outcome.diagnoses:
            if names := [answer.need.name for d, answer in lacking if d is diagnosis]:
                machine, title = self.target_state.target.platform.machine, diagnosis.consumer.title
                yield (
                    f"Please install {', '.join(map(self.code, names))} for {self.code(machine)}, "
                    f"or say which folder or module has it, so that {self.code(title)} can load."
                )
        if self.outcome.report.ok:
            yield "No library is needed: none that can be seen without running is missing."

    def machine(self) -> Iterator[str]:
        target_state, driver, target = (
            self.target_state,
            self.target_state.driver,
            self.target_state.target,
        )
        glibc = (
            f", glibc {format_version(target_state.limits.glibc)}"
            if target_state.limits.glibc
            else ""
        )
        yield f"{self.code(_system())} on {self.code(target_state.request.host.machine)}{glibc}"
        if driver.max_cuda_version:
            gpus = " and ".join(map(format_version, driver.capabilities)) or "unknown"
            yield (
                f"{self.prose(driver.title)}, for CUDA up to {format_version(driver.max_cuda_version)}; "
                f"compute capability {gpus}"
            )
        else:
            yield "No GPU driver is visible"
        if python := target.interpreter:
            yield f"Python {format_version(python.version)} ({target.kind}): {self.code(python.executable)}"
        if path := target_state.loader.path:
            yield f"This shell's library path: {self._some(path)}"

    def packages(self) -> Iterator[str]:
        toolkits = self.target_state.loader.knowledge.toolkits
        for consumer in (diagnosis.consumer for diagnosis in self.outcome.diagnoses):
            built = (
                f"{toolkits[n].title} {format_version(v)}" for n, v in consumer.built_with.items()
            )
            yield self.code(consumer.title) + "".join(f", for {self.prose(text)}" for text in built)
        if self.target_state.target.interpreter:
            yield f"Installed in all: {len(self.target_state.target.distributions)}"

    def missing(self) -> Iterator[str]:
        for diagnosis, answer in self._lacking():
            cause = diagnosis.causes.get(answer.need.name)
            why = f": {self.prose(cause.note)}" if cause else ""
            yield f"{self.code(answer.need.name)} is {answer.status}{why}"

    def tried(self) -> Iterator[str]:
        """Names that were looked for in the same folders are told once."""
        searches: dict[tuple[Path, ...], list[str]] = {}
        for _, answer in self._lacking():
            folders = tuple(dict.fromkeys(attempt.place.path.parent for attempt in answer.attempts))
            searches.setdefault(folders, []).append(answer.need.name)
        for folders, names in searches.items():
            if folders:
                yield f"The loader looked for {self._some(names)} in {self._some(folders)}"
        shim, options = self.target_state.shim, self.target_state.options
        if not shim:
            yield "`libshim fix` has changed nothing here"
        elif links := [link.path for _, link in shim.links()]:
            yield f"`libshim fix` has linked {self._some(links)}"
        if options.search:
            yield f"It was told to search {self._some(options.search)}"
        if mirrors := (
            *self.target_state.settings.conda_channels,
            *self.target_state.settings.python_indexes,
        ):
            yield f"Its mirrors are {self._some(map(redact, rejoin_logins(mirrors)))}"

    def findings(self) -> Iterator[str]:
        for finding in self.outcome.report.findings:
            message, hint = self.prose(finding.message), self.prose(finding.hint)
            yield f"{finding.severity}, {format_inline_code(finding.code)}: {message} Next: {hint}"

    def _lacking(self) -> list[tuple[ConsumerDiagnosis, NeedResult]]:
        return [
            (diagnosis, answer)
            for diagnosis in self.outcome.diagnoses
            for answer in diagnosis.answers.values()
            if answer.need.required and answer.status != "ok"
        ]

    def _some(self, items: Iterable[object]) -> str:
        texts = list(dict.fromkeys(map(self.code, items)))
        more = f" and {len(texts) - _MOST} more" if len(texts) > _MOST else ""
        return ", ".join(texts[:_MOST]) + more


def _system() -> str:
    try:
        return platform.freedesktop_os_release()["PRETTY_NAME"]
    except OSError:
        return f"{platform.system()} {platform.release()}"
