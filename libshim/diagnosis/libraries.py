"""Why a need is unmet, told from what the loader did and what the search found."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from libshim.diagnosis.hints import HintBuilder
from libshim.host.folders import is_same_file
from libshim.knowledge import Knowledge
from libshim.loader.need_result import NeedResult
from libshim.model.findings import Finding, FindingCode, Severity
from libshim.model.formatting import format_name_list
from libshim.model.need import Consumer
from libshim.model.plan import WRONG_VERSION_OBJECTION, Candidate, Objection
from libshim.providers.folder import collection_root
from libshim.resolve.assessment import is_unfixable
from libshim.store import Store

# Of the candidates that lost, the one that best explains why there is no winner.
_OBJECTION_PRIORITY: tuple[FindingCode, ...] = (
    "untrusted-file",
    "glibc-too-old",
    "libstdcxx-too-old",
    "missing-symbol",
    "missing-dependency",
    "cudnn-version-mismatch",
    "driver-too-old",
    "gpu-arch-mismatch",
    "broken-file",
    "wrong-bitness",
    "bad-shim",
    "shadowed-lib",
    "wrong-version",
)
_EXECUTABLE_STACK_HINT = (
    "it is opened by its path, so no copy can stand in: install a newer release, or run "
    "`patchelf --clear-execstack` on that file."
)
_OLD_GLIBC_HINT = "use a build made for this system, or a container with a newer one."


@dataclass(frozen=True)
class UnmetNeedCause:
    code: FindingCode
    note: str  # Follows "X cannot load `name`:".
    hint: str


def diagnose_unmet_needs(
    answers: Mapping[str, NeedResult], cures: HintBuilder
) -> dict[str, UnmetNeedCause]:
    """By name. A library that fails only because of what it links has no cause of its own."""
    found: dict[str, UnmetNeedCause] = {}
    by_fault: dict[tuple[str, Objection], UnmetNeedCause] = {}
    for name, answer in answers.items():
        if answer.objection or not answer.candidate:
            cause = _diagnose_unmet_need(name, answer, cures)
            if answer.objection and answer.family.kind == "toolkit":  # Told once for a family.
                cause = by_fault.setdefault((answer.family.id, answer.objection), cause)
            found[name] = cause
    return found


def library_findings(
    answers: Mapping[str, NeedResult],
    found: Mapping[str, UnmetNeedCause],
    features: Collection[str],
    cures: HintBuilder,
) -> Iterator[Finding]:
    """`features` are the optional families that the user asked for."""
    groups: dict[tuple[UnmetNeedCause, Severity], list[str]] = {}
    for name, cause in found.items():
        need, family = answers[name].need, answers[name].family
        if need.kind == "library" and (need.required or family.id in features):
            groups.setdefault((cause, "error" if need.required else "warning"), []).append(name)
    for (cause, severity), names in groups.items():
        message = f"{cures.consumer.title} cannot load {format_name_list(names)}: {cause.note}."
        yield Finding(cause.code, severity, message, cause.hint, tuple(names))

    optional = [name for name in found if not answers[name].need.required]
    if optional and cures.consumer.modules and not cures.consumer.stack:
        yield _missing_optional_finding(optional, cures)
    tools = [answers[name] for name in found if answers[name].need.kind != "library"]
    yield from _missing_tool_findings(cures.consumer, tools, found)
    if inherited := [name for name, answer in answers.items() if answer.depends_on_shell]:
        them = "it" if len(inherited) == 1 else "them"
        yield Finding(
            "env-not-inherited",
            "warning",
            f"Only this shell's variables lead to {format_name_list(inherited)}, so a new login, a notebook "
            f"or a batch job will not find {them}.",
            f"`{cures.fix_command}` makes {them} permanent for this environment.",
            tuple(inherited),
        )
    for answer in answers.values():
        if answer.status == "ok" and answer.candidate and answer.candidate.alias_of:
            yield _alias_finding(answer.candidate, cures.knowledge)


def _missing_optional_finding(names: Sequence[str], cures: HintBuilder) -> Finding:
    """Plugins, and names that its source may only be probing for."""
    files = format_name_list(Path(name).name for name in names)
    message = f"{cures.consumer.title} may do without {files}, which it cannot load."
    hint = f"to get an optional library, run `{cures.fix_command} --need NAME`."
    return Finding("missing-library", "warning", message, hint, tuple(names))


def _alias_finding(candidate: Candidate, knowledge: Knowledge) -> Finding:
    alias = knowledge.allowed_alias(candidate.name, candidate.alias_of or "")
    return Finding(
        "alias-used",
        "info" if alias and alias.same_version else "warning",
        f"`{candidate.name}` is an alias of `{candidate.alias_of}`: "
        f"{alias.reason if alias else 'you asked for it with `--alias`'}.",
        "run `libshim verify` on the GPU to see whether it computes correctly.",
        (candidate.name,),
    )


def _diagnose_unmet_need(name: str, answer: NeedResult, cures: HintBuilder) -> UnmetNeedCause:
    part, file, objection = cures.consumer_plan, answer.candidate, answer.objection
    considered = part.considered_candidates.get(name, ()) if part else ()
    considered = tuple(c for c in considered if c.is_untrusted or not c.is_packed)
    # Where the library that asks is itself replaced, its replacement is the cure.
    choices = part.choices if part else {}
    names = (*answer.need.names, answer.wanted_by or "")
    choice = next((choices[other] for other in names if other in choices), None)
    lost = _most_relevant_rejected_candidate(considered)
    hint = cures.build_hint(name, choice, lost)
    if is_unfixable(answer, cures.consumer):
        is_glibc = answer.family.kind == "system"
        hint = _OLD_GLIBC_HINT if is_glibc else f"install {cures.consumer.title} again."

    if objection and objection.code == "executable-stack" and Path(name).name != name:
        hint = _EXECUTABLE_STACK_HINT
    if file and objection:
        code, note = objection.code, f"`{file.path}` {objection.text}"
        if code == "wrong-version" and choice and not choice.is_packed and choice.file != file.file:
            code = "shadowed-lib"
        if file.alias_of and code == "shadowed-lib":
            code = "bad-shim"
    elif skipped := _explain_skipped_file(answer):
        code, note = skipped
    else:
        code, note = _explain_search_result(
            choice.name if choice and choice.name in answer.need.names else name,
            choice,
            lost,
            considered,
            cures,
        )
        if answer.wanted_by:
            code, note = "missing-dependency", f"needed by `{answer.wanted_by}`, and {note}"
    if code == "wrong-version":
        code = cures.knowledge.toolkit_of(answer.family).mismatch
    return UnmetNeedCause(code, note, hint)


def _explain_skipped_file(answer: NeedResult) -> tuple[FindingCode, str] | None:
    """A file that the loader skipped without a word."""
    for attempt in answer.attempts:
        if attempt.foreign_platform or (
            attempt.problem and attempt.problem.defect in ("dangling", "loop")
        ):
            note = f"`{attempt.place.path}` {attempt.outcome}"
            return "wrong-bitness" if attempt.foreign_platform else "broken-file", note
    return None


def _explain_search_result(
    name: str,
    choice: Candidate | None,
    lost: Candidate | None,
    considered: Sequence[Candidate],
    cures: HintBuilder,
) -> tuple[FindingCode, str]:
    if choice and not choice.is_packed and choice.name == name:
        alias = cures.knowledge.allowed_alias(name, choice.alias_of or "")
        if choice.alias_of and not (alias and alias.same_version):
            return "wrong-version", f"`{choice.path}` is another version, but may stand in"
        if Store.root_containing(choice.file):
            return "lib-not-on-path", "found in libshim's store"
        is_namesake = choice.path.name.lower() == name.lower() or name.endswith(".so")
        if not (is_namesake or is_same_file(choice.path.with_name(name), choice.file)):
            return "name-mismatch", f"found under another name, as `{choice.path}`"
        return (
            "lib-not-on-path",
            f"found in `{collection_root(choice.path)}`, which is not searched",
        )
    if choice and choice.form == "archive":
        return "lib-not-on-path", f"found in the archive `{choice.path}`"
    if lost and lost.objection and lost.objection != WRONG_VERSION_OBJECTION:
        return lost.objection.code, f"`{lost.path}` {lost.objection.text}"
    if other := next((c for c in considered if c.alias_of), lost):
        return "wrong-version", f"only another version is here, in `{other.path.parent}`"
    if cures.search_timed_out:
        return "missing-library", "not found before the search ran out of time"
    return "missing-library", "not found on this machine"


def _most_relevant_rejected_candidate(considered: Sequence[Candidate]) -> Candidate | None:
    for code in _OBJECTION_PRIORITY:
        for candidate in considered:
            if candidate.objection and candidate.objection.code == code:
                return candidate
    return None


def _missing_tool_findings(
    consumer: Consumer, missing: Sequence[NeedResult], found: Mapping[str, UnmetNeedCause]
) -> Iterator[Finding]:
    if not (missing and (stack := consumer.tools) and (tools := stack.tools)):
        return
    names = tuple(answer.need.name for answer in missing)
    wrong = next((f" ({found[a.need.name].note})" for a in missing if a.candidate), "")
    hint = found[names[-1]].hint
    if any(attempt.place.via == tools.variable for attempt in missing[0].attempts):
        undo = f"take `{tools.flag}` out of" if tools.flag else "unset"
        hint = f"{undo} `{tools.variable}`, then run `libshim fix`."
    cost = missing[-1].family.without
    message = f"{stack.title} finds no fitting {format_name_list(names)}{wrong}, so it {cost}."
    code = missing[0].family.missing or tools.missing
    yield Finding(code, "error" if tools.required else "warning", message, hint, names)
