"""Make a program find its shared libraries, without root.

Only the names in `__all__` are public.
"""

from collections.abc import Iterable, Mapping
from os import PathLike, fspath

from libshim.model.errors import LibshimError
from libshim.model.report import Report

__all__ = ["LibshimError", "Report", "check", "fix", "undo"]
__version__ = "0.3.0"

_Path = str | PathLike[str]


def check(target: _Path | None = None) -> Report:
    """Report what `target`, or the active environment, needs and lacks. Change nothing."""
    from libshim.commands.check import check
    from libshim.repair.request import Request

    return check(Request(_optional_string(target))).report


def fix(
    target: _Path | None = None,
    *,
    search: Iterable[_Path] = (),
    features: Iterable[str] = (),
    needs: Iterable[str] = (),
    aliases: Mapping[str, str] | None = None,
    offline: bool = False,
    yes: bool = False,
    dry_run: bool = False,
) -> Report:
    """Find or download what `target` lacks and wire it in, as `libshim fix` does.

    A plan that has downloads is carried out only with `yes=True`.
    """
    from libshim.commands.fix import fix
    from libshim.formats.options import parse_need
    from libshim.repair.mode import RepairMode
    from libshim.repair.request import Request

    request = Request(
        _optional_string(target),
        search=_strings(search),
        features=_strings(features),
        needs=tuple(map(parse_need, _strings(needs))),
        aliases=dict(aliases or {}),
    )
    consent = _agree if yes else None
    return fix(request, RepairMode(offline, dry_run, consent)).report


def undo(target: _Path | None = None) -> Report:
    """Remove what `fix` made."""
    from libshim.commands.undo import undo
    from libshim.repair.request import Request

    return undo(Request(_optional_string(target)))


def _agree(plan: Report) -> bool:
    return True


def _optional_string(path: _Path | None) -> str | None:
    return None if path is None else fspath(path)


def _strings(values: Iterable[_Path] | _Path) -> tuple[str, ...]:
    """Return values as strings. One string is one value, and not a list of its letters."""
    if isinstance(values, str | PathLike):
        return (fspath(values),)
    return tuple(fspath(value) for value in values)
