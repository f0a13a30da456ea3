"""`activate`: a script that puts a fix in effect in a shell."""

from libshim.model.errors import LibshimError
from libshim.model.formatting import quote_for_shell
from libshim.repair.request import Request
from libshim.shims import shells
from libshim.shims.generation import build_activation
from libshim.shims.installed import Shim
from libshim.shims.placement import find_active_placement


def activation_script(request: Request, shell: str, *, deactivate: bool) -> str:
    """Return the script that puts a target's fix in effect in a shell, or takes it out again."""
    target = request.locate()
    shim = Shim.load(find_active_placement(target, request.host))
    if not (shim and shim.receipt):
        problem = "a damaged fix" if shim else "no fix to activate"
        hint = f"run `libshim fix {quote_for_shell(str(target.path))}` first."
        raise LibshimError("no-shim", f"`{target.path}` has {problem}", hint=hint)
    activation = build_activation(shim.place, shim.receipt)
    return shells.render_script(
        shell, activation, generation=shim.generation.name, deactivate=deactivate
    )
