"""TensorFlow's library names. No binary holds them: it joins stems to macros at run time."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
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

_MACRO_DEFINITION = r'^[ \t]*#[ \t]*define[ \t]+(\w+)[ \t]+(?:"([\w./:\\ +-]*)"[ \t]*$|(.*))'


def add_composed_needs(
    consumer: Consumer,
    composed: Composed,
    release: Release | None,
    opener: Path | None,
    loader: Loader,
) -> Consumer:
    """Return a consumer with the needs, CUDA version and kernels that its headers show.

    `release`, its row in the manifest's table, stands in for whatever the headers do not say.
    """
    header = consumer.location / composed.header
    cudnn_header = consumer.location / composed.cudnn_header
    macros = read_macros(header)
    build_info = read_text_or_empty(consumer.location / composed.build_info)
    if _is_cpu_build(macros, build_info):
        return replace(consumer, cpu_only=True)

    notes = consumer.notes
    cuda = _parse_cuda_version(macros.get("TF_CUDA_VERSION", ""))
    if not cuda:
        macros = {}
        cuda = _guess_cuda_version(build_info, release)
        notes = (*notes, _missing_header_finding(consumer, header))

    generation = loader.knowledge.toolkits["cuda"].find_generation(cuda)
    composer = _NameComposer(macros, generation, release, loader.target.platform.system)
    needs = []
    for library in _select_used_libraries(composed, consumer, opener, loader.inspector):
        if need := composer.build_need(library, opener):
            needs.append(need)
    needs += _list_cxx_runtime_needs(build_info)

    tool_folders = consumer.tool_folders
    if toolkit_path := macros.get("TF_CUDA_TOOLKIT_PATH"):
        tool_folders = (Path(toolkit_path), *tool_folders)
    return replace(
        consumer,
        built_with={"cuda": cuda} if cuda else {},
        needs=(*needs, *consumer.needs),
        minimums={"cudnn": _minimum_cudnn_version(cudnn_header, macros, cuda, release)},
        kernels=_determine_kernels(macros, build_info, release),
        tool_folders=tool_folders,
        evidence=(header, cudnn_header) if macros else (),
        notes=notes,
    )


def read_macros(header: Path) -> dict[str, str]:
    """Return the value of each macro that a C header defines, without its quotes."""
    text = read_text_or_empty(header)
    macros = {}
    for name, quoted_value, bare_value in re.findall(_MACRO_DEFINITION, text, re.MULTILINE):
        macros[name] = quoted_value or bare_value.strip()
    return macros


@dataclass(frozen=True)
class _NameComposer:
    """Puts the names of libraries together as one build does."""

    macros: Mapping[str, str]
    generation: Generation | None
    release: Release | None
    system: System

    def build_need(self, library: ComposedName, opener: Path | None) -> Need | None:
        """Return the need for one library, or None if nothing tells its name."""
        name = self._name_with_version(library)
        if not name:
            return None
        need = Need(name, library.required, opener=opener)
        bare_name = self._compose(library.stem, "")
        if library.also_bare and bare_name:
            return replace(need, alternatives=(bare_name,))
        return need

    def _name_with_version(self, library: ComposedName) -> str | None:
        """Return a library's name, with the version in the first of its macros that has one."""
        for macro in library.macros:
            if suffix := self.macros.get(macro):
                return self._compose(library.stem, suffix)
        return self._name_from_manifests(library.stem)

    def _name_from_manifests(self, stem: str) -> str | None:
        """Return a name that no macro gives, from the toolkit's names or the table of releases."""
        if self.generation:
            stems = (f"lib{stem}".lower(), f"{stem}64".lower())
            for name in self.generation.names[self.system]:
                if library_stem(name).lower() in stems:
                    return name
        if not self.release:
            return None
        if stem == "cudnn":
            word_size = "64_" if self.system == "windows" else ""
            major = self.release.cudnn.partition(".")[0]
            return self._compose(stem, word_size + major)
        if stem in self.release.suffixes and self.system == "linux":
            return self._compose(stem, self.release.suffixes[stem])
        return None

    def _compose(self, stem: str, suffix: str) -> str | None:
        """Return the file name for a stem and a suffix, or None if the suffix is no version."""
        if not re.fullmatch(r"[0-9._]{0,20}", suffix):  # The name becomes a file of ours.
            return None
        if self.system == "windows":
            return f"{stem}{suffix}.dll"
        return f"lib{stem}.so.{suffix}".rstrip(".")


def _is_cpu_build(macros: Mapping[str, str], build_info: str) -> bool:
    """Say whether the build's own record, or else its header, shows that it has no CUDA."""
    if is_cuda_build := re.search(r"is_cuda_build\W+(True|False)", build_info):
        return is_cuda_build[1] == "False"
    return macros.get("TF_CUDA_VERSION") == ""


