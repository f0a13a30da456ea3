"""Watches one run of a command, with no fix."""

import io
import json
from types import SimpleNamespace

from libshim.repair.watch.command import Command, watch_command


def watched(world, *words):
    """Watch one run of a command, and return what it printed beside what was seen."""
    output = io.BytesIO()
    errors = io.BytesIO()
    request = world.request()
    command = Command(list(map(str, words)), output, errors)
    with command.foreground(request.host) as foreground:
        run = watch_command(command, foreground, request, request.locate())
    return SimpleNamespace(
        **vars(run),
        misses=run.misses,
        output=output.getvalue().decode(errors="replace"),
        errors=errors.getvalue().decode(errors="replace"),
    )


def missing(done):
    """Return who wants each missing library, from a command's JSON."""
    needs = json.loads(done.stdout)["needs"]
    return {need["name"]: need["wanted_by"] for need in needs if need["status"] == "missing"}
