"""Files that code asks for by the full path at which a distribution's package installs them."""

import re

SYSTEM_PATH = re.compile(
    r"/(usr/(share|lib|lib64|libexec)|etc|var/lib)(/\w[\w.+@ -]{0,150}){1,12}"
    r"|/usr/(s?bin|games)/(?P<program>\w[\w.+-]{0,100})",
    re.ASCII,
)

MIN_LONG_WORD = 5  # A shorter one is found inside other words by chance.
_WORD = re.compile(r"[a-z][a-z0-9]{2,}")
# These say where or of what sort a file is, and not whose.
COMMON_WORD = re.compile(
    r"usr|share|lib|exec|etc|var|linux|gnu|x86|aarch64|misc|data|database|conf|config|default|local"
    r"|common|base|core|s?bin|cache|txt|xml|json|ini|dat|dll|so|index|main|test|(module|plugin|file)s?"
)


def program_at(path: str) -> str | None:
    """Return the program's name in a path such as `/usr/bin/dot`, or None for any other path."""
    match = SYSTEM_PATH.fullmatch(path)
    return match["program"] if match else None


def list_telling_words(path: str) -> list[str]:
    """Return the words of a path that may show what it is for: `spatialite`, and not `lib`."""
    words = [word.removeprefix("lib") for word in _WORD.findall(path.lower())]
    return [
        word for word in dict.fromkeys(words) if len(word) > 2 and not COMMON_WORD.fullmatch(word)
    ]
