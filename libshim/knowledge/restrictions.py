"""What a user's or a site's manifest may say. It is data, and must not become code.

Its texts end up in paths, in shell scripts, in format strings and in other programs' variables. So
each is one plain word unless its key is listed here, which keeps a new key safe by default.
"""

import re
from collections.abc import Collection, Iterator, Mapping

from packaging.specifiers import InvalidSpecifier, SpecifierSet

KeyedText = tuple[str, str]  # A dotted key, and a text under it.

_WORD = r"(?!-|\.\.)[\w.+*?!\[\]-]"
_PATH = rf"(\.\./)?(?!.*\.\.)({_WORD}+/)*{_WORD}+"
_PACKAGE_PATH_DESCRIPTION = "a path from the package's folder, with `../` at its start at most"
# Variables through which the loader, an interpreter or a common tool can be made to run something.
_RESERVED_VARIABLE_PREFIXES = (
    "LD|GLIBC|GCONV|MALLOC|PYTHON\\w*|BASH|PROMPT|GIT|SSH|PERL\\w*|NODE|JAVA|PIP|UV|CONDA"
)
_RESERVED_VARIABLE_PREFIXES += "|OPENSSL|XDG|CUDA|LIBSHIM"

# For each key, the first that matches: the key, its `{fields}`, its form, and that form in words.
_ALLOWED_FORMS = (
    (r"(.*\.)?(title|advice|reason|licence|source|without)", "", r"[^\0-\x1f]*", "one line"),
    (r"cpu_builds\.why", "{package}", r"[^\0-\x1f{}]*", "one line"),
    (r".*\.(says|strings|version_text|named_in_part|functions|symbols)", "", r"(?s).*", ""),
    (r"toolkit\.(stated|folder|conda_build|wheel_tag|in_name|archives)", "", r"(?s).*", ""),
    (r"name|family\.(id|feature)", "", r"[a-z][a-z0-9_-]{0,59}", "a name in lower case"),
    (r"modules", "", r"[A-Za-z_]\w*", "a name that follows `import`"),
    (r"distributions|gpu_signs", "", r"[a-z0-9][a-z0-9*-]*", "a name in lower case, with `-`"),
    (r"package\.(wheel|conda)", "", r"\w[\w.-]*", "a package's name"),
    (r"package\.versions", "", r"[\w.,*<>=!~ ]*", "a range such as `>=1.2,<2`"),
    (r"minimums\..*|.*\.toolkits|.*\.version", "", r"\d+(\.\d+)*", "a version such as `1.2`"),
    (r"cpu_builds\.(pip|conda)", "{version}", r"\w[\w.,*\[\]<>=!~+-]*", "a requirement"),
    (r"verify_script", "", r"(?!)", "one of libshim's own scripts, since a manifest runs nothing"),
    (r"(.*\.)?\w*variables\..*", "", r"([\w,=+-]|\.\d)*", "a word or a number, and not a file"),
    (r"tools\.flag", "", r"--[\w-]+", "a flag such as `--home`"),
    (r"tools\.folders\..*", "", rf"/?{_PATH}", "a folder"),
    (r"family\.folder", "", r"[\w-]+(/[\w-]+)*", "a folder such as `bin`"),
    (r"files\.\w+\.dll_folders", "", rf"\$?{_PATH}", "a folder such as `$NAME/bin`"),
    (r"files\.\w+\.(opens|may_open)", "{toolkit} {declared}", r"\w[\w.+-]*", "a family or a file"),
    (r"files\.\w+\.preloads\.folders", "{toolkit}", rf"\$?{_PATH}", _PACKAGE_PATH_DESCRIPTION),
    (r"files\.\w+\.builds\.file", "{}", _PATH, _PACKAGE_PATH_DESCRIPTION),
    (r"files\..*|.*\.file|composed\.\w+|.*\.(wheel_folders|notes)", "", _PATH, _PACKAGE_PATH_DESCRIPTION),
    (r"package\.names", "{major} {minor}", rf"{_WORD}+", "a file name, with no folder"),
    (r".*", "", rf"{_WORD}+", "one word, with no folder in it"),
)  # fmt: skip


def walk_texts(value: object, key: str = "") -> Iterator[KeyedText]:
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, Mapping):
        for name, item in value.items():
            yield from walk_texts(item, f"{key}.{name}" if key else name)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from walk_texts(item, key)


def find_forbidden_values(
    document: Mapping[str, object], shipped: Collection[KeyedText]
) -> Iterator[str]:
    """Whatever one of libshim's own manifests says is permitted too, so that one can be copied."""
    prefix = f"{document.get('name')}_".upper().replace("-", "_")
    for key, text in (said for said in walk_texts(document) if said not in shipped):
        fields, form, expected = next(
            row[1:] for row in _ALLOWED_FORMS if re.fullmatch(row[0], key)
        )
        slots = fields.split()
        filled = re.sub("|".join(map(re.escape, slots)) or "(?!)", "0", text)
        if not re.fullmatch(form, filled, re.ASCII) or not _is_well_formed(key, text):
            also = f", in which only {' and '.join(slots)} may be in braces" if slots else ""
            yield f"`{key}` has `{text[:100]}`: expected {expected}{also}"
        variable = text if key == "tools.variable" else key.partition("variables.")[2]
        if ".." in key:  # Some tables have patterns for keys.
            yield f"`{key}` has `..` in it: expected {_PACKAGE_PATH_DESCRIPTION}"
        if key != "tools.variable" and "variables." not in key:
            continue
        if not re.fullmatch(rf"{re.escape(prefix)}[A-Z0-9_]+", variable):
            yield f"`{key}` sets `{variable}`: expected a variable of its own, `{prefix}...`"
        elif re.match(rf"({_RESERVED_VARIABLE_PREFIXES})_", variable):
            yield f"`{key}` sets `{variable}`, which is another program's: expected another `name`"


def _is_well_formed(key: str, text: str) -> bool:
    if key.endswith("builds.file"):
        return text.count("{}") == 1
    try:
        SpecifierSet(text if key == "package.versions" else "")
    except InvalidSpecifier:
        return False
    return True