def _parse_cuda_version(text: str) -> Version:
    """Return the version in a text such as `11.0`, which on Windows is written `64_110`."""
    if match := re.fullmatch(r"64_([0-9]{1,2})([0-9])", text):
        return int(match[1]), int(match[2])
    return parse_version(text)[:2]


def _guess_cuda_version(build_info: str, release: Release | None) -> Version:
    """Return the CUDA of a build with no header: the one that it states, or else the usual one."""
    if stated := re.search(r"cuda_version\W+([\d._]+)", build_info):
        return _parse_cuda_version(stated[1])
    if release:
        return _parse_cuda_version(release.cuda)
    return ()


def _select_used_libraries(
    composed: Composed, consumer: Consumer, opener: Path | None, inspector: Inspector
) -> list[ComposedName]:
    """Return the libraries that a build opens, by its opener's symbols or else by its version."""
    symbols = _find_opening_functions(opener, inspector)
    with_symbol = [library for library in composed.names if library.symbol in symbols]
    if any(library.required for library in with_symbol):
        return with_symbol

    version = parse_version(consumer.distribution.version) if consumer.distribution else ()
    libraries = []
    for library in composed.names:
        if parse_version(library.from_release) <= version < parse_version(library.until_release):
            libraries.append(library)
    return libraries


def _find_opening_functions(opener: Path | None, inspector: Inspector) -> set[str]:
    """Return the opener's functions that each open one library, such as `GetCudnnDsoHandle`."""
    if not opener:
        return set()
    try:
        return inspector.find_symbols(inspector.read(opener), r"Get[A-Za-z]+DsoHandle")
    except BadBinary:  # Reported when the import is traced.
        return set()


def _list_cxx_runtime_needs(build_info: str) -> list[Need]:
    """Return the DLLs of Visual C++ that a Windows build opens before its own binaries."""
    match = re.search(r"msvcp_dll_names\W+([\w.,]+)", build_info)
    if not match:
        return []
    return [Need(name, first=True) for name in match[1].split(",") if name]


def _minimum_cudnn_version(
    cudnn_header: Path, macros: Mapping[str, str], cuda: Version, release: Release | None
) -> Version:
    """Return the oldest cuDNN that a build accepts, or `()` if that is not known."""
    cudnn_macros = read_macros(cudnn_header)
    compiled_with = f"{cudnn_macros.get('CUDNN_MAJOR')}.{cudnn_macros.get('CUDNN_MINOR')}"
    if version := parse_version(compiled_with):
        return version
    if not release:
        return ()
    # The table is for the official wheels. It says nothing of a build with another CUDA or cuDNN.
    official = parse_version(release.cudnn)
    own = parse_version(macros.get("TF_CUDNN_VERSION", release.cudnn).removeprefix("64_"))
    if own[:1] == official[:1] and cuda == parse_version(release.cuda):
        return official
    return ()


def _determine_kernels(
    macros: Mapping[str, str], build_info: str, release: Release | None
) -> Kernels:
    """Return the GPUs that a build has code for.

    The build lists what was asked of its compiler. For an official wheel the table says what came
    of that, since not all of its kernels are made by nvcc.
    """
    listed = _parse_listed_kernels(macros, build_info)
    official = release.kernels if release else Kernels()
    if listed.machine_code in ((), official.machine_code):
        return official
    return listed


def _parse_listed_kernels(macros: Mapping[str, str], build_info: str) -> Kernels:
    """Return the GPUs that a build lists, in whichever of three places its release uses."""
    if listed := _find_capabilities(r"(?:sm|compute)_([0-9]{2,3})", build_info):
        return Kernels(listed, _find_capabilities(r"compute_([0-9]{2,3})", build_info))
    quoted = macros.get("TF_CUDA_CAPABILITIES", "")
    if listed := _find_capabilities(r'"([0-9]{1,2}\.[0-9])"', quoted):
        return Kernels(listed, listed)
    listed = _find_capabilities(r"\b[0-9]{2,3}\b", macros.get("TF_CUDA_COMPUTE_CAPABILITIES", ""))
    return Kernels(listed, listed[-1:])


def _find_capabilities(expression: str, text: str) -> tuple[Version, ...]:
    """Return each compute capability that an expression finds, whether written `7.5` or `75`."""
    capabilities = []
    for number in re.findall(expression, text):
        major, minor = divmod(int(number.replace(".", "")), 10)
        capabilities.append((major, minor))
    return tuple(capabilities)


def _missing_header_finding(consumer: Consumer, header: Path) -> Finding:
    """Return the note for a build whose needs could not be read from its header."""
    return Finding(
        "not-checked",
        "info",
        f"{consumer.title} has no readable `{header.name}`, so its needs come from libshim's "
        "table of releases and not from the build itself.",
        "if its log names another library, add it with `libshim fix --need NAME`.",
    )
