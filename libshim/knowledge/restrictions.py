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
    "|OPENSSL|XDG|CUDA|LIBSHIM"
)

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
    (r"family\.includes", "", rf"({_WORD}+/)*{_WORD}+", "a path below the family's folder"),
    (r"files\.\w+\.dll_folders", "", rf"\$?{_PATH}", "a folder such as `$NAME/bin`"),
    (r"files\.\w+\.(opens|may_open)", "{toolkit} {declared}", r"\w[\w.+-]*", "a family or a file"),
    (r"files\.\w+\.preloads\.folders", "{toolkit}", rf"\$?{_PATH}", _PACKAGE_PATH_DESCRIPTION),
    (r"files\.\w+\.builds\.file", "{}", _PATH, _PACKAGE_PATH_DESCRIPTION),
    (r"files\..*|.*\.file|composed\.\w+|.*\.(wheel_folders|notes)", "", _PATH,
     _PACKAGE_PATH_DESCRIPTION),
    (r"package\.names", "{major} {minor}", rf"{_WORD}+", "a file name, with no folder"),
    (r".*", "", rf"{_WORD}+", "one word, with no folder in it"),
)  # fmt: skip


def walk_texts(value: object, key: str = "") -> Iterator[KeyedText]:
    """Yield every text in a document, with its dotted key. A list's items share the list's key."""
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, Mapping):
        for name, item in value.items():
            item_key = f"{key}.{name}" if key else name
            yield from walk_texts(item, item_key)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from walk_texts(item, key)


def find_forbidden_values(
    document: Mapping[str, object], shipped: Collection[KeyedText]
) -> Iterator[str]:
    """Yield a message for each thing that a user's or a site's manifest may not say.

    Whatever one of libshim's own manifests says is permitted too, so that one can be copied.
    """
    variable_prefix = f"{document.get('name')}_".upper().replace("-", "_")
    for key, text in walk_texts(document):
        if (key, text) in shipped:
            continue
        yield from _check_form(key, text)
        if ".." in key:  # Some tables have patterns for keys.
            yield f"`{key}` has `..` in it: expected {_PACKAGE_PATH_DESCRIPTION}"
        if key == "tools.variable":
            yield from _check_variable(key, text, variable_prefix)
        elif "variables." in key:
            yield from _check_variable(key, key.partition("variables.")[2], variable_prefix)


def _check_form(key: str, text: str) -> Iterator[str]:
    """Yield a message if a text lacks the form that `_ALLOWED_FORMS` gives for its key."""
    _, field_list, form, expected = next(row for row in _ALLOWED_FORMS if re.fullmatch(row[0], key))
    fields = field_list.split()
    filled_text = text
    if fields:
        filled_text = re.sub("|".join(map(re.escape, fields)), "0", text)
        expected += f", in which only {' and '.join(fields)} may be in braces"
    if not re.fullmatch(form, filled_text, re.ASCII) or not _is_well_formed(key, text):
        yield f"`{key}` has `{text[:100]}`: expected {expected}"


def _check_variable(key: str, variable: str, prefix: str) -> Iterator[str]:
    """Yield a message if a variable is not named after its stack, or is another program's."""
    if not re.fullmatch(rf"{re.escape(prefix)}[A-Z0-9_]+", variable):
        yield f"`{key}` sets `{variable}`: expected a variable of its own, `{prefix}...`"
    elif re.match(rf"({_RESERVED_VARIABLE_PREFIXES})_", variable):
        yield f"`{key}` sets `{variable}`, which is another program's: expected another `name`"


def _is_well_formed(key: str, text: str) -> bool:
    """Say whether a text passes the checks that its regular expression does not make."""
    if key.endswith("builds.file"):
        return text.count("{}") == 1
    if key == "package.versions":
        try:
            SpecifierSet(text)
        except InvalidSpecifier:
            return False
    return True
