"""Where a shim's files are. Installed hooks and scripts rely on these names.

    ROOT/current               the pointer: the generation in use on each kind of machine
    ROOT/trial-ID              the same, for a fix that only the command after `fix --` sees so far
    ROOT/checked.json          the state of what the last sound fix rested on, for `status`
    ROOT/ledger.json           what was created outside ROOT
    ROOT/run/                  the import hook, for `libshim run` where it cannot be installed
    ROOT/GENERATION/receipt.json, and spare.json: the same, for when that is damaged
    ROOT/GENERATION/hook.py    what the import hook runs, with the other Python files beside it
    ROOT/GENERATION/packages   the GPU packages when it was made, for the shell scripts
    ROOT/GENERATION/exported/  the libraries that conda puts on a shell's path unasked
    ROOT/GENERATION/complete/  those, and the others that are safe there, for `run` and `activate`
    ROOT/GENERATION/for/NAME/  everything that one consumer needs

Replacing `current` is the one step that switches from the old state to the new.
"""

import re
from pathlib import Path

from libshim.host.folders import list_names

POINTER_FILE = "current"
TRIAL_POINTER_PREFIX = "trial"  # How the name of a trial's pointer begins.
SNAPSHOT_FILE = "checked.json"
FINDING_SCRIPT = "finding.py"
PACKAGES_FILE = "packages"
EXPORTED_FOLDER = "exported"
COMPLETE_FOLDER = "complete"
PRIVATE_FOLDER = "for"
HELPERS_FOLDER = "programs"  # In a consumer's folder.
LEDGER_FILE = "ledger.json"
RUN_FOLDER = "run"
HOOK_SCRIPT = "hook.py"
TEMPORARY_PREFIX = ".tmp-libshim-"  # Begins the name of whatever is half written or half removed.


def is_generation_name(name: str) -> bool:
    """Say whether a name is a generation's: a digest, perhaps with a number after it."""
    return bool(re.fullmatch(r"[0-9a-f]{10}(-[0-9]+)?", name))


def list_generations(root: Path) -> list[Path]:
    return [root / name for name in list_names(root) if is_generation_name(name)]


def list_trial_pointers(root: Path) -> list[Path]:
    return [root / name for name in list_names(root) if name.startswith(TRIAL_POINTER_PREFIX)]


def list_pointers(root: Path) -> list[Path]:
    """Return the path of `current`, whether or not it exists, and then each trial's pointer."""
    return [root / POINTER_FILE, *list_trial_pointers(root)]
