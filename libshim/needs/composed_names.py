"""TensorFlow's library names. No binary holds them: it joins stems to macros at run time."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from libshim.binaries.inspector import Inspector
from libshim.binaries.record import BadBinary
from libshim.host.text import read_text_or_empty
from libshim.loader.target_loader import Loader
from libshim.model.findings import Finding
from libshim.model.kernels import Kernels
from libshim.model.names import library_stem
from libshim.model.need import Consumer, Need
from libshim.model.platform import System
from libshim.model.stack import Composed, ComposedName, Release
from libshim.model.toolkit import Generation
from libshim.model.versions import Version, parse_version


def add_composed_needs(
    consumer: Consumer,
    composed: Composed,
    release: Release | None,
    opener: Path | None,
    loader: Loader,
) -> Consumer:
    system = loader.target.platform.system
    header = consumer.location / composed.header
    cudnn_header = consumer.location / composed.cudnn_header
    macros, info = read_macros(header), read_text_or_empty(consumer.location / composed.build_info)
    if _is_cpu_build(macros, info):
        return replace(consumer, cpu_only=True)

    cuda = _parse_cuda_version(macros.get("TF_CUDA_VERSION", ""))
    if not cuda:
        macros = {}
        stated = re.search(r"cuda_version\W+([\d._]+)", info)
        usual = release.cuda if release else ""
        cuda = _parse_cuda_version(stated[1] if stated else usual)
        consumer = replace(
            consumer, notes=(*consumer.notes, _missing_header_finding(consumer, header))
        )

    version = parse_version(consumer.distribution.version if consumer.distribution else "")
    generation, opened = loader.knowledge.toolkits["cuda"].find_generation(cuda), []
    for item in _select_used_names(composed, version, opener, loader.inspector):
        suffix = next((macros[macro] for macro in item.macros if macros.get(macro)), None)
        if suffix is not None:
            name: str | None = _compose_library_name(item.stem, suffix, system)
        else:
            name = _default_library_name(item.stem, generation, release, system)
        if name:
            bare = _compose_library_name(item.stem, "", system) if item.also_bare else None
            opened.append(
                Need(name, item.required, opener=opener, alternatives=(bare,) if bare else ())
            )

    if runtime := re.search(r"msvcp_dll_names\W+([\w.,]+)", info):
        opened += [Need(name, first=True) for name in runtime[1].split(",") if name]

    toolkit = macros.get("TF_CUDA_TOOLKIT_PATH")
    return replace(
        consumer,
        built_with={"cuda": cuda} if cuda else {},
        needs=(*opened, *consumer.needs),
        minimums={"cudnn": _minimum_cudnn_version(cudnn_header, macros, cuda, release)},
        kernels=_determine_kernels(macros, info, release),
        tool_folders=(*([Path(toolkit)] if toolkit else []), *consumer.tool_folders),
        evidence=(header, cudnn_header) if macros else (),
    )


def read_macros(header: Path) -> dict[str, str]:
    pattern = r'^[ \t]*#[ \t]*define[ \t]+(\w+)[ \t]+(?:"([\w./:\\ +-]*)"[ \t]*$|(.*))'
    found = re.findall(pattern, read_text_or_empty(header), re.MULTILINE)
    return {name: quoted or bare.strip() for name, quoted, bare in found}


def _is_cpu_build(macros: Mapping[str, str], info: str) -> bool:
    if is_cuda_build := re.search(r"is_cuda_build\W+(True|False)", info):
        return is_cuda_build[1] == "False"
    return macros.get("TF_CUDA_VERSION") == ""


def _parse_cuda_version(text: str) -> Version:
    if windows := re.fullmatch(r"64_([0-9]{1,2})([0-9])", text):  # 64_110 is CUDA 11.0.
        return int(windows[1]), int(windows[2])
    return parse_version(text)[:2]


def _select_used_names(
    composed: Composed, version: Version, opener: Path | None, inspector: Inspector
) -> list[ComposedName]:
    try:
        binary = inspector.read(opener) if opener else None
        symbols = inspector.find_symbols(binary, r"Get[A-Za-z]+DsoHandle") if binary else set()
    except BadBinary:  # Reported when the import is traced.
        symbols = set()
    if any(item.symbol in symbols for item in composed.names if item.required):
        return [item for item in composed.names if item.symbol in symbols]
    return [
        item
        for item in composed.names
        if parse_version(item.from_release) <= version < parse_version(item.until_release)
    ]


def _compose_library_name(stem: str, suffix: str, system: System) -> str | None:
    if not re.fullmatch(r"[0-9._]{0,20}", suffix):  # The name becomes a file of ours.
        return None
    if system == "windows":
        return f"{stem}{suffix}.dll"
    return f"lib{stem}.so.{suffix}".rstrip(".")


def _default_library_name(
    stem: str, generation: Generation | None, release: Release | None, system: System
) -> str | None:
    """The name that no macro gives, from the manifests."""
    width = "64_" if system == "windows" else ""
    for name in generation.names[system] if generation else ():
        if library_stem(name).lower() in (f"lib{stem}".lower(), f"{stem}64".lower()):
            return name
    if release and stem == "cudnn":
        return _compose_library_name(stem, width + release.cudnn.partition(".")[0], system)
    if release and stem in release.suffixes and system == "linux":
        return _compose_library_name(stem, release.suffixes[stem], system)
    return None


def _minimum_cudnn_version(
    header: Path, macros: Mapping[str, str], cuda: Version, release: Release | None
) -> Version:
    compiled = read_macros(header)
    if version := parse_version(f"{compiled.get('CUDNN_MAJOR')}.{compiled.get('CUDNN_MINOR')}"):
        return version
    if not release:
        return ()
    # The table is for the official wheels. It says nothing of a build with another CUDA or cuDNN.
    least = parse_version(release.cudnn)
    major = parse_version(macros.get("TF_CUDNN_VERSION", release.cudnn).removeprefix("64_"))
    return least if least[:1] == major[:1] and parse_version(release.cuda) == cuda else ()


def _determine_kernels(macros: Mapping[str, str], info: str, release: Release | None) -> Kernels:
    """The build lists what was asked of its compiler. For an official wheel the table says what
    came of that, since not all of its kernels are made by nvcc."""
    own, usual = _parse_listed_kernels(macros, info), release.kernels if release else Kernels()
    return usual if own.machine_code in ((), usual.machine_code) else own


def _parse_listed_kernels(macros: Mapping[str, str], info: str) -> Kernels:
    def versions(expression: str, text: str) -> tuple[Version, ...]:
        numbers = re.findall(expression, text)
        return tuple(divmod(int(number.replace(".", "")), 10) for number in numbers)

    if listed := versions(r"(?:sm|compute)_([0-9]{2,3})", info):
        return Kernels(listed, versions(r"compute_([0-9]{2,3})", info))
    if listed := versions(r'"([0-9]{1,2}\.[0-9])"', macros.get("TF_CUDA_CAPABILITIES", "")):
        return Kernels(listed, listed)
    listed = versions(r"\b[0-9]{2,3}\b", macros.get("TF_CUDA_COMPUTE_CAPABILITIES", ""))
    return Kernels(listed, listed[-1:])


def _missing_header_finding(consumer: Consumer, header: Path) -> Finding:
    return Finding(
        "not-checked",
        "info",
        f"{consumer.title} has no readable `{header.name}`, so its needs come from libshim's "
        "table of releases and not from the build itself.",
        "if its log names another library, add it with `libshim fix --need NAME`.",
    )
