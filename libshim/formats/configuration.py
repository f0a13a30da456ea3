"""libshim's configuration. Variables beat the user's file, which beats the site's."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import msgspec

from libshim.formats.version import NewerFormatError, require_known_format
from libshim.host import Host
from libshim.host.text import parse_toml, read_text, replace_no_break_spaces
from libshim.model.errors import InputError

FILE_NAME = "config.toml"
FORMAT = 1
_HINTS = {
    "driver": 'set it to the "Driver Version" that `nvidia-smi` prints on a compute node (not its '
    '"CUDA Version"), such as `535.104.05`.',
    "compute_capability": "set it to a number such as `7.5`. On a compute node, "
    "`nvidia-smi --query-gpu=compute_cap --format=csv` prints it.",
}


class _ConfigFile(msgspec.Struct, forbid_unknown_fields=True, rename="kebab"):
    format: int = FORMAT
    search: list[str] | str | None = None
    manifests: list[str] | str | None = None
    store: str | None = None
    conda_channels: list[str] | str | None = None
    python_indexes: list[str] | str | None = None
    distribution: Literal["on", "off"] | None = None
    driver: str | int | None = None
    compute_capability: list[str | float] | str | float | None = None


@dataclass(frozen=True)
class Settings:
    store: Path
    search: tuple[Path, ...] = ()
    manifests: tuple[Path, ...] = ()  # Folders, the strongest first.
    conda_channels: tuple[str, ...] = ()
    python_indexes: tuple[str, ...] = ()
    distribution: bool = True  # Whether libraries may come from the machine's own.
    driver: str | None = None  # Of the compute nodes.
    capabilities: tuple[str, ...] = ()
    origins: Mapping[str, str] = field(default_factory=dict, compare=False)  # By key, in words.

    @classmethod
    def read(cls, host: Host) -> "Settings":
        variables = _read_environment(host)
        layers, origins = [variables], {key: f"`LIBSHIM_{key.upper()}`" for key in variables}
        for path in _config_paths(host):
            layers.append(_read_config_file(path, host))
            for key in layers[-1]:
                origins.setdefault(key, f"`{key.replace('_', '-')}` in `{path}`")

        def first(key: str) -> tuple[str, ...]:
            return next((layer[key] for layer in layers if key in layer), ())

        def every(key: str) -> tuple[Path, ...]:
            return tuple(dict.fromkeys(Path(p) for layer in layers for p in layer.get(key, ())))

        return cls(
            store=next(map(Path, first("store")), host.data_directory / "store"),
            search=every("search"),
            manifests=every("manifests"),
            conda_channels=first("conda_channels"),
            python_indexes=first("python_indexes"),
            distribution=first("distribution") != ("off",),
            driver=next(iter(first("driver")), None),
            capabilities=first("compute_capability"),
            origins=origins,
        )

    def manifest_folders(self) -> tuple[Path, ...]:
        """Going on without one would make a fix that lacks what it describes."""
        for folder in self.manifests:
            try:
                os.scandir(folder).close()
            except OSError as error:
                raise InputError(
                    "bad-configuration",
                    f"cannot read the folder of manifests `{folder}`",
                    cause=error.strerror,
                    hint="correct `manifests` in libshim's `config.toml`, or `LIBSHIM_MANIFESTS`.",
                ) from None
        return self.manifests

    @contextmanager
    def explain_errors_for(self, key: str) -> Iterator[None]:
        """Turns a complaint about the key's value into one that says where it was set."""
        try:
            yield
        except InputError as error:
            raise InputError(
                "bad-configuration",
                f"cannot use {self.origins[key]}",
                cause=error.message,
                hint=_HINTS[key],
            ) from None


def _config_paths(host: Host) -> list[Path]:
    """The strongest first. A desktop or a module that sets `XDG_CONFIG_DIRS` hides no file."""
    folders = [host.user_config_directory, host.site_config_directory]
    if more := host.paths_in_variable("XDG_CONFIG_DIRS"):
        folders += [parent / "libshim" for parent in (*more, host.root / "etc/xdg")]
    return [folder / FILE_NAME for folder in dict.fromkeys(folders)]


def _read_environment(host: Host) -> dict[str, tuple[str, ...]]:
    def words(key: str) -> tuple[str, ...]:
        return tuple(host.variables.get(f"LIBSHIM_{key.upper()}", "").split())

    keys = ("conda_channels", "python_indexes", "distribution", "driver", "compute_capability")
    values = {key: words(key) for key in keys}
    for key in ("search", "manifests"):
        values[key] = tuple(map(str, host.paths_in_variable(f"LIBSHIM_{key.upper()}")))
    if store := host.variables.get("LIBSHIM_STORE"):
        values["store"] = (str(host.absolute_path(store)),)
    return {key: value for key, value in values.items() if value}


def _read_config_file(path: Path, host: Host) -> dict[str, tuple[str, ...]]:
    if not os.path.lexists(path):
        return {}
    try:
        document = parse_toml(replace_no_break_spaces(read_text(path)))
        _require_valid_utf8(path, document)
        require_known_format(document, FORMAT, path)
        spelt = {key.lower().replace("_", "-"): value for key, value in document.items()}
        values = _normalize_values(msgspec.convert(spelt, _ConfigFile), path.parent, host)
    except NewerFormatError as error:
        raise InputError(
            "bad-configuration",
            f"cannot read the settings in `{path}`",
            cause=f"it was written for a newer libshim: {error.cause}",
            hint="upgrade libshim, or correct `format` in that file.",
        ) from None
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else str(error).replace("$.", "")
        raise InputError(
            "bad-configuration",
            f"cannot read the settings in `{path}`",
            cause=cause,
            hint="correct that file. Put text in quotes, and a Windows path in single ones.",
        ) from None
    return values


def _require_valid_utf8(path: Path, document: Mapping[str, object]) -> None:
    """A letter that was lost from a comment does no harm."""
    for key, value in document.items():
        if "\N{REPLACEMENT CHARACTER}" in str(value):
            raise InputError(
                "bad-configuration",
                f"cannot read the settings in `{path}`",
                cause=f"`{key}` is not UTF-8: the file may have been saved as Windows-1252 (ANSI)",
                hint="open that file in an editor, and save it as UTF-8.",
            )


def _normalize_values(file: _ConfigFile, folder: Path, host: Host) -> dict[str, tuple[str, ...]]:
    values = {}
    for key, value in msgspec.structs.asdict(file).items():
        if value not in (None, ""):
            texts = (str(item).strip() for item in (value if isinstance(value, list) else [value]))
            values[key] = tuple(filter(None, texts))
    for key in values.keys() & {"search", "manifests", "store"}:
        values[key] = tuple(str(_expand_path(text, folder, host)) for text in values[key])
    return values


def _expand_path(text: str, folder: Path, host: Host) -> Path:
    """A site writes `/scratch/$USER`. A relative path starts at the file's own folder."""
    from string import Template

    if not text.isprintable():  # In double quotes, `C:\temp` holds a tab.
        raise ValueError(f"a backslash in the path {text!r} was read as an escape")
    account = host.variables.get("LOGNAME") or host.variables.get("USERNAME") or host.home.name
    try:
        text = Template(text).substitute({"USER": account, "HOME": host.home, **host.variables})
    except KeyError as error:
        raise ValueError(f"`{text}` uses `${error.args[0]}`, which is not set") from None
    except ValueError:
        raise ValueError(f"`{text}` has a `$` with no name after it; write `$$`") from None
    return host.absolute_path(text if text.startswith("~") else folder / text)
