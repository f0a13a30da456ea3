"""From failed loads to findings: the reason chooses the cause, and the page may refine it."""

from dataclasses import dataclass, replace

from libshim.diagnosis.logs.advice import finding_from_advice, is_applicable, slots_match
from libshim.diagnosis.logs.evidence import collect_evidence, versions_tried
from libshim.diagnosis.logs.loads import LoggedLoad, normalize_library_name
from libshim.diagnosis.logs.mentions import short_library_name
from libshim.diagnosis.logs.requester import format_fix_command
from libshim.diagnosis.logs.scan import LogScan
from libshim.knowledge.logs import LoadCauseRule
from libshim.model.findings import Finding
from libshim.model.formatting import format_name_list
from libshim.model.versions import parse_version

_MAX_NEEDS_PER_COMMAND = 12  # In one command.


@dataclass
class _CauseGroup:
    """Libraries that share a cause, and so a finding."""

    cause: LoadCauseRule
    evidence_line: str
    loads: list[LoggedLoad]


def diagnose_failed_loads(
    loads: list[LoggedLoad], page: LogScan
) -> tuple[list[Finding], list[Finding]]:
    """The causes, with GPU libraries first, and the echoes, with the most telling first."""
    names = {normalize_library_name(load.name) for load in loads if not load.blamed_files}
    roots = [load for load in loads if not load.blamed_files & names]
    groups: dict[tuple[int, bool], _CauseGroup] = {}
    for load in sorted(roots, key=lambda load: not page.knowledge.is_gpu_library(load.name)):
        if chosen := _match_cause(load, loads, page):
            key = id(chosen[0]), page.knowledge.is_gpu_library(load.name)
            groups.setdefault(key, _CauseGroup(*chosen, [])).loads.append(load)
    direct = [group for group in groups.values() if not group.cause.echo]
    echoes = [group for group in groups.values() if group.cause.echo]
    echoes.sort(key=lambda group: page.knowledge.logs.cause.index(group.cause))
    return [_build_group_finding(each, page) for each in direct], [
        _build_group_finding(each, page) for each in echoes
    ]


def old_driver_findings(loads: list[LoggedLoad], page: LogScan) -> list[Finding]:
    """The fault that comes next: nvidia-smi shows a driver that cannot run these libraries."""
    names = [load.name for load in loads if load.reason_id == "absent"]
    rows, reports = (
        page.knowledge.generations_with_all_libraries(names),
        page.matches_for("nvidia-smi"),
    )
    if not rows or not reports:
        return []
    least = rows[0].driver["linux" if any(".so" in name for name in names) else "windows"]
    newest = max(reports, key=lambda report: parse_version(report.slots["have"]))
    if parse_version(newest.slots["have"]) >= parse_version(least):
        return []
    slots = {"have": newest.slots["have"], "want": least, "cuda": rows[0].version}
    return [finding_from_advice(page.knowledge.logs.remark["old-driver"], newest.line, (), slots)]


def _match_cause(
    load: LoggedLoad, loads: list[LoggedLoad], page: LogScan
) -> tuple[LoadCauseRule, str] | None:
    """The first that fits, and the line that bears it out."""
    logs = page.knowledge.logs
    # An attempt counts only on this library's own line, and a fact from anywhere.
    established = (page.sign_ids - {attempt.id for attempt in logs.attempt}) | load.sign_ids
    proofs = collect_evidence(load, loads, page)
    for cause in logs.cause:
        is_shown = all(kind in proofs for kind in cause.shown)
        if (
            load.reason_id in cause.why
            and is_shown
            and is_applicable(cause, load.slots, established)
        ):
            return cause, "".join(proofs[kind] for kind in cause.shown)
    return None


def _build_group_finding(group: _CauseGroup, page: LogScan) -> Finding:
    first, logs = group.loads[0], page.knowledge.logs
    names = [load.name for load in group.loads if load.name]
    wanted = [load for load in group.loads if versions_tried(load, group.loads)[0] is load]
    files = [_library_file_name(load.name, page) for load in wanted[:_MAX_NEEDS_PER_COMMAND]]
    generation = _describe_cuda_generation(names, page) if "absent" in group.cause.why else ""
    slots = {
        **first.slots,
        "libs": format_name_list(names, most=5) + generation if names else "a library",
        "file": files[0],
        "wanted_by": format_name_list(first.wanted_by),
        "proof": group.evidence_line,
        "fix": format_fix_command(files, first.slots),
    }
    made = finding_from_advice(group.cause, first.line, names, slots)
    ways = [each.hint for each in logs.alternative if slots_match(each.only, slots)]
    return replace(made, hint=" ".join([made.hint, *ways[:1]]))


def _library_file_name(name: str, page: LogScan) -> str:
    """The name to ask `fix` for. A library without a version in its name is for compilers."""
    if (
        page.knowledge.library_pattern.match(name)
        or ".so." in name
        or name.lower().endswith(".dll")
    ):
        return name
    bare = name if name.endswith(".so") else f"lib{name.removeprefix('lib')}.so"
    return page.knowledge.logs.files.get(short_library_name(name), bare)


def _describe_cuda_generation(names: list[str], page: LogScan) -> str:
    """Such as ` (CUDA 10.1, as used by TensorFlow 2.1 to 2.3)`, if the names tell."""
    known = page.knowledge
    loaded = [sighting.slots["lib"] for sighting in page.matches_for("loaded")]
    rows = known.generations_with_all_libraries(
        names + loaded
    ) or known.generations_with_all_libraries(names)
    if not rows or not any(map(known.is_gpu_library, names)):
        return ""
    releases = known.describe_tensorflow_releases(rows) if page.matches_for("tensorflow") else ""
    return f" ({known.describe_generations(rows)}{releases and ', as used by '}{releases})"
