"""The command line: typed arguments in, text or JSON out. The one place that shows errors."""

import gc
import signal
import sys
from typing import NoReturn

from libshim.model.errors import LibshimError, describe_os_error


class _TerminationSignal(KeyboardInterrupt):
    """Unwinds as Ctrl-C does, so that a scheduler or a closed terminal leaves nothing behind."""

    def __init__(self, number: int) -> None:
        self.number = number


def main() -> NoReturn:
    gc.set_threshold(50_000)  # By default, collecting takes a fifth of a large `check`.
    from libshim.cli.output import prepare_streams, show_error

    prepare_streams()
    arguments = sys.argv[1:]
    try:
        _unwind_on_termination()
        sys.exit(_run(arguments))
    except KeyboardInterrupt as interrupt:
        failure = LibshimError("interrupted", "interrupted", hint="nothing is left half done.")
        failure.exit_status = 128 + getattr(interrupt, "number", signal.SIGINT)
    except OSError as error:
        hint = "put that right, then run the command again."
        failure = LibshimError(
            "system-error", "cannot go on", cause=describe_os_error(error), hint=hint
        )
    except LibshimError as error:
        failure = error
    own = arguments[: arguments.index("--")] if "--" in arguments else arguments
    show_error(failure, as_json="--json" in own)
    sys.exit(failure.exit_status)


def _unwind_on_termination() -> None:
    def terminate(number: int, frame: object) -> None:
        raise _TerminationSignal(number)

    if sys.platform != "win32":
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) == signal.SIG_DFL:  # `nohup` ignores one.
                signal.signal(number, terminate)


def _run(arguments: list[str]) -> int:
    from libshim.cli.app import dispatch
    from libshim.cli.output import handle_write_errors

    try:
        return dispatch(arguments)
    finally:
        gc.freeze()  # The process is about to end.
        with handle_write_errors(sys.stdout):  # typer prints help and completions by itself.
            sys.stdout.flush()
