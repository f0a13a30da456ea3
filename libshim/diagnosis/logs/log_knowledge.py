"""All that the reading of a log takes from the manifests."""

import re

from libshim.diagnosis.logs.prefilter import extract_alphanumerics
from libshim.knowledge import Knowledge
from libshim.model.names import compile_globs
from libshim.model.stack import Release
from libshim.model.toolkit import Generation
from libshim.model.versions import parse_version


class LogKnowledge:
    """The log rules, and what is known of libraries' names and of CUDA's generations."""

    def __init__(self, knowledge: Knowledge) -> None:
        self._cuda = knowledge.toolkits["cuda"]
        self._tensorflow = knowledge.stacks["tensorflow"]
        self.logs = knowledge.logs
        self.attempts = {attempt.id: attempt for attempt in self.logs.attempt}
        self.facts = {fact.id: fact for fact in self.logs.fact}
        self.reasons = {reason.id: reason for reason in self.logs.reason}  # The most telling first.
        library_globs: list[str] = []  # The files of every family.
        for family in knowledge.families.values():
            library_globs += family.linux + family.windows
        self.library_pattern: re.Pattern[str] = compile_globs(library_globs)
        self.library_prefixes: set[bytes] = set()  # How those begin, as the prefilter takes it.
        for glob in library_globs:
            self.library_prefixes.add(extract_alphanumerics(glob.partition("*")[0].encode()))
        self._library_names = knowledge.library_names
        self.programs = knowledge.programs
        self.parts = knowledge.parts
        self.find_tensorflow_release = self._tensorflow.find_release
        self.family_of = knowledge.family_of
        self.generation_for_version = self._cuda.find_generation
        self.generations_with_library = self._cuda.generations_with_file
        self.is_gpu_library = knowledge.is_toolkit_library
        self.is_other_systems_library = knowledge.is_other_systems_library

    def generations_with_all_libraries(self, names: list[str]) -> list[Generation]:
        """Return the generations that have all of these names. One that none has does not count."""
        options_by_name = list(filter(None, map(self.generations_with_library, names)))
        if not options_by_name:
            return []
        generations = []
        for generation in self._cuda.generations:
            if all(generation in options for options in options_by_name):
                generations.append(generation)
        return generations

    def list_key_files(self, release: Release) -> dict[str, str]:
        """Return the CUDA runtime and the cuDNN that a release opens, by words like `CUDA 12`."""
        cuda = parse_version(release.cuda)
        cudnn_major = parse_version(release.cudnn)[0]
        files = {}
        for runtime in self._library_names("cudart", cuda, "linux")[:1]:
            files[self.describe_generations(self.generations_with_library(runtime))] = runtime
        files[f"cuDNN {cudnn_major}"] = f"libcudnn.so.{cudnn_major}"
        return files

    def describe_generations(self, generations: list[Generation]) -> str:
        """Return words such as `CUDA 10.1`."""
        # From 11 on, a whole major version shares its names, but for a few in 11.0 and 11.1.
        majors = sorted({generation.first_version[0] for generation in generations})
        whole_majors = [each for each in self._cuda.generations if each.first_version[0] in majors]
        if majors[0] >= 11 and generations == whole_majors:
            versions = _format_version_range(str(majors[0]), str(majors[-1]))
        else:
            versions = _format_version_range(generations[0].version, generations[-1].version)
        return f"CUDA {versions}"

    def describe_tensorflow_releases(self, generations: list[Generation]) -> str:
        """Return words such as `TensorFlow 2.1 to 2.3`, or "" if no release uses `generations`."""
        releases = self._tensorflow.releases
        indexes = []
        for index, release in enumerate(releases):
            if self.generation_for_version(parse_version(release.cuda)) in generations:
                indexes.append(index)
        if not indexes:
            return ""
        first = releases[indexes[0]].version
        later_releases = releases[indexes[-1] + 1 :]
        if not later_releases:
            return f"TensorFlow {first} and later"
        major, minor = parse_version(later_releases[0].version)
        last = f"{major}.{minor - 1}"
        return f"TensorFlow {_format_version_range(first, last)}"


def _format_version_range(first: str, last: str) -> str:
    return first if first == last else f"{first} to {last}"
