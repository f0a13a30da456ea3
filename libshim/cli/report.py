"""`libshim report`."""

import sys

from typer import Context

from libshim.cli.arguments import build_request
from libshim.cli.output import handle_write_errors, show_json
from libshim.cli.parameters import (
    CapabilitiesOption,
    CondaNameOption,
    DriverOption,
    JsonOption,
    NeedsOption,
    TargetArgument,
)
from libshim.model.report import SCHEMA


def main(
    context: Context,
    target: TargetArgument = None,
    conda_name: CondaNameOption = None,
    needs: NeedsOption = None,
    driver: DriverOption = None,
    capabilities: CapabilitiesOption = None,
    as_json: JsonOption = False,
) -> int:
    """Write one page for an administrator or a bug tracker."""
    from libshim.commands.report import report

    page, ok = report(build_request(context))
    if as_json:
        show_json({"schema": SCHEMA, "ok": ok, "markdown": page})
    else:
        with handle_write_errors(sys.stdout):
            sys.stdout.write(page)  # Its lines are not wrapped, since the page is to be pasted.
    return 0
