"""Files that code asks for by the full path at which a distribution's package installs them."""

import re

SYSTEM_PATH = re.compile(
    r"/(usr/(share|lib|lib64|libexec)|etc|var/lib)(/\w[\w.+@ -]{0,150}){1,12}", re.ASCII
)

MIN_LONG_WORD = 5  # A shorter one is found inside other words by chance.
_WORD = re.compile(r"[a-z]{3,}")
# These say where or of what sort a file is, and not whose.
COMMON_WORD = re.compile(
    r"usr|share|lib|exec|etc|var|linux|gnu|aarch|misc|data|database|conf|config|default|local"
    r"|common|base|core|bin|cache|txt|xml|json|ini|dat|dll|so|index|main|test|(module|plugin|file)s?"
)


def list_telling_words(path: str) -> list[str]:
    """Return the words of a path that may show what it is for: `spatialite`, and not `lib`."""
    words = [word.removeprefix("lib") for word in _WORD.findall(path.lower())]
    return [
        word for word in dict.fromkeys(words) if len(word) > 2 and not COMMON_WORD.fullmatch(word)
    ]
