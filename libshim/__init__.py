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
    """What `target`, or the active environment, needs and lacks. Changes nothing."""
    from libshim.commands.check import check
    from libshim.repair.request import Request

    return check(Request(_text(target))).report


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
    """As `libshim fix`. A plan that has downloads is carried out only with `yes=True`."""
    from libshim.commands.fix import fix
    from libshim.formats.options import parse_need
    from libshim.repair.mode import RepairMode
    from libshim.repair.request import Request

    request = Request(
        _text(target),
        search=_texts(search),
        features=_texts(features),
        needs=tuple(map(parse_need, _texts(needs))),
        aliases=dict(aliases or {}),
    )
    consent = (lambda plan: True) if yes else None
    return fix(request, RepairMode(offline, dry_run, consent)).report


def undo(target: _Path | None = None) -> Report:
    """Removes what `fix` made."""
    from libshim.commands.undo import undo
    from libshim.repair.request import Request

    return undo(Request(_text(target)))


def _text(path: _Path | None) -> str | None:
    return None if path is None else fspath(path)


def _texts(values: Iterable[_Path] | _Path) -> tuple[str, ...]:
    """One string is one value, and not a list of its letters."""
    if isinstance(values, str | PathLike):
        return (fspath(values),)
    return tuple(fspath(value) for value in values)
