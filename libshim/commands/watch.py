"""Runs the user's command once, shows its output, and sees what it fails to load."""

import io
import subprocess
import tempfile
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO, cast

from libshim.binaries.inspector import Inspector
from libshim.commands.request import Request
from libshim.commands.run import put_in_effect, starting, variables_in
from libshim.commands.watch_setup import set_up_watch
from libshim.diagnosis.logs import explain
from libshim.host.child import ending_of
from libshim.loader.systems import Loader
from libshim.model.findings import Finding
from libshim.model.progress import SILENT
from libshim.model.target import Target
from libshim.model.words import shell_word
from libshim.needs.blame import blame
from libshim.needs.observed import Miss, can_be_provided, misses_in
from libshim.needs.scripts import ANY_SCRIPT
from libshim.shims.installed import Shim
from libshim.shims.placement import in_effect

_PIECE, _PIECES_KEPT = 4096, 256
_ABSENT = ("missing-library", "missing-dependency")
_GRACE = 1.0  # For its output to end. Something that it started may hold that open.


@dataclass(frozen=True)
class Command:
    words: Sequence[str]
    output: BinaryIO  # Where its own output is shown.
    errors: BinaryIO

    def __str__(self) -> str:
        return " ".join(map(shell_word, self.words))


@dataclass(frozen=True)
class Run:
    status: int
    blamed: Sequence[Miss]
    doubtful: Sequence[Miss]  # They may be only probes. The likeliest to matter is first.
    causes: Sequence[Finding]  # What else its output shows.
    was_helped: bool  # It was started as `libshim run` would.
    sees_all_loads: bool = True  # False where loads from C and in child programs go unseen.

    @property
    def ok(self) -> bool:
        return self.status == 0

    @property
    def ending(self) -> str:
        return ending_of(self.status)

    @property
    def misses(self) -> list[Miss]:
        return [*self.blamed, *self.doubtful]


def watch(command: Command, request: Request, target: Target, *, under_run: bool = False) -> Run:
    """It is started as the user will start it: plainly, wherever the fix is automatic."""
    variables, shim = variables_in(target, request.host), Shim.at(in_effect(target, request.host))
    is_helped = bool(shim and (under_run or not shim.place.hook_folder))
    if shim and is_helped:
        put_in_effect(shim, variables, SILENT)
    host = replace(request.host, variables=dict(variables))
    loader = Loader.of(target, host, Inspector(), request.knowledge)
    with tempfile.TemporaryDirectory(prefix="libshim-", ignore_cleanup_errors=True) as scratch:
        setup = set_up_watch(Path(scratch), variables, target, request.host)
        status, output, errors = _run(command, setup.variables)
        misses = misses_in(setup.log, loader)
    if status == 0:
        return Run(status, (), misses, (), is_helped, setup.sees_all_loads)

    explanation = explain(io.BytesIO(output + errors), request.knowledge)
    # A process that drops our variables keeps no log, but may say what it lacked.
    seen = {name for miss in misses for name in (miss.name, Path(miss.opening).name)}
    owner = ANY_SCRIPT if target.interpreter else ""
    absent = (cause for cause in explanation.causes if cause.code in _ABSENT)
    told = [name for cause in absent for name in cause.names if can_be_provided(name, loader)]
    for name in () if seen.intersection(told) else told:
        is_fatal = f"error while loading shared libraries: {name}".encode() in errors
        misses.append(Miss(owner, name, is_fatal=is_fatal))
    causes = [cause for cause in explanation.causes if {*seen, *told}.isdisjoint(cause.names)]
    texts = (stream.decode(errors="replace") for stream in (output, errors))
    return Run(status, *blame(misses, *texts), causes, is_helped, setup.sees_all_loads)


def _run(command: Command, variables: dict[str, str]) -> tuple[int, bytes, bytes]:
    """Its exit status, and the end of each of its two streams."""
    name, *arguments = command.words
    with starting(name, variables) as program:
        pipe = subprocess.PIPE
        process = subprocess.Popen([program, *arguments], env=variables, stdout=pipe, stderr=pipe)
    pairs = ((process.stdout, command.output), (process.stderr, command.errors))
    output, errors = tees = [_Tee(cast(io.BufferedReader, one), other) for one, other in pairs]
    try:
        status = process.wait()
    finally:
        process.kill()
    for tee in tees:
        tee.join(_GRACE)
    return status, b"".join(output.kept.copy()), b"".join(errors.kept.copy())


class _Tee(threading.Thread):
    def __init__(self, source: io.BufferedReader, sink: BinaryIO) -> None:
        super().__init__(daemon=True)
        self._source, self._sink = source, sink
        self.kept: deque[bytes] = deque(maxlen=_PIECES_KEPT)
        self.start()

    def run(self) -> None:
        with self._source:
            while piece := self._source.read1(_PIECE):
                self.kept.append(piece)
                with suppress(OSError):  # Whoever read it has gone, and the command goes on.
                    self._sink.write(piece)
                    self._sink.flush()
