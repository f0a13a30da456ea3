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
from libshim.host.text import describe_read_error, parse_toml, read_text, replace_no_break_spaces
from libshim.model.errors import InputError

FILE_NAME = "config.toml"
FORMAT = 1
_HINTS = {
    "driver": 'set it to the "Driver Version" that `nvidia-smi` prints on a compute node (not its '
    '"CUDA Version"), such as `535.104.05`.',
    "compute_capability": "set it to a number such as `7.5`. On a compute node, "
    "`nvidia-smi --query-gpu=compute_cap --format=csv` prints it.",
}


_Layer = dict[str, tuple[str, ...]]  # The values by key, from one file or from the variables.


class _ConfigFile(msgspec.Struct, forbid_unknown_fields=True, rename="kebab"):
    """The keys that `config.toml` may hold."""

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
    """The configuration, merged from the variables and every file."""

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
        """Read the variables and the files. Raise `InputError` if one cannot be used."""
        variables = _read_environment(host)
        layers = [variables]
        origins = {key: f"`{_variable_name(key)}`" for key in variables}
        for path in _config_paths(host):
            layer = _read_config_file(path, host)
            layers.append(layer)
            for key in layer:
                origins.setdefault(key, f"`{key.replace('_', '-')}` in `{path}`")

        stores = _strongest_values(layers, "store")
        store = Path(stores[0]) if stores else host.data_directory / "store"
        drivers = _strongest_values(layers, "driver")
        driver = drivers[0] if drivers else None
        return cls(
            store=store,
            search=_paths_from_all(layers, "search"),
            manifests=_paths_from_all(layers, "manifests"),
            conda_channels=_strongest_values(layers, "conda_channels"),
            python_indexes=_strongest_values(layers, "python_indexes"),
            distribution=_strongest_values(layers, "distribution") != ("off",),
            driver=driver,
            capabilities=_strongest_values(layers, "compute_capability"),
            origins=origins,
        )

    def manifest_folders(self) -> tuple[Path, ...]:
        """Return the folders of manifests. Raise `InputError` if one cannot be read.

        Going on without a folder would make a fix that lacks what it describes.
        """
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
        """Turn an `InputError` about a key's value into one that says where the key was set."""
        try:
            yield
        except InputError as error:
            raise InputError(
                "bad-configuration",
                f"cannot use {self.origins[key]}",
                cause=error.message,
                hint=_HINTS[key],
            ) from None


def _strongest_values(layers: list[_Layer], key: str) -> tuple[str, ...]:
    """Return a key's values in the first layer that sets it, or none."""
    for layer in layers:
        if key in layer:
            return layer[key]
    return ()


def _paths_from_all(layers: list[_Layer], key: str) -> tuple[Path, ...]:
    """Return the paths that any layer gives for a key, each once, the strongest first."""
    paths: list[Path] = []
    for layer in layers:
        paths += map(Path, layer.get(key, ()))
    return tuple(dict.fromkeys(paths))


def _config_paths(host: Host) -> list[Path]:
    """Return the paths that a configuration file may have, the strongest first.

    A desktop or a module that sets `XDG_CONFIG_DIRS` hides no file.
    """
    folders = [host.user_config_directory, host.site_config_directory]
    if xdg_folders := host.paths_in_variable("XDG_CONFIG_DIRS"):
        folders += [parent / "libshim" for parent in (*xdg_folders, host.root / "etc/xdg")]
    return [folder / FILE_NAME for folder in dict.fromkeys(folders)]


def _variable_name(key: str) -> str:
    return f"LIBSHIM_{key.upper()}"


def _read_environment(host: Host) -> _Layer:
    """Return the settings in `LIBSHIM_*` variables. An empty variable sets nothing."""
    layer: _Layer = {}
    for key in ("conda_channels", "python_indexes", "driver", "compute_capability"):
        if words := host.variables.get(_variable_name(key), "").split():
            layer[key] = tuple(words)
    for key in ("search", "manifests"):
        if paths := host.paths_in_variable(_variable_name(key)):
            layer[key] = tuple(map(str, paths))
    if store := host.variables.get("LIBSHIM_STORE"):
        layer["store"] = (str(host.absolute_path(store)),)
    if distribution := host.variables.get("LIBSHIM_DISTRIBUTION", "").strip():
        layer["distribution"] = (_parse_distribution_variable(distribution),)
    return layer


def _parse_distribution_variable(text: str) -> str:
    """Return `on` or `off`. Raise `InputError` for other text, which must not pass for `on`."""
    if text.lower() not in ("on", "off"):
        raise InputError(
            "bad-configuration",
            "cannot use `LIBSHIM_DISTRIBUTION`",
            cause=f"its value is `{text}`",
            hint="set it to `on` or `off`.",
        )
    return text.lower()


def _read_config_file(path: Path, host: Host) -> _Layer:
    """Return the settings in a file, if it exists. Raise `InputError` if it cannot be used."""
    if not os.path.lexists(path):
        return {}
    try:
        document = parse_toml(replace_no_break_spaces(read_text(path)))
        _require_valid_utf8(path, document)
        require_known_format(document, FORMAT, path)
        respelt = {key.lower().replace("_", "-"): value for key, value in document.items()}
        return _normalize_values(msgspec.convert(respelt, _ConfigFile), path.parent, host)
    except NewerFormatError as error:
        raise _bad_file_error(
            path,
            cause=f"it was written for a newer libshim: {error.cause}",
            hint="upgrade libshim, or correct `format` in that file.",
        ) from None
    except (OSError, ValueError) as error:
        raise _bad_file_error(
            path,
            cause=describe_read_error(error),
            hint="correct that file. Put text in quotes, and a Windows path in single ones.",
        ) from None


def _require_valid_utf8(path: Path, document: Mapping[str, object]) -> None:
    """Raise `InputError` if a value lost a letter when its file was decoded.

    A letter that was lost from a comment does no harm.
    """
    for key, value in document.items():
        if "\N{REPLACEMENT CHARACTER}" in str(value):
            raise _bad_file_error(
                path,
                cause=f"`{key}` is not UTF-8: the file may have been saved as Windows-1252 (ANSI)",
                hint="open that file in an editor, and save it as UTF-8.",
            )


def _bad_file_error(path: Path, cause: str | None, hint: str) -> InputError:
    message = f"cannot read the settings in `{path}`"
    return InputError("bad-configuration", message, cause=cause, hint=hint)


def _normalize_values(file: _ConfigFile, folder: Path, host: Host) -> _Layer:
    """Return each key that a file in `folder` sets as a tuple of texts, with paths expanded."""
    layer: _Layer = {}
    for key, value in msgspec.structs.asdict(file).items():
        if value in (None, ""):
            continue
        items = value if isinstance(value, list) else [value]
        texts = [str(item).strip() for item in items]
        layer[key] = tuple(filter(None, texts))
    for key in layer.keys() & {"search", "manifests", "store"}:
        layer[key] = tuple(str(_expand_path(text, folder, host)) for text in layer[key])
    return layer


def _expand_path(text: str, folder: Path, host: Host) -> Path:
    """Return the absolute path that a text in a file means. Raise `ValueError` if it is bad.

    Variables are expanded, since a site writes `/scratch/$USER`. A relative path starts at
    `folder`, which is the file's own.
    """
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
    if text.startswith("~"):
        return host.absolute_path(text)
    return host.absolute_path(folder / text)
