"""The manifest's advice, filled in with a log's own words."""

from collections.abc import Collection, Iterable, Mapping

from libshim.knowledge.logs import FindingTemplate
from libshim.model.findings import Finding
from libshim.model.names import compile_globs


def is_applicable(
    advice: FindingTemplate, slots: Mapping[str, str], established: Collection[str]
) -> bool:
    return (
        all(name in established for name in advice.needs)
        and not any(name in established for name in advice.unless)
        and slots_match(advice.only, slots)
    )


def slots_match(only: Mapping[str, tuple[str, ...]], slots: Mapping[str, str]) -> bool:
    return all(compile_globs(globs).match(slots.get(slot, "")) for slot, globs in only.items())


def finding_from_advice(
    advice: FindingTemplate, line: str, names: Iterable[str], slots: Mapping[str, str]
) -> Finding:
    message, hint = advice.message.format_map(slots), advice.hint.format_map(slots)
    if advice.message.startswith("{"):
        message = message[0].upper() + message[1:]
    return Finding(advice.code, advice.severity, message, hint, tuple(dict.fromkeys(names)), line)
