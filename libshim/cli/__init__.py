"""The command line: typed arguments in, text or JSON out. The one place that shows errors."""

import gc
import sys
from typing import NoReturn

from libshim.model.errors import LibshimError, reason


def main() -> NoReturn:
    gc.set_threshold(50_000)  # By default, collecting takes a fifth of a large `check`.
    from libshim.cli.output import prepare_streams, show_error

    prepare_streams()
    arguments = sys.argv[1:]
    try:
        sys.exit(_run(arguments))
    except KeyboardInterrupt:
        failure = LibshimError("interrupted", "interrupted", hint="nothing is left half done.")
        failure.exit_status = 130
    except OSError as error:
        hint = "put that right, then run the command again."
        failure = LibshimError("system-error", "cannot go on", cause=reason(error), hint=hint)
    except LibshimError as error:
        failure = error
    own = arguments[: arguments.index("--")] if "--" in arguments else arguments
    show_error(failure, as_json="--json" in own)
    sys.exit(failure.exit_status)


def _run(arguments: list[str]) -> int:
    from libshim.cli.app import dispatch
    from libshim.cli.output import writing

    try:
        return dispatch(arguments)
    finally:
        gc.freeze()  # The process is about to end.
        with writing(sys.stdout):  # typer prints help and completions by itself.
            sys.stdout.flush()
