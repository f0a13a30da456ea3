"""Written by libshim. Tells `ctypes.util.find_library` of the libraries that a fix has loaded.

That function asks ldconfig and a compiler, and never the loader, so it cannot see them by itself.
"""

from types import FunctionType

MYPY = False
if MYPY:
    from collections.abc import Callable
    from typing import Any

    FindLibrary = Callable[[str], str | None]


def register_short_names(
    short_names: "dict[str, Any]",
    classify_caller: "Callable[[], str]",
    provide: "Callable[[str], bool]",
) -> None:
    """Have `find_library` answer these names, for the package that the fix is for.

    `classify_caller` says who is calling: the `consumer`, a `helper` that it has called, the
    `user`, or a `stranger`. Only for the consumer may our answer replace the system's. `provide`
    says whether a library is loaded, which is all that `dlopen` needs.
    """
    import ctypes.util

    if not hasattr(ctypes, "util"):  # Its own import has led to the package, as it does to `_bz2`.
        return

    def answer(name: str, original: "FindLibrary") -> "str | None":
        """Return our library or the system's answer, whichever this caller is to get."""
        known = short_names.get(name)
        if not known and str(name).endswith(".so"):  # The original takes `z.so` for `z`.
            known = short_names.get(name[: -len(".so")])
        if not known:
            return original(name)
        library = str(known["library"])
        is_fallback = known["is_fallback"]
        caller = classify_caller()
        if caller == "stranger" or (caller == "helper" and is_fallback):
            return original(name)
        if caller == "consumer" and not is_fallback and provide(library):
            return library
        found = original(name)
        if found is None and provide(library):
            return library
        return found

    patch_find_library(ctypes.util, answer)


def patch_find_library(util: "Any", answer: "Callable[[str, FindLibrary], str | None]") -> None:
    """Send each call of `util.find_library` to `answer`, which is also given the original.

    The function is changed in place, because other modules may already have done
    `from ctypes.util import find_library`.
    """

    def relay(name: str, *, answer: "Any", original: "Any") -> "Any":
        return answer(name, original)

    function = util.find_library
    if isinstance(function, FunctionType) and not function.__closure__:
        original = FunctionType(function.__code__, function.__globals__)
        original.__defaults__ = function.__defaults__
        original.__kwdefaults__ = function.__kwdefaults__
        function.__code__ = relay.__code__
    else:  # It is somebody's wrapper.
        original = function
        function = relay
        util.find_library = relay
    function.__kwdefaults__ = {"answer": answer, "original": original}
